"""The operators that the native tape needs between the programs that it runs."""

from __future__ import annotations

from ... import _native
from .. import primitives as p
from .array import Array
from .op import Op


def connect_tape() -> None:
    Array._add_rows = Op(
        lambda total, at, rows: p.assign(total, p.scatter(total, at, rows, add=True)), "backward", numpy=True
    )
    Array._add_to = Op(lambda total, part: p.assign(total, total + part), "backward", numpy=True)
    _native.set_tape_ops(
        Array,
        Op(lambda a, b: a + b, "backward", numpy=True),
        Op(lambda like: p.full(like.shape, 1, like.dtype), "backward", numpy=True),
    )
