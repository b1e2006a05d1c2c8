"""Tells whether MXNet's operators can stand for an imported model, at all the sizes that it takes."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from .. import name as naming
from .._core.engine import Context, from_numpy, untraced
from .._core.engine.tracing.tracer import FLAVOURS
from .._core.errors import MXNetError
from .._core.formats.onnx.importer import Input
from .._core.graph import example
from ..gluon import HybridBlock
from ..gluon._hybridizing.converted import guards_of, rehearsed, unmet
from ..gluon._hybridizing.export import input_names, named_graph

Shapes = list[tuple[int, ...]]


def _other_shapes(declared: Sequence[Input], shapes: Shapes) -> Iterator[Shapes]:
    """With one dynamic size changed. Axes may have to agree, so those of a name, or of a size, change too."""
    groups: dict[Any, set[tuple[int, int]]] = {}
    for i, (x, shape) in enumerate(zip(declared, shapes, strict=True)):
        for axis, (name, size) in enumerate(zip(x.shape or [""] * len(shape), shape)):
            for key in ((name or (i, axis), size), (axis, size), size) if isinstance(name, str) else ():
                groups.setdefault(key, set()).add((i, axis))
    for group in sorted({tuple(sorted(group)) for group in groups.values()}):
        size = shapes[group[0][0]][group[0][1]]
        for other in sorted({1, size + 1, 2 * size} - {size}):
            yield [
                tuple(other if (i, a) in group else n for a, n in enumerate(x)) for i, x in enumerate(shapes)
            ]


def fits_symbols(block: HybridBlock, declared: Sequence[Input], inputs: Sequence[Any], ctx: Context) -> bool:
    """`block` runs the model in primitives, and `inputs` are those of a trace."""
    if any(x.is_sequence for x in declared):
        return False

    def call_at(shapes: Shapes) -> Any:
        kinds = ((FLAVOURS[x._numpy][0], x._dtype.numpy) for x in inputs)
        return [
            from_numpy(kind, numpy.ones(shape, dtype), ctx) for (kind, dtype), shape in zip(kinds, shapes)
        ], {}

    def runs(call: Any) -> bool:
        try:
            return rehearsed(block, call) is not None
        except (MXNetError, TypeError, ValueError, IndexError):
            return False

    shapes = [tuple(map(example, x.shape)) for x in inputs]
    with untraced(), naming.NameManager(), warnings.catch_warnings():
        warnings.filterwarnings("error", ".*only mxgluon will load")
        try:
            assumed = guards_of(named_graph(block, call_at(shapes))[0])
        except (MXNetError, UserWarning):
            return False
        for call in map(call_at, _other_shapes(declared, shapes) if assumed else ()):
            if unmet(assumed, dict(zip(input_names(len(inputs)), call[0]))) and runs(call):
                return False
    return True
