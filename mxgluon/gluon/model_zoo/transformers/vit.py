"""The Vision Transformer: an encoder over an image's patches, with norms before each part."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from .... import numpy as np
from ... import nn
from ...parameter import Parameter
from ._parts import Model, dense

__all__ = ["ViT"]


def _pair(size: Any) -> tuple[int, ...]:
    return (size, size) if isinstance(size, int) else tuple(size)


class ViT(Model):
    """The model type "vit". Call it on normalized images of (batch, channels, height, width).

    With the head "sequence" it gives logits of (batch, classes). With None it gives the last hidden states,
    of (batch, 1 + patches, width).
    """

    HEADS = {"ForImageClassification": "sequence", "Model": None}
    DEFAULTS = dict(
        hidden_size=768,
        intermediate_size=3072,
        num_hidden_layers=12,
        num_attention_heads=12,
        num_channels=3,
        image_size=(224, 224),
        patch_size=(16, 16),
        hidden_act="gelu",
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        layer_norm_eps=1e-12,
        qkv_bias=True,
    )

    def __init__(self, config: Mapping[str, Any], head: str | None = "sequence") -> None:
        super().__init__(config, head)
        c = self._settings()
        c.only(head_dim=c.hidden_size // c.num_attention_heads, is_causal=False)
        width, dropouts = c.hidden_size, (c.hidden_dropout_prob, c.attention_probs_dropout_prob)
        self.image_size, patch = _pair(c.image_size), _pair(c.patch_size)
        patches = math.prod(whole // part for whole, part in zip(self.image_size, patch))
        self.patches = nn.Conv2D(width, patch, patch, in_channels=c.num_channels)
        self.class_token = Parameter("class_token", shape=(1, 1, width))
        self.positions = Parameter("positions", shape=(1, 1 + patches, width))
        self.dropout = nn.Dropout(c.hidden_dropout_prob)
        self.layers = nn.HybridSequential()
        for _ in range(c.num_hidden_layers):
            sizes, activation = (
                (width, c.intermediate_size, c.num_attention_heads),
                c.new_activation("hidden_act"),
            )
            layer = nn.TransformerEncoderLayer(*sizes, *dropouts, activation, True, epsilon=c.layer_norm_eps)
            if not c.qkv_bias:
                layer.attention.query.bias = layer.attention.key.bias = layer.attention.value.bias = None
            self.layers.add(layer)
        self.norm = nn.LayerNorm(epsilon=c.layer_norm_eps, in_channels=width)
        self.output = dense(width, len(self.labels)) if head else None

    def forward(self, images: Any) -> Any:
        if images.shape[2:] != self.image_size:
            raise ValueError(
                f"expected images of (batch, channels, *{self.image_size}), but got {images.shape}"
            )
        x = self.patches(images)
        batch, width, rows, columns = x.shape
        first = np.broadcast_to(self.class_token.data(), (batch, 1, width))
        x = np.concatenate([first, x.reshape(batch, width, rows * columns).swapaxes(1, 2)], axis=1)
        x = self.layers(self.dropout(x + self.positions.data()))
        return self.norm(x) if self.output is None else self.output(self.norm(x[:, 0]))

    def _published_names(self) -> Mapping[str, str]:
        parts = "query", "key", "value"
        return {
            "patches": "embeddings.patch_embeddings.projection",
            "class_token": "embeddings.cls_token",
            "positions": "embeddings.position_embeddings",
            "layers.#.attention_norm": "encoder.layer.#.layernorm_before",
            **{f"layers.#.attention.{x}": f"encoder.layer.#.attention.attention.{x}" for x in parts},
            "layers.#.attention.output": "encoder.layer.#.attention.output.dense",
            "layers.#.output_norm": "encoder.layer.#.layernorm_after",
            "layers.#.expand": "encoder.layer.#.intermediate.dense",
            "layers.#.contract": "encoder.layer.#.output.dense",
            "norm": "layernorm",
            "output": "classifier",
        }
