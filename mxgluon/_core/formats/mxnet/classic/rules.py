"""Each primitive in the operators of MXNet 1.9."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .... import primitives as p
from ....errors import MXNetError
from ....graph import Dim, Node, Value, emitting, known, next_serial, same
from ....graph.dtype import boolean, float32, int32
from ....named import Output, control, variable
from .sizes import bounds, broadcasted, counting, number, reshaped, stored_dtype

if TYPE_CHECKING:
    from .writer import Writer

Rule = Callable[["Writer", Node], Any]


class Inexpressible(MXNetError):
    """MXNet 1.9 has nothing that does this."""


def _direct(op_name: str, **settings: Any) -> Rule:
    return lambda write, node: write(op_name, *map(write.get, node.inputs), **settings)


def _with(op_name: str, settings: Callable[..., dict[str, Any]]) -> Rule:
    return lambda write, node: write(op_name, *map(write.get, node.inputs), **settings(**node.attrs))


def _spread(write: Writer, x: Value, shape: Any) -> Output:
    return broadcasted(write, write.get(x), x.shape, shape)


def _comparison(op_name: str) -> Rule:
    def rule(write: Writer, node: Node) -> Output:
        y = _direct(op_name)(write, node)
        return y if stored_dtype(node.inputs[0].dtype) == "float32" else write("Cast", y, dtype="float32")

    return rule


def _logical(op_name: str) -> Rule:
    def rule(write: Writer, node: Node) -> Output:
        if node.inputs[0].dtype is not boolean:
            raise Inexpressible("bitwise arithmetic")
        return _direct(op_name)(write, node)

    return rule


def _cast(write: Writer, node: Node) -> Output:
    x, dtype = write.get(node.inputs[0]), node.attrs["dtype"]
    return write(
        "Cast", write("_not_equal_scalar", x, scalar=0) if dtype is boolean else x, dtype=stored_dtype(dtype)
    )


def _round_even(write: Writer, node: Node) -> Output:
    x = write.get(node.inputs[0])
    tie = write("_equal_scalar", write("_mod_scalar", x, scalar=1), scalar=0.5)
    even = write("_mul_scalar", write("round", write("_mul_scalar", x, scalar=0.5)), scalar=2)
    return write("where", tie, even, write("round", x))


def _constant(write: Writer, node: Node) -> Output:
    name, y = write.name_for("table"), node.outputs[0]
    write.tables[name] = (
        node.attrs["array"]
        .reshape(y.shape or (1,))
        .astype(float32.numpy if y.dtype is boolean else y.dtype.numpy)
    )
    return variable(name)


def _slice(write: Writer, node: Node) -> Output:
    x, sizes = write.get(node.inputs[0]), list(node.attrs["sizes"])
    shape, starts, steps = node.inputs[0].shape, node.attrs["starts"], node.attrs["steps"]
    # A size that is another array's is cut to afterwards.
    borrowed = {
        axis: found
        for axis, size in enumerate(map(known, sizes))
        if isinstance(size, Dim) and isinstance(known(shape[axis] - size), Dim) and steps[axis] == 1
        if (found := write.having(size))
    }
    for axis in borrowed:
        sizes[axis] = shape[axis] - starts[axis]
    x = write("slice", x, **bounds(shape, starts, tuple(sizes), steps))
    for axis in borrowed:
        ruler = reshaped(write, counting(write, node.attrs["sizes"][axis], int32), (1,), (*[1] * axis, -1))
        x = write("slice_like", x, ruler, axes=(axis,))
    return x


def _update_slice(write: Writer, node: Node) -> Output:
    # MXNet's `_slice_assign` has no gradient, and its SymbolBlock refuses a graph with such an operator.
    x, update = node.inputs
    if same(update.size, 0):
        return write.get(x)
    placed = zip(x.shape, node.attrs["starts"], update.shape, node.attrs["steps"], strict=True)
    inside = None
    with emitting(node.origin):
        for axis, (extent, start, size, step) in enumerate(placed):
            if step == 1 and same(size, extent):
                continue
            offset = (p.iota(extent) - start) * (1 if step > 0 else -1)
            source = p.minimum(p.maximum(offset / abs(step), 0), size - 1)
            hit = p.along(p.eq(source * abs(step), offset), axis, x.ndim)
            update, inside = p.gather(update, source, axis), hit if inside is None else inside & hit
        return write.get(update if inside is None else p.where(inside, update, x))


def _gather(write: Writer, node: Node) -> Output:
    (x, indices), axis = node.inputs, node.attrs["axis"]
    y = write("take", write.get(x), write.get(indices), axis=axis)
    return y if indices.ndim else reshaped(write, y, p.replaced(x.shape, axis, 1), node.outputs[0].shape)


def _argreduce(write: Writer, node: Node) -> Output:
    x = write("Cast", write.get(node.inputs[0]), dtype="float64")
    y = write("argmax" if node.attrs["largest"] else "argmin", x, axis=node.attrs["axis"], keepdims=True)
    return write("Cast", y, dtype="int64")


def _matmul(write: Writer, node: Node) -> Output:
    (a, b), y = node.inputs, node.outputs[0]
    if not y.dtype.is_float:
        raise Inexpressible("a product of integer matrices")
    if b.ndim == 2:
        return write("dot", write.get(a), write.get(b))
    return write("_linalg_gemm2", *(_spread(write, x, (*y.shape[:-2], *x.shape[-2:])) for x in (a, b)))


def _on_grid(write: Writer, node: Node) -> Output:
    # Written out in arithmetic, the model would load again as a float one.
    raise Inexpressible("quantized arithmetic")


def _window(attrs: dict[str, Any]) -> dict[str, Any]:
    if attrs["pads_begin"] != attrs["pads_end"]:
        raise Inexpressible("padding that differs between the two sides")
    return {"stride": attrs["strides"], "pad": attrs["pads_begin"]}


def _evenly_padded(rule: Rule) -> Rule:
    """Pads the data beforehand, where the two sides differ and that comes to the same."""

    def padding_first(write: Writer, node: Node) -> Output:
        (x, *rest), attrs = node.inputs, node.attrs
        before, after, kind = attrs["pads_begin"], attrs["pads_end"], attrs.get("kind")
        if before == after or (kind == "avg" and not attrs["count_pad"]):
            return rule(write, node)
        x = p.pad(x, (0, 0, *before), (0, 0, *after), float("-inf") if kind == "max" else 0)
        unpadded = dict.fromkeys(("pads_begin", "pads_end"), (0,) * len(before))
        return write.get(Node(node.op, [x, *rest], attrs | unpadded, node.outputs).outputs[0])

    return padding_first


def _conv(write: Writer, node: Node) -> Output:
    attrs, (x, w), y = node.attrs, node.inputs, node.outputs[0]
    settings = {**_window(attrs), "dilate": attrs["dilations"], "num_group": attrs["groups"], "no_bias": True}
    if node.op is p.conv_grad_data:
        axes = zip(
            y.shape[2:],
            x.shape[2:],
            w.shape[2:],
            attrs["strides"],
            attrs["dilations"],
            attrs["pads_begin"],
            strict=True,
        )
        settings["adj"] = tuple(
            known(m - ((n - 1) * s + (k - 1) * d + 1 - 2 * pad)) for m, n, k, s, d, pad in axes
        )
    op_name = "Convolution" if node.op is p.conv else "Deconvolution"
    return write(op_name, write.get(x), write.get(w), kernel=w.shape[2:], num_filter=y.shape[1], **settings)


def _pool_settings(kind: str, window: Any, ceil: bool, count_pad: bool, **attrs: Any) -> dict[str, Any]:
    convention = "full" if ceil else "valid"
    return dict(
        kernel=window,
        pool_type=kind,
        pooling_convention=convention,
        count_include_pad=count_pad,
        **_window(attrs),
    )


def _random_uniform(write: Writer, node: Node) -> Output:
    like = write("Cast", counting(write, node.attrs["size"], int32), dtype="float32")
    return write("_random_uniform_like", like)


def _cond(write: Writer, node: Node) -> list[Output]:
    flag, *operands = map(write.get, node.inputs)
    if write.loops:  # MXNet infers no shapes through `_cond`, and its `_foreach` needs them.
        branches = (write.body(x, operands) for x in node.attrs["branches"])
        return [
            write("where", broadcasted(write, flag, (), y.shape), if_true, if_false)
            for y, if_true, if_false in zip(node.outputs, *branches, strict=True)
        ]
    since = next_serial()
    return control.cond(
        write.name_for("cond"), since, flag, *(write.body(x, operands) for x in node.attrs["branches"])
    )


def _scan(write: Writer, node: Node) -> list[Output]:
    body, states, end = (
        node.attrs["body"],
        node.attrs["states"],
        node.attrs["states"] + node.attrs["sequences"],
    )
    given, name = [write.get(x) for x in node.inputs], write.name_for("foreach")

    def in_order(x: Output) -> Output:
        return write("reverse", x, axis=0) if node.attrs["reverse"] else x

    sequences = [in_order(x) for x in given[states:end]] or [counting(write, node.attrs["length"], int32)]
    since = next_serial()
    parameters = [variable(f"{name}_step{i}") for i in range(len(sequences) + states)]
    rows, current = parameters[: end - states], parameters[len(sequences) :]
    results = write.body(body, [*current, *rows, *given[end:]], is_loop=True)
    stacked = control.foreach(
        name,
        since,
        sequences + given[:states],
        parameters,
        len(sequences),
        results[states:] + results[:states],
    )
    outputs = [
        in_order(y) if row.ndim else write("Reshape", in_order(y), shape=(-1,))
        for y, row in zip(stacked, body.outputs[states:], strict=False)
    ]
    return stacked[len(outputs) :] + outputs


def _recurrence(write: Writer, node: Node) -> list[Output | None]:
    """One direction of one layer."""
    mode, given = node.attrs["mode"], [write.get(x) for x in node.inputs]
    count = 1 + (mode == "lstm")
    x, weights, first, lengths = given[0], given[1:5], given[5 : 5 + count], given[5 + count :]
    limits = {"sequence_length": lengths[0], "use_sequence_length": True} if lengths else {}

    def in_order(steps: Output) -> Output:
        return write("SequenceReverse", steps, **limits) if node.attrs["reverse"] else steps

    packed = write("_rnn_param_concat", *(write("Reshape", w, shape=(-1,)) for w in weights), dim=0)
    states = [write("expand_dims", state, axis=0) for state in first]
    settings = {"mode": mode, "state_size": node.inputs[2].shape[1], "num_layers": 1, "state_outputs": True}
    y, *last = write.several("RNN", in_order(x), packed, *states, **settings, **limits)
    return [in_order(y), *(write("squeeze", state, axis=0) for state in last)]


def recurrent_layers(write: Writer, values: dict[str, Any], given: dict[str, Any]) -> list[Output]:
    """`_rnn_layers` as `RNN`, which takes all the weights, and then all the biases, as one vector."""
    settings = {"p" if key == "dropout" else key: x for key, x in given.items() if x is not None}
    x, weights, states, lengths = (
        settings.pop(key, None) for key in ("data", "weights", "states", "sequence_length")
    )
    pairs = sorted(zip(values["weights"], weights, strict=True), key=lambda pair: -pair[0].ndim)
    packed = write(
        "_rnn_param_concat", *(write("Reshape", weight, shape=(-1,)) for _, weight in pairs), dim=0
    )
    settings, data = {"num_layers": 1, "mode": "lstm", **settings}, values["data"]
    if states is None:
        depth, units = (
            settings["num_layers"] * (1 + bool(settings.get("bidirectional"))),
            settings["state_size"],
        )
        sizes = [settings.get("projection_size") or units, units][: 1 + (settings["mode"] == "lstm")]
        states = [
            broadcasted(write, number(write, 0, data.dtype), (), (depth, data.shape[1], n)) for n in sizes
        ]
    if lengths is not None:
        settings.update(sequence_length=lengths, use_sequence_length=True)
    return write.several("RNN", x, packed, *states, state_outputs=True, **settings)


_SAME_NAME = (
    "abs sign relu floor ceil trunc exp expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh "
    "erf erfinv sigmoid"
)
_RENAMED = {"neg": "negative", "lgamma": "gammaln", "pow": "broadcast_power", "stop_gradient": "BlockGrad"}
_RENAMED |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_RENAMED |= {name: f"broadcast_{name}" for name in ("add", "sub", "mul", "div", "mod", "maximum", "minimum")}

RULES: dict[p.Primitive, Rule] = {
    **{p.PRIMITIVES[name]: _direct(name) for name in _SAME_NAME.split()},
    **{p.PRIMITIVES[name]: _direct(op_name) for name, op_name in _RENAMED.items()},
    p.eq: _comparison("broadcast_equal"),
    p.ne: _comparison("broadcast_not_equal"),
    p.lt: _comparison("broadcast_lesser"),
    p.le: _comparison("broadcast_lesser_equal"),
    p.invert: _logical("logical_not"),
    p.bit_and: _logical("broadcast_logical_and"),
    p.bit_or: _logical("broadcast_logical_or"),
    p.bit_xor: _logical("broadcast_logical_xor"),
    p.round_even: _round_even,
    p.cast_p: _cast,
    p.where_p: lambda write, node: write(
        "where", *(_spread(write, x, node.outputs[0].shape) for x in node.inputs)
    ),
    p.gelu: _direct("LeakyReLU", act_type="gelu"),
    p.softplus: _direct("Activation", act_type="softrelu"),
    p.scalar_p: lambda write, node: number(write, node.attrs["value"], node.attrs["dtype"]),
    p.constant_p: _constant,
    p.iota_p: lambda write, node: counting(write, node.attrs["size"], node.attrs["dtype"]),
    p.random_uniform_p: _random_uniform,
    p.custom_gradient_p: lambda write, node: write.get(node.inputs[0]),
    p.reshape_p: lambda write, node: reshaped(
        write, write.get(node.inputs[0]), node.inputs[0].shape, node.attrs["shape"]
    ),
    p.transpose_p: _with("transpose", dict),
    p.broadcast_p: lambda write, node: _spread(write, node.inputs[0], node.attrs["shape"]),
    p.slice_p: _slice,
    p.update_slice_p: _update_slice,
    p.concat_p: lambda write, node: write(
        "Concat", *(write.get(x) for x in node.inputs if not same(x.size, 0)), dim=node.attrs["axis"]
    ),
    p.gather_p: _gather,
    p.reduce_p: lambda write, node: write(
        node.attrs["kind"], write.get(node.inputs[0]), axis=node.attrs["axes"], keepdims=True
    ),
    p.mean_p: _with("mean", lambda axes: {"axis": axes, "keepdims": True}),
    p.argreduce_p: _argreduce,
    p.argsort_p: _with(
        "argsort", lambda axis, descending: {"axis": axis, "is_ascend": not descending, "dtype": "int64"}
    ),
    p.cumsum_p: _with("cumsum", dict),
    p.matmul: _matmul,
    p.conv: _evenly_padded(_conv),
    p.conv_grad_data: _conv,
    p.pool: _evenly_padded(_with("Pooling", _pool_settings)),
    p.softmax_p: lambda write, node: write(
        "log_softmax" if node.attrs["log"] else "softmax", write.get(node.inputs[0]), axis=node.attrs["axis"]
    ),
    p.batch_norm_inference: _with(
        "BatchNorm", lambda axis, eps: {"axis": axis, "eps": eps, "fix_gamma": False}
    ),
    p.quantize: _on_grid,
    p.dequantize: _on_grid,
    p.unpack_weight: _on_grid,
    p.recurrence: _recurrence,
    p.cond_p: _cond,
    p.scan_p: _scan,
}
