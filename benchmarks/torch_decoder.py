"""A Llama's decoding step in PyTorch. Its cache has a fixed size, so that CUDA graphs can replay it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def _rotated(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cosines + torch.cat([-second, first], -1) * sines


class Layer(nn.Module):
    """Its parameters are in the order of the model zoo's."""

    def __init__(self, config: Mapping[str, Any], capacity: int) -> None:
        super().__init__()
        width, inner, heads = (
            config["hidden_size"],
            config["intermediate_size"],
            config["num_key_value_heads"],
        )
        size = width // config["num_attention_heads"]
        self.attention_norm = nn.RMSNorm(width, config["rms_norm_eps"])
        self.query, self.key, self.value, self.output = (
            nn.Linear(width, units, bias=False) for units in (width, heads * size, heads * size, width)
        )
        self.mlp_norm = nn.RMSNorm(width, config["rms_norm_eps"])
        self.gate, self.up = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down = nn.Linear(inner, width, bias=False)
        for name in "keys", "values":
            self.register_buffer(name, torch.randn(1, heads, capacity, size))

    def forward(self, x: Tensor, position: Tensor, sees: Tensor, *turn: Tensor) -> Tensor:
        y, (_, heads, _, size) = self.attention_norm(x), self.keys.shape
        # The heads that share their keys stand for several queries, which every kernel of attention takes.
        q, k, v = (layer(y).view(1, heads, -1, size) for layer in (self.query, self.key, self.value))
        self.keys.index_copy_(2, position, _rotated(k, *turn))
        self.values.index_copy_(2, position, v)
        mixed = functional.scaled_dot_product_attention(_rotated(q, *turn), self.keys, self.values, sees)
        x = x + self.output(mixed.reshape(x.shape))
        y = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(y)) * self.up(y))


class Decoder(nn.Module):
    def __init__(self, config: Mapping[str, Any], capacity: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(config["vocab_size"], config["hidden_size"])
        self.layers = nn.ModuleList(Layer(config, capacity) for _ in range(config["num_hidden_layers"]))
        self.norm = nn.RMSNorm(config["hidden_size"], config["rms_norm_eps"])
        size = config["hidden_size"] // config["num_attention_heads"]
        self.register_buffer("places", torch.arange(capacity))
        angles = self.places.outer(config["rope_theta"] ** (-torch.arange(0, size, 2) / size)).repeat(1, 2)
        self.register_buffer("turns", torch.stack([angles.cos(), angles.sin()]))

    def forward(self, ids: Tensor, position: Tensor) -> Tensor:
        """The logits after one token, of the shape (1, 1), at a position of the shape (1,)."""
        x, sees, turn = self.tokens(ids), (self.places <= position)[None], self.turns[:, position].unbind()
        for layer in self.layers:
            x = layer(x, position, sees, *turn)
        return functional.linear(self.norm(x), self.tokens.weight)


def randomized(config: Mapping[str, Any], capacity: int) -> Decoder:
    """With seeded weights, and a cache that is full of seeded numbers."""
    torch.manual_seed(0)
    return Decoder(config, capacity).eval()
