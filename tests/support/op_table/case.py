"""One row of the op table, and the ways to run it."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy

import mxgluon as mx
from mxgluon._core.engine import REGISTRY, leaves


def floats(*shape, low=-1.0, high=1.0, seed=0):
    """float32 numbers that depend only on the arguments. They are all different, so no maximum is tied."""
    return numpy.random.default_rng([seed, *shape]).uniform(low, high, shape).astype("float32")


def positive(*shape, seed=0):
    return floats(*shape, low=0.5, high=2.0, seed=seed)


def integers(*shape, low=0, high=5, dtype="int32", seed=0):
    return numpy.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


@dataclasses.dataclass
class Case:
    """A call of the operator registered as `op`, on NumPy `inputs`, with the keywords `attrs`."""

    op: str
    inputs: Sequence[numpy.ndarray] = ()
    attrs: dict = dataclasses.field(default_factory=dict)
    # From the inputs to the expected output, or a list of them.
    reference: Callable | None = None
    # In place of a reference, for random operators: asserts on the outputs, which it gets as NumPy arrays.
    check: Callable | None = None
    # The positions of the inputs that have a gradient; by default, all the floating-point ones.
    wrt: Sequence[int] | None = None
    # For a gradient that is not the derivative: `gradient(heads, *inputs)` gives one for each of `wrt`.
    gradient: Callable | None = None
    # The positions of inputs that the operator overwrites. Their new values count as further outputs.
    writes: Sequence[int] = ()
    # For another calling convention than `operator(*arrays, **attrs)`: `call(operator, *arrays)`.
    call: Callable | None = None
    # The dtype of the outputs, or a list. By default the reference's, with float64 read as the inputs' float.
    dtype: str | Sequence[str] | None = None
    training: bool = False
    # Relative to the largest magnitude in an output.
    tolerance: float = 1e-5

    @property
    def random(self):
        return self.check is not None

    @property
    def differentiable(self):
        if self.wrt is not None:
            return list(self.wrt)
        return [i for i, x in enumerate(self.inputs) if x.dtype.kind == "f"]

    def arrays(self, device=None, inputs=None):
        """The inputs, as fresh arrays of the kind that the operator is for."""
        module = mx.np if REGISTRY[self.op].numpy else mx.nd
        return [
            module.array(x, dtype=x.dtype, ctx=device) for x in (self.inputs if inputs is None else inputs)
        ]

    def function(self, *arrays):
        """The row as a function from arrays, or tracers, to a list of them."""
        operator = REGISTRY[self.op]
        result = self.call(operator, *arrays) if self.call else operator(*arrays, **self.attrs)
        return [*(y for y in leaves(result) if y is not None), *(arrays[i] for i in self.writes)]

    def run(self, function=None, device=None, inputs=None):
        """The outputs as NumPy arrays. `function`, such as a compiled form, stands in for the row's own."""
        mx.random.seed(0)
        with device or mx.cpu(), mx.autograd.pause(train_mode=self.training):
            return [y.asnumpy() for y in (function or self.function)(*self.arrays(device, inputs))]

    def gradients(self, function=None, device=None, inputs=None):
        """The gradients of the differentiable inputs, when the outputs' own are `self.heads(outputs)`."""
        arrays = self.arrays(device, inputs)
        for i in self.differentiable:
            arrays[i].attach_grad()
        mx.random.seed(0)
        with device or mx.cpu(), mx.autograd.record(train_mode=self.training):
            outputs = (function or self.function)(
                *[x * 1 if i in self.writes else x for i, x in enumerate(arrays)]
            )
        pairs = [
            (y, head)
            for y, head in zip(outputs, self.heads(outputs))
            if head is not None and y._requires_grad
        ]
        if pairs:
            heads = [mx.np.array(head, dtype=y.dtype, ctx=device) for y, head in pairs]
            mx.autograd.backward([y for y, _ in pairs], heads)
        return [arrays[i].grad.asnumpy() for i in self.differentiable]

    def heads(self, outputs):
        """An uneven gradient for each floating-point output, and None for the rest."""
        return [
            floats(*y.shape, seed=100 + i) if numpy.dtype(y.dtype).kind == "f" else None
            for i, y in enumerate(outputs)
        ]

    def expected(self):
        """The reference's outputs, with the shapes and dtypes that the operator must give."""
        with numpy.errstate(all="ignore"):
            results = self.reference(*[x.copy() for x in self.inputs])
        results = [numpy.asarray(y) for y in (results if isinstance(results, (tuple, list)) else [results])]
        usual = "float64" if any(x.dtype == "float64" for x in self.inputs) else "float32"
        dtypes = self.dtype or [usual if y.dtype == "float64" else y.dtype for y in results]
        dtypes = [dtypes] * len(results) if isinstance(dtypes, str) else dtypes
        shaped = results if REGISTRY[self.op].numpy else map(numpy.atleast_1d, results)
        return [y.astype(dtype) for y, dtype in zip(shaped, dtypes, strict=True)]

    def verify(self, outputs):
        """Asserts that NumPy arrays are this row's outputs."""
        if self.check:
            self.check(*outputs)
        else:
            self.assert_close(outputs, self.expected())

    def assert_close(self, got, want, tolerance=None):
        assert [(y.shape, y.dtype) for y in got] == [(y.shape, y.dtype) for y in want]
        for a, b in zip(got, want):
            if b.dtype.kind == "f":
                scale = float(numpy.abs(b[numpy.isfinite(b)]).max(initial=0))
                numpy.testing.assert_allclose(a, b, rtol=0, atol=(tolerance or self.tolerance) * scale)
            else:
                numpy.testing.assert_array_equal(a, b)
