"""Attention, and the layer of a transformer's encoder."""

from __future__ import annotations

from typing import Any

from ..block import HybridBlock
from ._normalization import LayerNorm
from .activations import GELU, Activation
from .basic_layers import Dense, Dropout

__all__ = ["MultiHeadAttention", "TransformerEncoderLayer"]


class MultiHeadAttention(HybridBlock):
    """Scaled dot-product attention with `num_heads` heads, which together have `units` features.

    Call it as `(query, key=None, value=None, mask=None)` with arrays of (batch, length, features). `key`
    defaults to `query`, and `value` to `key`. `mask` is nonzero where a query may see a key; its shape is
    (batch, keys), or broadcasts to (batch, queries, keys) or (batch, heads, queries, keys). With `causal`, a
    query also sees no later key; the last query goes with the last key. A query that sees no key attends to
    nothing. `dropout` applies to the attention weights.
    """

    def __init__(
        self,
        units: int,
        num_heads: int,
        dropout: float = 0.0,
        use_bias: bool = True,
        causal: bool = False,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        if num_heads < 1 or units % num_heads:
            raise ValueError(f"expected units that divide among {num_heads} heads, but got {units}")
        super().__init__(**kwargs)
        self._units, self._num_heads, self._dropout, self._causal = units, num_heads, dropout, causal
        inits = {"weight_initializer": weight_initializer, "bias_initializer": bias_initializer}
        with self.name_scope():
            self.query, self.key, self.value, self.output = (
                Dense(units, use_bias=use_bias, flatten=False, prefix=f"{name}_", **inits)
                for name in ("query", "key", "value", "output")
            )

    def _visible(self, F: Any, scores: Any, mask: Any) -> Any:
        """Where queries may see keys, in a shape that broadcasts to that of the scores."""
        if mask is not None:
            if mask.ndim not in (2, 3, 4):
                raise ValueError(f"expected a mask of 2, 3 or 4 axes, but got the shape {mask.shape}")
            while mask.ndim < 4:
                mask = F.expand_dims(mask, 1)
            mask = F.cast(mask != 0, "float32")
        if not self._causal:
            return mask
        # Counted back from the end, so that earlier keys from a cache are all seen.
        column, row = (F.slice(scores, begin=(0,) * 4, end=(1, 1, *end)) for end in ((None, 1), (1, None)))
        queries, keys = (
            F.cumsum(F.cast(F.ones_like(line), "float32"), axis=axis) - scores.shape[axis]
            for line, axis in ((column, 2), (row, 3))
        )
        earlier = F.broadcast_lesser_equal(keys, queries)
        return earlier if mask is None else F.broadcast_mul(earlier, mask)

    def hybrid_forward(self, F: Any, query: Any, key: Any = None, value: Any = None, mask: Any = None) -> Any:
        key = query if key is None else key
        width = self._units // self._num_heads
        queries, keys, values = (
            F.transpose(F.reshape(layer(x), shape=(0, 0, self._num_heads, width)), axes=(0, 2, 1, 3))
            for layer, x in (
                (self.query, query),
                (self.key, key),
                (self.value, key if value is None else value),
            )
        )
        scores = F.batch_dot(queries, keys, transpose_b=True) * width**-0.5
        visible = self._visible(F, scores, mask)
        weights = F.softmax(scores) if visible is None else F.masked_softmax(scores, F.cast(visible, "bool"))
        if self._dropout:
            weights = F.Dropout(weights, p=self._dropout)
        mixed = F.transpose(F.batch_dot(weights, values), axes=(0, 2, 1, 3))
        return self.output(F.reshape(mixed, shape=(0, 0, -3)))


class TransformerEncoderLayer(HybridBlock):
    """Self-attention and a feed-forward network of `hidden_size`, each with a residual and a `LayerNorm`.

    Call it as `(x, mask=None)`, with `x` of (batch, length, units) and a mask as for `MultiHeadAttention`.
    With `pre_norm` the norms come before each part, and otherwise after each sum. `activation` is "gelu", or
    a name that `Activation` knows.
    """

    def __init__(
        self,
        units: int,
        hidden_size: int,
        num_heads: int,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        activation: str = "gelu",
        pre_norm: bool = False,
        causal: bool = False,
        epsilon: float = 1e-5,
        weight_initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._pre_norm = pre_norm
        dense = {"flatten": False, "weight_initializer": weight_initializer}
        with self.name_scope():
            self.attention = MultiHeadAttention(
                units, num_heads, attention_dropout, True, causal, weight_initializer, prefix="attention_"
            )
            self.attention_norm = LayerNorm(epsilon=epsilon, in_channels=units)
            self.expand = Dense(hidden_size, in_units=units, prefix="expand_", **dense)
            self.activation = GELU() if activation == "gelu" else Activation(activation)
            self.contract = Dense(units, in_units=hidden_size, prefix="contract_", **dense)
            self.output_norm = LayerNorm(epsilon=epsilon, in_channels=units)
            self.dropout = Dropout(dropout)

    def hybrid_forward(self, F: Any, x: Any, mask: Any = None) -> Any:
        parts = (
            (self.attention_norm, lambda y: self.attention(y, None, None, mask)),
            (self.output_norm, lambda y: self.contract(self.activation(self.expand(y)))),
        )
        for norm, part in parts:
            x = x + self.dropout(part(norm(x))) if self._pre_norm else norm(x + self.dropout(part(x)))
        return x
