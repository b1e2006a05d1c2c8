"""GPT-2: a decoder with learnt positions, and norms before each part."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy

from ... import nn
from ._config import Config
from ._generation import Decoder
from ._parts import Table, to_vocabulary

__all__ = ["GPT2"]

_SYNONYMS = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}


class GPT2(Decoder):
    """The model type "gpt2". Its head is "language", for the logits of each next token, or None."""

    HEADS = {"LMHeadModel": "language", "Model": None}
    DEFAULTS = dict(
        vocab_size=50257,
        n_positions=1024,
        n_embd=768,
        n_layer=12,
        n_head=12,
        activation_function="gelu_new",
        layer_norm_epsilon=1e-5,
        resid_pdrop=0.1,
        embd_pdrop=0.1,
        attn_pdrop=0.1,
        tie_word_embeddings=True,
        eos_token_id=50256,
    )

    def __init__(self, config: Mapping[str, Any], head: str | None = "language") -> None:
        super().__init__(config, head)
        c = self._settings()
        c.only(scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False, add_cross_attention=False)
        self.max_length = c.n_positions
        self.tokens, self.positions = Table(c.vocab_size, c.n_embd), Table(c.n_positions, c.n_embd)
        self.dropout = nn.Dropout(c.embd_pdrop)
        self.layers = nn.HybridSequential()
        for _ in range(c.n_layer):
            layer = nn.TransformerEncoderLayer(
                c.n_embd,
                c.n_inner or 4 * c.n_embd,
                c.n_head,
                c.resid_pdrop,
                c.attn_pdrop,
                c.new_activation("activation_function"),
                pre_norm=True,
                causal=True,
                epsilon=c.layer_norm_epsilon,
            )
            self.layers.add(layer)
        self.norm = nn.LayerNorm(epsilon=c.layer_norm_epsilon, in_channels=c.n_embd)
        self.output = to_vocabulary(self.tokens, c.tie_word_embeddings) if head else None

    def embed(self, ids: Any, positions: Any) -> Any:
        return self.dropout(self.tokens(ids) + self.positions(positions))

    def _settings(self) -> Config:
        renamed = {own: self.config[key] for key, own in _SYNONYMS.items() if key in self.config}
        return Config(self.config | renamed, self.DEFAULTS)

    def _published_names(self) -> Mapping[str, str]:
        return {
            "tokens": "wte",
            "positions": "wpe",
            "layers.#.attention_norm": "h.#.ln_1",
            **{f"layers.#.attention.{part}": "h.#.attn.c_attn" for part in ("query", "key", "value")},
            "layers.#.attention.output": "h.#.attn.c_proj",
            "layers.#.output_norm": "h.#.ln_2",
            "layers.#.expand": "h.#.mlp.c_fc",
            "layers.#.contract": "h.#.mlp.c_proj",
            "norm": "ln_f",
            "output": "lm_head",
        }

    def _from_published(self, name: str, tensor: Any) -> Any:
        """Its layers store weights as (inputs, outputs), and have one for queries, keys and values."""
        if not name.startswith("layers."):
            return tensor
        values = numpy.asarray(tensor, "float32").T
        if part := re.search(r"\.(query|key|value)\.", name):
            return numpy.split(values, 3)[("query", "key", "value").index(part[1])]
        return values
