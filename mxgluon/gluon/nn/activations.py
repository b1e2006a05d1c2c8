"""Activation functions as layers."""

from __future__ import annotations

import math
from typing import Any

from ... import initializer, ndarray
from ..._core.engine.array import Array, is_sparse
from ..._core.engine.caching.function import CachedFunction
from ..block import HybridBlock

__all__ = ["ELU", "GELU", "SELU", "Activation", "LeakyReLU", "PReLU", "SiLU", "Swish"]


class Activation(HybridBlock):
    """Applies a function to each element.

    Args:
        activation: "relu", "sigmoid", "tanh", "softrelu" (softplus), "softsign", or another name that
            `nd.Activation` knows.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        The result has the shape of the input.

    Example:
        >>> nn.Activation("relu")(np.array([-1.0, 2.0])).tolist()
        [0.0, 2.0]
    """

    def __init__(self, activation: str, **kwargs: Any) -> None:
        self._act_type = activation
        super().__init__(**kwargs)

    def _alias(self) -> str:
        return self._act_type

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Activation(x, act_type=self._act_type, name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._act_type})"


class LeakyReLU(HybridBlock):
    """Gives `x` where it is positive, and `alpha * x` elsewhere. The shape stays the same.

    Args:
        alpha: The slope below zero. It must not be negative.
        **kwargs: `prefix` and `params`, as for `Block`.
    """

    def __init__(self, alpha: float, **kwargs: Any) -> None:
        if alpha < 0:
            raise ValueError(f"expected a slope of 0 or more, but got {alpha}")
        super().__init__(**kwargs)
        self._alpha = alpha

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="leaky", slope=self._alpha, name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._alpha})"


class PReLU(HybridBlock):
    """A `LeakyReLU` whose slope is a learnt parameter, `alpha`.

    Args:
        alpha_initializer: The initializer of the slopes. None starts them at 0.25.
        in_channels: The number of slopes: 1 for the whole input, or the size of axis 1 for one in each
            channel.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        The result has the shape of the input. `alpha` is (in_channels,).
    """

    def __init__(self, alpha_initializer: Any = None, in_channels: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        init = alpha_initializer or initializer.Constant(0.25)
        self.alpha = self.params.get("alpha", shape=(in_channels,), init=init, allow_deferred_init=True)

    def hybrid_forward(self, F: Any, x: Any, alpha: Any) -> Any:
        return F.LeakyReLU(x, gamma=alpha, act_type="prelu", name="fwd")


class ELU(HybridBlock):
    """Gives `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere. The shape stays the same.

    Args:
        alpha: The result tends to `-alpha` for large negative inputs.
        **kwargs: `prefix` and `params`, as for `Block`.
    """

    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._alpha = alpha

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="elu", slope=self._alpha)


class SELU(HybridBlock):
    """`1.0507` times the `ELU` with an `alpha` of 1.6733. The shape stays the same.

    With those constants, inputs of mean 0 and variance 1 give results of the same mean and variance.

    Args:
        prefix: The start of the parameters' names. See `Block`.
        params: Parameters to share. See `Block`.
    """

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="selu", name="fwd")


class GELU(HybridBlock):
    """Multiplies `x` by the standard normal distribution function at `x`. The shape stays the same.

    Args:
        approximation: "erf" is exact. "tanh" is the approximation that GPT-2 uses.
        **kwargs: `prefix` and `params`, as for `Block`.
    """

    def __init__(self, approximation: str = "erf", **kwargs: Any) -> None:
        if approximation not in ("erf", "tanh"):
            raise ValueError(f"expected the approximation erf or tanh, but got {approximation!r}")
        super().__init__(**kwargs)
        self._approximation = approximation

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if self._approximation == "erf":
            return F.LeakyReLU(x, act_type="gelu", name="fwd")
        return x * 0.5 * (F.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)


def _swish(F: Any, x: Any, beta: float) -> Any:
    return x * F.sigmoid(x if beta == 1 else x * beta, name="fwd")


# An eager call makes one pass, and so does its gradient.
_eager_swish = CachedFunction(lambda x, beta: _swish(ndarray, x, beta))


class Swish(HybridBlock):
    """Computes `x * sigmoid(beta * x)`. The shape stays the same.

    Args:
        beta: A fixed factor inside the sigmoid.
        **kwargs: `prefix` and `params`, as for `Block`.
    """

    def __init__(self, beta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._beta = beta

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if isinstance(x, Array) and not is_sparse(x) and isinstance(self._beta, (int, float)):
            return _eager_swish(x, self._beta)
        return _swish(F, x, self._beta)


class SiLU(Swish):
    """Computes `x * sigmoid(x)`. The shape stays the same.

    Args:
        **kwargs: `prefix` and `params`, as for `Block`.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(1.0, **kwargs)
