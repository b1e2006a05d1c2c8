"""Moves dropout's random numbers into the kernels of attention, so that no mask is stored."""

from __future__ import annotations

from typing import Any

from .. import primitives as p
from ..graph import Graph, Node, Value, rewrite, same_shape
from ..graph.dtype import int64

_FIRST_OTHER = 4  # among the inputs, after the queries, keys, values and scale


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

    That step's operands are the rate, and the streams that earlier rounds of a loop have used.
    The pass follows the hoisting of constants, which must see that the result is random.
    """

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if node.op not in (p.attention, p.attention_grad):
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
