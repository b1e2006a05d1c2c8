"""PyTorch's twins of operators and layers. Each takes our arguments.

An operator that is not listed has the function of its own name in `torch`, which knows `axis` and `keepdims`.
"""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.operators_engines import Call, weight

RENAMED = dict(
    pair.split(":")
    for pair in """plus:add minus:sub mod:remainder power:pow lesser:lt lesser_equal:le equal:eq
    invert:bitwise_not fabs:abs copy:clone rint:round around:round gammaln:lgamma
    degrees:rad2deg radians:deg2rad max:amax min:amin
    potrf:cholesky syevd:eigh swapaxis:swapaxes take_along_axis:take_along_dim array_split:tensor_split
    identity:eye getitem:__getitem__""".split()
)
ACTIVATIONS = {"relu": F.relu, "sigmoid": F.sigmoid, "tanh": F.tanh, "softrelu": F.softplus, "mish": F.mish}
ACTIVATIONS |= {"softsign": F.softsign, "log_sigmoid": F.logsigmoid, "selu": F.selu, "gelu": F.gelu}


def _spatial(name: str, x: torch.Tensor) -> Callable[..., Any]:
    return getattr(F, name.format(x.ndim - 2))


def _leaky(x, slopes=None, act_type="leaky", slope=0.25):
    if act_type == "prelu":
        return F.prelu(x, slopes)
    sloped = {"leaky": F.leaky_relu, "elu": F.elu}
    return sloped[act_type](x, slope) if act_type in sloped else ACTIVATIONS[act_type](x)


def _convolution(x, w, b=None, *, kernel, num_filter, stride=1, pad=0, dilate=1, num_group=1, no_bias=False):
    return _spatial("conv{}d", x)(x, w, b, stride, pad, dilate, num_group)


def _deconvolution(x, w, b=None, *, kernel, num_filter, stride=1, pad=0, dilate=1, num_group=1, adj=0, **_):
    return _spatial("conv_transpose{}d", x)(x, w, b, stride, pad, adj, num_group, dilate)


def _pooling(x, kernel=(), stride=1, pad=0, pool_type="max", global_pool=False, pooling_convention="valid"):
    if global_pool:
        return _spatial(f"adaptive_{pool_type}_pool{{}}d", x)(x, 1)
    return _spatial(pool_type + "_pool{}d", x)(x, kernel, stride, pad, ceil_mode=pooling_convention == "full")


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(x, axis=None, keepdims=False, exclude=False):
        if exclude:
            axis = [i for i in range(x.ndim) if i != axis % x.ndim]
        return function(x) if axis is None else function(x, axis, keepdim=keepdims)

    return reduce


def _scan(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis=None: function(x.ravel(), 0) if axis is None else function(x, axis)


def _topk(x, k=1, axis=-1, ret_typ="indices", is_ascend=False, dtype=None):
    return x.topk(k, axis, not is_ascend)[{"indices": 1, "value": 0, "both": slice(2)}[ret_typ]]


def _transposed(x: torch.Tensor, flag: bool) -> torch.Tensor:
    return x.mT if flag else x


def _product(a, b, transpose_a=False, transpose_b=False):
    return _transposed(a, transpose_a) @ _transposed(b, transpose_b)


def _solve_triangle(a, b, alpha=1, rightside=False, lower=True, transpose=False):
    a = _transposed(a, transpose)
    return alpha * torch.linalg.solve_triangular(a, b, upper=lower == transpose, left=not rightside)


def _pad(x, pad_width, mode="constant", **_):
    widths = [pad_width[i + side] for i in range(len(pad_width) - 2, 2, -2) for side in (0, 1)]
    return F.pad(x, widths, {"edge": "replicate"}.get(mode, mode))


def _attention(q, k, v, mask=None, causal=False, scale=None):
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=True)


def _drawn(method: str, *names: str) -> Callable[..., Any]:
    def draw(like=None, shape=None, size=None, **given):
        empty = torch.empty(shape or size) if like is None else torch.empty_like(like)
        return getattr(empty, method)(*(given[name] for name in names if name in given))

    return draw


# By the name in lower case, without its prefix.
OPERATORS: dict[str, Callable[..., Any]] = {
    "activation": lambda x, act_type: ACTIVATIONS[act_type](x),
    "leakyrelu": _leaky,
    "softmax": lambda x, axis=-1, temperature=None: F.softmax(x / temperature if temperature else x, axis),
    "log_softmax": lambda x, axis=-1: F.log_softmax(x, axis),
    "softmin": lambda x, axis=-1: F.softmin(x, axis),
    "masked_softmax": lambda x, mask: x.masked_fill(~mask, -math.inf).softmax(-1),
    "masked_log_softmax": lambda x, mask: x.masked_fill(~mask, -math.inf).log_softmax(-1),
    "attention": _attention,
    "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
    "rcbrt": lambda x: x ** (-1 / 3),
    "clip": lambda x, a_min=None, a_max=None: x.clamp(a_min, a_max),
    "cast": lambda x, dtype: x.to(getattr(torch, dtype), copy=True),
    "smooth_l1": lambda x, scalar: F.smooth_l1_loss(
        x, x.new_zeros(()).expand_as(x), None, None, "none", scalar**-2
    ),
    "add_n": lambda *xs, num_args: functools.reduce(torch.add, xs),
    "where": lambda condition, a, b: torch.where(condition.bool(), a, b),
    **{
        name: _reduction(getattr(torch, RENAMED.get(name, name)))
        for name in "sum mean nansum max min".split()
    },
    "var": lambda x, axis=None, ddof=0, keepdims=False: x.var(axis, correction=ddof, keepdim=keepdims),
    "std": lambda x, axis=None, ddof=0, keepdims=False: x.std(axis, correction=ddof, keepdim=keepdims),
    "moments": lambda x, axes: torch.var_mean(x, axes, correction=0)[::-1],
    "norm": lambda x, ord=2, axis=None: torch.linalg.vector_norm(x, ord or 2, axis),
    "cumsum": _scan(torch.cumsum),
    "cumprod": _scan(torch.cumprod),
    "sort": lambda x, axis=-1, is_ascend=True: x.sort(axis, not is_ascend)[0],
    "argsort": lambda x, axis=-1, kind=None: x.argsort(dim=axis, stable=True),
    "topk": _topk,
    "nonzero": lambda x: x.nonzero(as_tuple=True),
    "boolean_mask": lambda x, mask: x[mask != 0],
    "take": lambda x, at, axis=0: x[(slice(None),) * axis + (at,)],
    "pick": lambda x, at: x.gather(-1, at[..., None]),
    "batch_take": lambda x, at: x.gather(-1, at[..., None]),
    "gather_nd": lambda x, at: x[tuple(at)],
    "one_hot": lambda at, depth: F.one_hot(at, depth).float(),
    "embedding": lambda at, w, **_: F.embedding(at, w),
    "concat": lambda *xs, num_args=None, dim=1: torch.cat(xs, dim),
    "stack": lambda *xs, axis=0: torch.stack(xs[0] if len(xs) == 1 else xs, axis),
    "transpose": lambda x, axes=None: x.permute(axes or tuple(range(x.ndim))[::-1]),
    "swapaxis": lambda x, dim1, dim2: x.swapaxes(dim1, dim2),
    "reverse": lambda x, axis: x.flip(axis),
    "flip": lambda x, axis=None: x.flip(axis or tuple(range(x.ndim))),
    "roll": lambda x, shift, axis=(): x.roll(shift, axis),
    "repeat": lambda x, repeats, axis=None: x.repeat_interleave(repeats, axis),
    "tile": lambda x, reps: x.tile(reps),
    "tril": lambda x, k=0: x.tril(k),
    "triu": lambda x, k=0: x.triu(k),
    "pad": _pad,
    "dot": lambda a, b: a @ b,
    "batch_dot": _product,
    "gemm2": _product,
    "trsm": _solve_triangle,
    "potri": torch.cholesky_inverse,
    "tensordot": lambda a, b, axes=2: torch.tensordot(a, b, axes),
    "svd": lambda a: torch.linalg.svd(a, full_matrices=False),
    "fullyconnected": lambda x, w, b=None, flatten=True, **_: F.linear(x.flatten(1) if flatten else x, w, b),
    "convolution": _convolution,
    "deconvolution": _deconvolution,
    "pooling": _pooling,
    "dropout": lambda x, p: F.dropout(x, p),
    "batchnorm": lambda x, g, b, mean, var, fix_gamma: F.batch_norm(x, mean, var, g, b, True, eps=1e-3),
    "layernorm": lambda x, g, b, axis=-1: F.layer_norm(x.movedim(axis, -1), g.shape, g, b).movedim(-1, axis),
    "rmsnorm": lambda x, g: F.rms_norm(x, g.shape, g, 1e-6),
    "instancenorm": lambda x, g, b: F.instance_norm(x, weight=g, bias=b, eps=1e-3),
    "groupnorm": lambda x, g, b, num_groups: F.group_norm(x, num_groups, g, b),
    "l2normalization": lambda x, mode: F.normalize(
        {"instance": x.flatten(1), "channel": x, "spatial": x.flatten(2)}[mode], dim=1 + (mode == "spatial")
    ),
    "sparse_cross_entropy": lambda x, label: F.cross_entropy(x, label.long(), reduction="none"),
    "softmax_cross_entropy": lambda x, label: F.cross_entropy(x, label.long(), reduction="sum"),
    "upsampling": lambda x, scale, sample_type: F.interpolate(x, scale_factor=scale, mode=sample_type),
    "bilinearresize2d": lambda x, height, width: F.interpolate(x, (height, width), None, "bilinear", True),
    "adaptiveavgpooling2d": F.adaptive_avg_pool2d,
    "bilinearsampler": lambda x, grid: F.grid_sample(x, grid.permute(0, 2, 3, 1), align_corners=True),
    "im2col": lambda x, kernel, stride=1, dilate=1, pad=0: F.unfold(x, kernel, dilate, pad, stride),
    "col2im": lambda x, output_size, kernel, stride=1, pad=0: F.fold(x, output_size, kernel, 1, pad, stride),
    "zeros": lambda shape: torch.zeros(shape),
    "zeros_like": lambda x, dtype=None: torch.zeros_like(x, dtype=dtype and getattr(torch, dtype)),
    "ones": lambda shape: torch.ones(shape),
    "full": lambda shape, value=None, fill_value=None: torch.full(shape, value or fill_value),
    "arange": lambda start: torch.arange(float(start)),
    "linspace": lambda start, stop, num: torch.linspace(start, stop, num),
    "eye": lambda N: torch.eye(N),
    "random_uniform": _drawn("uniform_", "low", "high"),
    "random_normal": _drawn("normal_", "loc", "scale"),
    "random_exponential": _drawn("exponential_", "lam"),
    "random_lognormal": _drawn("log_normal_", "sigma"),
    "random_bernoulli": _drawn("bernoulli_", "prob"),
    "random_randint": _drawn("random_", "low", "high"),
    "random_poisson": lambda lam, shape=None, size=None: torch.poisson(torch.full((shape or size,), lam)),
    "random_gamma": lambda alpha, beta, shape: torch._standard_gamma(torch.full((shape,), alpha)) * beta,
    "random_permutation": lambda x: torch.randperm(x),
    "shuffle": lambda x: x[torch.randperm(len(x))],
}


def _plain_name(name: str) -> str:
    name = re.sub(r"^(_np[ix]?_|_contrib_|_|broadcast_(?!to|axis|like))(linalg_)?", "", name).lower()
    return name.removesuffix("_like") if name.startswith("random") else name


def _function(name: str) -> Callable[..., Any]:
    if name in OPERATORS:
        return OPERATORS[name]
    name = RENAMED.get(name, name)
    found = (getattr(space, name, None) for space in (torch.linalg, torch, F, operator))
    if function := next(filter(None, found), None):
        return function
    raise LookupError("no twin")


def _with_scalar(name: str, x: torch.Tensor, scalar: float, is_int: bool = False) -> functools.partial:
    number = torch.tensor(scalar, dtype=x.dtype)
    try:
        return functools.partial(_function(name), x, scalar if name == "power" else number)
    except LookupError:
        return functools.partial(_function(name.removeprefix("r")), number, x)


def _convolution_layer(name: str, x: torch.Tensor, channels, kernel_size, strides=1, **options) -> nn.Module:
    kind = getattr(nn, f"Conv{'Transpose' * name.endswith('Transpose')}{x.ndim - 2}d")
    return kind(x.shape[1], channels, kernel_size, strides, **options)


def _pooling_layer(name: str, x: torch.Tensor, pool_size=1, strides=None, **options) -> nn.Module:
    kind = getattr(nn, name.replace("Global", "Adaptive")[:-1] + "d")
    return kind(1) if "Global" in name else kind(pool_size, strides, **options)


def _per_sample(function: Callable[..., Any], scale: float = 1) -> Callable[..., Any]:
    def loss(x, label):
        mean = function(x, label, reduction="none").flatten(1).mean(1)
        return mean if scale == 1 else mean * scale

    return lambda x: loss


def _ctc(x, label):
    lengths = [torch.full((len(x),), y.shape[1]) for y in (x, label)]
    return F.ctc_loss(x.log_softmax(2).transpose(0, 1), label.long(), *lengths, x.shape[2] - 1, "none")


# From the first input and the layer's keywords, to a module or a function.
LAYERS: dict[str, Callable[..., Any]] = {
    "Dense": lambda x, units: nn.Linear(x.shape[1], units),
    "Activation": lambda x, activation: ACTIVATIONS[activation],
    "LeakyReLU": lambda x, alpha: nn.LeakyReLU(alpha),
    "Swish": lambda x: nn.SiLU(),
    "Dropout": lambda x, rate: nn.Dropout(rate),
    "Embedding": lambda x, input_dim, output_dim: nn.Embedding(input_dim, output_dim),
    "BatchNorm": lambda x: getattr(nn, f"BatchNorm{max(x.ndim - 2, 1)}d")(x.shape[1]),
    "SyncBatchNorm": lambda x: LAYERS["BatchNorm"](x),
    "BatchNormReLU": lambda x: nn.Sequential(LAYERS["BatchNorm"](x), nn.ReLU(inplace=True)),
    "GroupNorm": lambda x, num_groups: nn.GroupNorm(num_groups, x.shape[1]),
    "InstanceNorm": lambda x, scale: getattr(nn, f"InstanceNorm{x.ndim - 2}d")(x.shape[1], affine=True),
    "LayerNorm": lambda x: nn.LayerNorm(x.shape[-1]),
    "RMSNorm": lambda x: nn.RMSNorm(x.shape[-1], 1e-6),
    "PixelShuffle2D": lambda x, factor: nn.PixelShuffle(factor),
    "ReflectionPad2D": lambda x, padding: nn.ReflectionPad2d(padding),
    "RNN": lambda x, hidden_size: nn.RNN(x.shape[2], hidden_size, nonlinearity="relu"),
    "LSTM": lambda x, hidden_size: nn.LSTM(x.shape[2], hidden_size),
    "GRU": lambda x, hidden_size: nn.GRU(x.shape[2], hidden_size),
    "L1Loss": _per_sample(F.l1_loss),
    "L2Loss": _per_sample(F.mse_loss, 0.5),
    "HuberLoss": _per_sample(F.smooth_l1_loss),
    "LogisticLoss": _per_sample(F.soft_margin_loss),
    "SigmoidBCELoss": _per_sample(F.binary_cross_entropy_with_logits),
    "KLDivLoss": _per_sample(F.kl_div),
    "HingeLoss": lambda x: lambda x, label: (1 - x * label).relu().mean(1),
    "SquaredHingeLoss": lambda x: lambda x, label: (1 - x * label).relu().square().mean(1),
    "SoftmaxCELoss": lambda x: functools.partial(F.cross_entropy, reduction="none"),
    "PoissonNLLLoss": lambda x: F.poisson_nll_loss,
    "CosineEmbeddingLoss": lambda x: functools.partial(F.cosine_embedding_loss, reduction="none"),
    "TripletLoss": lambda x: lambda x, a, b: (((x - a).square() - (x - b).square()).sum(1) + 1).relu(),
    "CTCLoss": lambda x: _ctc,
}


def _layer(call: Call, args: Sequence[Any]) -> functools.partial:
    name, x = call.name.partition(".")[2], args[0]
    if name in LAYERS:
        layer = LAYERS[name](x, **call.kwargs)
    elif name in ("RNNCell", "GRUCell", "LSTMCell"):
        layer = getattr(nn, name)(x.shape[1], **call.kwargs)
        args = x, args[1] if name == "LSTMCell" else args[1][0]
    elif re.fullmatch(r"Conv\dD(Transpose)?", name):
        layer = _convolution_layer(name, x, **call.kwargs)
    elif "Pool" in name:
        layer = _pooling_layer(name, x, **call.kwargs)
    else:
        layer = getattr(nn, name)(**call.kwargs)
    if isinstance(layer, nn.Module):
        for parameter in layer.train(call.training).parameters():
            parameter.data = torch.from_numpy(weight(parameter.shape))
    return functools.partial(layer, *args)


def bound(call: Call, args: Sequence[Any]) -> functools.partial:
    """The twin of `call` on the tensors `args`, ready to run. Raises if there is none."""
    if call.is_layer:
        return _layer(call, args)
    name = _plain_name(call.name)
    if name.endswith("_scalar"):
        return _with_scalar(name.removesuffix("_scalar"), *args, **call.kwargs)
    return functools.partial(_function(name), *args, **call.kwargs)
