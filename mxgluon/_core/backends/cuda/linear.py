"""Lowers matrix products and convolution. Data and filters are channels-last.

A step holds everything that csrc/cuda needs to choose among the libraries and the plain kernel: the problem,
the plain kernel's launch, and under "finish" a launch that applies the epilogue to a library's bare product.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from .... import _native
from ... import primitives as p
from ...graph import Node, Shape, Size, Value, example, product, same
from ...transforms.fuse_epilogues import ACTIVATIONS
from ..lowering import Lowering, Rule, as_shape
from ..operand import Operand, channels_last
from .devices import library_attrs
from .loops import function_name
from .pooling import each_pixel, pixel_offset
from .source import Source, Wide, computed, stored

_GEOMETRY = ("strides", "pads_begin", "pads_end", "dilations", "groups")
TILE, _SLAB = 64, 16  # as in include/product.cuh
_FEW_ROWS = 8


class _Product(NamedTuple):
    """`batches` products of (rows, depth) by (depth, columns). The texts may use `batch`."""

    batches: Size
    rows: Size
    columns: Size
    depth: Size
    # Each gives the address of the element at line `i` and depth `k`, and says whether depths are neighbours.
    left: tuple[str, bool]
    right: tuple[str, bool]
    result: tuple[str, str]  # the offset of (`row`, `column`), and its channel
    multiples: Sequence[Size]  # for wide accesses; a matmul's begin with its columns


def _expression(y: Value) -> str:
    """The text of an elementwise function of `y[v]`."""
    if y.node is None:
        return "y[v]"
    if y.node.op is p.scalar_p:
        return f"{computed(y.dtype)}({p.literal(y)!r})"
    if y.node.op.definition:
        return _expression(y.node.op.definition(*y.node.inputs, **y.node.attrs))
    return f"{function_name(y.node.op.name)}({', '.join(map(_expression, y.node.inputs))})"


def _epilogue(k: Source, activation: str, at: str, channel: str, lanes: str = "V") -> str:
    """Finishes and stores `y`."""
    places = {"bias": channel, "residual": at}
    text = "".join(
        f"{{ const auto x = load<{lanes}>(a.{name} + {places[name]}); EACH(v, {lanes}) y[v] += x[v]; }}\n"
        for name in places
        if name in k.inputs
    )
    if activation:
        primitive, attrs = ACTIVATIONS[activation]
        result = primitive(Value((), k.outputs["y"].dtype), **attrs)
        text += f"EACH(v, {lanes}) y[v] = {_expression(result)};\n"
    return text + f"store(a.y + {at}, y);"


def _tiles(lowering: Lowering, k: Source, problem: _Product, activation: str) -> dict[str, Any]:
    dtype = k.outputs["y"].dtype
    grid = (problem.batches, *((size + TILE - 1) // TILE for size in (problem.rows, problem.columns)))
    (left, left_along), (right, right_along) = problem.left, problem.right
    address = f"[&](i64 i, i64 k) -> const {stored(dtype)}*"
    of_right = "[&](i64 i, i64 k)" if "codes" in k.inputs else address
    body = f"""{k.unravel("blockIdx.x", ["batch", "down", "across"], grid)}
        multiply_tile<{computed(dtype)}, V, {int(left_along)}, {int(right_along)}>(
            a.schedule, down * kTile, {k.size(problem.rows)}, across * kTile, {k.size(problem.columns)},
            {k.size(problem.depth)}, {address} {{ {left} }}, {of_right} {{ {right} }},
            [&](i64 row, i64 column, Pack<{computed(dtype)}, V> y) {{
                {_epilogue(k, activation, *problem.result)}
            }});"""
    extents = product(grid), (problem.depth + _SLAB - 1) // _SLAB
    wide = Wide(4, problem.multiples, {*k.inputs, "y"} - {"scales"})
    return k.launch(lowering, body, "tiles", extents, wide, partial_bytes=TILE**2 * dtype.wide.itemsize)


def _rows(lowering: Lowering, k: Source, problem: _Product, activation: str) -> dict[str, Any]:
    """One product of a few rows, whose operands both run along the depth."""
    number, most = computed(k.outputs["y"].dtype), 1 if same(problem.rows, 1) else _FEW_ROWS
    sizes = ", ".join(map(k.size, (problem.rows, problem.columns, problem.depth)))
    body = f"""constexpr i64 batch = 0;
        multiply_rows<{number}, V, {most}>(a.schedule, {sizes},
            [&](i64 i, i64 k) {{ {problem.left[0]} }}, [&](i64 i, i64 k) {{ {problem.right[0]} }},
            [&](i64 row, i64 column, Pack<{number}, 1> y) {{
                {_epilogue(k, activation, *problem.result, "1")}
            }});"""
    wide = Wide(8, problem.multiples[1:], ["a", "b", "codes"])
    return k.launch(lowering, body, "rows", [problem.columns, problem.depth], wide)


def _emit(lowering: Lowering, node: Node, k: Source, channels: Size, attrs: dict[str, Any]) -> None:
    y, activation = k.outputs["y"], node.attrs.get("activation", "")
    operands = [*k.inputs.values(), y]
    attrs.update({name: list(k.inputs).index(name) for name in ("bias", "residual") if name in k.inputs})
    attrs.update(activation=activation, offsets=[x.offset for x in operands])
    if y.dtype.is_float:
        gpu = cast("_native.Gpu", lowering.device)
        attrs.update(library_attrs(gpu, "cuBLASLt", *(() if node.op is p.matmul else ["cuDNN"])))
    if activation or len(k.inputs) > 2:
        finish, count = Source("finish", k.inputs, k.outputs), product(y.shape)
        body = f"""{finish.each_element(count)} {finish.unravel("n", ["pixel", "channel"], (1, channels))}
            auto y = load<V>(a.y + n);
            {_epilogue(finish, activation, "n", "channel")}"""
        launch = finish.launch(
            lowering, body, "flat", [count], Wide(4, [channels], ["bias", "residual", "y"])
        )
        attrs["finish"] = [launch]
    lowering.emit(node.op.name, operands[:-1], [y], attrs)


def _is_matrix(x: Operand) -> bool:
    """Whether the last two axes are a row-major or a column-major matrix, perhaps with gaps."""
    sizes, strides = x.shape[-2:], x.strides[-2:]
    moves = all(same(size, 1) or example(stride) > 0 for size, stride in zip(sizes, strides, strict=True))
    return moves and any(same(stride, 1) for stride in strides) and min(map(example, x.strides)) >= 0


def _matrices(lowering: Lowering, x: Operand, batch: Shape, shape: Shape) -> Operand:
    """`x` repeated over `batch`, as a stack of matrices of the given shape."""
    for attempt in (lambda: x, lambda: lowering.copy_of(x)):
        view = attempt().broadcast((*batch, *x.shape[-2:])).reshaped(shape)
        if view and _is_matrix(view):
            return view
    return as_shape(lowering.copy_of(x.broadcast((*batch, *x.shape[-2:]))), shape)


def _matmul(lowering: Lowering, node: Node) -> Operand:
    a, b = map(lowering.operand, node.inputs[:2])
    y = lowering.new(*node.outputs[0].type)
    batch, (rows, columns), depth = y.shape[:-2], y.shape[-2:], a.shape[-1]
    batches, tall = product(batch), len(b.shape) == 2
    if tall:  # One tall product is faster than a batch of short ones.
        batches, rows = 1, batches * rows
    a = _matrices(lowering, a, batch, (batches, rows, depth))
    b = _matrices(lowering, b, () if tall else batch, (batches, depth, columns))
    parts = zip(node.attrs.get("epilogue", ()), map(lowering.dense, node.inputs[2:]), strict=True)
    k = Source("matmul", {"a": a, "b": b, **dict(parts)}, {"y": as_shape(y, (batches, rows, columns))})
    sides, multiples = [], [columns]
    for name, x in (("a", a), ("b", b.transposed((0, 2, 1)))):
        along = same(x.strides[2], 1) and not (same(x.shape[2], 1) and same(x.strides[1], 1))
        strides = [0 if same(size, 1) else stride for size, stride in zip(x.shape, x.strides, strict=True)]
        sides.append((f"return a.{name} + {k.offset(['batch', 'i', 'k'], strides)};", along))
        multiples += [strides[0], strides[2 - along], x.shape[1 + along]]
    result = k.offset(["batch", "row", "column"], k.outputs["y"].strides), "column"
    problem = _Product(batches, rows, columns, depth, sides[0], sides[1], result, multiples)
    plain = _rows if same(batches * rows, 1) and sides[0][1] and sides[1][1] else _tiles
    _emit(lowering, node, k, columns, plain(lowering, k, problem, node.attrs.get("activation", "")))
    return y


def _narrow_matmul(lowering: Lowering, node: Node) -> Operand:
    """No library reads these formats, so this is always a generated kernel."""
    x, codes, *others = node.inputs
    (columns, length), rows, depth = codes.shape, product(x.shape[:-1]), x.shape[-1]
    names = ["scales"] * (len(others) - len(node.attrs["epilogue"])) + [*node.attrs["epilogue"]]
    inputs = dict(zip(("a", "codes", *names), map(lowering.dense, node.inputs), strict=True))
    y = lowering.new(*node.outputs[0].type)
    k = Source("narrow_matmul", inputs, {"y": y})
    left, right = f"return a.a + i * {k.size(depth)} + k;", f"a.codes + i * {k.size(length)}"
    if "scales" in inputs:
        right = (
            f"return Coded<{stored(codes.dtype)}>{{{right}, a.scales + i * {k.size(others[0].shape[1])}, k}};"
        )
    else:
        right = f"return {right} + k;"
    result = f"row * {k.size(columns)} + column", "column"
    problem = _Product(1, rows, columns, depth, (left, True), (right, True), result, [columns, depth])
    attrs = (_rows if rows <= _FEW_ROWS else _tiles)(lowering, k, problem, node.attrs["activation"])
    lowering.emit(k.name, [*inputs.values()], [y], attrs)
    return y


def _names(letter: str, shape: Shape) -> list[str]:
    return [f"{letter}{i}" for i in range(len(shape) - 2)]


def _tap_position(k: Source, attrs: dict[str, Any], i: int) -> str:
    stride, dilation, pad = (k.size(attrs[key][i]) for key in ("strides", "dilations", "pads_begin"))
    return f"const i64 i{i} = o{i} * {stride} + r{i} * {dilation} - {pad};"


def _patch(k: Source, attrs: dict[str, Any], w: Shape, y: Shape, pixel: str, tap: str) -> str:
    """Gives the address of the data that an output pixel sees at one tap and channel."""
    x = k.inputs["x"]
    text = k.unravel(pixel, ["image", *_names("o", y)], (y[0], *y[2:]))
    text += k.unravel(tap, [*_names("r", w), "channel"], (*w[2:], w[1]))
    text += "".join(_tap_position(k, attrs, i) for i in range(len(w) - 2))
    inside = " && ".join(f"u64(i{i}) < u64({k.size(size)})" for i, size in enumerate(x.shape[2:]))
    return f"""{text} channel += batch * {k.size(w[1])};
        return {inside} ? a.x + {pixel_offset(k, x, "i")} : nullptr;"""


def _forward(k: Source, attrs: dict[str, Any]) -> _Product:
    w, y, groups = k.inputs["w"].shape, k.outputs["y"].shape, attrs["groups"]
    filters, depth = w[0] // groups, product(w[1:])
    right = f"return a.w + (batch * {k.size(filters)} + i) * {k.size(depth)} + k;"
    channel = f"batch * {k.size(filters)} + column"
    result = f"row * {k.size(w[0])} + {channel}", channel
    left = _patch(k, attrs, w, y, "i", "k")
    pixels = product((y[0], *y[2:]))
    return _Product(groups, pixels, filters, depth, (left, True), (right, True), result, [w[1], filters])


def _data_gradient(k: Source, attrs: dict[str, Any]) -> _Product:
    g, w, x, groups = k.inputs["x"], k.inputs["w"].shape, k.outputs["y"].shape, attrs["groups"]
    filters, taps = w[0] // groups, product(w[2:])
    left = k.unravel("i", ["image", *_names("i", x)], (x[0], *x[2:]))
    left += k.unravel("k", [*_names("r", w), "channel"], (*w[2:], filters))
    for i, size in enumerate(g.shape[2:]):
        pad, dilation, stride = (attrs[key][i] for key in ("pads_begin", "dilations", "strides"))
        left += f"""i64 o{i} = i{i} + {k.size(pad)} - r{i} * {k.size(dilation)};
            if (o{i} < 0 || {k.divisor(stride)}.take(o{i}) || o{i} >= {k.size(size)}) return nullptr;"""
    left += f"channel += batch * {k.size(filters)}; return a.x + {pixel_offset(k, g, 'o')};"
    right = f"""{k.unravel("k", ["tap", "filter"], (taps, filters))}
        return a.w + ((batch * {k.size(filters)} + filter) * {k.size(taps)} + tap) * {k.size(w[1])} + i;"""
    result = f"row * {k.size(x[1])} + batch * {k.size(w[1])} + column", ""
    pixels = product((x[0], *x[2:]))
    return _Product(
        groups, pixels, w[1], taps * filters, (left, True), (right, False), result, [w[1], filters]
    )


def _weight_gradient(k: Source, attrs: dict[str, Any]) -> _Product:
    g, w, groups = k.inputs["w"].shape, k.outputs["y"].shape, attrs["groups"]
    filters, columns = w[0] // groups, product(w[1:])
    left = f"return a.w + k * {k.size(w[0])} + batch * {k.size(filters)} + i;"
    right = _patch(k, attrs, w, g, "k", "i")
    result = f"(batch * {k.size(filters)} + row) * {k.size(columns)} + column", ""
    pixels = product((g[0], *g[2:]))
    return _Product(groups, filters, columns, pixels, (left, False), (right, False), result, [w[1], filters])


def _depthwise(lowering: Lowering, k: Source, attrs: dict[str, Any]) -> dict[str, Any]:
    """With one channel in a group there is no matrix to tile. A thread takes `V` channels of one pixel."""
    x, w, y = k.inputs["x"], k.inputs["w"].shape, k.outputs["y"]
    taps, loops, tap = k.size(product(w[2:])), "", "0"
    for i in range(len(w) - 2):
        loops += f"""for (i64 r{i} = 0; r{i} < {k.size(w[2 + i])}; ++r{i}) {{ {_tap_position(k, attrs, i)}
            if (u64(i{i}) >= u64({k.size(x.shape[2 + i])})) continue;"""
        tap = f"({tap} * {k.size(w[2 + i])} + r{i})"
    body = f"""{each_pixel(k, y.shape, "o")}
        auto y = repeat<V>({computed(y.dtype)}(0));
        {loops}
        const auto x = load<V>(a.x + {pixel_offset(k, x, "i")});
        const auto w = load<V>(a.w + channel * {taps} + {tap}, {taps});
        EACH(v, V) y[v] = multiply_add(x[v], w[v], y[v]);
        {"}" * (len(w) - 2)}
        {_epilogue(k, attrs.get("activation", ""), "n", "channel")}"""
    wide = Wide(4, y.shape[1:2], ["x", "bias", "residual", "y"])
    return k.launch(lowering, body, "flat", [product(y.shape)], wide)


_PROBLEMS = {p.conv: _forward, p.conv_grad_data: _data_gradient, p.conv_grad_weight: _weight_gradient}


def _conv(lowering: Lowering, node: Node) -> Operand:
    order = channels_last(node.outputs[0].ndim)
    names = ("x", "w", *node.attrs.get("epilogue", ()))
    inputs = {
        name: lowering.dense(x, None if name == "bias" else order)
        for name, x in zip(names, node.inputs, strict=True)
    }
    y = lowering.new(*node.outputs[0].type, order)
    k, w = Source(node.op.name, inputs, {"y": y}), inputs["w"].shape
    if node.op is p.conv and same(w[1], 1) and same(w[0], node.attrs["groups"]):
        attrs = _depthwise(lowering, k, node.attrs)
    else:
        attrs = _tiles(lowering, k, _PROBLEMS[node.op](k, node.attrs), node.attrs.get("activation", ""))
    _emit(lowering, node, k, y.shape[1], {**attrs, **{key: node.attrs[key] for key in _GEOMETRY}})
    return y


LINEAR_RULES: dict[p.Primitive, Rule] = {
    p.matmul: _matmul,
    p.narrow_matmul: _narrow_matmul,
    **dict.fromkeys(_PROBLEMS, _conv),
}
