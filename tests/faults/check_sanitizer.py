"""Neither the pool nor the arena hides a fault from AddressSanitizer. Only `make sanitize` runs these."""

import ctypes
import os

import pytest

import mxgluon as mx
from mxgluon import _native
from tests.support.isolation import run_alone
from tests.support.raw_kernels import DTYPES

ARENA, FORWARD, INT32 = 0, 1, DTYPES.index("int32")


def read(address):
    ctypes.memmove(ctypes.create_string_buffer(1), address, 1)


def read_past_an_array(size, beyond):
    x = mx.nd.zeros(size, dtype="uint8")
    read(x._address + size - 1 + beyond)


def read_a_dropped_array(size, drops):
    arrays = [mx.nd.zeros(size, dtype="uint8")]
    address = arrays[0]._address
    del arrays[:drops]
    read(address)


def write_past_a_buffer(size, beyond):
    """The first of two buffers that are both alive."""
    program = _native.Program(_native.cpu_device("cpu", 0))
    zero, one, held, written = (program.size_op("constant", n, 0) for n in (0, 1, size, size + beyond))
    for _ in range(2):
        program.buffer(ARENA, 0, held, INT32, False, 0, 0)
    program.step("iota", [], [(0, zero, [written], [one])], {}, FORWARD, "iota", False)
    program.external([one], INT32)  # `evaluate` returns a result
    program.finish(0, 1, [], [], [], 0)
    program.evaluate([], [], [])


@pytest.mark.parametrize("size", [1001, 2**20], ids=["with slack", "without"])
@pytest.mark.parametrize("fault", [read_past_an_array, read_a_dropped_array, write_past_a_buffer])
def test_a_fault_of_one_element_is_reported(fault, size, monkeypatch):
    fault(size, 0)
    monkeypatch.setenv("ASAN_OPTIONS", os.environ["ASAN_OPTIONS"] + " log_path=stderr symbolize=0")
    with pytest.raises(AssertionError, match="AddressSanitizer: (use-after-poison|heap-buffer-overflow)"):
        run_alone(fault, size, 1)
