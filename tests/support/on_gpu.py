"""Runs one function on the CPU and on the GPU, and compares."""

import contextlib
import sys

import numpy

import mxgluon as mx
from mxgluon._core.engine import CachedFunction, Op, leaves
from mxgluon._core.engine.context import native_device

EMULATED = "tests.support.cuda_emulation" in sys.modules
# Relative to the largest magnitude in a result. A GPU sums float32 in float32, and in another order.
TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


def gpu_device():
    return native_device(mx.gpu())


def values(*shape, dtype="float32", seed=0):
    """Seeded numbers, as an array on the CPU."""
    drawn = numpy.random.default_rng([seed, *shape]).normal(size=shape)
    if dtype == "bool":
        drawn = drawn > 0
    return mx.np.array(drawn * 20 if "int" in dtype else drawn, dtype="float64").astype(dtype)


def assert_close(got, want, tolerance=None):
    for a, b in zip(leaves(got), leaves(want), strict=True):
        assert (a.shape, a._dtype) == (b.shape, b._dtype)
        if b._dtype.is_float:
            allowed = tolerance or TOLERANCES[b._dtype.name]
            a, b = (x.asnumpy().astype("float64") for x in (a, b))
            scale = numpy.abs(b[numpy.isfinite(b)]).max(initial=0)
            numpy.testing.assert_allclose(a, b, rtol=0, atol=allowed * scale)
        else:
            numpy.testing.assert_array_equal(a.asnumpy(), b.asnumpy())


def compiled(function):
    """A function over primitives, as one over arrays."""
    return Op(function, name=function.__name__, numpy=True)


def run(function, arrays, device, gradients):
    arrays = [x.as_in_context(device).copy() for x in arrays]
    variables = [x for x in arrays if x._dtype.is_float] if gradients else []
    for x in variables:
        x.attach_grad()
    mx.random.seed(0)
    with device, mx.autograd.record() if gradients else mx.autograd.pause():
        outputs = leaves(function(*arrays))
    if gradients:
        heads = [values(*y.shape, dtype=y._dtype.name, seed=9).as_in_context(device) for y in outputs]
        mx.autograd.backward(outputs, heads)
    assert all(y.context == device for y in outputs)
    return [*outputs, *(x.grad for x in variables)]


def steps_of(function, *arrays, device=None, gradients=False):
    """The kernel and the implementation of each step on the GPU."""
    arrays = tuple(x.as_in_context(device or mx.gpu()) for x in arrays)
    for x in arrays if gradients else ():
        x.attach_grad()
    with mx.autograd.record() if gradients else contextlib.nullcontext():
        return [step[:2] for step in function._steps(arrays, {})]


def kernels_of(function, *arrays, gradients=False):
    return [kernel for kernel, _ in steps_of(function, *arrays, gradients=gradients)]


def assert_agrees(function, *arrays, gradients=False, tolerance=None):
    """`function` takes arrays. It is compiled as a whole, unless it is already."""
    function = function if isinstance(function, CachedFunction) else CachedFunction(function)
    got, want = (run(function, arrays, device, gradients) for device in (mx.gpu(), mx.cpu()))
    assert_close(got, want, tolerance)
