"""Pictures of channels over delay and angle."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ancinet.csi.metrics import decibels
from ancinet.csi.transforms import power_profile

FLOOR_DB = -45


def _draw_channels(figure: Any, channels: Mapping[str, np.ndarray], peak: float | None) -> None:
    all_axes = figure.subplots(1, len(channels), sharey=True, squeeze=False)[0]
    for axes, (title, channel) in zip(all_axes, channels.items(), strict=True):
        magnitude = np.abs(channel).astype(np.float64)
        reference = peak or magnitude.max() or 1
        magnitude_db = 2 * decibels(magnitude / reference)
        image = axes.imshow(magnitude_db, vmin=FLOOR_DB, vmax=0, aspect="auto")
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("angle")
    all_axes[0].set_ylabel("delay")
    figure.colorbar(image, ax=all_axes, label="magnitude (dB)", pad=0.015)


def channel_figure(channels: Mapping[str, np.ndarray]) -> Figure:
    """Channels [delay, angle] side by side, on the first one's scale."""
    figure = Figure((2.7 * len(channels) + 1.1, 3.1), layout="constrained")
    first = next(iter(channels.values()))
    _draw_channels(figure, channels, peak=float(np.abs(first).max()))
    return figure


def data_figure(channels: np.ndarray) -> Figure:
    """The first of `channels` [sample, delay, angle], and the mean delay and angle profiles of all, in dB."""
    figure = Figure((11, 6), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
    _draw_channels(top, {f"sample {index}": channel for index, channel in enumerate(channels[:4])}, peak=None)
    for axes, axis, name in zip(bottom.subplots(1, 2), (1, 2), ("delay", "angle"), strict=True):
        axes.plot(np.maximum(decibels(power_profile(channels, axis)), -80), "k.-")
        axes.set(xlabel=name, ylabel="mean share of energy (dB)")
        axes.grid(color="0.88")
    return figure
