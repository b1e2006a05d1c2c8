"""Trims loops, and lays them out straight."""

from __future__ import annotations

from .. import primitives as p
from ..graph import Graph, Node, Value, example, inline, rewrite_where

# Beyond this many steps, compiling costs more than jumping.
_LONGEST_UNROLLED = 256


def prune_scans(graph: Graph) -> Graph:
    """Stops each loop from stacking outputs that nothing reads."""

    def unread(node: Node) -> list[Value]:
        stacked = node.outputs[node.attrs["states"] :] if node.op is p.scan_p else ()
        return [y for y in stacked if not graph.users[y]]

    def prune(node: Node, *inputs: Value) -> list[Value]:
        dropped = unread(node)
        body, kept = node.attrs["body"], [y for y in node.outputs if y not in dropped]
        attrs = {**node.attrs, "body": Graph(body.inputs, [body.outputs[y.index] for y in kept])}
        results = dict(zip(kept, p.scan_p(*inputs, **attrs)))
        return [results.get(y, y) for y in node.outputs]

    return rewrite_where(graph, unread, prune)


def unroll_scans(graph: Graph) -> Graph:
    """Repeats the bodies of short loops that never stop early, at the price of a guard on their length."""

    def unrolls(node: Node) -> bool:
        if node.op is not p.scan_p or node.attrs["stops"]:
            return False
        return 0 < example(node.attrs["length"]) <= _LONGEST_UNROLLED

    def unroll(node: Node, *inputs: Value) -> list[Value]:
        count, end = node.attrs["states"], node.attrs["states"] + node.attrs["sequences"]
        states, sequences, outer = list(inputs[:count]), inputs[count:end], inputs[end:]
        order, stacked = -1 if node.attrs["reverse"] else 1, []
        for t in range(node.attrs["length"])[::order]:
            rows = [p.reshape(p.narrow(x, 0, t, 1), x.shape[1:]) for x in sequences]
            results = inline(node.attrs["body"], [*states, *rows, *outer])
            states = results[:count]
            stacked.append([p.reshape(y, (1, *y.shape)) for y in results[count:]])
        return [*states, *(p.concat(column, 0) for column in zip(*stacked[::order]))]

    return rewrite_where(graph, unrolls, unroll)
