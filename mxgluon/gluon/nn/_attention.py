"""Attention, and the layer of a transformer's encoder."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ... import numpy as np
from ..block import HybridBlock
from ._normalization import LayerNorm
from .activations import GELU, Activation
from .basic_layers import Dense, Dropout

__all__ = ["MultiHeadAttention", "TransformerEncoderLayer"]


class MultiHeadAttention(HybridBlock):
    """Scaled dot-product attention with several heads, and the projections around it.

    A query that may see no key gets zeros from the attention.

    Args:
        units: The number of features of the result.
        num_heads: The number of heads.
        dropout: The dropout rate of the attention weights.
        use_bias: Whether the four projections have biases.
        causal: Whether to hide later keys from each query. The last query is aligned with the last key.
        weight_initializer: The initializer of the weight, or its name. None takes the one given to
            `initialize`.
        bias_initializer: The initializer of the bias, or its name.
        num_kv_heads: A smaller number of heads for the keys and values. Each then serves a group of query
            heads.
        head_size: The features of each head. By default it is `units / num_heads`.
        rotary: Whether to rotate queries and keys by their positions. A dict gives settings of
            `npx.rotary_embedding`.
        scale: The factor on the scores. By default it is `1 / sqrt(head_size)`.
        in_units: The number of features of the inputs. With 0 it is taken from the first call.
        **kwargs: `prefix` and `params`, as for `Block`.

    Inputs:
        query: (batch, queries, features). The result is (batch, queries, units).
        key: (batch, keys, features). By default it is `query`.
        value: (batch, keys, features). By default it is `key`.
        mask: Nonzero where a query may see a key. It is (batch, keys), or broadcasts to (batch, queries,
            keys) or (batch, heads, queries, keys).
        positions: (length,) or (batch, length), for `rotary` and the cache. Without a cache they count from 0
            by default.
        cache: From `new_cache`. The keys and values are written into it at `positions`, and the queries
            attend to what it holds up to there. The keys of a `mask` are then the cache's places.

    Example:
        >>> layer = nn.MultiHeadAttention(32, num_heads=4, causal=True)
        >>> layer.initialize()
        >>> layer(np.ones((2, 10, 32))).shape
        (2, 10, 32)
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
        *,
        num_kv_heads: int | None = None,
        head_size: int | None = None,
        rotary: bool | Mapping[str, Any] = False,
        scale: float | None = None,
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        if num_heads < 1 or (head_size is None and units % num_heads):
            raise ValueError(f"expected units that divide among {num_heads} heads, but got {units}")
        kv_heads = num_heads if num_kv_heads is None else num_kv_heads
        if kv_heads < 1 or num_heads % kv_heads:
            raise ValueError(
                f"expected a num_kv_heads that divides the {num_heads} heads, but got {kv_heads}"
            )
        if not isinstance(rotary, (bool, Mapping)):
            raise TypeError(
                f'expected True, or settings such as {{"base": 1e4}}, as rotary, but got {rotary!r}'
            )
        super().__init__(**kwargs)
        self._num_heads, self._num_kv_heads = num_heads, kv_heads
        self._head_size = width = units // num_heads if head_size is None else head_size
        self._dropout, self._causal, self._scale = dropout, causal, scale
        self._rotary = dict(rotary) if isinstance(rotary, Mapping) else {} if rotary else None

        def dense(name: str, outputs: int, inputs: int) -> Dense:
            inits = weight_initializer, bias_initializer
            return Dense(outputs, None, use_bias, False, "float32", *inits, inputs, prefix=f"{name}_")

        with self.name_scope():
            self.query = dense("query", num_heads * width, in_units)
            self.key, self.value = (dense(name, kv_heads * width, in_units) for name in ("key", "value"))
            self.output = dense("output", units, in_units and num_heads * width)

    def new_cache(self, batch_size: int, capacity: int, device: Any = None) -> list[Any]:
        """Makes an empty cache: a list of two arrays of (batch_size, num_kv_heads, capacity, head_size).

        Args:
            batch_size: The number of sequences.
            capacity: The number of positions that it can hold.
            device: Where the arrays go. By default it is the parameters' device.
        """
        weight = next(iter(self.key.collect_params().values()))
        shape, device = (
            (batch_size, self._num_kv_heads, capacity, self._head_size),
            device or weight.list_ctx()[0],
        )
        return [np.zeros(shape, weight.dtype, ctx=device) for _ in range(2)]

    def _heads(self, F: Any, x: Any, count: int) -> Any:
        return F.transpose(F.reshape(x, shape=(0, 0, count, self._head_size)), axes=(0, 2, 1, 3))

    def _filled(self, keys: Any, positions: Any) -> Any:
        """The places of the cache that each query sees. The kernel of attention reads no others."""
        places = positions.as_np_ndarray()
        places = places if self._causal else places.max(axis=-1, keepdims=True)
        return np.arange(keys.shape[2], dtype=places.dtype, ctx=keys.context) <= places[..., None, :, None]

    def hybrid_forward(
        self,
        F: Any,
        query: Any,
        key: Any = None,
        value: Any = None,
        mask: Any = None,
        positions: Any = None,
        cache: Any = None,
    ) -> Any:
        key = query if key is None else key
        queries = self._heads(F, self.query(query), self._num_heads)
        keys = self._heads(F, self.key(key), self._num_kv_heads)
        values = self._heads(F, self.value(key if value is None else value), self._num_kv_heads)
        if self._rotary is not None:
            if key is not query and key.shape[1] != query.shape[1]:
                raise ValueError(
                    "rotary positions need as many keys as queries; keep earlier ones in a cache"
                )
            queries, keys = (F.rotary_embedding(x, positions, **self._rotary) for x in (queries, keys))
        if mask is not None:
            if mask.ndim not in (2, 3, 4):
                raise ValueError(f"expected a mask of 2, 3 or 4 axes, but got the shape {mask.shape}")
            while mask.ndim < 4:
                mask = F.expand_dims(mask, 1)
            mask = F.cast(mask, "bool")
        if cache is not None:
            if positions is None:
                raise ValueError("expected the positions at which to write the cache, but got none")
            keys, values = (
                F.write_cache(old, new, positions, out=old)
                for old, new in zip(cache, (keys, values), strict=True)
            )
            filled = self._filled(keys, positions)
            mask = filled if mask is None else filled & mask.as_np_ndarray()
        causal = self._causal and cache is None
        mixed = F.attention(
            queries, keys, values, mask, causal=causal, scale=self._scale, dropout=self._dropout
        )
        return self.output(F.reshape(F.transpose(mixed, axes=(0, 2, 1, 3)), shape=(0, 0, -3)))


class TransformerEncoderLayer(HybridBlock):
    """Self-attention and then a feed-forward network, each with a residual connection and a `LayerNorm`.

    Args:
        units: The number of features of the input and the result.
        hidden_size: The width of the feed-forward network.
        num_heads: The number of attention heads.
        dropout: The dropout rate of each part's result.
        attention_dropout: The dropout rate of the attention weights.
        activation: "gelu", a name that `Activation` knows, or a block.
        pre_norm: If True, each norm comes before its part. If False, it comes after the residual sum.
        causal: Whether to hide later positions from each one, as in GPT-2.
        epsilon: That of the norms.
        weight_initializer: The initializer of the weight, or its name. None takes the one given to
            `initialize`.
        **kwargs: `prefix` and `params`, as for `Block`.

    Inputs:
        x: (batch, length, units). The result has the same shape.
        mask: As for `MultiHeadAttention`.
        positions: As for `MultiHeadAttention`.
        cache: From `layer.attention.new_cache`.

    Example:
        >>> layer = nn.TransformerEncoderLayer(32, hidden_size=64, num_heads=4)
        >>> layer.initialize()
        >>> layer(np.ones((2, 3, 32)), np.array([[1, 1, 1], [1, 1, 0]])).shape
        (2, 3, 32)
    """

    def __init__(
        self,
        units: int,
        hidden_size: int,
        num_heads: int,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        activation: str | HybridBlock = "gelu",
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
                units,
                num_heads,
                attention_dropout,
                True,
                causal,
                weight_initializer,
                in_units=units,
                prefix="attention_",
            )
            self.attention_norm = LayerNorm(epsilon=epsilon, in_channels=units)
            self.expand = Dense(hidden_size, in_units=units, prefix="expand_", **dense)
            if isinstance(activation, str):
                activation = GELU() if activation == "gelu" else Activation(activation)
            self.activation = activation
            self.contract = Dense(units, in_units=hidden_size, prefix="contract_", **dense)
            self.output_norm = LayerNorm(epsilon=epsilon, in_channels=units)
            self.dropout = Dropout(dropout)

    def hybrid_forward(
        self, F: Any, x: Any, mask: Any = None, positions: Any = None, cache: Any = None
    ) -> Any:
        parts = (
            (self.attention_norm, lambda y: self.attention(y, None, None, mask, positions, cache)),
            (self.output_norm, lambda y: self.contract(self.activation(self.expand(y)))),
        )
        for norm, part in parts:
            x = x + self.dropout(part(norm(x))) if self._pre_norm else norm(x + self.dropout(part(x)))
        return x
