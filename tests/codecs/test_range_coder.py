import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.bit_fields import pack_fields, unpack_fields
from ancinet.bitstream.reports import payload_bytes


@njit
def code(mode, payload, symbols, table, bits):
    coder = rc.start(mode, payload)
    for index in range(len(symbols)):
        symbols[index] = rc.symbol(coder, symbols[index], table)
    used = rc.whole_bits_used(coder)
    if mode == rc.WRITE:
        rc.finish(coder, bits)
    return used


@given(st.lists(st.integers(0, 3), max_size=300), st.lists(st.floats(1e-9, 1), min_size=4, max_size=4))
def test_a_message_takes_its_entropy_and_reads_back(message, weights):
    table = rc.cumulative(np.array(weights))
    symbols = np.array(message, np.int64)
    bits = code(rc.MEASURE, np.empty(0, np.uint8), symbols, table, 0)
    entropy = np.log2(table[-1] / np.diff(table)[symbols]).sum()
    assert bits < entropy + 1.001

    payload = np.empty(payload_bytes(bits), np.uint8)
    code(rc.WRITE, payload, symbols, table, bits)
    read = np.zeros_like(symbols)
    code(rc.READ, payload, read, table, bits)
    assert read.tolist() == message


@given(st.lists(st.integers(0, 40), min_size=1, max_size=30), st.integers(0, 99))
def test_fields_read_back(widths, seed):
    values = np.random.default_rng(seed).integers(2 ** np.array(widths), size=(3, len(widths)))
    payloads = pack_fields(values, widths, sum(widths) + 3)
    np.testing.assert_array_equal(unpack_fields(payloads, widths), values)
