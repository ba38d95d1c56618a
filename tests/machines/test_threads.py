import os
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from ancinet.core import threads

FORKED_POOL = """
import multiprocessing
import numpy as np
import torch
import ancinet

torch.set_num_threads(2)  # even on a machine of one core
channels = ancinet.generate("indoor", 40, seed=1)
codec = ancinet.load("ancinet-indoor-16")
expected = codec.decode(codec.encode(channels))

def recover(fresh):
    model = ancinet.load("ancinet-indoor-16") if fresh else codec
    return model.decode(model.encode(channels))

with multiprocessing.get_context("fork").Pool(2) as pool:
    for recovered in pool.map_async(recover, [False, True]).get(60):
        np.testing.assert_array_equal(recovered, expected)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe on Linux alone")
def test_a_network_that_the_parent_has_used_works_in_a_forked_pool():
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "OPENBLAS_"))}
    subprocess.run([sys.executable, "-c", FORKED_POOL], env=environment, check=True, timeout=300)


def blas_threads(_=None):
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_blas_has_one_thread_in_the_pool_and_gets_the_rest_back(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    if not blas_threads():
        pytest.skip("this BLAS cannot be limited")
    with threadpool_limits(2, "blas"):
        assert threads.thread_map(blas_threads, range(3)) == [{1}] * 3
        assert threads.thread_map(blas_threads, range(1)) == [{2}]
        with pytest.raises(np.linalg.LinAlgError):
            threads.thread_map(np.linalg.inv, np.zeros((3, 2, 2)))
        assert blas_threads() == {2}
