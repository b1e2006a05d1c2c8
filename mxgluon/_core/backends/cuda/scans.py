"""Sorts, the top few, and running sums. Data is dense, and seen as (outer, axis, inner)."""

from __future__ import annotations

from ... import primitives as p
from ...graph import Node, Size, product, same
from ...graph.dtype import float64, int32, int64
from ..lowering import Lowering, Rule, around, as_shape
from ..operand import Operand
from ..selection import ranking
from .source import Source

_SORTED_EACH = 4  # as in include/arrays.cuh
_PIECE = 2048  # A block sums at most about this much of a long line.


def _sort(lowering: Lowering, node: Node) -> Operand:
    x, axis, y = node.inputs[0], node.attrs["axis"], lowering.new(*node.outputs[0].type)
    (outer, length, inner), count = around(x.shape, axis), y.shape[axis]
    keys = lowering.new((2 * x.size,), x.dtype)
    places = lowering.new(keys.shape, int32 if length < 2**31 - _SORTED_EACH else int64)
    k = Source(node.op.name, {"x": lowering.dense(x)}, {"y": y, "keys": keys, "places": places})
    threads = outer, inner, (length + _SORTED_EACH - 1) // _SORTED_EACH
    body = f"""{k.each_element(product(threads))} {k.unravel("n", ["slab", "column", "part"], threads)}
        const i64 inner = {k.size(inner)}, length = {k.size(length)}, count = {k.size(count)};
        const i64 spare = (slab * inner + column) * 2 * length;
        sort_pass<{int(node.attrs["descending"])}>(
            a.schedule, a.x + slab * length * inner + column, a.y + slab * count * inner + column, inner,
            a.keys + spare, a.places + spare, part * kSortedEach, length, count);"""
    k.emit(lowering, body, "flat", [product(threads)], doubling_to=length)
    return y


def _each_piece(lowering: Lowering, k: Source, pieces: Size, most: Size, work: str) -> None:
    """Runs `work` with a team for each piece of each line: the `size` elements from `at` on."""
    outer, length, inner = k.inputs["x"].shape
    along, total = same(inner, 1), "double" if k.inputs["x"].dtype.is_float else "u64"
    body = f"""using Total = {total};
        const Team team(a.schedule, {int(along)});
        {k.unravel("team.line", ["slab", "piece", "column"], (outer, pieces, inner))}
        const i64 inner = {k.size(inner)}, length = {k.size(length)}, most = {k.size(most)};
        const bool active = team.line < {k.size(outer * pieces * inner)};
        const i64 size = active ? op::minimum(most, length - piece * most) : 0;
        const i64 at = (slab * length + piece * most) * inner + column;
        {work}"""
    reuses = [(0, 0)] if "y" in k.outputs else []
    k.emit(lowering, body, "rows" if along else "columns", [outer * pieces * inner, most], reuses=reuses)


def _sum_along(lowering: Lowering, x: Operand, y: Operand, earlier: Operand | None = None) -> None:
    """With `earlier`, the running sum of the pieces' totals, each piece is summed on its own."""
    k = Source("cumsum", {"x": x, **({"earlier": earlier} if earlier else {})}, {"y": y})
    start = "active && piece > 0 ? a.earlier[team.line - inner] : 0" if earlier else "0"
    work = f"running_sum<Total>(team, a.x + at, a.y + at, size, inner, {start});"
    pieces, most = (earlier.shape[1], _PIECE) if earlier else (1, x.shape[1])
    _each_piece(lowering, k, pieces, most, work)


def _totals(lowering: Lowering, x: Operand) -> Operand:
    shape = x.shape[0], (x.shape[1] + _PIECE - 1) // _PIECE, x.shape[2]
    totals = lowering.new(shape, float64 if x.dtype.is_float else int64)
    work = """auto total = repeat<1>(Total(0));
        for (i64 i = team.member; i < size; i += team.size) total[0] += Total(a.x[at + i * inner]);
        team.reduce(total, [](Total p, Total q) { return p + q; });
        if (active && team.member == 0) a.totals[team.line] = total[0];"""
    _each_piece(lowering, Source("cumsum_totals", {"x": x}, {"totals": totals}), shape[1], _PIECE, work)
    return totals


def _cumsum(lowering: Lowering, node: Node) -> Operand:
    shape, y = around(node.inputs[0].shape, node.attrs["axis"]), lowering.new(*node.outputs[0].type)
    x, earlier = lowering.shaped(node.inputs[0], shape), None
    if shape[1] > 2 * _PIECE:
        totals = _totals(lowering, x)
        _sum_along(lowering, totals, earlier := lowering.new(totals.shape, totals.dtype))
    _sum_along(lowering, x, as_shape(y, shape), earlier)
    return y


SCAN_RULES: dict[p.Primitive, Rule] = {p.argsort_p: _sort, ranking: _sort, p.cumsum_p: _cumsum}
