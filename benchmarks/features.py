"""Time every feature through the API and the command, on a small and a large input, with peak memory. It needs Linux.

python benchmarks/features.py [--features encode,decode] [--subjects paths,klt] [--seconds 0.8]

The small input is one user, or 16 to train on. The large one is as many as keep the API busy for about `--seconds`, up
to 256 MB, so compare rates. The API is timed once loaded; a command is timed whole, from the start of its process.
"""

import argparse
import time
from dataclasses import replace
from importlib.util import find_spec
from tempfile import TemporaryDirectory

from feature_calls import CNR_DB, DATA, FEATURES, MATLAB_AXES, Subject, drawn, flags
from measuring import grow, in_new_process, run_here, time_call, time_command

import ancinet

MAX_BYTES = 2**28
LEAST_GROWTH = 8  # from the small input to the large one
CODING = "encode decode"
PANEL = "8,2,2"
OF_SIONNA = "uma", "umi", "cdl-c"
SCENARIOS = "indoor", "outdoor", "outdoor-nlos", *OF_SIONNA


def network(name, features=CODING, data="32x32", **options):
    """Speed does not depend on how well a model is trained, so one epoch will do."""
    return Subject(name, features, data, bits=256, training={"codec": name, "epochs": 1, **options})


def fitted(name, features=CODING, data="32x32", **options):
    return Subject(name, features, data, bits=256, training={"codec": name, **options})


SUBJECTS = [
    # Scenarios and files.
    *(Subject(name, "generate", None) for name in SCENARIOS),
    *(Subject(name, "generate", None, {"steps": 24}) for name in ("indoor", "uma")),
    Subject("h5", "convert corrupt"),
    *(Subject(suffix, "convert") for suffix in ("npy", "npz", "pt")),
    Subject("mat", "convert", "uma", {"axes": MATLAB_AXES, "array": PANEL}),
    Subject("h5", "precoders", "uma", {"rank": 4}),
    Subject("indoor", "dataset", None),
    Subject("h5", "dataset", "uma", {"rank": 2}),
    # Channels.
    Subject("ancinet-indoor-16", f"denoise {CODING} evaluate export", bits=256),
    Subject("ancinet-indoor-16", "export", options={"int8": True}),
    Subject("ancinet-lite-indoor-16", "encode", bits=256),  # its decoder is AnciNet's
    network("ancinet", "train"),
    network("csinet", f"{CODING} train"),
    *map(network, ("ancinet-plain-blocks", "csinet-plus", "crnet", "clnet", "stnet", "transnet")),
    fitted("klt", f"denoise {CODING} train"),
    fitted("topk"),
    Subject("paths", f"denoise {CODING} evaluate export", bits=256),
    fitted("paths", "train"),
    Subject("paths-outdoor", "encode", "outdoor", bits=256),
    network("ancinet", data="128x64", ratio="1/64"),
    Subject("paths", CODING, "128x64", bits=256),
    # Precoders.
    Subject("paths", CODING, "uma", {"rank": 1}, 168),
    Subject("paths", "evaluate", "uma", {"rank": 2, "rate": True}, 319),
    Subject("paths", CODING, "uma", {"rank": 4}, 319),
    Subject("etype2", CODING, "uma", {"rank": 1}, 168),
    Subject("etype2", CODING, "uma", {"rank": 4}, 319),
    Subject("type1", CODING, "uma", {"rank": 1}, 64),
    Subject("type1", "encode", "uma", {"rank": 4}, 64),
    replace(network("precoder-transformer", f"{CODING} train", "uma", bits=62), bits=62),
    # Moving users.
    Subject("doppler", "predict", "uma-moving"),
    Subject("paths", CODING, "moving", bits=128),
    Subject("paths", CODING, "uma-moving", {"rank": 1}, 62),
    Subject("paths", "evaluate", "uma-moving", {"rank": 1, "ahead": 1, "loss": 0.1}, 62),
    Subject("etype2-doppler", CODING, "uma-moving", {"rank": 1}, 319),
    network("csinet-lstm", data="moving"),
    Subject("klt,csinet", "compare", None, {"seeds": 2, "epochs": 1}),
]


def needs_sionna(subject):
    return subject.name in OF_SIONNA or "uma" in (subject.data or "")


def make_inputs(subjects):
    """The data and the models that `subjects` need."""
    for data in {subject.data for subject in subjects} - {None}:
        run_here(f"generate {DATA[data]} --seed 1 -o clean.h5 --force")
        run_here(f"corrupt clean.h5 --cnr {CNR_DB} --seed 2 -o {data}.h5")
    for subject in subjects:
        if subject.training and subject.features != "train":
            ancinet.train(drawn(subject), output=subject.model, **subject.training)


def most_users(subject):
    if subject.data:
        return MAX_BYTES // drawn(subject)[:1].values.nbytes
    scenario = (
        ancinet.scenario(subject.name, **subject.options) if subject.name in SCENARIOS else ancinet.scenario("indoor")
    )
    return MAX_BYTES // (8 * scenario.link.entries * (scenario.steps or 1))


def usage_text(usage, users):
    return f"{usage.seconds:9.3f} {users / usage.seconds:9.1f} {usage.megabytes:6.0f}"


def print_row(name, subject, users, through_api):
    feature = FEATURES[name]
    columns = usage_text(through_api, users)
    line = feature.prepare(subject, users).line
    if line:
        columns += usage_text(time_command(f"{feature.command or name} {line} --force"), users)
    title = f"{subject.name} {flags(subject.options)}".replace(MATLAB_AXES, "...")
    print(f"{name:9} {title:40} {subject.data or '':10} {users:6}{columns}", flush=True)


def measure(subject, seconds):
    for name in subject.features.split():
        feature = FEATURES[name]

        def through_api(users, feature=feature):
            return time_call(feature.prepare(subject, users).call)

        if not feature.has_input:  # it is done once, so loading is a part of it
            print_row(name, subject, 1, through_api(1))
            continue
        through_api(feature.fewest)  # loads and compiles what the feature needs
        print_row(name, subject, feature.fewest, through_api(feature.fewest))
        users, usage = grow(through_api, LEAST_GROWTH * feature.fewest, most_users(subject), seconds)
        print_row(name, subject, users, usage)


def chosen_subjects(features, names):
    """Those that can run here, each with only the `features` that were asked for."""
    chosen = []
    for subject in SUBJECTS:
        wanted = [name for name in subject.features.split() if name in features]
        can_run = find_spec("sionna") or not needs_sionna(subject)
        if wanted and can_run and (names is None or subject.name in names):
            chosen.append(replace(subject, features=" ".join(wanted)))
    return chosen


def main():
    from timing import machine  # loads PyTorch, which the other processes must not

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--features", type=lambda text: text.split(","), default=list(FEATURES))
    parser.add_argument("--subjects", type=lambda text: text.split(","), help="names in the table's second column")
    parser.add_argument("--seconds", type=float, default=0.8, help="of work on a large input")
    options = parser.parse_args()
    subjects = chosen_subjects(options.features, options.subjects)
    if not subjects:
        parser.error(f"nothing to time: the features are {', '.join(FEATURES)}")
    start = time.perf_counter()
    print(machine() + ("" if find_spec("sionna") else "; 3GPP's channels are left out, for want of Sionna"))
    print(f"{'':68}{'API':^26}{'command':^26}")
    print(f"{'feature':9} {'subject':40} {'data':10} {'users':>6}" + "  seconds   users/s     MB" * 2, flush=True)
    failures = 0
    with TemporaryDirectory() as folder:
        in_new_process(folder, make_inputs, subjects)
        for subject in subjects:
            try:
                in_new_process(folder, measure, subject, options.seconds)
            except (RuntimeError, ancinet.AncinetError) as error:
                print(f"{subject.name} failed: {error}", flush=True)
                failures += 1
    print(f"took {(time.perf_counter() - start) / 60:.1f} minutes")
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
