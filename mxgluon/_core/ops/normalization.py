"""The norms. Half-precision data is normalized in float32, and may have parameters of either width."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import primitives as p
from ..distributed import job, pooled
from ..engine import op
from ..errors import ShapeError
from ..graph import Size, Value, active_trace
from .arguments import ArgumentError, choice
from .settings import check_rank, check_shape


def _per_channel(*names: str) -> Any:
    def rule(data: Any, axis: int = 1, **_: Any) -> dict[str, Any]:
        return dict.fromkeys(names, (data.shape[p.axis_index(axis, data.ndim)],))

    return rule


def _with_statistics(spread: str) -> Callable[..., Sequence[str]]:
    return lambda given: ("output", "mean", spread) if given.get("output_mean_var") else ("output",)


_batch_norm_weights = _per_channel("gamma", "beta", "moving_mean", "moving_var")


@op(
    aliases=["BatchNorm_v1", "CuDNNBatchNorm"],
    weights=_batch_norm_weights,
    synonyms={"x": "data", "running_mean": "moving_mean", "running_var": "moving_var"},
    results=_with_statistics("var"),
)
def BatchNorm(
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    cudnn_off: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> Any:
    """Batch normalization: `(data - mean) / sqrt(var + eps) * gamma + beta`, for each channel.

    In training, `mean` and `var` are those of the batch, and the moving statistics are updated in place.
    Otherwise the moving statistics are used.

    Args:
        data: The input. The result has its shape.
        gamma: The scale of each channel.
        beta: The shift of each channel.
        moving_mean: The running mean of each channel.
        moving_var: The running variance of each channel, without Bessel's correction.
        eps: It is added to the variance.
        momentum: The share of the old moving statistics that each training step keeps.
        fix_gamma: Whether to use 1 in place of `gamma`. Note that it is on by default.
        use_global_stats: Whether to use the moving statistics in training too.
        output_mean_var: Whether to return the mean and the reciprocal of the standard deviation too.
        axis: The axis of the channels.
        cudnn_off: It has no effect.
        min_calib_range: It has no effect.
        max_calib_range: It has no effect.
    """
    settings = eps, momentum, fix_gamma, use_global_stats, output_mean_var, axis
    return _batch_norm(p.batch_norm, data, gamma, beta, moving_mean, moving_var, *settings)


def _batch_norm(
    normalize: Callable[..., Any],
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
    eps: float,
    momentum: float,
    fix_gamma: bool,
    use_global_stats: bool,
    output_mean_var: bool,
    axis: int,
) -> Any:
    axis = p.axis_index(axis, data.ndim)
    for name, vector in dict(gamma=gamma, beta=beta, moving_mean=moving_mean, moving_var=moving_var).items():
        check_shape(f"{name} for axis {axis} of the data {data.shape}", vector, (data.shape[axis],))
    scale = p.wide(gamma)
    if fix_gamma:  # Its gradient is zero rather than absent, which a trainer would take for a mistake.
        scale = p.custom_gradient(p.full(gamma.shape, 1, scale.dtype), [scale], lambda g, scale: [None])
    if active_trace().training and not use_global_stats:
        y, mean, variance = normalize(data, scale, p.wide(beta), axis=axis, eps=eps)
        for moving, batch in (moving_mean, mean), (moving_var, variance):
            moved = p.cast(moving, batch.dtype) * momentum + batch * (1 - momentum)
            p.advance(moving, p.cast(moved, moving.dtype))
    else:
        mean, variance = p.stop_gradient(p.wide(moving_mean)), p.stop_gradient(p.wide(moving_var))
        y = p.batch_norm_inference(data, scale, p.wide(beta), mean, variance, axis=axis, eps=eps)
    return [y, mean, 1 / p.sqrt(variance + eps)] if output_mean_var else y


@op(name="_contrib_SyncBatchNorm", weights=_batch_norm_weights, results=_with_statistics("var"))
def SyncBatchNorm(
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    ndev: int = 1,
    key: str = "",
) -> Any:
    """`BatchNorm` on axis 1, with the statistics of the batches of all ranks of an MPI job together.

    The devices of one process cannot pool theirs, so in training an `ndev` above the ranks is an error.
    """
    settings = eps, momentum, fix_gamma, use_global_stats, output_mean_var, 1
    normalize: Callable[..., Any] = p.batch_norm
    if active_trace().training and not use_global_stats:
        if ndev > (ranks := job.expected_size()):
            raise pooled.cannot_pool(ndev)
        normalize = pooled.batch_norm if ranks > 1 else normalize
    return _batch_norm(normalize, data, gamma, beta, moving_mean, moving_var, *settings)


@op(name="_contrib_BatchNormWithReLU", weights=_batch_norm_weights)
def BatchNormWithReLU(
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    cudnn_off: bool = False,
) -> Any:
    """`BatchNorm`, and then `relu`."""
    settings = eps, momentum, fix_gamma, use_global_stats, True, axis
    y, *statistics = BatchNorm.body(data, gamma, beta, moving_mean, moving_var, *settings)
    return [p.relu(y), *statistics] if output_mean_var else p.relu(y)


@op(weights=_per_channel("gamma", "beta"), results=_with_statistics("std"))
def LayerNorm(
    data: Value, gamma: Value, beta: Value, axis: int = -1, eps: float = 1e-5, output_mean_var: bool = False
) -> Any:
    """Layer normalization: `(data - mean) / sqrt(var + eps) * gamma + beta`, along one axis.

    Args:
        data: The input. The result has its shape.
        gamma: The scale, a vector as long as `axis`.
        beta: The shift, of the same shape.
        axis: The axis over which the mean and the variance are taken.
        eps: It is added to the variance.
        output_mean_var: Whether to return the mean and the standard deviation too, with `axis` at size 1.
    """
    axis = p.axis_index(axis, data.ndim)
    y, mean, variance = p.layer_norm(data, p.wide(gamma), p.wide(beta), axis=axis, eps=eps)
    if not output_mean_var:
        return y
    kept = p.replaced(data.shape, axis, 1)
    return [y, *(p.reshape(p.cast(x, y.dtype), kept) for x in (mean, p.sqrt(variance + eps)))]


@op(weights=_per_channel("gamma"))
def RMSNorm(data: Value, gamma: Value, axis: int = -1, eps: float = 1e-6) -> Value:
    """Divides by the root mean square along `axis`, and scales by `gamma`."""
    axis = p.axis_index(axis, data.ndim)
    check_shape("gamma", gamma, (data.shape[axis],))
    return p.rms_norm(data, p.wide(gamma), axis=axis, eps=eps)


def _group_norm(data: Value, gamma: Value, beta: Value, groups: Size, eps: float) -> list[Value]:
    check_shape("gamma", gamma, data.shape[1:2])
    check_shape("beta", beta, data.shape[1:2])
    results = p.group_norm(p.wide(data), p.wide(gamma), p.wide(beta), groups=groups, eps=eps)
    return [p.cast(results[0], data.dtype), *results[1:]]


def _check_has_channels(data: Value, rank: int) -> None:
    if data.ndim < rank:
        raise ShapeError(f"expected data of at least {rank} dimensions, but got the shape {data.shape}")


@op(weights=_per_channel("gamma", "beta"))
def InstanceNorm(data: Value, gamma: Value, beta: Value, eps: float = 1e-3) -> Value:
    """Normalizes each channel of each sample, scales it by `gamma` and adds `beta`."""
    _check_has_channels(data, 3)
    return _group_norm(data, gamma, beta, data.shape[1], eps)[0]


@op(
    weights=lambda num_groups, **_: {"gamma": (num_groups,), "beta": (num_groups,)},
    results=_with_statistics("std"),
)
def GroupNorm(
    data: Value,
    gamma: Value,
    beta: Value,
    num_groups: int = 1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> Any:
    """Normalizes each group of channels of each sample, and then scales and shifts it.

    Args:
        data: The input, of (N, channels, ...). The result has its shape.
        gamma: The scale, with one entry for each group, or one for each channel.
        beta: The shift, of the same shape.
        num_groups: The number of groups, which must divide the channels.
        eps: It is added to the variance.
        output_mean_var: Whether to return each group's mean and standard deviation too.
    """
    _check_has_channels(data, 2)
    channels = data.shape[1]
    if num_groups < 1 or channels % num_groups != 0:
        raise ShapeError(
            f"{num_groups} groups do not divide the {channels} channels of the data {data.shape}"
        )
    if gamma.shape == (num_groups,):
        check_shape("beta", beta, gamma.shape)
        repeated = (
            p.broadcast(p.along(x, 0, 2), (num_groups, channels // num_groups)) for x in (gamma, beta)
        )
        gamma, beta = (p.reshape(x, (channels,)) for x in repeated)
    y, mean, variance = _group_norm(data, gamma, beta, num_groups, eps)
    return [y, *(p.cast(x, y.dtype) for x in (mean, p.sqrt(variance + eps)))] if output_mean_var else y


@op
def L2Normalization(data: Value, eps: float = 1e-10, mode: str = "instance") -> Value:
    """Divides by the Euclidean norm over each "instance", the "channel" axis, or the "spatial" axes."""
    rank, axes = choice(
        "mode",
        mode,
        {
            "instance": (1, range(1, data.ndim)),
            "channel": (2, range(1, 2)),
            "spatial": (3, range(2, data.ndim)),
        },
    )
    _check_has_channels(data, rank)
    x = p.wide(data)
    return p.cast(x / p.sqrt(p.reduce(x * x, "sum", axes, keepdims=True) + eps), data.dtype)


@op
def LRN(data: Value, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2.0, nsize: int = 5) -> Value:
    """Divides by `(knorm + alpha * s) ** beta`, where `s` is the mean square over `nsize` nearby channels."""
    check_rank("data", data, 3, 4, 5)
    if nsize < 1 or nsize % 2 == 0:
        raise ArgumentError(f"expected an odd, positive nsize, but got {nsize}")
    return p.cast(
        p.local_response(p.wide(data), alpha=alpha, beta=beta, knorm=knorm, window=nsize), data.dtype
    )
