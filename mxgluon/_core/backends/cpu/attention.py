"""Gives attention and its gradient to their kernels, which take heads where they lie."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ... import primitives as p
from ... import transforms as t
from ...graph import Graph, Node, Value, rewrite, same, same_shape
from ...graph.dtype import bfloat16, int64
from ...primitives.reverse import differentiable, varying_values
from ...transforms.fuse_attention import order_of_result
from ..lowering import Lowering, Rule
from ..operand import Operand
from .kernels import takes
from .quantized import QUANTIZED_RULES

_FIRST_OTHER = 4  # among the inputs, after the queries, keys, values and scale
_PASSING_ON = (p.reshape_p, p.transpose_p, p.slice_p, t.fused)


def _records(steps: p.AttentionSteps) -> list[dict[str, Any]]:
    return [{"op": name, "place": place} for name, place in steps]


def _fits(node: Node) -> bool:
    return takes("attention", node.inputs[:3], {"steps": _records(node.attrs["steps"])})


def fuse_attention(graph: Graph) -> Graph:
    """Simplifies afterwards, so that heads are not merged only to be split again."""
    fused = t.fuse_attention(graph, _fits)
    return graph if fused is graph else t.simplify(fused)


def raise_attention(graph: Graph, sources: Collection[Value]) -> Graph:
    """Ahead of differentiation by `sources`. A learnt mask or scale needs the stored scores' gradient."""
    graph = t.fuse_attention(graph, _fits)
    if not (sources and any(node.op is p.attention for node in graph.nodes)):
        return graph
    graph = differentiable(graph)
    varying = varying_values(graph, sources)
    learnt = {x.origin for x in graph.nodes if x.op is p.attention and not varying.isdisjoint(x.inputs[3:])}
    return t.decompose(graph, keep=lambda node: node.op is not p.attention or node.origin not in learnt)


def _draws(kept: Value, scores: tuple[Any, ...]) -> tuple[Node, Value] | None:
    """The generator and the rate behind dropout's mask, if it has one draw for each score."""
    if not same_shape(kept.shape, scores):
        return None
    shaped = kept.made_by(p.reshape_p)
    if not (test := (shaped.inputs[0] if shaped else kept).made_by(p.le)):
        return None
    rate, numbers = test.inputs
    shaped = numbers.made_by(p.reshape_p)
    generator = shaped and shaped.inputs[0].made_by(p.random_uniform_p)
    return (generator, rate) if generator and rate.ndim == 0 else None


def draw_dropout(graph: Graph) -> Graph:
    """Has the kernels draw dropout's mask themselves, in a step "dropout" whose place is the random stream.

    It follows the hoisting of constants, which must see that the result is random.
    """

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if node.op not in ATTENTION_RULES:
            return None
        (q, k), inputs, steps, used = node.inputs[:2], list(node.inputs[:_FIRST_OTHER]), [], _FIRST_OTHER
        for name, place, operands in p.attention_steps(node.attrs["steps"], node.inputs[used:]):
            used += len(operands)
            follows = ("softmax", 0) in steps and (name, place) == ("where", 1)
            if draws := follows and _draws(operands[0], (*q.shape[:-1], k.shape[-2])):
                generator, rate = draws
                name, place = "dropout", generator.attrs["stream"]
                operands = [rate, *(generator.inputs or [p.scalar(0, int64)])]
            steps.append((name, place))
            inputs += operands
        if tuple(steps) == node.attrs["steps"]:
            return None
        inputs = [new.get(x, x) for x in (*inputs, *node.inputs[used:])]
        return Node(node.op, inputs, {**node.attrs, "steps": tuple(steps)}, node.outputs).outputs

    return rewrite(graph, visit) if any(node.op is p.random_uniform_p for node in graph.nodes) else graph


def _with_rows(lowering: Lowering, x: Value, may_repeat: bool = False) -> Operand:
    """`x` with the elements of each row adjacent, or if it `may_repeat`, all the same."""
    operand = lowering.operand(x)
    if not x.ndim or same(x.shape[-1], 1) or same(operand.strides[-1], 1):
        return operand
    return operand if may_repeat and same(operand.strides[-1], 0) else lowering.dense(x)


def _like(lowering: Lowering, y: Value, model: Operand) -> Operand:
    plain = lowering.leaves(y) or model.repeats()
    return lowering.new(*y.type, None if plain else order_of_result(model.order()))


def _may_narrow(node: Node) -> bool:
    """Under mixed precision, and where the values come from an int8 layer, which rounds more than that."""
    precision = node.origin.precision or t.Precision.default
    if precision and precision.dtype is bfloat16 and node.origin.op in precision.operators:
        return True
    sources = Graph.search(node.inputs[2:3], lambda x: x.node is None or x.node.op not in _PASSING_ON)[1]
    return any(x.node and x.node.op in QUANTIZED_RULES for x in sources)


def _emit(lowering: Lowering, node: Node, outputs: list[Operand], last: list[Operand]) -> None:
    q, k, v, scale = node.inputs[:_FIRST_OTHER]
    inputs = [_with_rows(lowering, q), *map(lowering.operand, (k, v, scale))]
    scores, others = (*q.shape[:-1], k.shape[-2]), node.inputs[_FIRST_OTHER : len(node.inputs) - len(last)]
    inputs += [_with_rows(lowering, x, may_repeat=True).broadcast(scores) for x in others]
    steps = node.attrs["steps"]
    for stream in (place for name, place in steps if name == "dropout"):
        inputs += [lowering.scalar(0, int64, "seed"), lowering.scalar(stream, int64, "stream")]
    records = _records(tuple((name, 0 if name == "dropout" else place) for name, place in steps))
    attrs = {**({} if last else node.attrs), "steps": records, "may_narrow": _may_narrow(node)}
    lowering.emit(node.op.name, inputs + last, outputs, attrs)


def _forward(lowering: Lowering, node: Node) -> list[Operand]:
    y, statistics = node.outputs
    outputs = [_like(lowering, y, lowering.operand(node.inputs[0])), lowering.new(*statistics.type)]
    _emit(lowering, node, outputs if lowering.graph.users[statistics] else outputs[:1], [])
    return outputs


def _backward(lowering: Lowering, node: Node) -> list[Operand]:
    outputs = [_like(lowering, y, lowering.operand(x)) for y, x in zip(node.outputs, node.inputs)]
    _emit(lowering, node, outputs, [_with_rows(lowering, x) for x in node.inputs[-3:]])
    return outputs


ATTENTION_RULES: dict[p.Primitive, Rule] = {p.attention: _forward, p.attention_grad: _backward}
