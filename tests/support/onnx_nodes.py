"""Random models of one ONNX node, with any opset, dtype and attributes that its schema allows."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mxgluon._core.formats.onnx.importer.rules import NEWEST_OPSET

TYPES = dict(float="float32", double="float64", float16="float16", bool="bool")
TYPES.update({name: name for name in ("int8", "uint8", "int32", "int64")})
MAKERS = {}


class Draw:
    """One node in the making. A maker gives its inputs, and sets its attributes."""

    def __init__(self, op, rng):
        self.op, self.rng, self.attributes, self.outputs = op, rng, {}, 1
        newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
        versions = {
            onnx.defs.get_schema(op, v).since_version for v in range(7, newest + 1) if onnx.defs.has(op, v)
        }
        self.opset = max(self.pick(*sorted(versions)), 7)
        self.schema = onnx.defs.get_schema(op, self.opset)
        self.dtype = "float32" if "float32" in self.dtypes(0) and self.flip() else self.pick(*self.dtypes(0))

    def dtypes(self, position):
        return [x for name, x in TYPES.items() if f"tensor({name})" in self.schema.inputs[position].types]

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def flip(self):
        return self.pick(False, True)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def shape(self, least=1, most=4):
        return self.ints(self.int(least, most), 1, 4)

    def axis(self, rank):
        return self.int(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.int(1, rank)]
        return [int(axis) - rank * (self.opset >= 11 and self.flip()) for axis in chosen]

    def data(self, shape, dtype=None):
        """Half of the arrays are of multiples of a half, which brings ties, zeros and whole numbers."""
        dtype, x = np.dtype(dtype or self.dtype), self.rng.normal(size=shape) * 2
        if dtype.kind == "f":
            return np.asarray(np.round(x * 2) / 2 if self.flip() else x, dtype)
        return np.asarray(x > 0 if dtype.kind == "b" else abs(x * 3) if dtype.kind == "u" else x * 3).astype(
            dtype
        )

    def like(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.pick(n, n, 1) for n in shape[self.int(0, len(shape)) :]]

    def must(self, **attributes):
        self.attributes.update({key: x for key, x in attributes.items() if key in self.schema.attributes})

    def may(self, **attributes):
        self.must(**{key: x for key, x in attributes.items() if self.int(0, 2)})

    def setting(self, **given):
        """A list of integers: an attribute in older opsets, and an input in newer ones."""
        ((key, values),) = given.items()
        self.must(**given)
        return [] if key in self.schema.attributes else [np.array(values, "int64")]


def maker(names):
    return lambda function: MAKERS.update(dict.fromkeys(names.split(), function))


@maker(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg NonZero Not Reciprocal Relu Round
    Selu Shape Shrink Sigmoid Sign Sin Sinh Size Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"""
)
def _(d):
    d.may(alpha=d.pick(-1.5, 0.5, 2.0), beta=0.25, gamma=d.pick(-1.0, 2.0), bias=1.0, lambd=1.5)
    d.may(approximate="tanh", detect_negative=0, detect_positive=0, start=d.int(-5, 5), end=d.int(-5, 5))
    x = d.data(d.shape(), "float32" if d.op == "Erf" else None)
    if d.op.startswith("Is"):
        x.flat[0] = d.pick(np.nan, np.inf, -np.inf)
    return [x]


@maker(
    """Add And BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min
    Mod Mul Or PRelu Sub Sum Xor"""
)
def _(d):
    a = d.data(d.shape(0))
    b = d.data(d.like(a.shape) if d.opset > 7 else a.shape)
    d.must(fmod=int(a.dtype.kind == "f" and d.opset < 28 or d.flip()))
    return [a, np.where(b == 0, 3, b).astype(b.dtype) if d.op in ("Div", "Mod") else b]


@maker("Pow")
def _(d):
    x, dtype = d.data(d.shape()), d.pick(*d.dtypes(1)) if d.opset >= 12 else d.dtype
    x = x if x.dtype.kind == "f" else abs(x)  # NaN has no integer.
    return [x, np.asarray(abs(d.data(d.like(x.shape), dtype)) % 4, dtype)]


@maker("Cast")
def _(d):
    d.must(to=helper.np_dtype_to_tensor_dtype(np.dtype(d.pick(*TYPES.values()))))
    return [abs(d.data(d.shape()))]


@maker("Clip")
def _(d):
    d.may(min=d.pick(-1.0, 2.0), max=1.5)
    return [d.data(d.shape()), *(d.pick(None, d.data(())) for _ in d.schema.inputs[1:])]


@maker(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare"""
)
def _(d):
    x = d.data(d.shape(1, 2 if d.op == "ReduceProd" else 4))
    d.may(keepdims=0, noop_with_empty_axes=1)
    return [
        abs(x) + 1 if d.op == "ReduceLogSum" else x,
        *(d.setting(axes=d.axes(x.ndim)) if d.flip() else []),
    ]


@maker("ArgMax ArgMin Flatten Hardmax LogSoftmax LpNormalization Softmax")
def _(d):
    x = d.data(d.shape(2))
    d.may(axis=d.axis(x.ndim), keepdims=0, select_last_index=1, p=1)
    return [x]


@maker("TopK")
def _(d):
    x = d.data(d.shape())
    d.must(axis=(axis := d.axis(x.ndim)), k=(k := d.int(1, x.shape[axis])), largest=d.int(0, 1))
    d.outputs = 2
    return [x, np.array([k])][: len(d.schema.inputs)]


@maker("Unique")
def _(d):
    x, d.outputs = d.data(d.shape(1, 3)), 4
    d.may(axis=d.axis(x.ndim), sorted=0)
    return [x + np.zeros((), x.dtype)]  # no negative zero


@maker("CumSum")
def _(d):
    x = d.data(d.shape())
    d.may(exclusive=1, reverse=1)
    return [x, np.array(d.axis(x.ndim))]


def windows(d):
    kernel = d.ints(d.int(1, 3), 1, 3)
    d.may(strides=d.ints(len(kernel), 1, 3), dilations=d.ints(len(kernel), 1, 2))
    if d.flip():
        d.must(pads=[d.int(0, k - 1) for k in kernel * 2], ceil_mode=d.int(0, 1))
    else:
        d.may(auto_pad=d.pick("VALID", "SAME_UPPER", "SAME_LOWER"))
    return kernel, [d.int(2 * k - 1, 7) for k in kernel]


@maker("AveragePool LpPool MaxPool")
def _(d):
    kernel, size = windows(d)
    d.must(kernel_shape=kernel)
    d.may(count_include_pad=1, p=d.int(1, 3), storage_order=1)
    d.outputs = d.int(1, len(d.schema.outputs))
    return [d.data([d.int(1, 2), 2, *size])]


@maker("Conv ConvTranspose")
def _(d):
    (kernel, size), group = windows(d), d.int(1, 2)
    d.must(group=group)
    d.may(kernel_shape=kernel)
    strides = d.attributes.get("strides", [1] * len(kernel))
    if "auto_pad" not in d.attributes and d.int(0, 3) == 0:
        d.must(
            output_shape=[
                (n - 1) * step + d.int(1, k + step - 1) for n, step, k in zip(size, strides, kernel)
            ]
        )
    else:
        d.may(output_padding=[d.int(0, step - 1) for step in strides])
    weight = d.data([2 * group, 2, *kernel])
    return [d.data([1, 2 * group, *size]), weight, d.pick(None, d.data([2 * group]))]


@maker("GlobalAveragePool GlobalLpPool GlobalMaxPool LRN MeanVarianceNormalization")
def _(d):
    d.must(size=d.pick(1, 3, 5))
    d.may(p=d.int(1, 3), alpha=0.5, beta=0.5, bias=2.0, axes=[1, 2, 3])
    return [d.data([d.int(1, 3), d.int(2, 5), 3, d.int(2, 4)])]


@maker("BatchNormalization GroupNormalization InstanceNormalization")
def _(d):
    x = d.data([2, 4, 3, *d.shape(0, 2)])
    d.must(num_groups=2)
    d.may(epsilon=0.5, momentum=0.5, spatial=0, training_mode=1)
    d.outputs = 3 if "training_mode" in d.attributes else 1
    shape = x.shape[1:] if "spatial" in d.attributes else [2 if (d.op[0], d.opset) == ("G", 18) else 4]
    return [x, *(abs(d.data(shape)) + 0.5 for _ in d.schema.inputs[1:])]


@maker("LayerNormalization RMSNormalization")
def _(d):
    x = d.data([*d.shape(), 5])
    d.must(axis=(axis := d.axis(x.ndim)), epsilon=0.25)
    d.outputs = d.int(1, len(d.schema.outputs))
    return [x, *(d.data(d.pick(x.shape[axis:], d.like(x.shape))) for _ in d.schema.inputs[1:])]


@maker("Resize")
def _(d):
    x, mode = (
        d.data([1, 2, d.int(1, 15), d.int(1, 15)]),
        d.pick(*["nearest", "linear", "cubic"][: d.opset - 8]),
    )
    mappings = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", "tf_crop_and_resize"]
    mappings += {11: ["tf_half_pixel_for_nn"], 19: ["half_pixel_symmetric"]}.get(d.opset, [])
    d.must(mode=mode, coordinate_transformation_mode=(mapping := d.pick(*mappings)))
    d.may(axes=d.pick([2, 3], [-1, 2]), extrapolation_value=7.0)
    if mode == "nearest":
        d.may(nearest_mode=d.pick("round_prefer_ceil", "floor", "ceil"))
    else:
        d.may(antialias=d.int(0, 1), cubic_coeff_a=-0.5, exclude_outside=int(mode == "cubic"))
    skip = 2 * ("axes" in d.attributes)
    scales = np.float32(
        [1, 1, *(d.pick(1, 1.5, 2, 1.3, 7 / 3, *[0.5, 0.6, 0.7] * (min(x.shape[2:]) > 1)) for _ in "hw")]
    )
    if d.opset < 11:
        return [x, scales]
    starts, ends = [0, 0, *d.rng.uniform(-0.2, 0.4, 2)], [1, 1, *d.rng.uniform(0.6, 1.2, 2)]
    roi = np.float32(starts[skip:] + ends[skip:] if mapping == "tf_crop_and_resize" else [])
    if d.flip():
        return [x, roi, scales[skip:]]
    if skip:
        d.may(keep_aspect_ratio_policy=d.pick("not_larger", "not_smaller"))
    return [x, roi, np.float32([]) if d.opset < 13 else None, np.array([1, 2, *d.ints(2, 1, 20)][skip:])]


@maker("GridSample")
def _(d):
    mode = d.pick("nearest", "linear", "cubic")
    rank = 2 if d.opset < 20 or mode == "cubic" else d.int(2, 3)
    d.must(mode=mode if d.opset >= 20 or mode == "nearest" else f"bi{mode}")
    d.may(align_corners=1, padding_mode=d.pick("border", "reflection"))
    d.dtype = d.dtype if d.dtype.startswith("float") else "float32"
    return [d.data([2, 2, *d.ints(rank, 2, 4)]), d.data([2, *[2] * rank, rank]) / 2]


@maker("AffineGrid")
def _(d):
    rank = d.int(2, 3)
    d.may(align_corners=1)
    return [d.data([2, rank, rank + 1], "float32"), np.array([2, 1, *d.ints(rank, 2, 4)])]


@maker("Slice")
def _(d):
    x = d.data(d.shape())
    axes = d.axes(x.ndim)
    starts, ends = ([d.pick(*d.ints(5, -6, 6), -(2**63), 2**62) for _ in axes] for _ in "se")
    steps = [np.array([d.pick(1, 2, 3, -1, -2) for _ in axes])] if d.opset >= 10 else []
    return [x, *d.setting(starts=starts), *d.setting(ends=ends), *d.setting(axes=axes), *steps]


@maker("Pad")
def _(d):
    x = d.data(d.ints(d.int(1, 3), 4, 5))
    d.may(mode=d.pick("constant", "edge", "reflect", *["wrap"] * (d.opset >= 19)), value=1.5)
    axes = d.axes(x.ndim) if d.opset >= 18 and d.flip() else None
    pads = d.setting(pads=d.ints(2 * len(axes or x.shape), d.pick(0, -1), d.pick(1, 3)))
    return [x, *pads, *([d.pick(None, d.data(())), axes and np.array(axes)] if pads else [])]


@maker("CenterCropPad")
def _(d):
    x = d.data(d.shape())
    d.may(axes=d.axes(x.ndim))
    return [x, np.array(d.ints(len(d.attributes.get("axes", x.shape)), 1, 6))]


@maker("Split")
def _(d):
    d.outputs, parts = 3, d.ints(3, 0, 3)
    d.must(axis=d.pick(1, -1 if d.opset >= 11 else 1))
    if d.flip():
        return [d.data([2, sum(parts)]), *d.setting(split=parts)]
    d.must(num_outputs=3)
    return [d.data([2, d.int(5, 9) if d.opset >= 18 else 6])]


@maker("Squeeze Unsqueeze")
def _(d):
    shape = d.shape(2)
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    if d.op == "Unsqueeze":
        return [d.data(np.zeros(shape).squeeze(tuple(axes)).shape), *d.setting(axes=axes)]
    return [d.data(shape), *(d.setting(axes=axes) if d.flip() else [])]


@maker("Reshape")
def _(d):
    return [d.data([2, 3, 4]), np.array(d.pick([0, -1], [-1, 0, 2], [4, 0, 2], [24], [0, 0, 0, 1][:3]))]


@maker("Expand Tile")
def _(d):
    shape = d.shape()
    return [d.data(d.like(shape) if d.op == "Expand" else d.ints(len(shape), 1, 2)), np.array(shape)]


@maker("Transpose")
def _(d):
    x = d.data(d.shape())
    d.may(perm=d.rng.permutation(x.ndim).tolist())
    return [x]


@maker("DepthToSpace SpaceToDepth")
def _(d):
    d.must(blocksize=2, mode=d.pick("DCR", "CRD"))
    return [d.data([2, 8, 2, 4])]


@maker("EyeLike Trilu")
def _(d):
    d.may(k=d.int(-3, 3), dtype=7, upper=0)
    return [d.data(d.shape(2, 2)), *[np.array(d.int(-5, 5))] * (d.op == "Trilu")]


@maker("Range")
def _(d):
    return [d.data(()), d.data(()), np.array(d.pick(1, 2, -1, -3, 1.5, -1.25)).astype(d.dtype)]


def places(d, shape, size):
    return d.rng.integers(-size if d.opset >= 11 else 0, size, shape)


@maker("Gather GatherElements")
def _(d):
    x = d.data(d.shape())
    d.must(axis=(axis := d.axis(x.ndim)))
    shape = d.shape(0, 2) if d.op == "Gather" else [d.int(1, n) for n in x.shape]
    return [x, np.asarray(places(d, shape, x.shape[axis]), d.pick("int32", "int64"))]


def scattering(d):
    names = ["add", "mul", *["max", "min"] * (d.opset >= 18), *["mean"] * (d.opset >= 29)]
    if d.dtype != "bool":
        d.may(reduction=d.pick(*names))


@maker("ScatterElements")
def _(d):
    x = d.data(d.shape(1, 3))
    d.must(axis=(axis := d.axis(x.ndim)))
    scattering(d)
    shape = [d.int(1, n) for n in x.shape]
    shape[axis] = 3 if "reduction" in d.attributes else 1
    return [x, places(d, shape, x.shape[axis]), d.data(shape)]


@maker("GatherND ScatterND")
def _(d):
    x = d.data(d.shape(2))
    d.may(batch_dims=1)
    scattering(d)
    batch = d.attributes.get("batch_dims", 0)
    depth = d.int(batch + 1, x.ndim)
    shape = [*x.shape[:batch], 1 if d.op == "ScatterND" and not d.attributes else 3]
    indices = np.stack([places(d, shape, n) for n in x.shape[batch:depth]], -1)
    return [x, indices, d.data([*shape, *x.shape[depth:]])][: len(d.schema.inputs)]


@maker("OneHot")
def _(d):
    indices = d.data(d.shape(1, 2), "int64").astype(d.dtype)
    d.may(axis=d.int(-indices.ndim - 1, indices.ndim))
    return [indices if d.opset >= 11 else abs(indices), np.array(4), d.data([2], "float32")]


@maker("Compress")
def _(d):
    x = d.data(d.shape())
    d.may(axis=d.axis(x.ndim))
    return [x, d.data([d.int(1, x.shape[d.attributes.get("axis", 0)])], "bool")]


@maker("ReverseSequence")
def _(d):
    d.must(batch_axis=(axis := d.int(0, 1)), time_axis=1 - axis)
    return [d.data([3, 3, 2]), np.array(d.ints(3, 1, 3))]


@maker("MatMul")
def _(d):
    a, b = d.pick(([3], [3]), ([2, 3], [3]), ([3], [2, 3, 4]), ([2, 1, 2, 3], [4, 3, 1]), ([2, 0], [0, 3]))
    return [d.data(a), d.data(b)]


@maker("Gemm")
def _(d):
    d.may(transA=1, transB=1, alpha=2.0, beta=d.pick(0.0, 3.0))
    return [d.data([3, 3]), d.data([3, 3]), d.data(d.like([3, 3]))]


@maker("Einsum")
def _(d):
    equation = d.pick(
        "ij,jk", "Ba,aA", "ii", "ii->i", "...ij,...jk->...ik", "i...,i", "ij, ij -> ", "ji", "iij,j->i"
    )
    d.must(equation=equation)
    terms = equation.replace("...", "x").replace(" ", "").partition("->")[0].split(",")
    return [d.data([3] * len(term)) for term in terms]


@maker("MatMulInteger")
def _(d):
    return [d.data([2, 3]), d.data([3, 4]), d.data(()), d.data(d.pick((), [4]))]


@maker("QuantizeLinear DequantizeLinear")
def _(d):
    codes = d.pick("int8", "uint8")
    shape = d.pick(*[(), (3,), (2, 2, 4)][: 1 + (d.opset >= 13) + (d.opset >= 21)])
    d.must(axis=d.pick(1, -2), block_size=2 * (len(shape) == 3))
    d.may(precision=1)
    x = d.data([2, 3, 4], "float32" if d.op[0] == "Q" else codes)
    return [x, np.asarray(abs(d.data(shape, "float32")) / 16 + 1 / 64), d.pick(None, d.data(shape, codes))]


@maker("DynamicQuantizeLinear")
def _(d):
    d.outputs = 3
    return [d.rng.normal(d.int(-2, 2), size=[9]).astype("float32")]


@maker("NonMaxSuppression")
def _(d):
    d.may(center_point_box=1)
    scores = d.rng.random((2, 2, 6), "float32")
    limits = np.array([d.int(0, 4)]), np.float32([d.pick(0, 0.2, 0.5)]), np.float32([0.3])
    return [abs(d.data([2, 6, 4])), scores, *limits[: d.int(1, 3)]]


@maker("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _(d):
    x = d.data([3, 4, *d.shape(0, 2)])
    labels = d.rng.integers(0, 4, (3, *x.shape[2:]))
    d.may(reduction=d.pick("none", "sum"), ignore_index=d.pick(-100, 7))
    labels.flat[0] = d.attributes.get("ignore_index", 0)
    return [x, labels, d.pick(None, abs(d.data([4])) + 1)]


@maker("GRU LSTM RNN")
def _(d):
    gates, count = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.op]
    d.must(hidden_size=2, direction=(direction := d.pick("forward", "reverse", "bidirectional")))
    d.may(linear_before_reset=1)
    ways, d.outputs = 1 + (direction == "bidirectional"), len(d.schema.outputs)
    weights = [d.data([ways, 2 * gates, size]) / 4 for size in (3, 2)]
    rest = [d.data([ways, 4 * gates]) / 4, None, *(d.data([ways, 3, 2]) for _ in range(d.outputs - 1))]
    if d.dtype == "float32" and d.flip():  # Only ONNX Runtime has these.
        names = [d.pick("Tanh", "Sigmoid", "HardSigmoid", "Softsign") for _ in range(ways * count)]
        hard = names.count("HardSigmoid")
        d.may(clip=0.5, input_forget=1, activations=names)
        if hard and "activations" in d.attributes:
            d.must(activation_alpha=[0.3] * len(names), activation_beta=[0.4] * len(names))
        rest[1] = d.pick(None, np.int32(d.ints(3, 1, 3)))
    rest += [d.data([ways, 6]) / 4] * (d.op == "LSTM")
    return [d.data([3, 3, 3]), *weights, *(d.pick(None, x) for x in rest)]


@maker("BlackmanWindow HammingWindow HannWindow")
def _(d):
    d.may(periodic=0, output_datatype=11, alpha=0.6, beta=0.4)
    return [np.array(d.int(2, 9), d.dtype)]


@maker("Attention")
def _(d):
    heads, past = d.pick(1, 2), d.pick(0, 2)
    d.may(is_causal=1, scale=0.25, softcap=2.0, left_window_size=1)
    mask = d.data(d.pick([3, 3 + past], [2, 1, 3, 3 + past]), d.pick("bool", d.dtype))
    cache = [d.data([2, heads, past, 4]) / 2 for _ in "kv"] if past else []
    d.outputs = 3 if past else 1
    return [*(d.data([2, n, 3, 4]) / 2 for n in (2, heads, heads)), d.pick(None, mask), *cache]


@maker("RotaryEmbedding")
def _(d):
    d.may(interleaved=1, rotary_embedding_dim=4)
    half = 2 if "rotary_embedding_dim" in d.attributes else 4
    return [d.data([2, 2, 3, 8]), d.data([5, half]), d.data([5, half]), d.rng.integers(0, 5, (2, 3))]


@maker("DFT")
def _(d):
    shape, is_real = d.shape(2, 3), d.flip()
    axis = d.int(1, len(shape) - 1)
    d.must(axis=axis, **d.pick({}, {"inverse": 1}, {"onesided": int(is_real)}))
    length = d.pick(None, np.array(d.int(2, 6)))
    return [d.data([*shape, 2 - is_real], "float32"), length, np.array(axis) if d.opset >= 20 else None]


@maker("STFT")
def _(d):
    size, is_real = d.int(2, 6), d.flip()
    d.must(onesided=int(is_real and d.flip()))
    signal, window = d.data([2, d.int(6, 12), 2 - is_real], "float32"), d.data([size], "float32")
    return [signal, np.array(d.int(1, 4)), d.pick(window, None), np.array(size)]


@maker("Col2Im")
def _(d):
    image, block, strides, pads = d.ints(2, 5, 7), d.ints(2, 1, 3), d.ints(2, 1, 3), d.ints(4, 0, 2)
    d.must(strides=strides, pads=pads, dilations=(dilations := d.ints(2, 1, 2)))
    reach = np.add(image, pads[:2]) + pads[2:] - np.multiply(dilations, np.subtract(block, 1)) - 1
    columns = d.data([2, 2 * np.prod(block), np.prod(reach // strides + 1)], "float32")
    return [columns, np.array(image), np.array(block)]


@maker("RoiAlign")
def _(d):
    d.may(mode="max", output_height=2, output_width=3, sampling_ratio=2, spatial_scale=0.5)
    d.may(coordinate_transformation_mode="output_half_pixel")
    corners = np.sort(d.rng.uniform(-2, 9, (3, 2, 2)), axis=1).reshape(3, 4).astype("float32")
    return [d.data([2, 2, 6, 7], "float32"), corners, d.rng.integers(0, 2, 3)]


@maker("BitShift")
def _(d):
    d.must(direction=d.pick("LEFT", "RIGHT"))
    shape = d.shape()
    return [
        d.rng.integers(0, 256, shape).astype("uint8"),
        d.rng.integers(0, 8, d.like(shape)).astype("uint8"),
    ]


@maker("TensorScatter")
def _(d):
    d.may(mode="circular")
    d.must(axis=(axis := d.pick(1, 2, -2)))
    shape = [2, 3, 4, 2]
    update = d.data([2 if i == axis % 4 else n for i, n in enumerate(shape)], "float32")
    starts = d.rng.integers(0, 7 if "mode" in d.attributes else 2, 2)
    return [d.data(shape, "float32"), update, d.pick(None, starts)]


def random_node(op, seed):
    """A model and its inputs by name. The first input has dynamic axes, and the others may be constants."""
    d = Draw(op, np.random.default_rng([seed, *op.encode()]))
    inputs = MAKERS[op](d)
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    while not names[-1]:
        names.pop()
    given = {name: np.asarray(x) for name, x in zip(names, inputs) if name}
    feed = {name: x for name, x in given.items() if name == "x0" or d.int(0, 3) == 0}
    outputs = [f"y{i}" for i in range(d.outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, **d.attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
            for name, x in feed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in given.items() if name not in feed],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", d.opset)], ir_version=10), feed
