"""Compares an exported model, in ONNX Runtime, with our own engine."""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from .... import primitives as p
from ....engine import (
    Array,
    RehearsedFunction,
    Tracer,
    current_tracing,
    from_numpy,
    leaves,
    map_leaves,
    undoing,
)
from ....errors import MXNetError
from ....extras import require
from ....graph import Graph, Node, Origin, Value, emitting
from ....transforms import Precision, narrow_dtypes
from .axes import Sizes
from .capture import Capture, inference, results_graph
from .model import Model
from .target import ExportError

# Of an output's largest magnitude.
_TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1, "float32": 1e-4, "float64": 1e-6}
# A last bit can move a quantized value by a whole step, and later layers spread that. So the whole model is
# compared loosely, and then each layer strictly.
_QUANTIZED_TOLERANCE = 0.1
# Between int8 layers our attention may multiply in bfloat16, which the ONNX model does not.
_ATTENTION_TOLERANCE = 0.03


class _Session:
    """A model in ONNX Runtime."""

    def __init__(self, model: Model, optimize: bool = True) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or it reports on each model to its makers.
        runtime = require("onnxruntime")
        options = runtime.SessionOptions()
        options.log_severity_level = 4  # What fails is raised.
        if not optimize:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._names = model.captured.input_names
        with tempfile.TemporaryDirectory() as folder:
            path = model.save_for_trial(folder)
            self._session = self._trying(runtime.InferenceSession, path, options, ["CPUExecutionProvider"])

    @staticmethod
    def _trying(function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:  # Its exceptions have no common base.
            raise ExportError(
                f"cannot verify the model, because ONNX Runtime does not run it: {error}"
            ) from None

    def run(self, args: Sequence[Any]) -> list[Any]:
        inputs = dict(zip(self._names, (x.asnumpy() for x in leaves(args) if isinstance(x, Array))))
        return self._trying(self._session.run, None, inputs)


def _varied(x: Any, thoroughly: bool, rng: numpy.random.Generator) -> Any:
    """`x` with fewer equal elements, which hide faults. Whole numbers may be indices or masks."""
    if x.dtype.kind == "f" and (x != numpy.round(x)).any():
        return x * rng.uniform(0.5, 1, x.shape)
    if not thoroughly or not x.size:
        return x
    return (
        x + 0.9 * rng.random(x.shape) if x.dtype.kind == "f" else rng.choice(numpy.union1d(x, [0]), x.shape)
    )


def _resized(captured: Capture, sizes: Sizes, thoroughly: bool) -> Sequence[Any]:
    """The examples, cut or repeated to other sizes, so that indices and the like stay valid."""
    positions, rng = iter(range(len(captured.input_names))), numpy.random.default_rng(0)

    def resize(leaf: Any) -> Any:
        if not isinstance(leaf, Array):
            return leaf
        position, x = next(positions), leaf.asnumpy()
        x = x if x.size else numpy.ones([max(n, 1) for n in x.shape], x.dtype)
        for i, n in enumerate(leaf.shape):
            axis = captured.axes.get((position, i))
            x = x.take(range(sizes[axis.name] if axis else n), i, mode="wrap")
        return from_numpy(type(leaf), numpy.asarray(_varied(x, thoroughly, rng), x.dtype), leaf.context)

    return map_leaves(resize, captured.args)


class Trials:
    """Runs a model and its function side by side."""

    def __init__(self, model: Model) -> None:
        self._model, self._captured = model, model.captured
        self._random = _random_values(model.captured.graph)

    @functools.cached_property
    def _session(self) -> _Session:
        return _Session(self._model)

    def _wanted(self, args: Sequence[Any]) -> list[Any]:
        with inference(), undoing(self._captured.function, args):
            return [y.asnumpy() for y in leaves(self._captured.replayed(*args)) if isinstance(y, Array)]

    def _wanted_if_any(self, args: Sequence[Any]) -> list[Any] | None:
        try:
            return self._wanted(args)
        except (MXNetError, IndexError):  # Resizing has put an index out of range.
            return None

    @functools.cached_property
    def _example_outputs(self) -> list[Any]:
        return self._wanted(self._captured.args)

    def _compare(self, args: Sequence[Any], wanted: list[Any]) -> str:
        captured, random = self._captured, self._random
        least, results = _least_tolerance(captured.graph), self._session.run(args)
        for i, (got, want, y) in enumerate(zip(results, wanted, captured.graph.outputs, strict=True)):
            # Repeated elements may cancel, and leave only the rounding of what the example gives.
            usual = _magnitude(self._example_outputs[i]) / 10
            if difference := _difference(got, want, y in random, least, usual):
                is_tie = _differs_only_in_ties(captured, self._model.opset, args, random)
                return "" if is_tie else f"output {i} {difference}"
        return ""

    def difference(self, sizes: Sizes) -> str | None:
        """How the two differ at these sizes, if they do. None if the runtime cannot even run the example."""
        try:
            for thoroughly in True, False:
                if wanted := self._wanted_if_any(args := _resized(self._captured, sizes, thoroughly)):
                    return self._compare(args, wanted)
            return ""
        except ExportError as error:
            with contextlib.suppress(ExportError):
                self._session.run(self._captured.args)
                return str(error)
            return None

    def verify(self, others: Sequence[Sizes]) -> None:
        """Raises if they differ, on the example or at other sizes, and names the first block that does."""
        captured, opset = self._captured, self._model.opset
        if difference := self._compare(captured.args, self._example_outputs):
            place = _first_block(captured, opset, captured.args, self._random)
            raise ExportError(f"in ONNX Runtime, {difference}{place}")
        _verify_between_roundings(captured, opset, captured.args, self._random)
        for sizes in others:
            args = _resized(captured, sizes, thoroughly=False)
            declared = {axis.name for key, axis in captured.axes.items() if key[0] >= 0}
            at = ", ".join(f"{name}={n}" for name, n in sizes.items() if name in declared)
            try:
                if (wanted := self._wanted_if_any(args)) and (difference := self._compare(args, wanted)):
                    place = _first_block(captured, opset, args, self._random)
                    raise ExportError(f"in ONNX Runtime, {difference}{place}")
            except ExportError as error:
                raise ExportError(f"at {at}: {error}") from None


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


def _narrow_tolerance(graph: Graph) -> float:
    """Under mixed precision we round operands, which the ONNX model does not."""
    return max((_TOLERANCES[x.name] for x in narrow_dtypes(graph, Precision.default)), default=0)


def _least_tolerance(graph: Graph) -> float:
    # Kernels for narrow weights round their activations, each runtime in its own way.
    rounds = _roundings(graph) or any(node.op is p.unpack_weight for node in graph.nodes)
    return max(_narrow_tolerance(graph), _QUANTIZED_TOLERANCE if rounds else 0)


def _magnitude(x: Any) -> float:
    x = x.astype(numpy.float64)
    return float(numpy.abs(x[numpy.isfinite(x)]).max(initial=0))


def _difference(got: Any, want: Any, random: bool = False, least: float = 0, usual: float = 0) -> str:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"is {got.dtype} of shape {got.shape}, but should be {want.dtype} of shape {want.shape}"
    tolerance = _TOLERANCES.get(want.dtype.name, 0)
    if want.dtype.name in ("float32", "uint8"):
        tolerance = max(tolerance, least)
    if random or numpy.array_equal(got, want):
        return ""
    got, want = got.astype(numpy.float64), want.astype(numpy.float64)
    scale = _magnitude(want)
    wrong = ~numpy.isclose(got, want, rtol=0, atol=tolerance * max(scale, usual, 1e-3), equal_nan=True)
    if tolerance and not wrong.any():
        return ""
    error = numpy.abs(got[wrong] - want[wrong]).max(initial=0)
    return f"is off by {error:.3g}, where its largest magnitude is {scale:.3g}"


def _our_values(captured: Capture, args: Sequence[Any], choose: Callable[[Graph], Any]) -> Any:
    """Computes, on our engine, the values that `choose` picks from the function's graph."""

    def chosen(*args: Any) -> Any:
        result, tracing = captured.replayed(*args), current_tracing()
        assert tracing is not None
        return map_leaves(lambda x: Tracer._of(tracing, x), choose(results_graph(tracing, result)[0]))

    with inference():
        return map_leaves(lambda x: x.asnumpy(), RehearsedFunction(chosen)(*args))


def _run_given(captured: Capture, opset: int, args: Sequence[Any], ours: dict[Node, Any]) -> list[Any]:
    """The runtime's results of these nodes and then its outputs, if all readers get our results instead."""
    with emitting(Origin()):
        probes = [*(node.op(*node.inputs, **node.attrs) for node in ours), *captured.graph.outputs]
    given = {node.outputs[0]: array for node, array in ours.items()}
    # The optimizer would fold constant codes into floats, and then quantize those again in its own way.
    model = Model(captured, {f"/probe{i}": y for i, y in enumerate(probes)}, opset, given)
    return _Session(model, optimize=False).run(args)


def _roundings(graph: Graph) -> list[Node]:
    """The nodes that give codes, and those that give a zero point for them."""
    nodes = [x for x in graph.nodes if x.op is p.quantize]
    zero_points = (x.made_by(p.cast_p) for node in nodes for x in node.inputs[2:])
    return nodes + list(dict.fromkeys(filter(None, zero_points)))


def _layer_tolerance(y: Value, least: float) -> float:
    """That of `y`, given the codes before it."""
    ops = {node.op for node in Graph.search([y], lambda x: bool(x is not y and x.made_by(p.quantize)))[0]}
    attends = p.attention in ops or {p.softmax_p, p.matmul} <= ops
    return max(least, _ATTENTION_TOLERANCE * attends)


def _verify_between_roundings(captured: Capture, opset: int, args: Sequence[Any], random: set[Value]) -> None:
    """From the same codes, a layer's codes differ by one at most, and its floats only by rounding."""
    nodes = _roundings(captured.graph)
    if not nodes or random or _rankings(captured.graph):
        return
    wanted, ours = _our_values(
        captured, args, lambda graph: (graph.outputs, [x.outputs[0] for x in _roundings(graph)])
    )
    if [x.ndim for x in ours] != [node.outputs[0].ndim for node in nodes]:
        return  # Fixed sizes have merged nodes that our own trace keeps apart.
    results = _run_given(captured, opset, args, dict(zip(nodes, ours, strict=True)))
    least = _narrow_tolerance(captured.graph)
    for node, want, got in zip(nodes, ours, results):
        error = numpy.abs(got.astype(int) - want).max(initial=0)
        if error > 1 and error > 1 + 255 * _layer_tolerance(node.outputs[0], least):
            raise ExportError(f"in ONNX Runtime, the codes of {node.origin} are off by {error} steps")
    for i, (got, want) in enumerate(zip(results[len(nodes) :], wanted, strict=True)):
        if difference := _difference(got, want, least=_layer_tolerance(captured.graph.outputs[i], least)):
            raise ExportError(f"in ONNX Runtime, from the same codes, output {i} {difference}")


def _rankings(graph: Graph) -> list[Node]:
    random = _random_values(graph)
    return [x for x in graph.nodes if x.op in (p.argsort_p, p.argreduce_p) and x.outputs[0] not in random]


def _differs_only_in_ties(captured: Capture, opset: int, args: Sequence[Any], random: set[Value]) -> bool:
    """Rounding orders nearly equal scores, of which a detector has many, and so moves whole rows.

    Each of the runtime's rankings must be as good as ours, and given ours it must compute our outputs.
    """
    if not (nodes := _rankings(captured.graph)):
        return False
    wanted, ours = _our_values(
        captured, args, lambda graph: (graph.outputs, [(*x.inputs, *x.outputs) for x in _rankings(graph)])
    )
    if [order.ndim for _, order in ours] != [node.outputs[0].ndim for node in nodes]:
        return False
    results = _run_given(captured, opset, args, {node: order for node, (_, order) in zip(nodes, ours)})
    for node, (keys, order), theirs in zip(nodes, ours, results):
        got, want = (numpy.take_along_axis(keys, x, node.attrs["axis"]) for x in (theirs, order))
        if _difference(got, want):
            return False
    pairs = zip(results[len(nodes) :], wanted, captured.graph.outputs, strict=True)
    return not any(_difference(got, want, y in random) for got, want, y in pairs)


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

    wanted = _our_values(
        captured, args, lambda graph: {key: y for key, y in _block_results(graph).items() if key in theirs}
    )
    model = Model(captured, {f"/probe{i}": theirs[key] for i, key in enumerate(wanted)}, opset)
    least = _least_tolerance(captured.graph)
    for ((origin, _), want), got in zip(wanted.items(), _Session(model).run(args) if wanted else []):
        if got.size == want.size and (difference := _difference(got.reshape(want.shape), want, least=least)):
            return f". The first result that differs is that of {origin}, which {difference}"
    return ". The model matches the trace, so the block does something else when it is not traced"
