"""Check that ten times the users, steps or subcarriers take at most twelve times as long. It needs Linux.

python benchmarks/scaling.py [--axes users,steps] [--commands encode,decode] [--seconds 0.6]

Each command runs from file to file in a process that has run it before, so no start-up hides the ratio, and nothing is
subtracted. The smaller input has as many users as take about `--seconds`, or fill two chunks.
With ten times the users the peak memory must stay level too; one user's reports are held whole, so along the other axes
it is only shown. It exits with 1 if a check fails.
"""

import argparse
from tempfile import TemporaryDirectory
from typing import NamedTuple

from measuring import grow, in_new_process, run_here, time_call

FACTOR = 10
MOST_SLOWDOWN = 12
MEMORY_SLACK_MB = 48  # a few chunks in flight, which the smaller input may not fill
MAX_BYTES = 2**30  # of the larger input
ANTENNAS = 32
FEWEST_USERS = 4  # so that both inputs keep the same cores busy
STREAMED_USERS = 4096  # two chunks: a smaller file does not fill the memory that streaming may use


class Size(NamedTuple):
    users: int = 1
    steps: int = 1
    subcarriers: int = 32

    def along(self, axis):
        """The larger size."""
        return self._replace(**{axis: FACTOR * getattr(self, axis)})

    @property
    def scenario(self):
        """The arguments of `generate` that draw it."""
        band = f"--subcarriers {self.subcarriers} --delay-rows {self.subcarriers}" if self.subcarriers != 32 else ""
        motion = f"--steps {self.steps}" if self.steps > 1 else ""
        return f"indoor -n {self.users} {band} {motion} --seed 1"


class Case(NamedTuple):
    """`line` reads in.h5, or what the line `before` makes of that."""

    axis: str
    line: str
    before: str | None = None


GENERATE = "generate {scenario} -o out.h5"
NETWORK = "ancinet-indoor-16"
PATHS = "encode paths in.h5 --bits 256 -o f.csi"
PRECODERS = "encode paths in.h5 --rank 1 --bits 62 -o f.csi"
ETYPE2 = "encode etype2 in.h5 --rank 1 --bits 168 -o f.csi"
PREDICT = "predict in.h5 -o out.h5"

SMALLER = {"users": Size(), "steps": Size(steps=24), "subcarriers": Size(subcarriers=64)}
CASES = [
    Case("users", GENERATE),
    Case("users", "corrupt in.h5 -o out.h5"),
    Case("users", "convert in.h5 -o out.npy"),
    Case("users", f"denoise {NETWORK} in.h5 -o out.h5"),
    Case("users", f"encode {NETWORK} in.h5 --bits 256 -o f.csi"),
    Case("users", f"decode {NETWORK} f.csi -o out.h5", f"encode {NETWORK} in.h5 --bits 256 -o f.csi"),
    Case("users", f"evaluate {NETWORK} --data in.h5 --bits 256"),
    Case("users", PATHS),
    Case("users", ETYPE2),
    Case("steps", GENERATE),
    Case("steps", PATHS),
    Case("steps", PRECODERS),
    Case("steps", PREDICT),
    Case("steps", "evaluate paths --data in.h5 --rank 1 --bits 62 --ahead 1 --loss 0.1"),
    Case("subcarriers", GENERATE),
    Case("subcarriers", "corrupt in.h5 -o out.h5"),
    Case("subcarriers", PATHS),
    Case("subcarriers", "decode paths f.csi -o out.h5", "encode paths in.h5 --bits 256 --effort 1 -o f.csi"),
    Case("subcarriers", f"encode {NETWORK} in.h5 --bits 256 -o f.csi"),
    Case("subcarriers", ETYPE2),
]


def measure(case, size):
    if case.line != GENERATE:
        run_here(f"generate {size.scenario} -o clean.h5 --force")
        run_here("corrupt clean.h5 --cnr 20 --seed 2 -o in.h5 --force")
    if case.before:
        run_here(f"{case.before} --force")
    return time_call(lambda: run_here(f"{case.line.format(scenario=size.scenario)} --force"))


def check(case, seconds):
    """Print the case's row, and return whether it passed."""
    base = SMALLER[case.axis]
    user_bytes = 8 * base.steps * base.subcarriers * ANTENNAS

    def with_users(users):
        return measure(case, base._replace(users=users))

    with_users(FEWEST_USERS)  # loads and compiles what the command needs
    fewest = STREAMED_USERS if case.axis == "users" else FEWEST_USERS
    users, small = grow(with_users, fewest, MAX_BYTES // (FACTOR * user_bytes), seconds)
    size = base._replace(users=users)
    large = measure(case, size.along(case.axis))

    slowdown = large.seconds / small.seconds
    faults = []
    if slowdown > MOST_SLOWDOWN:
        faults.append("too slow")
    if case.axis == "users" and large.megabytes > small.megabytes + MEMORY_SLACK_MB:
        faults.append("memory grows")
    command = case.line.split(" -o ")[0].replace(" in.h5", "").replace(" --data", "").format(scenario="indoor")
    sizes = f"{size.users:6} {size.steps:5} {size.subcarriers:11}"
    times = f"{small.seconds:7.2f} {large.seconds:7.2f} {slowdown:6.1f}"
    peaks = f"{small.megabytes:6.0f} {large.megabytes:6.0f}"
    print(f"{case.axis:11} {command:56} {sizes} {times} {peaks}  {', '.join(faults) or 'ok'}", flush=True)
    return not faults


def main():
    from timing import machine  # loads PyTorch, which the other processes must not

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--axes", type=lambda text: text.split(","), default=list(SMALLER))
    parser.add_argument("--commands", type=lambda text: text.split(","))
    parser.add_argument("--seconds", type=float, default=0.6, help="of work on the smaller input")
    options = parser.parse_args()
    cases = [case for case in CASES if case.axis in options.axes]
    if options.commands:
        cases = [case for case in cases if case.line.split()[0] in options.commands]
    if not cases:
        parser.error("no case has these axes and commands")
    print(machine())
    print(f"{'ten times':11} {'command':56}  users steps subcarriers seconds    ×10  ratio     MB    ×10", flush=True)
    passes = []
    for case in cases:
        with TemporaryDirectory() as folder:
            passes.append(in_new_process(folder, check, case, options.seconds))
    print(f"{sum(passes)} of {len(passes)} passed")
    raise SystemExit(not all(passes))


if __name__ == "__main__":
    main()
