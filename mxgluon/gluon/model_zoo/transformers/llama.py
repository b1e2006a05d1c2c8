"""Llama: a decoder with rotary positions, grouped heads, RMSNorm and a gated feed-forward network."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from ... import nn
from ._config import Config, unsupported
from ._generation import Decoder
from ._parts import Table, dense, to_vocabulary

__all__ = ["Llama", "LlamaLayer"]


def _rotary(c: Config) -> dict[str, Any]:
    """The settings of `npx.rotary_embedding`. Old files have `rope_scaling`, and new `rope_parameters`."""
    key = "rope_scaling" if c.rope_scaling else "rope_parameters"
    rope = {"rope_theta": c.rope_theta, **(getattr(c, key) or {})}
    Config(rope, {}).only(partial_rotary_factor=1)
    kind, base = rope.get("rope_type", rope.get("type", "default")), float(rope["rope_theta"])
    if kind == "default":
        return {"base": base}
    if kind == "linear":
        return {"base": base, "factor": float(rope["factor"])}
    if kind == "llama3":
        trained = c.original_max_position_embeddings or rope.get("original_max_position_embeddings")
        turn = 2 * math.pi / (trained or c.max_position_embeddings)
        ramp = turn * rope["low_freq_factor"], turn * rope["high_freq_factor"]
        return {"base": base, "factor": float(rope["factor"]), "ramp": ramp}
    raise unsupported(f"{key}.rope_type", kind, ["default", "linear", "llama3"])


class LlamaLayer(nn.HybridBlock):
    """Causal self-attention and a gated network, each after a norm and with a residual."""

    def __init__(self, c: Config) -> None:
        super().__init__()
        width = c.hidden_size
        self.attention_norm = nn.RMSNorm(epsilon=c.rms_norm_eps, in_channels=width)
        self.attention = nn.MultiHeadAttention(
            width,
            c.num_attention_heads,
            c.attention_dropout or 0.0,
            use_bias=c.attention_bias,
            causal=True,
            num_kv_heads=c.num_key_value_heads,
            head_size=c.head_dim,
            rotary=_rotary(c),
            in_units=width,
        )
        self.mlp_norm = nn.RMSNorm(epsilon=c.rms_norm_eps, in_channels=width)
        self.gate, self.up = (dense(width, c.intermediate_size, c.mlp_bias) for _ in range(2))
        self.activation = c.new_activation("hidden_act")
        self.down = dense(c.intermediate_size, width, c.mlp_bias)

    def forward(self, x: Any, mask: Any = None, positions: Any = None, cache: Any = None) -> Any:
        x = x + self.attention(self.attention_norm(x), mask=mask, positions=positions, cache=cache)
        y = self.mlp_norm(x)
        return x + self.down(self.activation(self.gate(y)) * self.up(y))


class Llama(Decoder):
    """The model type "llama". Its head is "language", for the logits of each next token, or None."""

    HEADS = {"ForCausalLM": "language", "Model": None}
    DEFAULTS = dict(
        vocab_size=32000,
        hidden_size=4096,
        intermediate_size=11008,
        num_hidden_layers=32,
        num_attention_heads=32,
        max_position_embeddings=2048,
        hidden_act="silu",
        rms_norm_eps=1e-6,
        rope_theta=10000.0,
        attention_bias=False,
        mlp_bias=False,
        tie_word_embeddings=False,
        eos_token_id=2,
    )

    def __init__(self, config: Mapping[str, Any], head: str | None = "language") -> None:
        super().__init__(config, head)
        c = self._settings()
        c.only(rope_interleaved=False, partial_rotary_factor=1)
        self.tokens = Table(c.vocab_size, c.hidden_size)
        self.layers = nn.HybridSequential()
        self.layers.add(*(LlamaLayer(c) for _ in range(c.num_hidden_layers)))
        self.norm = nn.RMSNorm(epsilon=c.rms_norm_eps, in_channels=c.hidden_size)
        self.output = to_vocabulary(self.tokens, c.tie_word_embeddings) if head else None

    def embed(self, ids: Any, positions: Any) -> Any:
        return self.tokens(ids)

    def _published_names(self) -> Mapping[str, str]:
        return {
            "tokens": "embed_tokens",
            "layers.#.attention_norm": "layers.#.input_layernorm",
            "layers.#.attention.query": "layers.#.self_attn.q_proj",
            "layers.#.attention.key": "layers.#.self_attn.k_proj",
            "layers.#.attention.value": "layers.#.self_attn.v_proj",
            "layers.#.attention.output": "layers.#.self_attn.o_proj",
            "layers.#.mlp_norm": "layers.#.post_attention_layernorm",
            "layers.#.gate": "layers.#.mlp.gate_proj",
            "layers.#.up": "layers.#.mlp.up_proj",
            "layers.#.down": "layers.#.mlp.down_proj",
            "norm": "norm",
            "output": "lm_head",
        }
