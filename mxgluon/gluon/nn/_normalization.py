"""Layers that normalize their input, and then scale it by `gamma` and shift it by `beta`.

Without `scale` or `center` that parameter is not learnt. `in_channels` comes from the first input if it is
left out.
"""

from __future__ import annotations

from typing import Any

from ... import _native
from ..._core.distributed import pooled
from ..._core.graph import DType
from ..block import HybridBlock

__all__ = ["BatchNorm", "BatchNormReLU", "GroupNorm", "InstanceNorm", "LayerNorm", "RMSNorm", "SyncBatchNorm"]


class _Norm(HybridBlock):
    _kwargs: dict[str, Any]
    gamma: Any

    def _add(self, name: str, size: int, init: Any, learnt: bool, **options: Any) -> None:
        request = "write" if learnt else "null"
        parameter = self.params.get(
            name, grad_req=request, shape=(size,), init=init, allow_deferred_init=True, **options
        )
        setattr(self, name, parameter)

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self._kwargs.items())
        return f"{type(self).__name__}({settings}, in_channels={self.gamma.shape[0] or None})"


class BatchNorm(_Norm):
    """Normalizes each channel over the batch: `(x - mean) / sqrt(var + epsilon) * gamma + beta`.

    In training, it uses the batch's mean and variance and updates running averages of them. At inference it
    uses those averages. When the layer is cast to a 16-bit type, its parameters stay float32.

    Args:
        axis: The axis of the channels.
        momentum: The share of the running statistics that each training call keeps. It is 1 minus PyTorch's
            `momentum`.
        epsilon: A small number added to the variance.
        center: Whether `beta` is learnt.
        scale: Whether `gamma` is learnt.
        use_global_stats: Whether to use the running statistics in training too. They then never change.
        beta_initializer: The initializer of `beta`.
        gamma_initializer: The initializer of `gamma`.
        running_mean_initializer: The initializer of `running_mean`.
        running_variance_initializer: The initializer of `running_var`.
        in_channels: The number of channels. With 0 it is taken from the first call.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        The result has the shape of the input. `gamma`, `beta`, `running_mean` and `running_var` are
        (in_channels,).

    Example:
        >>> layer = nn.BatchNorm(momentum=0.75)
        >>> layer.initialize()
        >>> with autograd.record():
        ...     y = layer(np.array([[2.0], [6.0]]))
        >>> y.round().tolist(), layer.running_mean.data().asnumpy().tolist()
        ([[-1.0], [1.0]], [1.0])
    """

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {
            "axis": axis,
            "eps": epsilon,
            "momentum": momentum,
            "fix_gamma": not scale,
            "use_global_stats": use_global_stats,
        }
        self.in_channels = in_channels
        self._add("gamma", in_channels, gamma_initializer, scale, differentiable=scale)
        self._add("beta", in_channels, beta_initializer, center, differentiable=center)
        self._add("running_mean", in_channels, running_mean_initializer, False, differentiable=False)
        self._add("running_var", in_channels, running_variance_initializer, False, differentiable=False)

    def cast(self, dtype: Any) -> None:
        super().cast("float32" if DType.of(dtype).is_half else dtype)

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        return F.BatchNorm(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


class BatchNormReLU(BatchNorm):
    """A `BatchNorm` followed by a ReLU. The shape stays the same.

    Args:
        axis: The axis of the channels.
        momentum: The share of the running statistics that each training call keeps. It is 1 minus PyTorch's
            `momentum`.
        epsilon: A small number added to the variance.
        center: Whether `beta` is learnt.
        scale: Whether `gamma` is learnt.
        use_global_stats: Whether to use the running statistics in training too. They then never change.
        beta_initializer: The initializer of `beta`.
        gamma_initializer: The initializer of `gamma`.
        running_mean_initializer: The initializer of `running_mean`.
        running_variance_initializer: The initializer of `running_var`.
        in_channels: The number of channels. With 0 it is taken from the first call.
        **kwargs: `prefix` and `params`, as for `Block`.
    """

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        return F.contrib.BatchNormWithReLU(
            x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs
        )


class SyncBatchNorm(BatchNorm):
    """A `BatchNorm` over axis 1 that pools its statistics over all ranks of an MPI job.

    In training, every rank must make each call and its backward. The shapes are those of `BatchNorm`.

    Start one rank for each device. Training on several devices of one process is an error: the call on one
    device returns before the next one starts, so they cannot pool their statistics.

    Args:
        in_channels: The number of channels. With 0 it is taken from the first call.
        num_devices: The number of devices that share statistics. More than the number of ranks is an error.
        momentum: The share of the running statistics that each training call keeps. It is 1 minus PyTorch's
            `momentum`.
        epsilon: A small number added to the variance.
        center: Whether `beta` is learnt.
        scale: Whether `gamma` is learnt.
        use_global_stats: Whether to use the running statistics in training too. They then never change.
        beta_initializer: The initializer of `beta`.
        gamma_initializer: The initializer of `gamma`.
        running_mean_initializer: The initializer of `running_mean`.
        running_variance_initializer: The initializer of `running_var`.
        **kwargs: `prefix` and `params`, as for `Block`.
    """

    def __init__(
        self,
        in_channels: int = 0,
        num_devices: int | None = None,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            1,
            momentum,
            epsilon,
            center,
            scale,
            use_global_stats,
            beta_initializer,
            gamma_initializer,
            running_mean_initializer,
            running_variance_initializer,
            in_channels,
            **kwargs,
        )
        del self._kwargs["axis"]
        self._kwargs.update(ndev=num_devices or 1, key=self.prefix)

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        placed = self.gamma._data or self.gamma._deferred_init
        if placed and _native.is_training() and not self._kwargs["use_global_stats"]:
            if (devices := len(self.gamma.list_ctx())) > 1:
                raise pooled.cannot_pool(devices)
        return F.contrib.SyncBatchNorm(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


class LayerNorm(_Norm):
    """Normalizes along one axis: `(x - mean) / sqrt(var + epsilon) * gamma + beta`.

    Args:
        axis: The axis over which the mean and variance are taken.
        epsilon: A small number added to the variance.
        center: Whether `beta` is learnt.
        scale: Whether `gamma` is learnt.
        beta_initializer: The initializer of `beta`.
        gamma_initializer: The initializer of `gamma`.
        in_channels: The size of that axis. With 0 it is taken from the first call.
        prefix: The start of the parameters' names. See `Block`.
        params: Parameters to share. See `Block`.

    Shapes:
        The result has the shape of the input. `gamma` and `beta` are (in_channels,).

    Example:
        >>> layer = nn.LayerNorm()
        >>> layer.initialize()
        >>> layer(np.array([[10.0, 30.0]])).round().tolist()
        [[-1.0, 1.0]]
    """

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._axis, self._epsilon = axis, epsilon
        self._add("gamma", in_channels, gamma_initializer, scale)
        self._add("beta", in_channels, beta_initializer, center)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(data, gamma, beta, axis=self._axis, eps=self._epsilon)


class RMSNorm(_Norm):
    """Divides by the root mean square along one axis: `x / sqrt(mean(x**2) + epsilon) * gamma`.

    Args:
        axis: The axis over which the mean is taken.
        epsilon: A small number added to the mean square.
        scale: Whether `gamma` is learnt.
        gamma_initializer: The initializer of `gamma`.
        in_channels: The size of that axis. With 0 it is taken from the first call.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        The result has the shape of the input. `gamma` is (in_channels,).
    """

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-6,
        scale: bool = True,
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"eps": epsilon, "axis": axis}
        self._add("gamma", in_channels, gamma_initializer, scale)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any) -> Any:
        return F.RMSNorm(data, gamma, **self._kwargs)


class InstanceNorm(_Norm):
    """Normalizes each channel of each sample over its spatial axes, and applies `gamma` and `beta`.

    Args:
        axis: The axis of the channels.
        epsilon: A small number added to the variance.
        center: Whether `beta` is learnt.
        scale: Whether `gamma` is learnt.
        beta_initializer: The initializer of `beta`.
        gamma_initializer: The initializer of `gamma`.
        in_channels: The number of channels. With 0 it is taken from the first call.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C, ...) gives the same shape. `gamma` and `beta` are (C,).
    """

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._axis, self._epsilon = axis, epsilon
        self._add("gamma", in_channels, gamma_initializer, scale)
        self._add("beta", in_channels, beta_initializer, center)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        if self._axis == 1:
            return F.InstanceNorm(x, gamma, beta, eps=self._epsilon, name="fwd")
        y = F.InstanceNorm(F.swapaxes(x, 1, self._axis), gamma, beta, eps=self._epsilon, name="fwd")
        return F.swapaxes(y, 1, self._axis)


class GroupNorm(_Norm):
    """Normalizes each group of channels of each sample, and applies `gamma` and `beta`.

    Args:
        num_groups: The number of groups. It must divide the number of channels.
        epsilon: A small number added to the variance.
        center: Whether `beta` is learnt.
        scale: Whether `gamma` is learnt.
        beta_initializer: The initializer of `beta`.
        gamma_initializer: The initializer of `gamma`.
        prefix: The start of the parameters' names. See `Block`.
        params: Parameters to share. See `Block`.
        in_channels: If given, `gamma` and `beta` have one element for each channel, as in PyTorch. With 0
            they have one for each group, as in MXNet 1.9.

    Shapes:
        (N, C, ...) gives the same shape.
    """

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        prefix: str | None = None,
        params: Any = None,
        in_channels: int = 0,
    ) -> None:
        super().__init__(prefix, params)
        self._kwargs = {"eps": epsilon, "num_groups": num_groups, "center": center, "scale": scale}
        self._num_groups, self._epsilon = num_groups, epsilon
        self._add("gamma", in_channels or num_groups, gamma_initializer, scale)
        self._add("beta", in_channels or num_groups, beta_initializer, center)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.GroupNorm(data, gamma, beta, num_groups=self._num_groups, eps=self._epsilon)
