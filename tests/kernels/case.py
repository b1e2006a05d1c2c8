"""One case of the sweep: what it draws from, how it runs, and how it is judged."""

import dataclasses
import os
from collections.abc import Callable, Sequence

import numpy as np

import mxgluon as mx
from mxgluon._core import primitives as p
from mxgluon._core.engine import CachedFunction, Op, leaves
from mxgluon._core.graph.dtype import bfloat16, float32

# The bits of a number's fraction. "mixed" multiplies in bfloat16 and stores float32, as `mx.amp` does.
FRACTION_BITS = {"float64": 52, "float32": 23, "float16": 10, "bfloat16": 7, "mixed": 7}
# What summing may lose, as a share of a result's size.
SUMMING = {"float64": 1e-12, "float32": 2e-5}


class Draw:
    """The random choices of one case. They follow from its seed alone."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.threads = self.pick(1, 1, 2, 2, 3, 3, 16, 64)
        self.trains = self.chance(0.6)
        self.precision = "float32"
        # Only large problems are shared among many threads.
        self.is_large = self.chance(0.4 if self.threads > 3 else 0.1)
        # Every processor sweeps our tiles and oneDNN's kernels, whichever it runs by default.
        self.tiles = self.pick("none", "paired,bfloat16,int8", "paired,bfloat16,int8")

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def chance(self, probability):
        return self.random.random() < probability

    def channels(self):
        """Mostly too few for a vector, or just either side of a whole number of them."""
        whole = self.pick(8, 16, 16, 24, 32, 48, 64, 128)
        return self.pick(
            self.between(1, 4), self.between(1, 17), whole, whole + self.pick(-1, 1), self.between(1, 150)
        )

    def choose_precision(self, *others):
        self.precision = self.pick(*["float32"] * 5, "float64", "float16", "bfloat16", *others)

    @property
    def is_narrow(self):
        return self.precision not in SUMMING

    def exact(self, values):
        """The nearest float64 numbers that the case's precision holds exactly."""
        if self.precision == "float16":
            return np.asarray(values, "float16").astype(float)
        fraction, exponent = np.frexp(values)
        bits = FRACTION_BITS[self.precision] + 1
        return np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits)

    def normal(self, shape, spread=1.0):
        return self.exact(self.random.standard_normal(shape) * spread)

    def multiply(self, product, a, b):
        """`product(a, b)` of two traced values, narrowed if the precision is mixed."""
        if self.precision != "mixed":
            return product(a, b)
        return p.cast(product(p.cast(a, bfloat16), p.cast(b, bfloat16)), float32)


@dataclasses.dataclass
class Expected:
    """An array, and the size that errors are a share of: by default, its largest magnitude."""

    values: np.ndarray
    size: float | np.ndarray = 0.0  # the least such size, for values that may cancel; or one for each element
    roundings: float = 1  # to a narrow type, on the way to each element; with 0 it must be exact


@dataclasses.dataclass
class Case:
    """`body(*inputs, *parameters)`, in primitives. Arrays of float64 are given in the case's precision."""

    description: str
    body: Callable
    inputs: Sequence[np.ndarray]
    parameters: Sequence[np.ndarray]
    outputs: Sequence[Expected]
    # In training: for the outputs, and for the first inputs and parameters.
    heads: Sequence[np.ndarray] = ()
    gradients: Sequence[Expected] = ()
    operator: str = "swept"  # A layer's name lets its products be paired.


def _array(values, precision):
    if values.dtype != float:
        return mx.np.array(values, dtype=values.dtype)
    array = mx.np.array(values, dtype="float64" if precision == "float64" else "float32")
    return array if precision in ("float64", "float32", "mixed") else array.astype(precision)


def _compare(name, got, expected, precision):
    got, values = got.astype("float64").asnumpy(), expected.values
    assert got.shape == values.shape, f"{name} has the shape {got.shape}, not {values.shape}"
    is_finite = np.isfinite(values)
    size = (
        expected.size if np.ndim(expected.size) else max(expected.size, abs(values[is_finite]).max(initial=0))
    )
    allowed = SUMMING.get(precision, SUMMING["float32"]) * size
    if precision in ("float16", "bfloat16") or (precision == "mixed" and expected.roundings > 1):
        rounded = abs(values) if expected.roundings == 1 else size * expected.roundings
        allowed = (
            allowed + 2.0 ** -(FRACTION_BITS[precision] + 1) * rounded + 2.0**-24 * (precision == "float16")
        )
    is_right = np.where(is_finite, abs(got - values) <= allowed * (expected.roundings > 0), ~np.isfinite(got))
    if not is_right.all():
        at = np.unravel_index(np.argmin(is_right), values.shape)
        bound = np.broadcast_to(allowed, values.shape)[at]
        raise AssertionError(
            f"{name} is wrong in {np.sum(~is_right)} of {values.size} elements. "
            f"At {tuple(map(int, at))} it is {got[at]:.8g}, not {values[at]:.8g} within {bound:.2g}"
        )


def run(case, draw, kernels):
    """Raises if a result is wrong. Adds the case's kernels, with their implementations, to `kernels`."""
    mx.set_num_threads(draw.threads)
    os.environ["MXGLUON_TILES"] = draw.tiles
    inputs, parameters = ([_array(x, draw.precision) for x in xs] for xs in (case.inputs, case.parameters))
    variables = [*inputs, *parameters][: len(case.gradients)]
    for variable in variables:
        variable.attach_grad()
    operator = Op(case.body, case.operator, numpy=True)
    function = CachedFunction(lambda *arrays: operator(*arrays, *parameters))
    with mx.autograd.record() if variables else mx.autograd.pause():
        kernels.update(
            (kernel, implementation) for kernel, implementation, _ in function._steps(tuple(inputs), {})
        )
        outputs = list(leaves(function(*inputs)))
    for index, pair in enumerate(zip(outputs, case.outputs, strict=True)):
        _compare(f"output {index}", *pair, draw.precision)
    if variables:
        mx.autograd.backward(outputs, [_array(head, draw.precision) for head in case.heads])
    for index, (variable, expected) in enumerate(zip(variables, case.gradients, strict=True)):
        _compare(f"gradient {index}", variable.grad, expected, draw.precision)
