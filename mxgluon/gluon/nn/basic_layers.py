"""Dense layers, embeddings and dropout. MXNet's users also import the containers and norms from here."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from .._parameters.narrow import NarrowParameter
from ..block import HybridBlock
from ._containers import *  # noqa: F403
from ._normalization import *  # noqa: F403
from .activations import Activation

__all__ = ["Dense", "Dropout", "Embedding", "Flatten"]


class _Weighted(HybridBlock):
    """A layer whose weight may be stored narrow."""

    weight: Any

    @property
    def _has_narrow_weight(self) -> bool:
        return isinstance(self.weight, NarrowParameter)

    @functools.wraps(HybridBlock.hybridize)
    def hybridize(self, active: bool = True, *args: Any, **kwargs: Any) -> None:
        # An eager call would unpack the whole of a narrow weight.
        super().hybridize(active or self._has_narrow_weight, *args, **kwargs)


class Dense(_Weighted):
    """A fully connected layer: `activation(x @ weight.T + bias)`.

    Args:
        units: The number of outputs.
        activation: The name of a function to apply to the result, as for `Activation`. None applies none.
        use_bias: Whether the layer has a bias.
        flatten: If True, all axes of the input but the first are merged into one. If False, the layer works
            on the last axis, as PyTorch's `Linear` does.
        dtype: The dtype of the parameters.
        weight_initializer: The initializer of the weight, or its name. None takes the one given to
            `initialize`.
        bias_initializer: The initializer of the bias, or its name.
        in_units: The number of inputs. With 0 it is taken from the first call.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        The input (N, ...) gives (N, units). Without `flatten`, (..., in_units) gives (..., units). `weight`
        is (units, in_units), and `bias` is (units,).

    Example:
        >>> layer = nn.Dense(8, activation="relu", flatten=False)
        >>> layer.initialize()
        >>> layer(np.ones((2, 5, 3))).shape, layer.weight.shape
        ((2, 5, 8), (8, 3))
    """

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._units, self._in_units, self._flatten = units, in_units, flatten
        common = {"dtype": dtype, "allow_deferred_init": True}
        with self.name_scope():
            self.weight = self.params.get(
                "weight", shape=(units, in_units), init=weight_initializer, **common
            )
            self.bias = (
                self.params.get("bias", shape=(units,), init=bias_initializer, **common) if use_bias else None
            )
            self.act = None if activation is None else Activation(activation, prefix=f"{activation}_")

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = F.FullyConnected(
            x, weight, bias, num_hidden=self._units, no_bias=bias is None, flatten=self._flatten, name="fwd"
        )
        return y if self.act is None else self.act(y)

    def __repr__(self) -> str:
        units, inputs = self.weight.shape
        return f"{type(self).__name__}({inputs or None} -> {units}, {self.act or 'linear'})"


class Dropout(HybridBlock):
    """In training, sets random elements to zero and multiplies the rest by `1 / (1 - rate)`.

    Training mode is on inside `autograd.record()`. Otherwise the layer returns its input's values.

    Args:
        rate: The probability that an element is dropped.
        axes: Axes along which one mask is repeated. For example, (2, 3) drops whole channels of images.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        The result has the shape of the input.

    Example:
        >>> layer = nn.Dropout(0.5)
        >>> with autograd.record():
        ...     y = layer(np.ones(1000))
        >>> np.unique(y).tolist(), layer(np.ones(2)).tolist()
        ([0.0, 2.0], [1.0, 1.0])
    """

    def __init__(self, rate: float, axes: Sequence[int] = (), **kwargs: Any) -> None:
        if not 0 <= rate <= 1:
            raise ValueError(f"expected a rate from 0 to 1, but got {rate}")
        super().__init__(**kwargs)
        self._rate, self._axes = rate, axes

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Dropout(x, p=self._rate, axes=self._axes, name="fwd") if self._rate else F.identity(x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p = {self._rate}, axes={self._axes})"


class Embedding(_Weighted):
    """Looks up a row of a learnt table for each index.

    Indices may be integers or floats. One outside the table is clipped to the first or last row.

    Args:
        input_dim: The number of rows, such as the size of a vocabulary.
        output_dim: The length of each row.
        dtype: The dtype of the parameters.
        weight_initializer: The initializer of the weight, or its name. None takes the one given to
            `initialize`.
        sparse_grad: Whether the gradient is a `row_sparse` array that holds only the rows that were used.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        Indices of any shape (...) give (..., output_dim). `weight` is (input_dim, output_dim).

    Example:
        >>> table = nn.Embedding(100, 16)
        >>> table.initialize()
        >>> table(np.array([[4, 7, 99]], "int32")).shape
        (1, 3, 16)
    """

    _is_table = True

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {
            "input_dim": input_dim,
            "output_dim": output_dim,
            "dtype": dtype,
            "sparse_grad": sparse_grad,
        }
        self.weight = self.params.get(
            "weight",
            shape=(input_dim, output_dim),
            init=weight_initializer,
            dtype=dtype,
            allow_deferred_init=True,
            grad_stype="row_sparse" if sparse_grad else "default",
        )

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._kwargs = {**self._kwargs, "dtype": dtype}

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.Embedding(x, weight, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        return "{}({input_dim} -> {output_dim}, {dtype})".format(type(self).__name__, **self._kwargs)


class Flatten(HybridBlock):
    """Merges all axes but the first into one.

    Args:
        prefix: The start of the parameters' names. See `Block`.
        params: Parameters to share. See `Block`.

    Shapes:
        (N, a, b, ...) gives (N, a * b * ...).
    """

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Flatten(x)

    def __repr__(self) -> str:
        return type(self).__name__
