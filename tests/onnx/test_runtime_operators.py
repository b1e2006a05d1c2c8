"""The operators of quantized and optimized files, each as one node, against ONNX Runtime."""

from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import mxgluon as mx
from mxgluon._core.formats.onnx.importer import OPERATORS
from mxgluon._core.formats.onnx.importer.rules import MICROSOFT
from tests.support.onnx_runtime import run_imported, session

rng = np.random.default_rng(0)


def f(*shape):
    return rng.normal(size=shape).astype("float32")


def scales(*shape):
    return rng.uniform(0.01, 0.03, shape).astype("float32")


def u8(*shape):
    return rng.integers(0, 256, shape).astype("uint8")


def i8(*shape):
    return rng.integers(-64, 64, shape).astype("int8")  # Without VNNI, ONNX Runtime saturates beyond these.


def i32(*values):
    return np.array(values, "int32")


def coded(codes):
    return [codes, scales(), np.array(rng.integers(100, 140) if codes.dtype == "uint8" else -3, codes.dtype)]


def grid(scale, dtype="uint8"):
    return [np.float32(scale), np.array(120 if dtype == "uint8" else -5, dtype)]


class Row(NamedTuple):
    op: str
    inputs: list
    attributes: dict = {}
    outputs: str = "y"  # a letter for each, and "-" for one that is left out
    data: tuple = (0,)  # the inputs that are no initializers
    tolerance: float = 1e-5
    standard: bool = False


def row(op, *inputs, outputs="y", data=(0,), tolerance=1e-5, standard=False, **attributes):
    return Row(op, inputs, attributes, outputs, data, tolerance, standard)


def nbits(depth, block, bits=4, zeros=None, *rest, rows=(2, 3), **attributes):
    count = -(-depth // block)
    zeros = {None: None, "packed": u8(20, -(-count * bits // 8)), "real": f(20, count) + 8}[zeros]
    inputs = f(*rows, depth), u8(20, count, block * bits // 8), scales(20, count), zeros, *rest
    return row("MatMulNBits", *inputs, K=depth, N=20, block_size=block, bits=bits, **attributes)


def gqa(length, past, ends, total, *rest, packed=False, **attributes):
    batch = len(ends)
    qkv = [f(batch, length, 128), None, None] if packed else [f(batch, length, n) for n in (64, 32, 32)]
    is_filled = np.arange(past)[:, None] <= np.reshape(ends, (-1, 1, 1, 1)) - length
    cache = [f(batch, 2, past, 16) * is_filled for _ in "kv"]
    inputs = *qkv, *cache, i32(*ends), np.int32(total), *rest
    data = [i for i, x in enumerate(inputs[:7]) if x is not None]
    return row(
        "GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2, outputs="ykv", data=data, **attributes
    )


MASK = np.array([[1, 1, 1], [1, 1, 0]], "int32")
IDS, ANGLES = i32([1, 4, 2], [0, 3, 3]), [function(f(12, 8)) for function in (np.cos, np.sin)]
WINDOW = dict(pads=[1, 0, 1, 2], strides=[1, 2])
LSTM = [f(3, 2, 4), i8(1, 4, 20), i8(1, 5, 20), f(1, 40), *[None] * 4]
EMBEDDED = [u8(5, 8), u8(4, 8), u8(2, 8), u8(8), u8(8)]

ROWS = [
    row("ConvInteger", u8(2, 4, 5, 6), u8(6, 2, 3, 3), u8(), u8(), group=2, standard=True, **WINDOW),
    row("MatMulInteger", u8(2, 3, 8), i8(8, 5), u8(), i8(5), standard=True),
    row("QLinearMatMul", *coded(u8(2, 3, 8)), *coded(i8(8, 5)), *grid(0.05), standard=True),
    row("QLinearMatMul", *coded(u8(2, 3, 8)), *coded(u8(2, 8, 5)), *grid(0.2), data=(0, 3), standard=True),
    row(
        "QLinearMatMul", *coded(i8(3, 8)), i8(8, 5), scales(5), i8(5) * 0, *grid(0.05, "int8"), standard=True
    ),
    row(
        "QLinearConv",
        *coded(u8(2, 4, 5, 6)),
        *(i8(6, 4, 3, 3), scales(6), i8(6) * 0, *grid(0.2), i32(*range(0, 6000, 1000))),
        standard=True,
        **WINDOW,
    ),
    row(
        "QLinearConv",
        *coded(u8(1, 4, 7)),
        *coded(u8(8, 1, 3)),
        *grid(0.1),
        group=4,
        pads=[1, 1],
        standard=True,
    ),
    row(
        "QLinearConv",
        *coded(i8(1, 3, 5, 5)),
        *coded(i8(4, 3, 3, 3)),
        *grid(0.1, "int8"),
        standard=True,
        **WINDOW,
    ),
    row("SimplifiedLayerNormalization", f(2, 3, 8), f(8), standard=True),
    row("QuantizeLinear", f(2, 3), *grid(0.02)),
    row("DequantizeLinear", *coded(u8(2, 3))),
    row("QLinearAdd", *coded(u8(2, 3, 4)), *coded(u8(2, 3, 4)), *grid(0.04), data=(0, 3)),
    row("QLinearAdd", *coded(i8(2, 3, 4)), *coded(i8(4)), *grid(0.04, "int8")),
    row("QLinearMul", *coded(u8(2, 3, 4)), *coded(u8(3, 1)), *grid(0.06)),
    row("QLinearAveragePool", *coded(u8(2, 3, 6, 6)), *grid(0.02), kernel_shape=[3, 3], pads=[1] * 4),
    row("QLinearGlobalAveragePool", *coded(u8(2, 3, 4, 4)), *grid(0.01)),
    row("QLinearGlobalAveragePool", *coded(u8(2, 3, 4, 5)), *grid(0.01), channels_last=1),
    row("QLinearLeakyRelu", *coded(u8(2, 9)), *grid(0.02), alpha=0.2),
    row("QLinearSigmoid", *coded(i8(2, 9)), *grid(0.01, "int8")),
    row("QLinearSoftmax", *coded(u8(2, 3, 9)), np.float32(1 / 256), np.uint8(0), axis=1, opset=13),
    row("QLinearConcat", *grid(0.03), *coded(u8(2, 3)), *coded(u8(2, 4)), axis=1, data=(2, 5)),
    row("QLinearWhere", f(4, 3) > 0, *coded(u8(4, 3)), *coded(u8(3)), *grid(0.03), data=(0, 1)),
    row(
        "QGemm", *coded(u8(3, 8)), i8(5, 8), scales(5), i8(5) * 0, i32(*range(5)) * 99, *grid(0.05), transB=1
    ),
    row("QGemm", *coded(u8(8, 3)), *coded(i8(8, 5)), i32(*range(5)) * 99, transA=1, alpha=0.5),
    row("MatMulIntegerToFloat", u8(2, 3, 8), i8(8, 5), scales(1), scales(5), u8(1), i8(5), f(5)),
    row("DynamicQuantizeMatMul", f(2, 3, 8), u8(8, 5), scales(1), u8(1), f(5)),
    row(
        "DynamicQuantizeLSTM",
        *LSTM,
        *[scales(1), i8(1) * 0] * 2,
        hidden_size=5,
        outputs="yhc",
        tolerance=0.05,
    ),
    nbits(64, 32),
    nbits(200, 128, 4, "packed", None, f(20), rows=(9,)),
    nbits(40, 16, 4, "real"),
    nbits(96, 32, 8, "packed", rows=(1,)),
    nbits(64, 32, 2),
    nbits(64, 32, 4, None, rng.permutation(64).astype("int32") // 32),
    nbits(128, 64, accuracy_level=4, tolerance=0.02),
    *(
        row("MatMulBnb4", f(3, 16), u8(48), scales(6), K=16, N=6, block_size=16, quant_type=kind)
        for kind in (0, 1)
    ),
    row("GatherBlockQuantized", u8(5, 32), IDS - 1, scales(5, 2), u8(5, 1), block_size=32, data=(1,)),
    row("GatherBlockQuantized", u8(5, 32), IDS, scales(5, 2), block_size=16, bits=8, data=(1,)),
    row("Gelu", f(2, 8)),
    row("BiasGelu", f(2, 8), f(8)),
    row("FastGelu", f(2, 8), f(8)),
    row("QuickGelu", f(2, 8), alpha=1.5),
    row("FusedConv", f(1, 2, 5, 5), f(3, 2, 3, 3), f(3), activation="Clip", activation_params=[0.0, 1.0]),
    row("FusedConv", f(1, 2, 5, 5), f(3, 2, 1, 1), f(3), f(1, 3, 5, 5), activation="Relu"),
    row("FusedGemm", f(2, 4), f(3, 4), f(3), transB=1, activation="LeakyRelu", activation_alpha=0.3),
    row("FusedMatMul", f(3, 2, 4), f(2, 5, 4), alpha=0.5, transB=1, transBatchA=1),
    row("TransposeMatMul", f(4, 3), f(4, 5), transA=1),
    row("SkipLayerNormalization", f(2, 3, 8), f(2, 3, 8), f(8), f(8), f(8), outputs="y--s", data=(0, 1)),
    row("SkipSimplifiedLayerNormalization", f(2, 3, 8), f(3, 8), f(8), outputs="y--s", epsilon=1e-3),
    row("EmbedLayerNormalization", IDS, IDS % 2, f(5, 8), f(4, 8), f(2, 8), f(8), f(8), MASK, outputs="yms"),
    row(
        "QEmbedLayerNormalization",
        *(IDS, IDS % 2, *EMBEDDED, MASK, *(scales() for _ in EMBEDDED), *(u8() for _ in EMBEDDED)),
        outputs="ym",
        tolerance=1e-4,
    ),
    row("RotaryEmbedding", f(2, 3, 32), IDS.astype("int64"), *ANGLES, data=(0, 1)),
    row("RotaryEmbedding", f(2, 2, 3, 16), np.array([4]), *ANGLES, interleaved=1, data=(0, 1)),
    row("Attention", f(2, 3, 8), f(8, 24), f(24), MASK, num_heads=2, data=(0, 3)),
    row("Attention", f(2, 3, 8), f(8, 20), f(20), i32(3, 2), num_heads=2, qkv_hidden_sizes=[8, 8, 4]),
    row(
        "Attention",
        f(2, 3, 8),
        f(8, 24),
        f(24),
        None,
        f(2, 2, 2, 4, 4),
        num_heads=2,
        unidirectional=1,
        outputs="yp",
    ),
    row("QAttention", u8(2, 3, 8), i8(8, 24), f(24), scales(), scales(), MASK, u8(), i8() * 0, num_heads=2),
    row("MultiHeadAttention", f(2, 4, 8), f(2, 3, 8), f(2, 3, 6), f(22), MASK, f(1, 2, 4, 3), num_heads=2),
    row(
        "MultiHeadAttention",
        *(f(2, 2, 8), f(2, 2, 8), f(2, 2, 8), None, None, None, f(2, 2, 3, 4), f(2, 2, 3, 4)),
        num_heads=2,
        unidirectional=1,
        outputs="ykv",
    ),
    gqa(5, 0, [4, 4], 5),
    gqa(1, 4, [4, 4], 5, *ANGLES, do_rotary=1, packed=True),
    gqa(1, 4, [4, 2], 5, *ANGLES, do_rotary=1, rotary_interleaved=1),
    gqa(1, 9, [3, 5], 6, scale=0.1),
    gqa(3, 4, [6], 7, *ANGLES, do_rotary=1, local_window_size=2),
    gqa(4, 0, [3], 4, softcap=2.0, smooth_softmax=1),
    gqa(2, 3, [4], 5, None, None, None, f(1, 4, 2, 5), f(4)),
]


def write(row, path):
    """Gives the arrays to feed. All their axes are dynamic."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(row.inputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, row.inputs) if name}
    feed = {names[i]: arrays.pop(names[i]) for i in row.data}
    outputs, domain = [y.strip("-") for y in row.outputs], "" if row.standard else MICROSOFT[:-1]
    graph = helper.make_graph(
        [helper.make_node(row.op, names, outputs, domain=domain, **row.attributes)],
        row.op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
            for name, x in feed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs if name],
        [numpy_helper.from_array(x, name) for name, x in arrays.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(MICROSOFT[:-1], 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return feed


def as_written(path, feed):
    """ONNX Runtime's optimizer would round the data of a layer whose weights are codes."""
    onnx.checker.check_model(path, full_check=True)
    runtime = session(path, optimize=False)
    return runtime.run(None, {x.name: array for x, array in zip(runtime.get_inputs(), feed.values())})


def assert_agree(ours, theirs, tolerance):
    assert [(y.shape, y.dtype) for y in ours] == [(y.shape, y.dtype) for y in theirs]
    for got, want in zip(ours, theirs):
        errors = abs(got.astype("float64") - want)
        if want.dtype.itemsize == 1:  # A code that lies halfway may be rounded either way.
            assert errors.max() <= 1 and errors.mean() < 0.1 and len(np.unique(want)) > 3
        else:
            assert errors.max() <= tolerance * abs(want).max() * (want.dtype.kind == "f")


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.op)
def test_a_node_computes_what_it_does_in_onnx_runtime_and_exports_again(row, path):
    feed = write(row, path)
    expected, net = session(path).run(None, feed), mx.onnx.import_to_gluon(path)
    assert_agree(run_imported(net, *feed.values()), expected, row.tolerance)
    with mx.util.np_shape():
        net.export_onnx(path, *(mx.np.array(x, dtype=x.dtype) for x in feed.values()))
    assert_agree(as_written(path, feed), expected, row.tolerance)


def gelu(x):
    return mx.npx.leaky_relu(mx.np.array(x), act_type="gelu").asnumpy()


def group_norm(x, gamma, beta):
    groups = x.reshape(2, -1, 2, 2)
    y = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    return y.reshape(x.shape) * gamma + beta


# ONNX Runtime has these only on GPUs.
FORMULAS = [
    (row("BiasAdd", f(2, 3, 4), f(4), f(2, 3, 4)), lambda x, bias, skip: x + bias + skip),
    (row("BiasSplitGelu", f(2, 3, 8), f(8)), lambda x, bias: (x + bias)[..., :4] * gelu((x + bias)[..., 4:])),
    (row("NhwcConv", f(1, 3, 3, 2), f(4, 1, 1, 2)), lambda x, w: x @ w[:, 0, 0].T),
    (row("GroupNorm", f(2, 3, 3, 4), f(4), f(4), groups=2, activation=0), group_norm),
    (
        row("SkipGroupNorm", f(2, 3, 3, 4), f(4), f(4), f(2, 4), f(4), groups=2, activation=1),
        lambda x, a, b, skip, bias: (
            (y := group_norm(x + skip[:, None, None] + bias, a, b)) / (1 + np.exp(-y))
        ),
    ),
]


@pytest.mark.parametrize("row, formula", FORMULAS, ids=[row.op for row, _ in FORMULAS])
def test_a_node_for_gpus_computes_its_formula(row, formula, path):
    feed = write(row, path)
    assert_agree(run_imported(mx.onnx.import_to_gluon(path), *feed.values()), [formula(*row.inputs)], 1e-5)


def test_every_operator_of_onnx_runtime_has_a_row():
    rows = [*ROWS, *(row for row, _ in FORMULAS)]
    assert {x for x in OPERATORS if x.startswith(MICROSOFT)} == {
        MICROSOFT + x.op for x in rows if not x.standard
    }
