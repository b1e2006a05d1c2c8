"""Typed values, the nodes that make them, and symbolic sizes. Knows no operator."""

from .dim import Dim, Shape, Size, known, larger, product, same, same_shape, smaller
from .dtype import DType
from .ir import (
    Graph,
    Node,
    Origin,
    Phase,
    Type,
    Value,
    emitting,
    extract,
    inline,
    next_serial,
    rewrite,
    rewrite_where,
)
from .symbolic import Expression, Guard, Real, Symbols, example, identity, number, user_line
from .trace import Trace, active_trace
