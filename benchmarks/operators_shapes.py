"""Sizes as models have them, for the layers, and for operators whose rows in the op table do not scale.

A row is the kind of size, the inputs and the keywords.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

Row = tuple[str, list, dict[str, Any]]


@dataclass
class Floats:
    shape: tuple[int, ...]
    low: float | tuple[float, ...]  # for all, or for each column
    high: float | tuple[float, ...]
    differentiable: bool


@dataclass
class Whole:
    shape: tuple[int, ...]
    low: int
    high: int
    dtype: str


def x(*shape: int, low: float = -1, high: float = 1) -> Floats:
    return Floats(shape, low, high, True)


def fixed(*shape: int, low: float = 0.1, high: float = 1) -> Floats:
    return Floats(shape, low, high, False)


def below(high: int, *shape: int, low: int = 0, dtype: str = "int64") -> Whole:
    return Whole(shape, low, high, dtype)


def tiny(*inputs: Any, **kwargs: Any) -> Row:
    return "tiny", list(inputs), kwargs


def large(*inputs: Any, **kwargs: Any) -> Row:
    return "large", list(inputs), kwargs


def awkward(*inputs: Any, **kwargs: Any) -> Row:
    return "awkward", list(inputs), kwargs


def three(*shapes: tuple[int, ...], inputs: Any = lambda *shape: [x(*shape)], **kwargs: Any) -> list[Row]:
    return [size(*inputs(*shape), **kwargs) for size, shape in zip((tiny, large, awkward), shapes)]


def along_axes(**kwargs: Any) -> list[Row]:
    """A long last axis, the first axis, a short last one, and a short one in the middle."""
    shapes = {(700, 750): 0, (100_003, 5): 1, (100_001, 5): 0, (64, 3, 2731): 1}
    return [
        large(x(512, 1024), axis=1, **kwargs),
        *(awkward(x(*shape), axis=axis, **kwargs) for shape, axis in shapes.items()),
    ]


def convolution(size: Any, shape: tuple[int, ...], filters: int, side: int, groups: int = 1) -> Row:
    kernel = (side,) * (len(shape) - 2)
    settings = dict(kernel=kernel, num_filter=filters, num_group=groups, pad=(side // 2,) * len(kernel))
    return size(x(*shape), x(filters, shape[1] // groups, *kernel), x(filters), **settings)


def norm(size: Any, *shape: int, axis: int = 1, **kwargs: Any) -> Row:
    return size(x(*shape), x(shape[axis]), x(shape[axis]), **kwargs)


MAP, ODD_MAP, PHOTO = x(4, 64, 56, 56), x(3, 19, 61, 67), below(256, 375, 500, 3, dtype="uint8")
REGIONS = Floats((64, 5), (0, 0, 0, 400, 400), (0, 380, 380, 780, 780), False)
REDUCTIONS = "sum mean max min argmax argmin _np_sum _np_mean _np_max _np_argmax _np_var _np_std _np_prod"

OPERATORS: dict[str, list[Row]] = {
    **dict.fromkeys(REDUCTIONS.split(), along_axes()),
    **dict.fromkeys(("cumsum", "_np_cumsum", "softmax", "log_softmax", "_np_sort"), along_axes()),
    "topk": [large(x(16, 50_000), k=40, ret_typ="both"), awkward(x(20_000, 9), k=2, ret_typ="value")],
    "_np_unique": [large(below(50_000, 200_000)), awkward(fixed(100_001))],
    "_np_polyval": [large(x(8), x(700, 750))],
    "_np_bincount": [large(below(1000, 500_000))],
    "take": [large(x(5000, 128), below(5000, 4096)), awkward(x(700, 701), below(701, 333), axis=1)],
    "_np_take_along_axis": [large(x(1000, 700), below(700, 1000, 700), axis=1)],
    "pick": [large(x(4096, 128), below(128, 4096))],
    "batch_take": [large(x(4096, 128), below(128, 4096, dtype="int32"))],
    "gather_nd": [large(x(700, 700), below(700, 2, 200_000))],
    "scatter_nd": [large(x(20_000), below(10**3, 2, 20_000), shape=(1000, 1000))],
    "one_hot": [large(below(128, 4096), depth=128)],
    "Embedding": [large(below(10_000, 32, 128), x(10_000, 128), input_dim=10_000, output_dim=128)],
    "Pad": [
        large(MAP, mode=mode, pad_width=(0, 0, 0, 0, 2, 2, 2, 2)) for mode in ("constant", "reflect", "edge")
    ],
    "_setitem": [large(fixed(63, 84, 105), (slice(None), 3), fixed(105))],
    "Reshape": [large(MAP, shape=(0, -1))],
    "_np_reshape": [large(MAP, newshape=(-1, 56))],
    "depth_to_space": [large(MAP, block_size=2)],
    "batch_dot": [
        large(x(32, 128, 64), x(32, 128, 64), transpose_b=True),
        *(awkward(x(n, side, side), x(n, side, side)) for n, side in ((20_000, 3), (10_000, 4), (2000, 13))),
    ],
    "FullyConnected": [
        large(x(256, 512), x(512, 512), x(512), num_hidden=512),
        awkward(x(10_001, 7), x(3, 7), x(3), num_hidden=3),
    ],
    "Convolution": [
        convolution(large, (4, 64, 28, 28), 64, 3),
        convolution(large, (4, 96, 28, 28), 96, 7, groups=96),
        convolution(awkward, (2, 32, 28, 28), 32, 31, groups=32),
        convolution(awkward, (4, 144, 500), 144, 31, groups=144),
        convolution(awkward, (3, 5, 33, 35), 7, 5),
    ],
    "Deconvolution": [
        large(x(4, 64, 16, 16), x(64, 32, 4, 4), kernel=(4, 4), num_filter=32, stride=(2, 2), pad=(1, 1))
    ],
    "Pooling": [
        size(data, kernel=(side, side), stride=(stride, stride), pad=(side // 3,) * 2, pool_type=kind)
        for kind in ("max", "avg")
        for size, data, side, stride in ((large, MAP, 2, 2), (large, MAP, 3, 2), (awkward, ODD_MAP, 5, 1))
    ],
    "Dropout": [large(x(512, 1024), p=0.1)],
    "BatchNorm": [
        size(x(*shape), x(shape[1]), x(shape[1]), fixed(shape[1]), fixed(shape[1]), fix_gamma=False)
        for size, shape in ((large, MAP.shape), (awkward, (10_001, 19)))
    ],
    "LayerNorm": [
        norm(large, 1024, 768),
        norm(awkward, 30_001, 9),
        awkward(ODD_MAP, x(19), x(19), axis=1),
    ],
    "GroupNorm": [norm(large, 4, 128, 56, 56, num_groups=32), norm(awkward, 33, 90, 7, 7, num_groups=3)],
    "InstanceNorm": [norm(large, *MAP.shape), norm(awkward, 33, 90, 7, 7)],
    "LRN": [large(MAP, nsize=5)],
    "attention": [large(*[x(4, 8, 128, 64)] * 3, causal=True), awkward(*[x(101, 3, 17, 10)] * 3)],
    "sparse_cross_entropy": [large(x(512, 1000), below(1000, 512)), awkward(x(50_001, 3), below(3, 50_001))],
    "CTCLoss": [large(x(100, 16, 30), below(30, 16, 20, low=1, dtype="float32"))],
    "RNN": [
        large(
            x(32, 16, 64),
            x(24_960, low=-0.1, high=0.1),
            x(1, 16, 64),
            mode="gru",
            state_size=64,
            num_layers=1,
        )
    ],
    "UpSampling": [large(x(4, 64, 64, 64), scale=2, sample_type="nearest")],
    "_contrib_BilinearResize2D": [large(x(4, 32, 32, 32), height=64, width=64)],
    "_contrib_AdaptiveAvgPooling2D": [large(MAP, output_size=(7, 7)), awkward(ODD_MAP, output_size=(6, 6))],
    "BilinearSampler": [large(x(4, 16, 64, 64), x(4, 2, 64, 64))],
    "SpatialTransformer": [
        large(MAP, x(4, 6), target_shape=(32, 32), transform_type="affine", sampler_type="bilinear")
    ],
    "im2col": [large(x(4, 16, 32, 32), kernel=(3, 3), pad=(1, 1))],
    "col2im": [large(x(4, 144, 1024), output_size=(32, 32), kernel=(3, 3), pad=(1, 1))],
    "_contrib_DeformableConvolution": [
        large(x(2, 32, 28, 28), x(2, 18, 26, 26), x(32, 32, 3, 3), x(32), kernel=(3, 3), num_filter=32)
    ],
    "_contrib_ROIAlign": [large(x(1, 64, 50, 50), REGIONS, pooled_size=(7, 7), spatial_scale=1 / 16)],
    "ROIPooling": [large(x(1, 64, 50, 50), REGIONS, pooled_size=(7, 7), spatial_scale=1 / 16)],
    "_contrib_box_nms": [large(fixed(4, 2000, 6, low=0), overlap_thresh=0.45, topk=400)],
    "_contrib_box_iou": [large(fixed(2000, 4), fixed(100, 4))],
    "_contrib_bipartite_matching": [large(fixed(4, 1000, 20), threshold=0.3)],
    "_contrib_MultiBoxTarget": [large(fixed(1, 5000, 4), fixed(4, 10, 5), fixed(4, 21, 5000))],
    "_contrib_MultiBoxDetection": [
        large(fixed(2, 21, 2000), fixed(2, 8000), fixed(1, 2000, 4), nms_topk=400)
    ],
    "_image_to_tensor": [large(PHOTO)],
    "_image_resize": [large(PHOTO, size=(224, 224))],
    "_image_normalize": [large(x(3, 375, 500), mean=(0.1, 0.2, 0.3), std=(0.5, 0.6, 0.7))],
    **{name: [large(shape=(700, 750))] for name in ("_zeros", "_ones", "_np_zeros", "_np_ones")},
    **{name: [large(shape=(700, 750), value=1.5)] for name in ("_full", "_npi_full")},
    "_np_full": [large(shape=(700, 750), fill_value=1.5)],
    "_np_arange": [large(start=500_000)],
    "_arange": [large(start=0, stop=500_000)],
}

MATRICES = (4, 8), (512, 1024), (30_001, 7)
MAPS = {
    1: ((2, 4, 8), (16, 64, 512), (3, 19, 1001)),
    2: ((2, 4, 8, 8), (4, 64, 28, 28), (3, 19, 31, 37)),
    3: ((1, 4, 4, 4, 4), (2, 16, 16, 16, 16), (1, 5, 11, 13, 17)),
}
SEQUENCES = (4, 2, 8), (32, 16, 64), (51, 3, 19)


def _cells(states: int, rank: int = 0, **kwargs: Any) -> list[Row]:
    def inputs(batch: int, width: int) -> list:
        return [x(batch, width, *[8] * rank), [x(batch, width, *[8] * rank)] * states]

    if rank:
        settings = dict(hidden_channels=8, i2h_kernel=3, h2h_kernel=3, i2h_pad=1)
        return [large(*inputs(4, 8), input_shape=(8,) * (rank + 1), **settings)]
    return [
        size(*inputs(*shape), hidden_size=shape[1], **kwargs)
        for size, shape in ((tiny, (2, 8)), (large, (64, 256)), (awkward, (33, 19)))
    ]


def _labelled(label: Any) -> list[Row]:
    return three(*MATRICES, inputs=lambda *shape: [x(*shape), *label(*shape)])


LAYERS: dict[str, list[Row]] = {
    "nn.Dense": three(*MATRICES, units=128),
    **{f"nn.{name}": three(*MATRICES) for name in "ELU GELU SELU SiLU Swish PReLU LayerNorm RMSNorm".split()},
    **{f"nn.{name}": three(*MAPS[2]) for name in "BatchNorm BatchNormReLU SyncBatchNorm Flatten".split()},
    "nn.Identity": three(MATRICES[0]),
    "nn.Activation": three(*MATRICES, activation="tanh"),
    "nn.LeakyReLU": three(*MATRICES, alpha=0.1),
    "nn.Dropout": three(*MATRICES, rate=0.1),
    "nn.Embedding": three((4,), (32, 128), inputs=lambda *s: [below(999, *s)], input_dim=999, output_dim=128),
    "nn.GroupNorm": three((2, 4, 8, 8), (4, 128, 56, 56), (33, 90, 7, 7), num_groups=2),
    "nn.InstanceNorm": three(*MAPS[2], scale=True),
    "nn.ReflectionPad2D": three(*MAPS[2], padding=2),
    "nn.DeformableConvolution": three(*MAPS[2][:2], channels=16, kernel_size=(3, 3)),
    "nn.ModulatedDeformableConvolution": three(*MAPS[2][:2], channels=16, kernel_size=(3, 3)),
    "nn.MultiHeadAttention": three((2, 4, 64), (8, 128, 64), units=64, num_heads=4),
    "nn.TransformerEncoderLayer": three((2, 4, 64), (8, 128, 64), units=64, hidden_size=256, num_heads=4),
    **{f"rnn.{name}": three(*SEQUENCES, hidden_size=64) for name in ("RNN", "LSTM", "GRU")},
    **{f"rnn.{name}Cell": _cells(1 + (name == "LSTM")) for name in ("RNN", "LSTM", "GRU")},
    **{
        f"loss.{name}Loss": _labelled(lambda *shape: [fixed(*shape)])
        for name in "L1 L2 Huber Hinge SquaredHinge Logistic SigmoidBCE KLDiv PoissonNLL".split()
    },
    "loss.SoftmaxCELoss": _labelled(lambda rows, classes: [below(classes, rows)]),
    "loss.TripletLoss": _labelled(lambda *shape: [x(*shape), x(*shape)]),
    "loss.CosineEmbeddingLoss": _labelled(lambda *s: [x(*s), below(2, s[0], low=1, dtype="float32")]),
    "loss.SDMLLoss": three((4, 8), (128, 64), inputs=lambda *shape: [x(*shape), x(*shape)]),
    "loss.CTCLoss": three(
        (2, 8, 5),
        (16, 100, 30),
        inputs=lambda n, t, c: [x(n, t, c), below(c - 1, n, t // 4, dtype="float32")],
    ),
}
for rank, maps in MAPS.items():
    LAYERS[f"nn.Conv{rank}D"] = three(*maps, channels=32, kernel_size=3, padding=1)
    LAYERS[f"nn.Conv{rank}DTranspose"] = three(*maps, channels=16, kernel_size=2, strides=2)
    LAYERS[f"nn.PixelShuffle{rank}D"] = three(maps[0][:1] + (8,) + maps[0][2:], maps[1], factor=2)
    for kind in "Max", "Avg":
        LAYERS[f"nn.{kind}Pool{rank}D"] = three(*maps, pool_size=3, strides=2, padding=1)
        LAYERS[f"nn.Global{kind}Pool{rank}D"] = three(*maps)
    for name in "RNN", "LSTM", "GRU":
        LAYERS[f"rnn.Conv{rank}D{name}Cell"] = _cells(1 + (name == "LSTM"), rank)
