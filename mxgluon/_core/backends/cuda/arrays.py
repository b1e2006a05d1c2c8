"""Kernels that make and index arrays. Data is dense, and seen as (outer, axis, inner)."""

from __future__ import annotations

from ... import primitives as p
from ...graph import Node, Shape, Size, product
from ...graph.dtype import boolean, int64
from ..lowering import Lowering, Rule, around, as_shape
from ..operand import Operand
from .source import Source, Wide, stored

# A write looks through this many for a later one to its place. So a decoder's cache takes one launch.
_FEW_INDICES = 128


def _iota(lowering: Lowering, node: Node) -> Operand:
    y = lowering.new(*node.outputs[0].type)
    k = Source("iota", {}, {"y": y})
    k.emit(lowering, k.each_element(y.shape[0]) + "a.y[n] = n;", "flat", y.shape)
    return y


def _random_uniform(lowering: Lowering, node: Node) -> Operand:
    y = lowering.new(*node.outputs[0].type)
    key = {"seed": lowering.scalar(0, int64, "seed")}
    key["stream"] = lowering.scalar(node.attrs["stream"], int64, "stream")
    key.update(zip(["skipped"], map(lowering.operand, node.inputs)))  # by the earlier rounds of a loop
    k = Source("random_uniform", key, {"y": y})
    body = f"""{k.each_element(y.shape[0])}
        const Pack<float, 4> block = philox(*a.seed, *a.stream{" + *a.skipped" * len(node.inputs)}, n / 4);
        Pack<float, V> y;
        EACH(word, 4) if (V > 1 || word == n % 4) y[word % V] = block[word];
        store(a.y + n, y);"""
    k.emit(lowering, body, "flat", y.shape, Wide(4, y.shape, ["y"]))
    return y


def _each_indexed(k: Source, table: Shape, count: Size) -> str:
    """Declares `n`, a position among the gathered elements, and `at`, the one that it stands for."""
    outer, size, inner = table
    return f"""{k.each_element(outer * count * inner)}
        {k.unravel("n", ["slab", "i", "column"], (outer, count, inner))}
        const i64 index = a.indices[i], size = {k.size(size)}, count = {k.size(count)};
        const i64 at = (slab * size + index) * {k.size(inner)} + column;
        const bool valid = in_range(a.schedule, index, size);"""


def _gather(lowering: Lowering, node: Node) -> Operand:
    (x, indices), y = node.inputs, lowering.new(*node.outputs[0].type)
    table, count = around(x.shape, node.attrs["axis"]), indices.size
    k = Source("gather", {"x": lowering.dense(x), "indices": lowering.dense(indices)}, {"y": y})
    body = f"""{_each_indexed(k, table, count)}
        using Row = Pack<{stored(x.dtype)}, V>;
        *reinterpret_cast<Row*>(a.y + n) = valid ? *reinterpret_cast<const Row*>(a.x + at) : Row{{}};"""
    k.emit(lowering, body, "flat", [product(y.shape)], Wide(4, table[2:], ["x", "y"]))
    return y


def _last_writers(lowering: Lowering, indices: Operand, size: Size) -> Operand:
    """For each place that `indices` names, one more than the last position that does.

    The others are not set, so that a few writes to a large table take little time.
    """
    writers, count = lowering.new((size,), int64), product(indices.shape)
    for write in "a.writers[a.indices[n]] = 0", "atomicMax(a.writers + a.indices[n], n + 1)":
        k = Source("last_writers", {"indices": indices}, {"writers": writers})
        body = f"{k.each_element(count)} if (in_range(a.schedule, a.indices[n], {k.size(size)})) {write};"
        k.emit(lowering, body, "flat", [count])
    return writers


def _scatter(lowering: Lowering, node: Node) -> Operand:
    x, indices, updates = node.inputs
    table = around(x.shape, node.attrs["axis"])
    inputs = {"indices": lowering.dense(indices), "updates": lowering.operand(updates)}
    y = lowering.copy_of(lowering.operand(x))
    if not node.attrs["add"] and indices.size <= _FEW_INDICES:
        write = "for (i64 j = i + 1; j < count; ++j) if (a.indices[j] == index) return; a.y[at] = update;"
    elif not node.attrs["add"]:
        inputs["writers"] = _last_writers(lowering, inputs["indices"], table[1])
        write = "if (a.writers[index] == i + 1) a.y[at] = update;"
    elif x.dtype is boolean:
        write = "if (widen(update)) a.y[at] = Bool(1);"
    else:
        write = "add_atomically(a.y + at, update);"
    emit_scatter(lowering, as_shape(y, table), inputs, write)
    return y


def emit_scatter(lowering: Lowering, table: Operand, inputs: dict[str, Operand], write: str) -> None:
    """Runs `write` for each `update` whose index is in range. Updates are read through their strides."""
    k, updates = Source("scatter", inputs, {"y": table}), inputs["updates"]
    if updates.is_dense():
        updates = as_shape(updates, (product(updates.shape),))
    names = [f"u{axis}" for axis in range(len(updates.shape))]
    body = f"""{_each_indexed(k, table.shape, product(inputs["indices"].shape))}
        if (!valid) return;
        {k.unravel("n", names, updates.shape)}
        const auto update = a.updates[{k.offset(names, updates.strides)}];
        {write}"""
    k.emit(lowering, body, "flat", [product(updates.shape)])


ARRAY_RULES: dict[p.Primitive, Rule] = {
    p.iota_p: _iota,
    p.random_uniform_p: _random_uniform,
    p.gather_p: _gather,
    p.scatter_p: _scatter,
}
