"""Activation functions and the softmax family."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import primitives as p
from ..engine import op
from ..graph import DType, Value, active_trace
from ..graph.dtype import boolean, int64
from .arguments import ArgumentError, choice
from .settings import check_shape, optional_input

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "relu": p.relu,
    "sigmoid": p.sigmoid,
    "tanh": p.tanh,
    "softrelu": p.softplus,
    "softsign": lambda x: x / (1 + abs(x)),
    "log_sigmoid": lambda x: -p.softplus(-x),
    "mish": lambda x: x * p.tanh(p.softplus(x)),
}


@op
def Activation(data: Value, act_type: str = "relu") -> Value:
    """Applies an activation function to each element.

    Args:
        data: An array of any shape, which the result has too.
        act_type: "relu", "sigmoid", "tanh", "softrelu" (softplus), "softsign", "log_sigmoid" or "mish".
    """
    return choice("act_type", act_type, _ACTIVATIONS)(data)


def _learned_slope(x: Value, gamma: Value | None) -> Value:
    if gamma is None:
        raise ArgumentError("'prelu' needs its slopes, gamma, but none were given")
    trailing = x.ndim - max(gamma.ndim, min(x.ndim, 2))
    slope = p.reshape(gamma, (*gamma.shape, *[1] * trailing))
    return p.where(x > 0, x, x * p.broadcast(slope, x.shape))


def _random_slope(x: Value, low: float, high: float) -> Value:
    if not active_trace().training:
        return p.leaky_relu(x, slope=(low + high) / 2)
    draws = p.cast(p.reshape(p.random_uniform(x.size), x.shape), x.dtype)
    return p.where(x > 0, x, x * (low + draws * (high - low)))


def _slope_shape(data: Any, act_type: str, **_: Any) -> dict[str, Any]:
    return {"gamma": (data.shape[min(1, data.ndim - 1)],)} if act_type == "prelu" else {}


@op(weights=_slope_shape)
def LeakyReLU(
    data: Value,
    gamma: Value | None = None,
    act_type: str = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Value:
    """Applies a rectifier that lets some of the negative side through, such as ELU or GELU.

    Args:
        data: An array of any shape, which the result has too.
        gamma: For "prelu", the slope of each channel on axis 1.
        act_type: "leaky", "elu", "prelu", "rrelu", "selu", "gelu" or "gelu_tanh". "rrelu" draws random slopes
            in training, and otherwise uses their mean.
        slope: For "leaky", the slope of the negative side. For "elu", its scale.
        lower_bound: For "rrelu", the least slope.
        upper_bound: For "rrelu", the greatest slope.
    """
    kinds: dict[str, Callable[[], Value]] = {
        "leaky": lambda: p.leaky_relu(data, slope=slope),
        "elu": lambda: p.elu(data, alpha=slope),
        "prelu": lambda: _learned_slope(data, gamma),
        "rrelu": lambda: _random_slope(data, lower_bound, upper_bound),
        "selu": lambda: _SELU_SCALE * p.elu(data, alpha=_SELU_ALPHA),
        "gelu": lambda: p.gelu(data),
        "gelu_erf": lambda: p.gelu(data),
        "gelu_tanh": lambda: p.gelu_tanh(data),
    }
    return choice("act_type", act_type, kinds)()


def _masked(x: Value, mask: Value, axis: int, log: bool) -> Value:
    return p.where(mask, p.softmax(p.where(mask, x, -math.inf), axis, log), -math.inf if log else 0)


def _softmax(
    x: Value,
    length: Value | None,
    axis: int,
    temperature: Any,
    dtype: Any,
    use_length: bool,
    log: bool = False,
) -> Value:
    optional_input("length", length, "use_length", use_length)
    result = x.dtype if dtype is None else DType.of(dtype)
    if not x.dtype.is_float or result.itemsize > x.dtype.itemsize:
        x = p.cast(x, result)
    if temperature is not None and temperature != 1:
        x = x / temperature
    if x.ndim == 0:
        return p.reshape(_softmax(p.reshape(x, (1,)), None, 0, None, result, False, log), ())
    axis = p.axis_index(axis, x.ndim)
    if length is None:
        return p.cast(p.softmax(x, axis, log), result)
    check_shape("lengths", length, (*x.shape[:axis], *x.shape[axis + 1 :]) or (1,) * length.ndim)
    limits = p.reshape(p.cast(length, int64), p.replaced(x.shape, axis, 1))
    return p.cast(_masked(x, p.along(p.iota(x.shape[axis]), axis, x.ndim) < limits, axis, log), result)


@op
def softmax(
    data: Value,
    length: Value | None = None,
    axis: int = -1,
    temperature: float | None = None,
    dtype: Any = None,
    use_length: bool = False,
) -> Value:
    """`exp(data / temperature)`, scaled to sum to one along `axis`. Positions from `length` on get zero.

    Args:
        data: The scores. The result has their shape.
        length: The number of valid positions in each row, in the shape of `data` without `axis`.
        axis: The axis along which the probabilities sum to one.
        temperature: The scores are divided by it. The default is 1.
        dtype: The element type of the result. The default is that of `data`.
        use_length: Whether `length` is given.

    Example:
        >>> npx.softmax(np.zeros((1, 4)), length=np.array([2], "int32"), use_length=True).tolist()
        [[0.5, 0.5, 0.0, 0.0]]
    """
    return _softmax(data, length, axis, temperature, dtype, use_length)


@op
def log_softmax(
    data: Value,
    axis: int = -1,
    temperature: float | None = None,
    dtype: Any = None,
    use_length: bool = False,
    length: Value | None = None,
) -> Value:
    """The logarithm of `softmax`, which stays finite where the softmax underflows.

    Args:
        data: The scores. The result has their shape.
        length: The number of valid positions in each row, in the shape of `data` without `axis`.
        axis: The axis along which the probabilities sum to one.
        temperature: The scores are divided by it. The default is 1.
        dtype: The element type of the result. The default is that of `data`.
        use_length: Whether `length` is given.
    """
    return _softmax(data, length, axis, temperature, dtype, use_length, log=True)


@op
def softmin(
    data: Value, axis: int = -1, temperature: float | None = None, dtype: Any = None, use_length: bool = False
) -> Value:
    """The `softmax` of `-data`."""
    return _softmax(-data, None, axis, temperature, dtype, use_length)


@op
def masked_softmax(
    data: Value, mask: Value, axis: int = -1, temperature: float = 1.0, normalize: bool = True
) -> Value:
    """`softmax` over the positions where `mask` holds. The others get zero."""
    return _masked(data / temperature, p.cast(mask, boolean), axis, log=False)


@op
def masked_log_softmax(
    data: Value, mask: Value, axis: int = -1, temperature: float = 1.0, normalize: bool = True
) -> Value:
    """`log_softmax` over the positions where `mask` holds. The others get minus infinity."""
    return _masked(data / temperature, p.cast(mask, boolean), axis, log=True)


@op
def SoftmaxActivation(data: Value, mode: str = "instance") -> Value:
    """The softmax along the last axis in the mode "instance", or along axis 1 in the mode "channel"."""
    return p.softmax(data, choice("mode", mode, {"instance": -1, "channel": 1}))
