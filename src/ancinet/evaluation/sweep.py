"""Score several models over CNRs and budgets, all on the same noisy reports."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ancinet.codecs.base import Codec
from ancinet.codecs.options import AUTO, Settings
from ancinet.codecs.rank_choice import check_channels
from ancinet.core.errors import AncinetError, whole_number
from ancinet.core.options import gather, takes
from ancinet.core.streams import Purpose, Stream
from ancinet.csi import metrics
from ancinet.csi.cnr import Cnrs
from ancinet.csi.link import Link
from ancinet.csi.tasks import ChannelTask, ChosenRankTask, PrecoderTask
from ancinet.csi.throughput import parse_snrs
from ancinet.evaluation import fairness
from ancinet.evaluation.judge import Service
from ancinet.evaluation.models import (
    asks_for_precoders,
    coding_precoders,
    load_all,
    looking_ahead,
    on_device,
    shared_ahead,
    shared_rank,
    shared_snr,
    shared_subbands,
    with_alone,
)
from ancinet.evaluation.options import TimeOptions
from ancinet.evaluation.scores import Score
from ancinet.evaluation.tally import Tally
from ancinet.evaluation.timing import Timing, speeds_of
from ancinet.evaluation.trial import Trial
from ancinet.sources.base import Source
from ancinet.sources.files import csinet
from ancinet.sources.options import ReadOptions, ScenarioOptions
from ancinet.sources.scenarios import (
    check_count,
    check_options_apply,
    open_companion,
    open_source,
    scenario,
    split_options,
)

MAX_USERS = 64  # that are served together
TEST_USERS = 2000
DEFAULT_CNR_DB = 10

log = logging.getLogger("ancinet")


@takes(TimeOptions, Settings, ReadOptions, ScenarioOptions)
def evaluate(
    models: Any = (),
    data: Any = None,
    *,
    cnr: Any = None,
    bits: int | Sequence[int | None] | None = None,
    noise: str = "gaussian",
    samples: int | None = None,
    seed: int = 0,
    denoisers: bool = False,
    rate: bool = False,
    users: int | None = None,
    baseline: str | None = None,
    precoders: bool = False,
    noisy: Any = None,
    recovered: Any = None,
    full_band: Any = None,
    label: Any = None,
    network: Any = None,
    device: Any = None,
    on_progress: Callable[[float], None] | None = None,
    **keywords: Any,
) -> list[Score]:
    """Score `models` (one, a list, or a dictionary by label) against all of the clean `data`.

    There is a `Score` for each model, CNR, budget and SNR, and one for the noisy input at each CNR. For users who
    report several times, there are all of those for each `speed`, `ahead` and `age`. If the networks had unequal
    starts or budgets, or one learned nothing, that is logged and is in each score's `note`.

    data: A scenario, a file, a `Csi` or an array. By default, the scenario that the first model was trained on.
    cnr: In dB: one value, several, "low:high:step" or inf. By default 10, or inf for precoders.
    bits: One budget for a report, or several. None is a codec's own default: for networks, float codewords.
    noise: gaussian, laplacian, impulsive or multiplicative.
    samples: How many users to score. By default a whole file, or 2,000.
    seed: Of the test channels and the noise.
    denoisers: Also score each model's denoiser alone.
    rate: Also score the downlink rate: for precoders of channels, the throughput at each `snr`.
    users: How many are served together in the sum throughput. By default 4.
    baseline: The label of the model over which the others' gain in sum throughput is given.
    precoders: Score the SGCS of the recovered precoders.
    noisy: Measured estimates to use in place of added noise.
    recovered: Another tool's output, to score against `data`.
    full_band: A file with the CsiNet papers' HF_all, to score ρ as they do.
    label: Other names for the models in the scores: a dictionary by name, or texts such as NAME=TEXT.
    network: Your own network's class, or several, for the models that were trained on them.
    device: Where the networks run: cpu, cuda, cuda:N or mps. By default a CUDA GPU, if there is one.
    on_progress: Is told the share that is done.
    """
    over_time = gather(TimeOptions, keywords)
    settings = gather(Settings, keywords | {"ahead": None})
    codecs = on_device(load_all(models, network, settings, label), device)
    note = fairness.fairness_note(codecs.items())
    over_time = replace(over_time, ahead=shared_ahead(codecs, over_time.ahead))
    codecs = {name: looking_ahead(codec, None) for name, codec in codecs.items()}  # they are handed a prediction
    if over_time.also_alone:
        codecs = with_alone(codecs)
    settings = replace(settings, rank=shared_rank(codecs, settings), snr=shared_snr(codecs, settings))

    if not codecs and recovered is None:
        raise AncinetError("name at least one model, or pass --recovered")
    if noisy is not None and (cnr is not None or noise != "gaussian"):
        raise AncinetError("pass --noisy, or --cnr and --noise, not both")
    is_coding_described = denoisers or any(option is not None for option in (cnr, bits, noisy, over_time.loss))
    if not codecs and is_coding_described:
        raise AncinetError("--cnr, --bits, --noisy, --loss and --denoisers are for models, and none is named")

    data = _default_data(codecs) if data is None else data
    speeds = speeds_of(over_time)
    if len(speeds) > 1 and (noisy is not None or recovered is not None):
        raise AncinetError("--noisy and --recovered go with one set of channels: give one --speed")
    options, scenario_settings = split_options(data, keywords | {"speed": speeds[0]}, also=("delay_rows",))
    check_options_apply(options, data, noisy, recovered)
    precoders = precoders or asks_for_precoders(codecs.values(), settings.rank, settings.subbands)
    sources = [
        _open_clean(data, options, scenario_settings | {"speed": speed}, codecs, samples, seed, precoders)
        for speed in speeds
    ]
    source = sources[0]  # they differ in nothing that is asked of it here
    timing = Timing.of(over_time, source)
    if full_band is not None and source.steps > 1:
        raise AncinetError("--full-band holds one channel a user, and this data has a time axis")
    precoders = precoders or source.link.holds_precoders
    if precoders and (full_band is not None or denoisers):
        raise AncinetError("--full-band and --denoisers score channels, not precoders")

    cnrs = Cnrs.parse(default_cnr_db(source.link) if cnr is None else cnr).sweep()
    total = len(source) if samples is None else min(len(source), check_count(samples))
    service = _service(source, codecs, settings, rate and precoders, users, baseline, total)
    trial = Trial(
        codecs=codecs,
        users=total,
        group=service.users if service else metrics.USERS,
        cnrs=cnrs,
        noise=noise,
        seed=seed,
        timing=timing,
        scores_perfect=rate or precoders,
        measured=_companion(noisy, source, options),
        outside=_companion(recovered, source, options),
        full_band=None if full_band is None else csinet.FullBand(full_band, len(source), source.link.panel.ports),
    )

    count_users = _counter(total * len(sources), on_progress)
    scores = []
    for speed, source in zip(speeds, sources, strict=True):
        if precoders:
            tallies = _precoder_tallies(source, codecs, settings, bits, timing, service)
        else:
            tallies = [Tally(ChannelTask(rate), codecs, _budgets(bits, codecs, source), timing, denoisers)]
        scores += [replace(score, speed_kmh=speed, note=note) for score in trial.run(source, tallies, count_users)]
    if note:
        fairness.log.warning(note)
    labels = [each.model for each in scores]
    return sorted(scores, key=lambda each: labels.index(each.model))


def default_cnr_db(link: Link) -> float:
    """Noise belongs to the channel, so precoders get none."""
    return np.inf if link.holds_precoders else DEFAULT_CNR_DB


def _counter(total: int, on_progress: Callable[[float], None] | None) -> Callable[[int], None]:
    """A function that is told of users as they are done, and tells `on_progress` their share of `total`."""
    done = 0

    def count(users: int) -> None:
        nonlocal done
        done += users
        if on_progress:
            on_progress(done / total)

    return count


def _leading(codecs: Mapping[str, Codec]) -> Codec | None:
    """The model whose scenario and shape the data has, unless the user says otherwise."""
    precoder_codecs = [codec for codec in codecs.values() if codec.task == "precoder"]
    return next(iter(precoder_codecs or codecs.values()), None)


def _default_data(codecs: Mapping[str, Codec]) -> Any:
    first = _leading(codecs)
    if first is None or not first.record.get("scenario"):
        raise AncinetError("name the clean channels to score on, with --data")
    return scenario(**first.record["scenario"])


def _open_clean(
    data: Any,
    options: ReadOptions,
    settings: dict[str, Any],
    codecs: Mapping[str, Codec],
    samples: int | None,
    seed: int,
    precoders: bool,
) -> Source:
    first = _leading(codecs)
    source = open_source(
        data,
        options,
        Stream.of(seed, Purpose.TEST),
        TEST_USERS if samples is None else samples,
        shape=first.shape if first else None,
        precoders=precoders,
        settings=settings,
    )
    if source.scenario is None and options.axes != "csinet":
        if options.delay_rows is not None and not codecs:
            raise AncinetError("scores cover all the delay rows of a file: leave out --delay-rows")
        for codec in codecs.values():
            codec.check_rows(options.delay_rows)
    return source


def _service(
    source: Source,
    codecs: Mapping[str, Codec],
    settings: Settings,
    is_wanted: bool,
    users: int | None,
    baseline: str | None,
    total: int,
) -> Service | None:
    """How throughput is scored, if it is wanted and `source` has the channels for it."""
    if not is_wanted or source.link.holds_precoders:
        snr = None if settings.rank == AUTO else settings.snr
        if any(option is not None for option in (snr, users, baseline)):
            need = f"channels, and {source.name} holds precoders" if is_wanted else "--rate, and --rank or --precoders"
            raise AncinetError(f"--snr, --users and --baseline are for throughput, which needs {need}")
        if is_wanted:
            log.warning(f"{source.name} holds no channels, so there is no throughput: the rate is of the first layer")
        return None
    if baseline is not None and baseline not in codecs:
        raise AncinetError(f"--baseline must be one of the models ({', '.join(codecs)}), got {baseline}")
    group = metrics.USERS if users is None else whole_number(users, "--users", 1, MAX_USERS)
    if group > total and (users is not None or baseline is not None):
        raise AncinetError(f"{total} users do not fill one group of {group}: lower --users")
    return Service(parse_snrs(settings.snr), group, baseline)


def _precoder_tallies(
    source: Source, codecs: Mapping[str, Codec], settings: Settings, bits: Any, timing: Timing, service: Service | None
) -> list[Tally]:
    """One tally, or one for each SNR where the reports depend on that."""
    subbands = shared_subbands(codecs, settings, source.link)
    shared = {"rank": settings.rank, "subbands": subbands}
    if settings.rank != AUTO:
        task = PrecoderTask(subbands, settings.rank)  # type: ignore[arg-type]
        task.link(source.link)  # refuses a rank that the data cannot give
        codecs = coding_precoders(codecs, shared)
        return [Tally(task, codecs, _budgets(bits, codecs, source), timing, service=service)]
    check_channels(source.link, source.name)
    tallies = []
    for snr_db in parse_snrs(settings.snr):
        choosers = coding_precoders(codecs, shared | {"snr": snr_db})
        at_this_snr = service and replace(service, snrs_db=(snr_db,))
        task = ChosenRankTask(subbands, snr_db=snr_db)
        budgets = _budgets(bits, choosers, source)
        tallies.append(Tally(task, choosers, budgets, timing, service=at_this_snr, snr_db=snr_db))
    return tallies


def _budgets(bits: Any, codecs: Mapping[str, Codec], source: Source) -> list[int | None]:
    budgets = list(bits) if isinstance(bits, Sequence | np.ndarray) and not isinstance(bits, str) else [bits]
    for codec in codecs.values():
        for budget in budgets:
            codec.payload_bits(budget, codec.coded_link(source.link, source.name))
    if not budgets:
        raise AncinetError("bits is an empty list: give at least one budget")
    return list(dict.fromkeys(budgets))


def _companion(data: Any, source: Source, options: ReadOptions) -> Source | None:
    """Reports that go with the clean ones."""
    if data is None:
        return None
    other = open_companion(data, source, options, Stream.of(0), len(source))
    other.check_pairs_with(source)
    return other
