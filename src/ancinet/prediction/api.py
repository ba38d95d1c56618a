"""Prediction as users call it."""

from typing import Any

from ancinet.core.errors import AncinetError
from ancinet.core.options import gather, refuse_given, takes
from ancinet.csi.data import NOT_FOR_CSI, Csi
from ancinet.csi.link import Link
from ancinet.csi.noise import with_known_noise
from ancinet.prediction.predictor import Predictor, check_channels
from ancinet.sources.cut import cut_rows
from ancinet.sources.files.reader import open_channels
from ancinet.sources.files.writer import arranged_like
from ancinet.sources.options import ReadOptions


def check_sequences(link: Link, steps: int, name: str) -> None:
    """Refuse data that is not channels over time."""
    check_channels(link)
    if steps == 1:
        raise AncinetError(f"prediction needs several reports a user, and {name} has one: name its time axis in --axes")


@takes(ReadOptions)
def predict(
    noisy: Any, ahead: int = 1, *, method: str = "doppler", noise_power: Any = None, cnr: Any = None, **reading: Any
) -> Any:
    """At each time t, estimate the clean channel at t + `ahead` reports, from the user's estimates up to t.

    `noisy` is a `Csi` [user, time, rx, frequency, port], a file, or an array with a `time` among its `axes`. With
    `axes`, the result is an array arranged in the same way. Otherwise it is a `Csi`.

    ahead: In reports. 0 removes noise from the present.
    method: doppler, or a baseline: hold, autoregression or wiener.
    noise_power: Of one entry, in the data's own units, where it is known: one value, or one a user.
    cnr: The same as a ratio in dB.
    """
    predictor = Predictor(method)
    options = gather(ReadOptions, reading)
    if isinstance(noisy, Csi):
        refuse_given(options, NOT_FOR_CSI)
        check_sequences(noisy.link, noisy.steps, "this Csi")
        return predictor.along(with_known_noise(noisy, noise_power, cnr), ahead)
    file = open_channels(noisy, options)
    check_sequences(file.link, file.steps, file.name)
    csi = cut_rows(file, options.delay_rows).read_all()
    predicted = predictor.along(with_known_noise(csi, noise_power, cnr), ahead)
    return arranged_like(predicted, file) if options.axes else predicted
