"""The path codec's memory for channels, on paths that move."""

import numpy as np
import pytest

import ancinet
from ancinet.bitstream.reports import payload_bytes
from ancinet.codecs.channel_memory import ChannelMemory
from ancinet.csi.data import Csi
from ancinet.csi.link import Band, Link, Panel
from ancinet.multipath.tracks.state import MAX_TRACKS
from ancinet.multipath.tracks.waves import DOPPLER, DOPPLER_BINS

LINE = Link(Panel(16), Band(24, uncut=24))
LINKS = {
    "line": LINE,
    "panel": Link(Panel(4, 2, 2), Band(24, uncut=24), receivers=2),
    "nulls": Link(Panel(8), Band(48, nulls=(0, 1, 24, 47), uncut=48)),
    "unknown origin": Link.bare((16, 16)),
    "one port": Link(Panel(1), Band(128, uncut=128), receivers=2),
    "one subcarrier": Link(Panel(64, 1, 2), Band(1, uncut=1)),
}


def moving_paths(link, steps, paths=8, seed=0, fastest=0.15):
    """One user, whose paths' phases move by up to `fastest` turns a report."""
    rng = np.random.default_rng(seed)
    columns, rows, polarisations = link.panel.sizes

    def turning(count, low, high):
        return np.exp(2j * np.pi * rng.uniform(low, high, (paths, 1)) * np.arange(count))

    shape = paths, link.receivers, polarisations
    gains = (rng.normal(size=shape) + 1j * rng.normal(size=shape)) * 0.85 ** np.arange(paths)[:, None, None]
    factors = turning(steps, -fastest, fastest), turning(link.shape[0], -0.5, 0), turning(columns, 0, 1)
    values = np.einsum("kap,kt,kf,kc,kr->tafpcr", gains, *factors, turning(rows, 0, 1))
    return Csi(values.reshape(1, steps, link.receivers, *link.shape).astype(np.complex64), link)


def with_noise(csi, cnr_db):
    noise = np.random.default_rng(1).normal(size=(*csi.values.shape, 2)).view(complex)[..., 0]
    power = np.mean(np.abs(csi.values) ** 2) * 10 ** (-cnr_db / 10)
    return Csi((csi.values + np.sqrt(power / 2) * noise).astype(np.complex64), csi.link)


def memory_for(link):
    return ChannelMemory(ancinet.load("paths"), link)


def written(memory, csi, bits):
    """Each report in turn."""
    shared = None
    for step in range(csi.steps):
        past = csi.holding(csi.stored[:, max(step + 1 - memory.depth, 0) : step + 1])
        report = memory.write(past, shared, bits, bits - 1)
        shared = report.shared
        yield report


def received(memory, reports, bits):
    """What a base station makes of the payloads alone."""
    shared = None
    estimates = []
    for report in reports:
        own_bits = bits if report.is_alone else bits - 1
        assert len(report.payload) == payload_bytes(own_bits)
        assert not np.unpackbits(report.payload)[own_bits:].any()
        if report.is_alone:
            shared = memory.read_alone(report.payload, own_bits)
        else:
            shared = memory.read_update(shared, report.payload, own_bits)
        estimates.append(memory.recovered(shared))
        assert np.array_equal(estimates[-1].values, memory.recovered(report.shared).values)
    return Csi.join(estimates, axis=1)


def with_memory(csi, bits):
    memory = memory_for(csi.link)
    return received(memory, written(memory, csi, bits), bits)


def each_alone(csi, bits):
    codec = ancinet.load("paths")
    return codec.decode_reports(codec.encode_reports(csi, bits), bits, csi.link)


def nmse_db(estimate, truth, first=8):
    wanted = truth.values[0, first:].astype(complex)
    found = estimate.values.reshape(truth.values.shape)[0, first:]
    return 10 * np.log10(np.sum(np.abs(found - wanted) ** 2) / np.sum(np.abs(wanted) ** 2))


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_memory_beats_coding_each_report_alone(link):
    clean = moving_paths(link, 20)
    noisy = with_noise(clean, 20)
    bits = 56 + 16 * link.receivers * link.panel.polarisations
    assert nmse_db(with_memory(noisy, bits), clean) < nmse_db(each_alone(noisy, bits), clean) - 6


def test_noise_is_removed_across_reports():
    clean = moving_paths(LINE, 24, paths=4)
    noisy = with_noise(clean, 0)
    assert nmse_db(with_memory(noisy, 256), clean) < nmse_db(each_alone(noisy, 256), clean) - 2


def test_a_track_finds_the_doppler_shift_and_coasts_on_it():
    clean = moving_paths(LINE, 7, paths=1, fastest=0.45)
    memory = memory_for(LINE)
    *_, last = written(memory, clean.holding(clean.stored[:, :6]), 64)
    turn = np.vdot(clean.values[0, 0], clean.values[0, 1])
    doppler = last.shared.state.tracks.coordinates[0, DOPPLER] / (4096 * DOPPLER_BINS)
    assert abs(np.angle(turn * np.exp(-2j * np.pi * doppler))) < 0.02
    assert nmse_db(memory.recovered(memory.coast(last.shared)), clean.at(6), first=0) < -25


def test_unrelated_reports_are_no_worse_than_alone():
    clean = Csi.join([moving_paths(LINE, 1, seed=seed) for seed in range(24)], axis=1)
    assert nmse_db(with_memory(clean, 96), clean, first=0) < nmse_db(each_alone(clean, 96), clean, first=0) + 0.1


@pytest.mark.parametrize("bits", [64, 1024])
@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_a_report_alone_is_the_codecs_own(link, bits):
    report = with_noise(moving_paths(link, 1, paths=60), 40)
    memory = memory_for(link)
    alone = memory.write(report, None, bits, 0)
    assert alone.is_alone
    assert np.array_equal(alone.payload, memory.codec.encode_reports(report, bits)[0])
    assert np.array_equal(memory.recovered(alone.shared).values, each_alone(report, bits).values)


@pytest.mark.parametrize("unit", [1e-20, 1e12])
def test_units_do_not_matter(unit):
    clean = moving_paths(LINE, 16)
    scaled = clean.holding(clean.stored * np.float32(unit))
    assert nmse_db(with_memory(scaled, 80), scaled) < nmse_db(each_alone(clean, 80), clean) - 6


def test_zeros_and_jumps_in_level_are_followed():
    clean = moving_paths(LINE, 12, paths=2)
    levels = np.array([0, 0, 1, 1, 0, 1, 1e12, 1e12, 1e-20, 1e-20, 1e-19, 1], np.float32)
    jumping = clean.holding(clean.stored * levels[:, None, None, None])
    estimate = with_memory(jumping, 96)
    for step, level in enumerate(levels):
        if level:
            assert nmse_db(estimate.at(step), jumping.at(step), first=0) < -12
        else:
            assert not estimate.at(step).values.any()


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_any_bytes_decode_to_finite_values(link):
    rng = np.random.default_rng(0)
    memory = memory_for(link)
    for fill in None, None, 0, 255:
        payloads = rng.integers(0, 256, (30, 64), np.uint8) if fill is None else np.full((30, 64), fill, np.uint8)
        shared = memory.read_alone(payloads[0], 512)
        for payload in payloads[1:]:
            shared = memory.read_update(shared, payload, 512)
            assert len(shared.state.tracks.sizes) <= MAX_TRACKS
            assert np.isfinite(memory.recovered(shared).values).all()


def test_a_difference_between_the_ends_dies_away():
    memory = memory_for(LINE)
    first, *updates = written(memory, with_noise(moving_paths(LINE, 200), 20), 64)
    payloads = [report.payload for report in updates if not report.is_alone]
    ours = first.shared
    tracks = ours.state.tracks
    theirs = ours._replace(state=ours.state._replace(tracks=tracks._replace(gains=tracks.gains * (1 + 1e-3))))
    difference = np.linalg.norm(theirs.state.tracks.gains - tracks.gains)
    at_first = difference
    for index in range(10_000):
        payload = payloads[index % len(payloads)]
        ours = memory.read_update(ours, payload, 63)
        theirs = memory.read_update(theirs, payload, 63)
        assert np.array_equal(ours.state.tracks.coordinates, theirs.state.tracks.coordinates)
        gains = ours.state.tracks.gains
        latest = np.linalg.norm(theirs.state.tracks.gains - gains)
        assert latest <= difference + 1e-13 * np.linalg.norm(gains)
        difference = latest
    assert difference < 1e-3 * at_first


def test_a_first_report_is_decoded_once(monkeypatch):
    codec = ancinet.load("paths")
    reports = codec.encode(moving_paths(LINE, 2, fastest=0), 100)
    assert not reports.rows[0, 1, 0] >> 7  # the second is an update
    decoded = []
    decode = codec.decode_reports
    monkeypatch.setattr(codec, "decode_reports", lambda *arguments: decoded.append(arguments) or decode(*arguments))
    codec.decode(reports)
    assert len(decoded) == 1
