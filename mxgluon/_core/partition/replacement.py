"""Runs what a back end gave in place of a subgraph, and holds it to the subgraph's shapes and dtypes."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy

from .. import primitives as p
from ..engine import Array, CachedFunction, Op, Tracer, Tracing, current_tracing, leaves, untraced
from ..errors import DTypeError, MXNetError, ShapeError
from ..formats.mxnet.attributes import parse, spell
from ..graph import Type, example
from ..named import replay
from ..named.graph import Enclosure
from ..ops.namespaces import find

KEY = "__replacement__"  # the annotation that says, as JSON, how to make a node's replacement again


class OnHost(NamedTuple):
    """A replacement that works on NumPy arrays."""

    function: Callable[..., Any]


def _operator(name: str) -> Op:
    if (op := find(name)) is None:
        raise MXNetError(f"no operator is named {name!r}; if a library has it, call mx.library.load first")
    return op


def describe(function: Any, backend: str, gradient: str, options: Mapping[str, Any]) -> dict[str, str]:
    """The annotations of a replaced node. An operator can be found again without its back end."""
    record: dict[str, Any] = {"backend": backend, "gradient": gradient}
    op, settings = function, {}
    if isinstance(function, functools.partial) and not function.args:
        op, settings = function.func, function.keywords
    if isinstance(op, (str, Op)) and not any(isinstance(x, (Array, numpy.ndarray)) for x in leaves(settings)):
        record["operator"] = op if isinstance(op, str) else op.name
        record["settings"] = {key: spell(x) for key, x in settings.items()}
    else:
        record["options"] = {str(key): x for key, x in options.items()}
    return {KEY: json.dumps(record, ensure_ascii=False, default=str, skipkeys=True)}


def described_operator(record: Mapping[str, Any]) -> Any:
    op = _operator(record["operator"])
    settings = {key: parse(x, op.spec.parameters.get(key)) for key, x in record["settings"].items()}
    return functools.partial(op, **settings)


def _copies(inputs: Sequence[Any]) -> list[Any]:
    return [None if x is None else x._of(x._tracing, x._read()) for x in inputs]


def run_original(enclosure: Enclosure, inputs: Sequence[Any]) -> list[Any]:
    return replay(enclosure.outputs, {x.name: given for x, given in zip(enclosure.variables, inputs)})


def _check(source: str, results: Sequence[Any], expected: Sequence[Any]) -> None:
    if len(results) != len(expected) or not all(hasattr(y, "shape") for y in results):
        raise MXNetError(f"expected {len(expected)} array(s) from {source}, but got {list(results)!r}")
    for y, like in zip(results, expected):
        if y.shape != like.shape:
            shapes = [tuple(map(example, x.shape)) for x in (like, y)]
            raise ShapeError(f"expected the shape {shapes[0]} from {source}, but got {shapes[1]}")


def _on_host(
    function: Callable[..., Any], source: str, inputs: Sequence[Any], expected: Sequence[Any]
) -> Any:
    types = [Type(tuple(map(int, y.shape)), y._dtype) for y in expected]
    absent = [x is None for x in inputs]

    def call(*arrays: Any) -> list[Any]:
        given = iter(arrays)
        with untraced():
            results = leaves(function(*(None if missing else next(given) for missing in absent)))
        _check(source, results, types)
        return [
            numpy.asarray(y.asnumpy() if isinstance(y, Array) else y, x.dtype.numpy)
            for y, x in zip(results, types)
        ]

    return p.host_call(call, [x._read() for x in inputs if x is not None], types)


def replacement_for(enclosure: Enclosure, function: Any, backend: str, gradient: str) -> Callable[..., Any]:
    """A function of the subgraph's inputs, arrays or tracers, that lists its results."""
    function = _operator(function) if isinstance(function, str) else function
    if not (callable(function) or isinstance(function, OnHost)):
        raise TypeError(
            f"expected a function, an operator or None from the back end {backend}, but got {function!r}"
        )
    source = f"the back end {backend}, in place of {', '.join(y.name for y in enclosure.outputs)}"

    def run(*inputs: Any) -> list[Any]:
        tracing = cast(Tracing, current_tracing())
        # The original is traced too, for its types, states and gradient. What is not used of it is dropped.
        copies, before = _copies(inputs), [x if x is None else x._read() for x in inputs]
        first = tracing.generator
        expected = run_original(enclosure, copies)
        last, tracing.generator = tracing.streams, first
        if isinstance(function, OnHost):
            values = _on_host(function.function, source, inputs, expected)
        elif (results := function(*inputs)) is NotImplemented:
            values = [y._read() for y in expected]
        else:
            if not all(isinstance(y, (Array, Tracer)) for y in leaves(results)):
                raise TypeError(f"expected mxgluon arrays from {source}, but got {results!r}; see `on_host`")
            _check(source, results := [tracing.tracer(y) for y in leaves(results)], expected)
            values = [y._read() for y in results]
        tracing.streams = max(last, tracing.streams)
        for x, copy, old in zip(inputs, copies, before):
            if x is not None and copy._value is not old and x._read() is old:
                x._write(copy._value)
        for i, (value, y) in enumerate(zip(values, expected)):
            if value.dtype is not y._dtype:
                raise DTypeError(f"expected {y._dtype} from {source}, but got {value.dtype}")
            if (
                (gradient == "original" or isinstance(function, OnHost))
                and tracing.recording
                and value.dtype.is_float
            ):
                values[i] = p.custom_gradient(value, [y._read()], lambda g, _: [g])
        return [y._of(tracing, value) for y, value in zip(expected, values)]

    return CachedFunction(run)
