"""Finds the composites that exporters spell out, so that they reach their kernels, or keep their precision.

Compiling would find most of them anyway. Here they also reach the quantizer and the exporters.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .... import primitives as p
from ....graph import Graph, Node, Value, extract, inline
from ....transforms.fusion import fuse, fusion
from ....transforms.patterns import op, operand
from ....transforms.recognize import SMOOTH
from .reductions import log_softmax

_SHIFTED = operand("x") - op(p.reduce_p, operand("x"), kind="max").named("peak")


@fusion(_SHIFTED - op(p.log, op(p.reduce_p, op(p.exp, _SHIFTED), kind="sum").named("total")))
def _log_softmax(x: Value, peak: Node, total: Node) -> Value | None:
    axes = total.attrs["axes"]
    return log_softmax(x, axes[0]) if len(axes) == 1 and peak.attrs["axes"] == axes else None


def recognize(inputs: Collection[Value], outputs: Sequence[Value]) -> list[Value]:
    """The same outputs, computed from `inputs` with composites where they can be."""
    ends = Graph.search(outputs, set(inputs).__contains__)[1]
    graph = extract(ends, outputs)
    raised = fuse(graph, [*SMOOTH, _log_softmax])
    return list(outputs) if raised is graph else inline(raised, ends)
