"""The calls that are timed: each row of the op table at three sizes, and the layers and losses."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from benchmarks.operators_engines import Call, arrays_of, flatten, map_arrays
from benchmarks.operators_shapes import LAYERS, OPERATORS, Floats, Whole
from mxgluon import MXNetError
from mxgluon._core.engine import REGISTRY
from tests.support.op_table import Case, all_cases

ELEMENTS = 2**19
# For the families whose work grows faster than their data.
FEWER_ELEMENTS = {"_linalg_": 2**16, "_npi_": 2**16, "_np_linalg_": 2**16}
SIZE_KEYWORDS = ("size", "shape", "batch_shape", "num", "M", "N", "n", "x")
REFUSALS = (MXNetError, ValueError, IndexError, TypeError)


@functools.lru_cache(maxsize=8)
def _noise(seed: int) -> numpy.ndarray:
    return numpy.random.default_rng(seed).random(2**21, "float32")


def _between(shape: tuple[int, ...], low: Any, high: Any, seed: int) -> numpy.ndarray:
    size, noise = math.prod(shape), _noise(seed % 8)
    noise = noise[:size] if size <= noise.size else numpy.resize(noise, size)
    low, high = numpy.float32(low), numpy.float32(high)
    return numpy.asarray(noise.reshape(shape) * (high - low) + low)


def _like(x: numpy.ndarray, shape: tuple[int, ...], seed: int) -> numpy.ndarray:
    """Random data of `shape` that an operator takes if it takes `x`."""
    if shape == x.shape:
        return x
    if x.dtype.kind != "f" or not numpy.isfinite(x).all() or (x == x.round()).all():
        return x.ravel()[_between(shape, 0, x.size - 1e-3, seed).astype("int32")]
    if x.ndim > 1 and x.shape[-1] == x.shape[-2] and abs(numpy.linalg.det(x)).min() > 10:
        noise = _between(shape, -1, 1, seed) / shape[-1]
        return (noise + numpy.diag(numpy.linspace(2, 7, shape[-1]))).astype(x.dtype)
    return _between(shape, x.min(), x.max(), seed).astype(x.dtype, copy=False)


def _grown(case: Case, factor: int, only_batch: bool) -> Case:
    """Every size, or the first axis, times `factor`. Sizes that were equal stay so."""
    if not case.inputs:
        attrs = {k: v * factor if k in SIZE_KEYWORDS and type(v) is int else v for k, v in case.attrs.items()}
        return dataclasses.replace(case, attrs=attrs)
    batch = case.inputs[0].shape[:1]

    def shape_of(x: numpy.ndarray) -> tuple[int, ...]:
        if only_batch:
            return (x.shape[0] * factor, *x.shape[1:]) if x.shape[:1] == batch != () else x.shape
        return tuple(size * factor if size > 1 else size for size in x.shape)

    return dataclasses.replace(case, inputs=[_like(x, shape_of(x), i) for i, x in enumerate(case.inputs)])


def _enlarged(case: Case, only_batch: bool) -> Case | None:
    """The row with about `ELEMENTS` in its largest input or output, unless its settings fix the sizes."""

    def largest(case: Case) -> int:
        return max(x.size for x in [*case.inputs, *case.run()])

    try:
        small, larger = (largest(_grown(case, factor, only_batch)) for factor in (3, 6))
    except REFUSALS:
        return None
    if not 0 < small < larger:
        return None
    is_dense_algebra = case.inputs and case.inputs[0].ndim > 1 and not case.op.endswith("scalar")
    fewer = [count for prefix, count in FEWER_ELEMENTS.items() if case.op.startswith(prefix)]
    elements = fewer[0] if fewer and is_dense_algebra else ELEMENTS
    factor = 6 * (elements / larger) ** (1 / max(1, math.ceil(math.log2(larger / small) - 0.1)))
    return _grown(case, int(factor) | 1 if only_batch else max(1, round(factor)), only_batch)


class _Arguments(Exception):
    """What a row would pass to its operator."""


def _call_of(case: Case) -> Call:
    def operator(*args: Any, **kwargs: Any) -> None:
        raise _Arguments(args, kwargs)

    args, kwargs = case.inputs, case.attrs
    try:
        case.call and case.call(operator, *case.inputs)
    except _Arguments as given:
        args, kwargs = given.args
    call = Call(case.op, args, kwargs, REGISTRY[case.op].numpy, case.training, case.random)
    floats = [i for i, x in enumerate(arrays_of(call)) if x.dtype.kind == "f"]
    call.wrt = () if case.writes or case.random else floats if case.call else case.differentiable
    return call


def _made(name: str, inputs: list, kwargs: dict[str, Any]) -> Call:
    """A call from a row of `operators_shapes`."""
    specifications = [x for x in flatten(inputs) if isinstance(x, (Floats, Whole))]
    seeds = iter(range(len(specifications)))

    def array(x: Floats | Whole) -> numpy.ndarray:
        values = _between(x.shape, x.low, x.high, next(seeds))
        return values if isinstance(x, Floats) else numpy.minimum(values // 1, x.high - 1).astype(x.dtype)

    call = Call(name, map_arrays(array, inputs, (Floats, Whole)), kwargs, training=True)
    call.numpy_style, call.random = call.is_layer or REGISTRY[name].numpy, "Dropout" in name
    call.wrt = [i for i, x in enumerate(specifications) if isinstance(x, Floats) and x.differentiable]
    return call


def _as_dtype(call: Call, dtype: str) -> Call:
    def convert(x: numpy.ndarray) -> numpy.ndarray:
        if x.dtype != "float32":
            return x
        return (x if dtype.startswith("float") else numpy.ceil(abs(numpy.nan_to_num(x)) * 9)).astype(dtype)

    return dataclasses.replace(call, args=map_arrays(convert, call.args))


def _variants(size: str, call: Call, everything: bool) -> Iterator[tuple[str, Call]]:
    call.copies = call.is_layer or not (REGISTRY[call.name].view or call.name == "_getitem")
    forward = dataclasses.replace(call, wrt=())
    for suffix, each in [("", forward), *[(" backward", call)] * bool(call.wrt)]:
        if everything or size != "tiny" or not suffix:
            yield size + suffix, each
        if (call.is_layer or (everything and size == "large")) and arrays_of(call):
            yield f"{size}{suffix} hybridized", dataclasses.replace(each, hybridized=True, copies=True)
    floats = [x for x in arrays_of(call) if x.dtype == "float32"]
    if everything and size == "large" and floats and not call.is_layer:
        for dtype in ("float64", "float16", "int32"):
            yield f"{size} {dtype}", _as_dtype(forward, dtype)


def _sizes(name: str, cases: list[Case], quick: bool) -> Iterator[tuple[str, Call]]:
    if cases:
        yield "tiny", _call_of(cases[0])
    if listed := OPERATORS.get(name) or LAYERS.get(name):
        for size, inputs, kwargs in listed:
            yield size, _made(name, inputs, kwargs)
        return
    for case in cases[:1] if quick else cases:
        for size in ("large", "awkward") if case is cases[0] and case.inputs else ("large",):
            if grown := _enlarged(case, only_batch=size == "awkward"):
                yield size, _call_of(grown)


def calls(wanted: Callable[[str], bool], quick: bool) -> Iterator[tuple[str, Iterator[tuple[str, Call]]]]:
    """Each operator's or layer's name, with its calls and what kind each is.

    The first call of each size also runs in a hybridized block and in other dtypes, unless `quick`.
    """
    rows: dict[str, list[Case]] = {name: [] for name in LAYERS}
    for case in all_cases().values():
        rows.setdefault(case.op, []).append(case)

    def of(name: str) -> Iterator[tuple[str, Call]]:
        seen = set()
        for size, call in _sizes(name, rows[name], quick):
            yield from _variants(size, call, not quick and size not in seen)
            seen.add(size)

    return ((name, of(name)) for name in rows if wanted(name))
