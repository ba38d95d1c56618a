"""Channels made with NumPy alone, for the tests of users' files."""

import numpy as np
import pytest


def _gaussian(rng, *shape):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)


@pytest.fixture(scope="session")
def plane_waves():
    """Makes complex64 [user, subcarrier, port]: a few paths on an array N1,N2,P, with its ports in our order."""

    def make(users=24, subcarriers=48, array=(8, 1, 1), paths=3, latest=8, snr_db=None, seed=0):
        rng = np.random.default_rng(seed)
        columns, rows, polarisations = array

        def steering(count, turns):
            return np.exp(2j * np.pi * turns[..., None] * np.arange(count))

        values = np.einsum(
            "ukp,ukc,ukr,ukf->ufpcr",
            _gaussian(rng, users, paths, polarisations) * 0.7 ** np.arange(paths)[:, None],
            steering(columns, rng.uniform(-0.4, 0.4, (users, paths))),
            steering(rows, rng.uniform(-0.3, 0.3, (users, paths))),
            steering(subcarriers, -rng.uniform(1, latest, (users, paths)) / subcarriers),
            optimize=True,
        ).reshape(users, subcarriers, -1)
        if snr_db is not None:
            values += _gaussian(rng, *values.shape) * np.sqrt(np.mean(abs(values) ** 2) / 10 ** (snr_db / 10))
        return np.ascontiguousarray(values, np.complex64)

    return make


@pytest.fixture(scope="session")
def white():
    """Makes complex64 noise of any shape."""
    return lambda *shape, seed=0: _gaussian(np.random.default_rng(seed), *shape).astype(np.complex64)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Work in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
