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
    """Normalizes each channel along `axis`: in training by the batch's statistics, and else by running ones.

    Each training call keeps the share `momentum` of the running statistics. With `use_global_stats` they are
    always used, and never change. Cast to a 16-bit type, the layer keeps its parameters in float32.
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
    """`BatchNorm` and then a ReLU."""

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        return F.contrib.BatchNormWithReLU(
            x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs
        )


class SyncBatchNorm(BatchNorm):
    """`BatchNorm` over axis 1, with the statistics of the batches of all ranks of an MPI job together.

    In training, every rank must make each call, and its backward. The devices of one process cannot pool
    their statistics, since the call on one returns before the next one's starts: training on several is an
    error, as it is with a `num_devices` above the number of ranks. Start one rank for each device instead.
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
    """Normalizes along `axis`."""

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
    """Divides by the root mean square along `axis`. It subtracts no mean, and has no `beta`."""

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
    """Normalizes each channel, along `axis`, of each sample."""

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
    """Normalizes each of `num_groups` groups of channels of each sample.

    `gamma` and `beta` have one element for each group, as in MXNet 1.9; given `in_channels`, one for each
    channel.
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
