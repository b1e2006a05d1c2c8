"""Gives traced values a gradient that the user wrote with arrays."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from .... import _native
from ... import primitives as p
from ...graph import Graph, Value
from ...graph.dtype import float32
from ...graph.ir import extract, inline
from ...primitives.presence import absent
from .tracing import Tracing


class _Thread(threading.local):
    in_backward = False


_thread = _Thread()


def _captured(heads: Sequence[Value], gradients: Sequence[Value]) -> list[Value]:
    """The values that the way from `heads` to `gradients` reads, and that do not depend on `heads`."""
    dependent, found = set(heads), list(gradients)
    for node in Graph([], gradients).nodes:
        if not dependent.isdisjoint(node.inputs):
            dependent.update(node.outputs)
            found += node.inputs
    return [value for value in dict.fromkeys(found) if value not in dependent]


def with_gradient(
    tracing: Tracing, inputs: Sequence[Any], outputs: Sequence[Any], backward: Callable[..., Sequence[Any]]
) -> list[Any]:
    """`outputs`, whose gradients reach `inputs` through `backward`, which is traced now."""
    sources, results = [tracing.tracer(x)._read() for x in inputs], [tracing.tracer(y) for y in outputs]
    values = [y._read() for y in results]
    # `backward` need not be linear, so it must see all the heads at once: they travel as one vector.
    dtypes = {y.dtype for y in values if y.dtype.is_float}
    dtype = max([*dtypes, float32] if len(dtypes) != 1 else dtypes, key=lambda dtype: dtype.itemsize)
    whole = p.concat([p.cast(p.reshape(y, (y.size,)), dtype) for y in values], 0)

    def pieces(vector: Value) -> list[Value]:
        starts = itertools.accumulate((y.size for y in values), initial=0)
        return [
            p.cast(p.reshape(p.narrow(vector, 0, at, y.size), y.shape), y.dtype)
            for at, y in zip(starts, values)
        ]

    head = Value(whole.shape, dtype)
    # It is recorded for second derivatives. One inside another is not, since it may apply itself for ever.
    with _native.Scope(not _thread.in_backward, None), _native.Swap(_thread, in_backward=True):
        returned = backward(*(y._of(tracing, piece) for y, piece in zip(results, pieces(head))))
    gradients = [tracing.tracer(gradient)._read() for gradient in returned]
    captured = _captured([head], gradients)
    graph = extract([head, *captured], gradients)

    def rule(g: Value, *others: Value) -> list[Any]:
        read = others[len(sources) :]
        return [*inline(graph, [g, *read]), *map(absent, read)]

    joined = p.custom_gradient(whole, [*sources, *captured], rule)
    return [
        y._of(tracing, new if old.dtype.is_float else old)
        for y, old, new in zip(results, values, pieces(joined))
    ]
