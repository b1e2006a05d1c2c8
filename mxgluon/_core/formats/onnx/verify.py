"""Compares an exported model, in ONNX Runtime, with our own engine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

from ... import primitives as p
from ...engine import Array, CachedFunction, Tracer, current_tracing, leaves
from ...extras import require
from ...graph import Graph, Origin, Value
from .capture import Capture, inference, results_graph
from .model import Model
from .target import ExportError

# Of an output's largest magnitude.
_TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1, "float32": 1e-4, "float64": 1e-6}


def verify(model: Model, args: Sequence[Any]) -> None:
    """Raises if the outputs for `args` are not the function's, and names the first block that differs."""
    captured = model.captured
    with inference():
        wanted = [y.asnumpy() for y in leaves(captured.function(*args)) if isinstance(y, Array)]
    random = _random_values(captured.graph)
    for i, (got, want) in enumerate(zip(_run(model, args), wanted, strict=True)):
        if difference := _difference(got, want, captured.graph.outputs[i] in random):
            place = _first_block(captured, model.opset, args, random)
            raise ExportError(f"in ONNX Runtime, output {i} {difference}{place}")


def _run(model: Model, args: Sequence[Any]) -> list[Any]:
    runtime = require("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # What fails is raised.
    data, feed = model.in_memory()
    feed.update(zip(model.captured.input_names, (x.asnumpy() for x in leaves(args) if isinstance(x, Array))))
    try:
        return runtime.InferenceSession(data, options, providers=["CPUExecutionProvider"]).run(None, feed)
    except Exception as error:  # Its exceptions have no common base.
        raise ExportError(f"cannot verify the model, because ONNX Runtime does not run it: {error}") from None


def _random_values(graph: Graph) -> set[Value]:
    found: set[Value] = set()
    for node in graph.nodes:
        inner = [attr for attr in leaves(node.attrs) if isinstance(attr, Graph)]
        if (
            node.op is p.random_uniform_p
            or found.intersection(node.inputs)
            or any(map(_random_values, inner))
        ):
            found.update(node.outputs)
    return found


def _difference(got: Any, want: Any, random: bool = False) -> str:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"is {got.dtype} of shape {got.shape}, but should be {want.dtype} of shape {want.shape}"
    tolerance = _TOLERANCES.get(want.dtype.name, 0)
    if random or numpy.array_equal(got, want):
        return ""
    got, want = got.astype(numpy.float64), want.astype(numpy.float64)
    scale = numpy.abs(want[numpy.isfinite(want)]).max(initial=0)
    wrong = ~numpy.isclose(got, want, rtol=0, atol=tolerance * max(scale, 1e-3), equal_nan=True)
    if tolerance and not wrong.any():
        return ""
    error = numpy.abs(got[wrong] - want[wrong]).max(initial=0)
    return f"is off by {error:.3g}, where its largest magnitude is {scale:.3g}"


def _block_results(graph: Graph) -> dict[tuple[Origin, int], Value]:
    """The last value of each stretch of nodes that one operator of one block made, in order."""
    found: dict[tuple[Origin, int], Value] = {}
    counts: dict[Origin, int] = {}
    previous = None
    for node in graph.nodes:
        counts[node.origin] = counts.get(node.origin, 0) + (node.origin != previous)
        found[node.origin, counts[node.origin]] = next(y for y in node.outputs if graph.users[y])
        previous = node.origin
    return found


def _first_block(captured: Capture, opset: int, args: Sequence[Any], random: set[Value]) -> str:
    theirs = {key: value for key, value in _block_results(captured.graph).items() if value not in random}

    def intermediates(*args: Any) -> dict[Any, Tracer]:
        result, tracing = captured.function(*args), current_tracing()
        assert tracing is not None
        ours = _block_results(results_graph(tracing, result)[0])
        return {key: Tracer._of(tracing, ours[key]) for key in theirs if key in ours}

    with inference():
        wanted = CachedFunction(intermediates)(*args)
    model = Model(captured, {f"/probe{i}": theirs[key] for i, key in enumerate(wanted)}, opset)
    for ((origin, _), array), got in zip(wanted.items(), _run(model, args) if wanted else []):
        want = array.asnumpy()
        if got.size == want.size and (difference := _difference(got.reshape(want.shape), want)):
            return f". The first result that differs is that of {origin}, which {difference}"
    return ". The model matches the trace, so the block does something else when it is not traced"
