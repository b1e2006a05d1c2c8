"""An optimizer that MXNet kept apart from the rest."""

from __future__ import annotations

from typing import Any

from .._core import primitives as p
from .._core.graph import Value
from ._adaptive import AdaGrad
from ._rule import Step, zeros_like
from .optimizer import register

__all__ = ["GroupAdaGrad"]


@register
class GroupAdaGrad(AdaGrad):
    """`AdaGrad` for matrices such as embeddings, with one history for each row.

    Args:
        eps: A small number against division by zero. It may also be given as `epsilon`.
        **kwargs: The arguments of `Optimizer`, such as `learning_rate`, `wd` and `clip_gradient`.
    """

    def __init__(self, eps: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(eps, **kwargs)

    def create_state(self, index: Any, weight: Any) -> Any:
        if weight.ndim != 2:
            raise ValueError(f"GroupAdaGrad expects weights with two axes, but got the shape {weight.shape}")
        return zeros_like(weight, (weight.shape[0], 1))

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        g = s.clipped(g)
        history = state[0] + p.reduce(g * g, "sum", (1,), keepdims=True) / g.shape[1]
        return w - (g / p.sqrt(history + s.float_stable_eps) + w * s.wd) * s.lr, history
