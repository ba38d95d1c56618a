import numpy as np
import pytest

import ancinet


@pytest.mark.parametrize(("receivers", "ports"), [(2, 32), (4, 4)])
def test_a_precoder_is_the_leading_eigenvector_of_its_subband(receivers, ports, run):
    rng = np.random.default_rng(0)
    response = rng.normal(size=(5, receivers, ports, 26)) + 1j * rng.normal(size=(5, receivers, ports, 26))
    np.save("h.npy", response)
    run("convert h.npy --axes sample,rx,antenna,subcarrier --precoders -o w.npy")
    bands = response.reshape(5, receivers, ports, 13, 2)
    expected = np.linalg.eigh(np.einsum("urpbk,urqbk->ubpq", bands.conj(), bands))[1][..., -1]
    assert ancinet.sgcs(np.load("w.npy"), expected) > 0.9999
