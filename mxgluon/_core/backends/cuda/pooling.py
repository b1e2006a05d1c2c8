"""Pooling on channels-last data. A thread takes `V` channels of one pixel, so every access is coalesced.

The gradient is a gather, which needs no atomics: each input pixel visits the windows that cover it. For the
maximum, a first kernel notes which tap of each window won.
"""

from __future__ import annotations

from typing import Any

from ... import primitives as p
from ...graph import Node, Shape, product
from ...graph.dtype import int32
from ..lowering import Lowering, Rule
from ..operand import Operand, channels_last, dense_strides
from .source import Source, Wide, computed


def each_pixel(k: Source, shape: Shape, letter: str) -> str:
    """Declares `image`, `channel` and a coordinate for each spatial axis, for channels-last data."""
    names = ["image", *(f"{letter}{i}" for i in range(len(shape) - 2)), "channel"]
    return k.each_element(product(shape)) + k.unravel("n", names, (shape[0], *shape[2:], shape[1]))


def pixel_offset(k: Source, x: Operand, letter: str) -> str:
    """The offset of the element at the coordinates that `each_pixel` names."""
    strides = dense_strides(x.shape, channels_last(len(x.shape)))
    return k.offset(["image", "channel", *(f"{letter}{i}" for i in range(len(x.shape) - 2))], strides)


def _geometry(k: Source, attrs: dict[str, Any], size: Shape) -> str:
    parts = {"window": attrs["window"], "stride": attrs["strides"], "pad": attrs["pads_begin"], "size": size}
    parts["after"] = attrs["pads_end"]
    return "".join(
        f"const i64 {name}{i} = {k.size(n)};" for name, sizes in parts.items() for i, n in enumerate(sizes)
    )


def _reach(attrs: dict[str, Any]) -> str:
    """Declares where the window at `o` starts, its part within the data, and an average's divisor."""
    text, factors = "", []
    for i in range(len(attrs["window"])):
        text += f"""const i64 start{i} = o{i} * stride{i} - pad{i};
            const i64 first{i} = op::relu(start{i}), end{i} = op::minimum(start{i} + window{i}, size{i});"""
        padded = f"op::minimum(window{i}, size{i} + after{i} - start{i})"
        factors.append(padded if attrs.get("count_pad") else f"end{i} - first{i}")
    return text + f"const i64 count = {' * '.join(f'op::maximum({n}, 1ll)' for n in factors)};"


def _tap(rank: int) -> str:
    text = "0"
    for i in range(rank):
        text = f"({text} * window{i} + i{i} - start{i})"
    return f"int({text})"


def _emit_windows(lowering: Lowering, attrs: dict[str, Any], x: Operand, y: Operand, result: str) -> None:
    """Stores, for each window, its "max", its "avg", or the "tap" of its first maximum."""
    rank, number = len(x.shape) - 2, computed(x.dtype)
    k = Source("pool", {"x": x}, {"y": y})
    loops = "".join(f"for (i64 i{i} = first{i}; i{i} < end{i}; ++i{i}) " for i in range(rank))
    visit = "total[v] += x[v];"
    if result != "avg":
        visit = f"""if (tap[v] < 0 || (!(x[v] <= total[v]) && total[v] == total[v])) {{
            total[v] = x[v];
            tap[v] = {_tap(rank)};
        }}"""
    body = f"""{each_pixel(k, y.shape, "o")} {_geometry(k, attrs, x.shape[2:])} {_reach(attrs)}
        auto total = repeat<V>({number}(0));
        auto tap = repeat<V>(-1);
        {loops} {{
            const auto x = load<V>(a.x + {pixel_offset(k, x, "i")});
            EACH(v, V) {visit}
        }}
        {"EACH(v, V) total[v] /= count;" if result == "avg" else ""}
        store(a.y + n, {"tap" if result == "tap" else "total"});"""
    k.emit(lowering, body, "flat", [product(y.shape)], Wide(4, y.shape[1:2], ["x", "y"]))


def _pool(lowering: Lowering, node: Node) -> Operand:
    order = channels_last(node.outputs[0].ndim)
    x, y = lowering.dense(node.inputs[0], order), lowering.new(*node.outputs[0].type, order)
    _emit_windows(lowering, node.attrs, x, y, node.attrs["kind"])
    return y


def _pool_grad(lowering: Lowering, node: Node) -> Operand:
    attrs, rank = node.attrs, node.outputs[0].ndim - 2
    order = channels_last(rank + 2)
    g, y = lowering.dense(node.inputs[-1], order), lowering.new(*node.outputs[0].type, order)
    inputs, visit = {"g": g}, "EACH(v, V) total[v] += g[v] / count;"
    if attrs["kind"] == "max":
        inputs["taps"] = lowering.new(g.shape, int32, order)
        _emit_windows(lowering, attrs, lowering.dense(node.inputs[0], order), inputs["taps"], "tap")
        visit = f"""const auto taps = load<V>(a.taps + at);
            EACH(v, V) if (taps[v] == {_tap(rank)}) total[v] += g[v];"""
    k = Source("pool_grad", inputs, {"y": y})
    bounds = loops = ""
    for i in range(rank):
        stride = k.divisor(attrs["strides"][i])
        bounds += f"""i64 low{i} = op::relu(i{i} + pad{i} - window{i} + stride{i}), high{i} = i{i} + pad{i};
            {stride}.take(low{i});
            {stride}.take(high{i});"""
        loops += f"for (i64 o{i} = low{i}; o{i} <= high{i} && o{i} < {k.size(g.shape[2 + i])}; ++o{i}) "
    body = f"""{each_pixel(k, y.shape, "i")} {_geometry(k, attrs, y.shape[2:])} {bounds}
        auto total = repeat<V>({computed(g.dtype)}(0));
        {loops} {{
            {_reach(attrs)}
            const i64 at = {pixel_offset(k, g, "o")};
            const auto g = load<V>(a.g + at);
            {visit}
        }}
        store(a.y + n, total);"""
    k.emit(lowering, body, "flat", [product(y.shape)], Wide(4, y.shape[1:2], [*inputs, "y"]))
    return y


POOLING_RULES: dict[p.Primitive, Rule] = {p.pool: _pool, p.pool_grad: _pool_grad}
