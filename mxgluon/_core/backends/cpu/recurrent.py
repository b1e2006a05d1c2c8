"""Gives the time loop of an LSTM or GRU layer to one kernel, after one large product for all its inputs."""

from __future__ import annotations

from ... import primitives as p
from ...graph import Graph, Node, Type, Value, rewrite_where
from ..lowering import Rule
from ..rules import on_dense
from .kernels import takes


@p.primitive
def time_loop(
    fed: Value, weight: Value, bias: Value, *first: Value, mode: str, reverse: bool, keeps: bool
) -> list[Type]:
    """The results of `recurrence` without the inputs' product, and unless it `keeps` them, those that follow
    it.
    """
    sequence = Type((*fed.shape[:2], weight.shape[1]), fed.dtype)
    kept = [fed.type, *[sequence] * (mode == "lstm")] if keeps else []
    return [sequence, *(state.type for state in first), *kept]


def has_time_loop(node: Node) -> bool:
    """Other layers, and sequences with lengths of their own, run as a loop in the graph."""
    return node.op is p.recurrence and takes("recurrent", node.inputs, node.attrs)


def split_recurrences(graph: Graph) -> Graph:
    def split(node: Node, *inputs: Value) -> list[Value]:
        x, w_input, w_state, b_input, b_state, *first = inputs
        fed, count = p.matmul(x, p.swap(w_input)) + b_input, 1 + len(first)
        kept = node.outputs[count + 1 :]
        keeps = any(graph.users[y] for y in kept)
        results = time_loop(fed, w_state, b_state, *first, **node.attrs, keeps=keeps)
        return [*results[:count], fed, *(results[count:] if keeps else [fed] * len(kept))]

    return rewrite_where(graph, has_time_loop, split)


RECURRENT_RULES: dict[p.Primitive, Rule] = {time_loop: on_dense("recurrent")}
