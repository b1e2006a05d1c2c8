"""Runs one CPU kernel on NumPy views, keeping their strides and the memory that they share."""

import contextlib

import mxgluon as mx
from mxgluon import _native
from mxgluon._core.backends.lowering import encoded

# NumPy has no bfloat16, so its bits travel as uint16.
BFLOAT16 = "uint16"
# In the order of the native type codes.
DTYPES = ["float32", "float64", "float16", BFLOAT16, "int8", "uint8", "int32", "int64", "bool"]

_EXTERNAL_SPACE, _FORWARD_PHASE = 3, 1


def dtype_name(array):
    return "bfloat16" if array.dtype == BFLOAT16 else array.dtype.name


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def sample(rng, shape, dtype):
    """Small whole numbers, which every dtype holds exactly."""
    return rng.integers(-9, 10, shape).astype(dtype)


@contextlib.contextmanager
def threads(count):
    before = _native.num_threads()
    _native.set_num_threads(count)
    try:
        yield
    finally:
        _native.set_num_threads(before)


def run_kernel(name, inputs, outputs, **attrs):
    """Fills `outputs` through a program of one step. The attributes are those of its row."""
    device = _native.cpu_device("cpu", 0)
    program = _native.Program(device)
    owners, arrays, slots = [], [], {}

    def registers(sizes):
        return [program.size_op("constant", int(size), 0) for size in sizes]

    def operand(view):
        owner = view if view.base is None else view.base
        if id(owner) not in slots:
            slots[id(owner)] = len(arrays)
            code, size = DTYPES.index(view.dtype.name), registers([owner.size])
            owners.append(owner.ravel("K"))
            arrays.append(_native.empty(mx.nd.NDArray, [owner.size], code, device))
            arrays[-1]._upload(owners[-1])
            program.external(size, code)
            program.buffer(_EXTERNAL_SPACE, slots[id(owner)], size[0], code, False, 0, 0)
        offset, *strides = registers(
            n // view.itemsize for n in (view.ctypes.data - owner.ctypes.data, *view.strides)
        )
        return slots[id(owner)], offset, registers(view.shape), strides

    attrs = encoded(attrs, lambda size: registers([size])[0])
    program.step(name, [*map(operand, inputs)], [*map(operand, outputs)], attrs, _FORWARD_PHASE, name, False)
    program.finish(len(arrays), 0, [], [], [], 0)
    try:
        program.evaluate(arrays, [], [])
    finally:
        for array, owner in zip(arrays, owners, strict=True):
            array._download(owner)
