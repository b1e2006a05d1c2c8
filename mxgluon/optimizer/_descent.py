"""Gradient descent, with and without momentum."""

from __future__ import annotations

from typing import Any

from .._core import primitives as p
from .._core.graph import Value
from .._core.ops.sampling import normal
from ._rule import RuleOptimizer, Step, norm, zeros_like
from .optimizer import register


class _WithMomentum(RuleOptimizer):
    _settings: tuple[str, ...] = ("momentum",)

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lazy_update = momentum, lazy_update

    @property
    def _slots(self) -> int:
        return int(self.momentum != 0)


def _descend(s: Step, w: Value, change: Value, velocity: Value | None) -> tuple[Value, ...]:
    if velocity is None:
        return (w - change,)
    velocity = velocity * s.momentum - change
    return w + velocity, velocity


@register
class SGD(_WithMomentum):
    """Stochastic gradient descent, with optional momentum.

        velocity = momentum * velocity - lr * (grad + wd * weight)
        weight += velocity

    Args:
        momentum: The share of the velocity that each step keeps. With 0 there is no velocity.
        lazy_update: Whether a `row_sparse` gradient changes only its own rows of the weight and the state.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.

    Example:
        >>> weight, grad = mx.nd.ones(1), mx.nd.ones(1)
        >>> sgd = mx.optimizer.SGD(learning_rate=0.25)
        >>> sgd.update(0, weight, grad, sgd.create_state(0, weight))
        >>> float(weight.asscalar())
        0.75
    """

    _is_lazy = property(lambda self: self.lazy_update)

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, velocity: Any = None, *_: Value) -> tuple[Value, ...]:
        return _descend(s, w, (s.clipped(g) + w * s.wd) * s.lr, velocity)


@register
class NAG(_WithMomentum):
    """SGD with Nesterov's momentum, which also takes the next step's share of the velocity.

        change = lr * (grad + wd * weight)
        velocity = momentum * velocity - change
        weight += momentum * velocity - change

    Args:
        momentum: The share of the velocity that each step keeps. With 0 there is no velocity.
        lazy_update: Accepted and ignored. Every row is updated.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, velocity: Any = None, *_: Value) -> tuple[Value, ...]:
        g = s.clipped(g)
        change = (g + w * s.wd) * s.lr
        if velocity is None:
            return (w - change,)
        w = w + (velocity * s.momentum - change) * s.momentum - change
        # The velocity's share of the decay is that of the new weight, as in MXNet 1.9.
        return w, velocity * s.momentum - (g + w * s.wd) * s.lr


@register
class Signum(_WithMomentum):
    """Moves each weight by `lr`, against the sign of its gradient's running mean.

    Args:
        learning_rate: The size of each step.
        momentum: The decay of the running mean. With 0 the sign of the gradient itself is used.
        wd_lh: A weight decay that shrinks the weight directly, and is not added to the gradient.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    _settings = ("momentum", "wd_lh")

    def __init__(
        self, learning_rate: float = 0.01, momentum: float = 0.9, wd_lh: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(momentum, learning_rate=learning_rate, **kwargs)
        self.wd_lh = wd_lh

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, mean: Any = None, *_: Value) -> tuple[Value, ...]:
        if mean is None:
            return (w * (1 - s.lr * (s.wd + s.wd_lh)) - p.sign(g) * s.lr,)
        mean = mean * s.momentum - (s.clipped(g) + w * s.wd) * (1 - s.momentum)
        return w * (1 - s.lr * s.wd_lh) + p.sign(mean) * s.lr, mean


@register
class DCASGD(_WithMomentum):
    """SGD that corrects for delayed gradients.

    It adds `lamda * grad**2` times the weight's last change to the gradient.

    Args:
        momentum: The share of the velocity that each step keeps. With 0 there is no velocity.
        lamda: The strength of that correction.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    _settings = ("momentum", "lamda")

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(momentum, **kwargs)
        self.lamda = lamda

    def create_state(self, index: Any, weight: Any) -> Any:
        return zeros_like(weight), weight.copy()

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        (velocity, previous), g = state, s.clipped(g)
        return *_descend(s, w, (g + w * s.wd + g * g * (w - previous) * s.lamda) * s.lr, velocity), w


@register
class SGLD(RuleOptimizer):
    """Stochastic gradient Langevin dynamics: half a step of SGD, plus normal noise of variance `lr`.

    It takes the arguments of `Optimizer`.
    """

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *_: Value) -> tuple[Value, ...]:
        return (w - (s.clipped(g) + w * s.wd) * (s.lr / 2) + normal(w.shape, w.dtype) * s.lr**0.5,)


@register
class LARS(_WithMomentum):
    """SGD with a rate for each layer, for large batches.

    Each weight's rate is multiplied by `eta * |weight| / (|grad| + wd * |weight| + eps)`. Biases, gammas and
    betas that `param_idx2name` names keep the plain rate.

    Args:
        momentum: The share of the velocity that each step keeps. With 0 there is no velocity.
        lazy_update: Accepted and ignored. Every row is updated.
        eta: The trust coefficient in that formula.
        eps: A small number against division by zero. It may also be given as `epsilon`.
        momentum_correction: Whether to rescale the velocity when the learning rate changes.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    _settings = ("momentum", "eta", "eps", "momentum_correction")

    def __init__(
        self,
        momentum: float = 0.0,
        lazy_update: bool = True,
        eta: float = 0.001,
        eps: float = 0,
        momentum_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        self.eps = kwargs.pop("epsilon", eps)
        super().__init__(momentum, lazy_update, **kwargs)
        self.eta, self.momentum_correction = eta, momentum_correction

    def _is_plain(self, index: Any) -> bool:
        return self.idx2name.get(index, "").endswith(("bias", "gamma", "beta"))

    def create_state(self, index: Any, weight: Any) -> Any:
        return (zeros_like(weight), zeros_like(weight, (1,))) if self.momentum else None

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        change = (s.clipped(g) + w * s.wd) * s.lr
        if not s.plain:
            size, slope = norm(w), norm(g)
            change = change * p.where(
                (size > 0) & (slope > 0), size * s.eta / (slope + size * s.wd + s.eps), 1
            )
        if not state:
            return (w - change,)
        velocity, last_rate = state[0], p.reshape(state[1], ())
        if s.momentum_correction:
            velocity = velocity * p.where(last_rate > 0, s.lr / last_rate, 1)
        return *_descend(s, w, change, velocity), p.full((1,), s.lr, w.dtype)


@register
class LBSGD(RuleOptimizer):
    """SGD for large batches. It takes one step with the mean of every `batch_scale` gradients.

    Args:
        momentum: The share of the velocity that each step keeps. With 0 there is no velocity.
        multi_precision: Whether each 16-bit weight has a float32 copy, which is the one updated.
        warmup_strategy: The curve along which the rate grows to `batch_scale` times its own: "linear",
            "power2" or "sqrt". "lars" instead scales each weight's rate by the ratio of its norm to its
            gradient's.
        warmup_epochs: The length of that growth.
        batch_scale: The number of gradients in each step.
        updates_per_epoch: The number of updates in an epoch.
        begin_epoch: The epoch at which a resumed run starts.
        num_epochs: Accepted for MXNet's programs, and ignored.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    _settings = ("momentum", "batch_scale", "_warmup_updates", "_exponent")
    _slots = 2

    def __init__(
        self,
        momentum: float = 0.0,
        multi_precision: bool = False,
        warmup_strategy: str = "linear",
        warmup_epochs: int = 5,
        batch_scale: int = 1,
        updates_per_epoch: int = 32,
        begin_epoch: int = 0,
        num_epochs: int = 60,
        **kwargs: Any,
    ) -> None:
        exponents = {"linear": 1.0, "power2": 2.0, "sqrt": 0.5, "lars": None}
        if warmup_strategy not in exponents:
            raise ValueError(
                f"expected the warmup_strategy {', '.join(exponents)}, but got {warmup_strategy!r}"
            )
        kwargs.setdefault("begin_num_update", begin_epoch * updates_per_epoch)
        super().__init__(multi_precision=multi_precision, **kwargs)
        self.momentum, self.batch_scale, self.num_epochs = momentum, batch_scale, num_epochs
        self._warmup_updates, self._exponent = (
            max(warmup_epochs * updates_per_epoch, 1),
            exponents[warmup_strategy],
        )

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        velocity, total = state[0], state[1] + g
        t, g = p.scalar(s.t, w.dtype), total / s.batch_scale
        if s._exponent is None:
            size = norm(w) ** 2
            boost = p.minimum(p.maximum(p.sqrt(size / (norm(g) ** 2 + size * s.wd + 1e-18)), 0.01), 100)
        else:
            boost = p.minimum(t / s._warmup_updates, 1) ** s._exponent * (s.batch_scale - 1) + 1
        moved, faster = _descend(s, w, (s.clipped(g) + w * s.wd) * boost * s.lr, velocity)
        due = t % s.batch_scale < 0.5
        return p.where(due, moved, w), p.where(due, faster, velocity), p.where(due, 0, total)
