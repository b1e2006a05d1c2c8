"""Optimizers that scale each element's step by the size of its past gradients."""

from __future__ import annotations

from typing import Any

from .._core import primitives as p
from .._core.graph import Value
from ._rule import RuleOptimizer, Step, norm, zeros_like
from .optimizer import register


def _blend(old: Value, new: Value, decay: Any) -> Value:
    return old * decay + new * (1 - decay)


def _corrected_rate(s: Step) -> Any:
    """The rate that makes up for both moments having started at zero."""
    return s.lr * (1 - s.beta2**s.t) ** 0.5 / (1 - s.beta1**s.t)


class _TwoMoments(RuleOptimizer):
    _settings: tuple[str, ...] = ("beta1", "beta2", "epsilon")
    _slots = 2

    def __init__(
        self,
        learning_rate: float | None = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon, self.lazy_update = beta1, beta2, epsilon, lazy_update


@register
class Adam(_TwoMoments):
    """Steps along the gradient's running mean, divided by its running root mean square.

        grad += wd * weight
        m = beta1 * m + (1 - beta1) * grad
        v = beta2 * v + (1 - beta2) * grad**2
        weight -= lr * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) + epsilon)

    `t` counts the updates. `epsilon` is added before the correction by `t`, whereas PyTorch adds it after.

    Args:
        learning_rate: The step size, `lr` in the formula.
        beta1: The decay of the gradient's running mean.
        beta2: The decay of the running mean of its square.
        epsilon: A small number added to the root, against division by zero.
        lazy_update: Whether a `row_sparse` gradient changes only its own rows of the weight and the state.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    _is_lazy = property(lambda self: self.lazy_update)

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        g = s.clipped(g + w * s.wd)
        mean, square = _blend(state[0], g, s.beta1), _blend(state[1], g * g, s.beta2)
        return w - mean * _corrected_rate(s) / (p.sqrt(square) + s.epsilon), mean, square


class _OptionallyCorrected(_TwoMoments):
    _settings = (*_TwoMoments._settings, "correct_bias")

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        correct_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, **kwargs)
        self.correct_bias = correct_bias


@register
class AdamW(_OptionallyCorrected):
    """Adam with a weight decay that shrinks the weight directly, and does not enter the running means.

        rate = lr * sqrt(1 - beta2**t) / (1 - beta1**t)
        weight -= rate * (m / (sqrt(v) + epsilon) + wd * weight)

    `m`, `v` and `t` are as in `Adam`. Unlike in PyTorch, the decay is scaled by the corrected rate, and `wd`
    is 0 by default.

    Args:
        learning_rate: The step size, `lr` in the formula.
        beta1: The decay of the gradient's running mean.
        beta2: The decay of the running mean of its square.
        epsilon: A small number added to the root, against division by zero.
        correct_bias: Whether to make up for the running means having started at zero.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        g, rate = s.clipped(g), _corrected_rate(s) if s.correct_bias else s.lr
        mean, square = _blend(state[0], g, s.beta1), _blend(state[1], g * g, s.beta2)
        return w - (mean / (p.sqrt(square) + s.epsilon) + w * s.wd) * rate, mean, square


@register
class AdaBelief(_OptionallyCorrected):
    """Adam with the gradient's running variance in place of its mean square.

    Args:
        learning_rate: The step size, `lr` in the formula.
        beta1: The decay of the gradient's running mean.
        beta2: The decay of the running variance.
        epsilon: A small number added to the variance in each step, and to its root.
        correct_bias: Whether to make up for the running means having started at zero.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        g, rate = s.clipped(g + w * s.wd), _corrected_rate(s) if s.correct_bias else s.lr
        mean = _blend(state[0], g, s.beta1)
        variance = _blend(state[1], (g - mean) * (g - mean), s.beta2) + s.epsilon
        return w - mean * rate / (p.sqrt(variance) + s.epsilon), mean, variance


@register
class Adamax(_TwoMoments):
    """Adam with a decaying maximum of the gradient's magnitude in place of the root mean square.

    Args:
        learning_rate: The step size.
        beta1: The decay of the gradient's running mean.
        beta2: The decay of the maximum.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    def __init__(
        self, learning_rate: float = 0.002, beta1: float = 0.9, beta2: float = 0.999, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, kwargs.pop("epsilon", 0.0), **kwargs)

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        g = s.clipped(g + w * s.wd)
        mean, peak = _blend(state[0], g, s.beta1), p.maximum(state[1] * s.beta2, abs(g))
        direction = p.where(peak <= 0, 0, mean / (peak + s.epsilon))
        return w - direction * (s.lr / (1 - s.beta1**s.t)), mean, peak


@register
class Nadam(_TwoMoments):
    """Adam with Nesterov's momentum.

    Args:
        learning_rate: The step size.
        beta1: The decay of the gradient's running mean.
        beta2: The decay of the running mean of its square.
        epsilon: A small number added to the root, against division by zero.
        schedule_decay: How fast the momentum grows from half of `beta1` to all of it.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    _settings = (*_TwoMoments._settings, "schedule_decay")

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, **kwargs)
        self.schedule_decay = schedule_decay

    def create_state(self, index: Any, weight: Any) -> Any:
        return zeros_like(weight), zeros_like(weight), zeros_like(weight, (1,)) + 1

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        g = s.clipped(g + w * s.wd)
        now, then = (s.beta1 * (1 - 0.5 * 0.96 ** (t * s.schedule_decay)) for t in (s.t, s.t + 1))
        product = p.reshape(state[2], ()) * now
        mean, square = _blend(state[0], g, s.beta1), _blend(state[1], g * g, s.beta2)
        ahead = g * (1 - now) / (1 - product) + mean * then / (1 - product * then)
        change = ahead * s.lr / (p.sqrt(square / (1 - s.beta2**s.t)) + s.epsilon)
        return w - change, mean, square, p.reshape(product, (1,))


def _trust(s: Step, w: Value, direction: Value) -> Value:
    """The factor that makes `direction` as long as the weight."""
    size, length = norm(w), norm(direction)
    size = size if s.lower_bound is None else p.maximum(size, s.lower_bound)
    size = size if s.upper_bound is None else p.minimum(size, s.upper_bound)
    return p.where((size > 0) & (length > 0), size / length, 1)


@register
class LAMB(_TwoMoments):
    """Adam for large batches. Each layer's step is scaled to a length of `lr` times its weight's norm.

    Args:
        learning_rate: The step size.
        beta1: The decay of the gradient's running mean.
        beta2: The decay of the running mean of its square.
        epsilon: A small number added to the root, against division by zero.
        lower_bound: If given, the weight's norm counts as at least this.
        upper_bound: If given, the weight's norm counts as at most this.
        bias_correction: Whether to make up for the running means having started at zero.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    _settings = (*_TwoMoments._settings, "lower_bound", "upper_bound", "bias_correction")

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, **kwargs)
        self.lower_bound, self.upper_bound, self.bias_correction = lower_bound, upper_bound, bias_correction

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        g = s.clipped(g)
        mean, square = _blend(state[0], g, s.beta1), _blend(state[1], g * g, s.beta2)
        first, second = (1 - s.beta1**s.t, 1 - s.beta2**s.t) if s.bias_correction else (1, 1)
        direction = mean / first / (p.sqrt(square / second) + s.epsilon) + w * s.wd
        return w - direction * (_trust(s, w, direction) * s.lr), mean, square


@register
class LANS(LAMB):
    """`LAMB` on gradients that are scaled to unit norm, with Nesterov's momentum.

    Args:
        learning_rate: The step size.
        beta1: The decay of the gradient's running mean.
        beta2: The decay of the running mean of its square.
        epsilon: A small number added to the root, against division by zero.
        lower_bound: If given, the weight's norm counts as at least this.
        upper_bound: If given, the weight's norm counts as at most this.
        bias_correction: Whether to make up for the running means having started at zero.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        length = norm(g)
        g = s.clipped(g / p.where(length > 0, length, 1))
        mean, square = _blend(state[0], g, s.beta1), _blend(state[1], g * g, s.beta2)
        first, second = (1 - s.beta1**s.t, 1 - s.beta2**s.t) if s.bias_correction else (1, 1)
        spread = p.sqrt(square / second) + s.epsilon
        past, now = (x / spread + w * s.wd for x in (mean / first, g))
        return w - _blend(past * _trust(s, w, past), now * _trust(s, w, now), s.beta1) * s.lr, mean, square


@register
class FTML(_TwoMoments):
    """Follow the moving leader. It is like `Ftrl`, but recent gradients count for more.

    Args:
        beta1: The decay of the gradient's running mean.
        beta2: The decay of the running mean of its square.
        epsilon: A small number added to the root, against division by zero.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    _slots = 3

    def __init__(
        self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any
    ) -> None:
        super().__init__(kwargs.pop("learning_rate", None), beta1, beta2, epsilon, **kwargs)

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        g = s.clipped(g + w * s.wd)
        square = _blend(state[1], g * g, s.beta2)
        scale = (p.sqrt(square / (1 - s.beta2**s.t)) + s.epsilon) * (1 - s.beta1**s.t) / s.lr
        total = _blend(state[2], g, s.beta1) - (scale - state[0] * s.beta1) * w
        return -total / scale, scale, square, total


@register
class AdaGrad(RuleOptimizer):
    """Divides each gradient by the root of the sum of all its squares so far.

        history += grad**2
        weight -= lr * (grad / sqrt(history + eps) + wd * weight)

    A `row_sparse` gradient changes only its own rows.

    Args:
        eps: A small number against division by zero. It may also be given as `epsilon`.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    _is_lazy = True
    _settings = ("float_stable_eps",)
    _slots = 1

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        self.float_stable_eps = kwargs.pop("epsilon", eps)
        super().__init__(**kwargs)

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        g = s.clipped(g)
        history = state[0] + g * g
        return w - (g / p.sqrt(history + s.float_stable_eps) + w * s.wd) * s.lr, history


@register
class AdaDelta(RuleOptimizer):
    """Scales the gradient by the root mean square of past steps, over that of past gradients.

    The learning rate has no effect.

    Args:
        rho: The decay of both running means.
        epsilon: A small number added under both roots.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    _settings = ("rho", "epsilon")
    _slots = 2

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon = rho, epsilon

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        g = s.clipped(g)
        square = _blend(state[0], g * g, s.rho)
        change = p.sqrt(state[1] + s.epsilon) / p.sqrt(square + s.epsilon) * g
        return w - change - w * s.wd, square, _blend(state[1], change * change, s.rho)


@register
class RMSProp(RuleOptimizer):
    """Divides the gradient by its running root mean square.

    Args:
        learning_rate: The step size.
        gamma1: The decay of the running mean square. It may also be given as `rho`.
        gamma2: The momentum, used only with `centered`. It may also be given as `momentum`.
        epsilon: A small number added under the root.
        centered: Whether to divide by the running standard deviation instead.
        clip_weights: If given, each weight is clipped to plus or minus this.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    _settings = ("gamma1", "gamma2", "epsilon", "clip_weights")

    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        self.gamma1, self.gamma2 = kwargs.pop("rho", gamma1), kwargs.pop("momentum", gamma2)
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.epsilon, self.centered, self.clip_weights = epsilon, centered, clip_weights or None

    def create_state(self, index: Any, weight: Any) -> Any:
        return tuple(zeros_like(weight) for _ in range(3 if self.centered else 1))

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        g = s.clipped(g + w * s.wd)
        new = [_blend(state[0], g * g, s.gamma1)]
        if len(state) == 1:
            w = w - g * s.lr / p.sqrt(new[0] + s.epsilon)
        else:
            mean = _blend(state[1], g, s.gamma1)
            new += [mean, state[2] * s.gamma2 - g * s.lr / p.sqrt(new[0] - mean * mean + s.epsilon)]
            w = w + new[2]
        return w if s.clip_weights is None else p.minimum(p.maximum(w, -s.clip_weights), s.clip_weights), *new


@register
class Ftrl(RuleOptimizer):
    """Follow the regularized leader, whose L1 penalty makes weights exactly zero.

    A `row_sparse` gradient changes only its own rows.

    Args:
        lamda1: The strength of the L1 penalty.
        learning_rate: The step size.
        beta: Added to the root of the summed squares. A larger value makes the first steps smaller.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    _is_lazy = True
    _settings = ("lamda1", "beta")
    _slots = 2

    def __init__(
        self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.lamda1, self.beta = lamda1, beta

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        g = s.clipped(g)
        squares = state[1] + g * g
        total = state[0] + g - (p.sqrt(squares) - p.sqrt(state[1])) * w / s.lr
        shrunk = (p.sign(total) * s.lamda1 - total) / ((p.sqrt(squares) + s.beta) / s.lr + s.wd)
        return p.where(abs(total) <= s.lamda1, 0, shrunk), total, squares
