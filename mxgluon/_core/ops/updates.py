"""Single steps of the optimizers, for programs that call them by name.

Each returns the new weight, to be stored with `out=weight`, and overwrites its state arrays. A negative bound
turns clipping off.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import primitives as p
from ..engine import REGISTRY, Op, op
from ..graph import Value
from ..graph.dtype import float32
from .arguments import arrays_of, as_tuple, as_value, require
from .settings import check_shape

Values = Sequence[Value]


def _clipped(x: Value, bound: float) -> Value:
    return p.clamp(x, -bound, bound) if bound >= 0 else x


def _rescaled(weight: Value, grad: Value, factor: Any, *states: Value) -> Value:
    """The gradient times `factor`. It and the states must be like the weight, or they would broadcast."""
    check_shape("a gradient", grad, weight.shape)
    for state in states:
        check_shape("a state", state, weight.shape)
    return p.cast(grad, weight.dtype) * factor


def _store(state: Value, value: Value) -> Value:
    p.assign(state, value)
    return value


def _average(state: Value, sample: Value, decay: float) -> Value:
    return _store(state, decay * state + (1 - decay) * sample)


@op
def sgd_update(
    weight: Value,
    grad: Value,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Value:
    """A step of gradient descent."""
    return weight - lr * (_clipped(_rescaled(weight, grad, rescale_grad), clip_gradient) + wd * weight)


@op
def sgd_mom_update(
    weight: Value,
    grad: Value,
    mom: Value,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Value:
    """A step of gradient descent with momentum."""
    g = _clipped(_rescaled(weight, grad, rescale_grad, mom), clip_gradient) + wd * weight
    return weight + _store(mom, momentum * mom - lr * g)


@op
def nag_mom_update(
    weight: Value,
    grad: Value,
    mom: Value,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Value:
    """A step of gradient descent with Nesterov's momentum."""
    g = _clipped(_rescaled(weight, grad, rescale_grad, mom), clip_gradient) + wd * weight
    return weight + momentum * _store(mom, momentum * mom - lr * g) - lr * g


@op
def signsgd_update(
    weight: Value,
    grad: Value,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Value:
    """A step against the sign of the gradient."""
    return weight - lr * (p.sign(_rescaled(weight, grad, 1)) + wd * weight)


@op
def signum_update(
    weight: Value,
    grad: Value,
    mom: Value,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    wd_lh: float = 0.0,
) -> Value:
    """A step along the sign of the momentum. `wd_lh` is a decay that bypasses it."""
    g = _clipped(_rescaled(weight, grad, rescale_grad, mom), clip_gradient) + wd * weight
    return weight + lr * (p.sign(_average(mom, -g, momentum)) - wd_lh * weight)


@op
def adam_update(
    weight: Value,
    grad: Value,
    mean: Value,
    var: Value,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Value:
    """A step of Adam. Any correction of the bias is the caller's, through `lr`."""
    g = _clipped(_rescaled(weight, grad, rescale_grad, mean, var) + wd * weight, clip_gradient)
    return weight - lr * _average(mean, g, beta1) / (p.sqrt(_average(var, g * g, beta2)) + epsilon)


@op(name="_contrib_adamw_update", aliases=["_adamw_update"])
def adamw_update(
    weight: Value,
    grad: Value,
    mean: Value,
    var: Value,
    rescale_grad: Value | float,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    clip_gradient: float = -1.0,
) -> Value:
    """A step of Adam with decoupled decay, scaled by `eta`. A zero or non-finite `rescale_grad` skips it."""
    factor = p.reshape(as_value(rescale_grad, weight.dtype), ())
    g, usable = _clipped(_rescaled(weight, grad, factor, mean, var), clip_gradient), p.eq(factor / factor, 1)
    first = _store(mean, p.where(usable, beta1 * mean + (1 - beta1) * g, mean))
    second = _store(var, p.where(usable, beta2 * var + (1 - beta2) * g * g, var))
    return p.where(usable, weight - eta * (lr * first / (p.sqrt(second) + epsilon) + wd * weight), weight)


@op
def rmsprop_update(
    weight: Value,
    grad: Value,
    n: Value,
    lr: float,
    gamma1: float = 0.95,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> Value:
    """A step of RMSProp."""
    g = _clipped(_rescaled(weight, grad, rescale_grad, n) + wd * weight, clip_gradient)
    return _clipped(weight - lr * g / p.sqrt(_average(n, g * g, gamma1) + epsilon), clip_weights)


@op
def rmspropalex_update(
    weight: Value,
    grad: Value,
    n: Value,
    g: Value,
    delta: Value,
    lr: float,
    gamma1: float = 0.95,
    gamma2: float = 0.9,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> Value:
    """A step of centred RMSProp, with momentum `gamma2`."""
    slope = _clipped(_rescaled(weight, grad, rescale_grad, n, g, delta) + wd * weight, clip_gradient)
    variance = _average(n, slope * slope, gamma1) - _average(g, slope, gamma1) ** 2
    return _clipped(
        weight + _store(delta, gamma2 * delta - lr * slope / p.sqrt(variance + epsilon)), clip_weights
    )


@op
def ftrl_update(
    weight: Value,
    grad: Value,
    z: Value,
    n: Value,
    lr: float,
    lamda1: float = 0.01,
    beta: float = 1.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Value:
    """A step of follow-the-regularized-leader, with the L1 penalty `lamda1`."""
    g = _clipped(_rescaled(weight, grad, rescale_grad, z, n), clip_gradient)
    root = p.sqrt(_store(n, n + g * g))
    dual = _store(z, z + g - (root - p.sqrt(n)) * weight / lr)
    return p.where(abs(dual) > lamda1, (p.sign(dual) * lamda1 - dual) / ((beta + root) / lr + wd), 0)


@op(name="_sparse_adagrad_update")
def adagrad_update(
    weight: Value,
    grad: Value,
    history: Value,
    lr: float,
    epsilon: float = 1e-7,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Value:
    """A step of AdaGrad."""
    g = _clipped(_rescaled(weight, grad, rescale_grad, history), clip_gradient)
    return weight - lr * (g / p.sqrt(_store(history, history + g * g) + epsilon) + wd * weight)


@op(name="_contrib_group_adagrad_update")
def group_adagrad_update(
    weight: Value,
    grad: Value,
    history: Value,
    lr: float,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    epsilon: float = 1e-5,
) -> Value:
    """A step of AdaGrad on a matrix, with one element of `history` for each row."""
    g = _clipped(_rescaled(weight, grad, rescale_grad), clip_gradient)
    squares = p.reshape(p.reduce(g * g, "sum", (1,)) / g.shape[1], history.shape)
    return weight - lr * g / p.sqrt(p.reshape(_store(history, history + squares), (g.shape[0], 1)) + epsilon)


@op(scalars=["t"])
def ftml_update(
    weight: Value,
    grad: Value,
    d: Value,
    v: Value,
    z: Value,
    lr: float,
    beta1: float = 0.6,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    t: int = 1,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_grad: float = -1.0,
) -> Value:
    """Step number `t` of follow-the-moving-leader."""
    g = _clipped(_rescaled(weight, grad, rescale_grad, d, v, z) + wd * weight, clip_grad)
    scale = _store(d, (p.sqrt(_average(v, g * g, beta2) / (1 - beta2**t)) + epsilon) * (1 - beta1**t) / lr)
    return -_store(z, beta1 * z + (1 - beta1) * g - (scale - beta1 * d) * weight) / scale


@op(scalars=["t"])
def lamb_update_phase1(
    weight: Value,
    grad: Value,
    mean: Value,
    var: Value,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    t: int = 1,
    bias_correction: bool = True,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Value:
    """The direction of step number `t` of LAMB."""
    g = _clipped(_rescaled(weight, grad, rescale_grad, mean, var), clip_gradient)
    first, second = _average(mean, g, beta1), _average(var, g * g, beta2)
    if bias_correction:
        first, second = first / (1 - beta1**t), second / (1 - beta2**t)
    return first / (p.sqrt(second) + epsilon) + wd * weight


@op
def lamb_update_phase2(
    weight: Value,
    g: Value,
    r1: Value,
    r2: Value,
    lr: float,
    lower_bound: float = -1.0,
    upper_bound: float = -1.0,
) -> Value:
    """A step of LAMB along `g`, from the norms `r1` of the weight and `r2` of `g`. The bounds limit `r1`."""
    require(
        r1.size == 1 and r2.size == 1, f"expected norms of one element, but got {r1.shape} and {r2.shape}"
    )
    r1, r2 = p.reshape(r1, ()), p.reshape(r2, ())
    r1 = p.maximum(r1, lower_bound) if lower_bound >= 0 else r1
    r1 = p.minimum(r1, upper_bound) if upper_bound >= 0 else r1
    return weight - _rescaled(weight, g, lr * p.where(p.eq(r1, 0) | p.eq(r2, 0), 1, r1 / r2))


def _mixed_precision(plain: Op, arrays: int, steps: bool = True) -> Op:
    """The `mp_` form of an update. It works on a float32 weight, which follows the other arrays."""
    parameters = list(plain.signature.parameters.values())
    signature = plain.signature.replace(
        parameters=[*parameters[:arrays], parameters[0].replace(name="weight32"), *parameters[arrays:]]
    )

    def body(*args: Any, **kwargs: Any) -> Value:
        arguments = signature.bind(*args, **kwargs).arguments
        weight, master = arguments["weight"], arguments.pop("weight32")
        check_shape("a float32 weight", master, weight.shape)
        result = plain.body(**{**arguments, "weight": master})
        return p.cast(_store(master, result), weight.dtype) if steps else result

    short = plain.body.__name__
    body.__signature__ = signature  # type: ignore[attr-defined]
    body.__name__, body.__doc__ = f"mp_{short}", f"`{short}` on `weight32`, the float32 master of `weight`."
    scalars = {"t"} & signature.parameters.keys()
    return op(name=plain.name.replace(short, body.__name__), scalars=list(scalars))(body)


mp_sgd_update, mp_sgd_mom_update = _mixed_precision(sgd_update, 2), _mixed_precision(sgd_mom_update, 3)
mp_nag_mom_update, mp_adamw_update = _mixed_precision(nag_mom_update, 3), _mixed_precision(adamw_update, 4)
_mixed_precision(lamb_update_phase1, 4, steps=False)
_mixed_precision(lamb_update_phase2, 4)


def _for_each(single: Op, groups: Sequence[Values], varying: dict[str, Any], **shared: Any) -> list[Value]:
    columns = {name: as_tuple(numbers) for name, numbers in varying.items()}
    for name, column in columns.items():
        require(
            len(column) == len(groups),
            f"expected a `{name}` for each of {len(groups)} weights, but got {len(column)}",
        )
    return [
        single.body(*group, **{name: column[i] for name, column in columns.items()}, **shared)
        for i, group in enumerate(groups)
    ]


def _multi_sgd(single: Op, width: int) -> None:
    def body(
        *data: Value,
        lrs: Sequence[float],
        wds: Sequence[float],
        num_weights: int | None = None,
        **settings: Any,
    ) -> list[Value]:
        require(
            len(data) % width == 0, f"expected {width} arrays for each weight, but got {len(data)} in all"
        )
        groups = [data[i : i + width] for i in range(0, len(data), width)]
        return _for_each(single, groups, dict(lr=lrs, wd=wds), **settings)

    body.__name__ = f"multi_{single.name}"
    body.__doc__ = f"`{single.name}` on several weights at once. `data` holds the arrays of each in turn."
    op(results=lambda given: given["num_weights"])(body)


for _single, _width in (sgd_update, 2), (sgd_mom_update, 3), (mp_sgd_update, 3), (mp_sgd_mom_update, 4):
    _multi_sgd(_single, _width)


def _grouped(*lists: Values) -> list[Values]:
    require(len(set(map(len, lists))) == 1, f"expected lists of one length, but got {list(map(len, lists))}")
    return list(zip(*lists))


@op(name="_contrib_multi_adamw_update")
def multi_adamw_update(
    weights: Values,
    grads: Values,
    mean: Values,
    var: Values,
    rescale_grad: Value | float,
    lrs: Sequence[float],
    wds: Sequence[float],
    etas: Sequence[float],
    size: int = 0,
    **settings: Any,
) -> list[Value]:
    """`adamw_update` on lists of arrays."""
    groups, varying = _grouped(weights, grads, mean, var), dict(lr=lrs, wd=wds, eta=etas)
    return _for_each(adamw_update, groups, varying, rescale_grad=rescale_grad, **settings)


@op(name="_contrib_multi_mp_adamw_update")
def multi_mp_adamw_update(
    weights: Values,
    grads: Values,
    mean: Values,
    var: Values,
    weights32: Values,
    rescale_grad: Value | float,
    lrs: Sequence[float],
    wds: Sequence[float],
    etas: Sequence[float],
    size: int = 0,
    **settings: Any,
) -> list[Value]:
    """`mp_adamw_update` on lists of arrays."""
    groups, varying = _grouped(weights, grads, mean, var, weights32), dict(lr=lrs, wd=wds, eta=etas)
    return _for_each(mp_adamw_update, groups, varying, rescale_grad=rescale_grad, **settings)


@op
def multi_sum_sq(*data: Value, num_arrays: int | None = None) -> Value:
    """The sum of the squares in each array, as one float32 vector."""
    sums = [p.reduce(p.wide(x) ** 2, "sum") for x in arrays_of(data)]
    return as_value(sums, float32)


class _ReadsOut(Op):
    """An operator whose body also gets the array that it is to overwrite, as `so_far`."""

    def _expand(self, *args: Any, **kwargs: Any) -> Any:
        return super()._expand(*args, **kwargs, so_far=kwargs.get("out"))


def multi_all_finite(
    *data: Value, num_arrays: int = 1, init_output: bool = True, so_far: Value | None = None
) -> Value:
    """1 if every element of every array is finite, else 0. Without `init_output`, a 0 in `out` stays."""
    faults = p.total(p.reduce(p.cast(p.ne(x - x, 0), float32), "sum") for x in arrays_of(data))
    return p.where(p.eq(faults, 0), p.full((1,), 1, float32) if init_output or so_far is None else so_far, 0)


def all_finite(data: Value, init_output: bool = True, so_far: Value | None = None) -> Value:
    """1 if every element is finite, else 0. Without `init_output`, a 0 in `out` stays."""
    return multi_all_finite(data, init_output=init_output, so_far=so_far)


REGISTRY.update({body.__name__: _ReadsOut(body, body.__name__) for body in (all_finite, multi_all_finite)})
