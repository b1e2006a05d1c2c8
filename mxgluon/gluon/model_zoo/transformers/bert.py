"""BERT, RoBERTa and DistilBERT: encoders with learnt positions, and norms after each sum."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .... import numpy as np
from ... import nn
from ._config import Config
from ._parts import Model, Table, dense, to_vocabulary

__all__ = ["BERT"]

_DISTILBERT_SETTINGS = {
    "hidden_size": "dim",
    "intermediate_size": "hidden_dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "hidden_act": "activation",
    "hidden_dropout_prob": "dropout",
    "attention_probs_dropout_prob": "attention_dropout",
}
# Of BERT's names for its settings, DistilBERT takes only those of the width, the layers and the heads.
_UNREAD_BY_DISTILBERT = (
    "intermediate_size",
    "hidden_act",
    "hidden_dropout_prob",
    "attention_probs_dropout_prob",
    "layer_norm_eps",
)
_ROBERTAS = "roberta", "xlm-roberta"


class BERT(Model):
    """The model types "bert", "roberta", "xlm-roberta" and "distilbert".

    Call it as `(ids, mask=None, token_types=None)`, with arrays of (batch, length). The head decides what it
    gives: "sequence" (batch, classes), "token" (batch, length, classes), "span" the logits of an answer's
    start and end as (batch, length, 2), "language" those of each token, and None the last hidden states.
    """

    HEADS = {
        "ForSequenceClassification": "sequence",
        "ForTokenClassification": "token",
        "ForQuestionAnswering": "span",
        "ForMaskedLM": "language",
        "Model": None,
    }
    DEFAULTS = dict(
        vocab_size=30522,
        hidden_size=768,
        intermediate_size=3072,
        num_hidden_layers=12,
        num_attention_heads=12,
        max_position_embeddings=512,
        type_vocab_size=2,
        hidden_act="gelu",
        hidden_dropout_prob=0.1,
        attention_probs_dropout_prob=0.1,
        layer_norm_eps=1e-12,
        tie_word_embeddings=True,
    )

    def __init__(self, config: Mapping[str, Any], head: str | None = None) -> None:
        super().__init__(config, head)
        self._is_roberta = config.get("model_type") in _ROBERTAS
        self._is_distilled = config.get("model_type") == "distilbert"
        c = self._settings()
        c.only(position_embedding_type="absolute")
        c.only(is_decoder=False, is_causal=False, add_cross_attention=False)
        width, dropouts = c.hidden_size, (c.hidden_dropout_prob, c.attention_probs_dropout_prob)
        self._pad = c.pad_token_id
        self.tokens, self.positions = Table(c.vocab_size, width), Table(c.max_position_embeddings, width)
        self.token_types = None if self._is_distilled else Table(c.type_vocab_size, width)
        self.norm = nn.LayerNorm(epsilon=c.layer_norm_eps, in_channels=width)
        self.dropout = nn.Dropout(c.hidden_dropout_prob)
        self.layers = nn.HybridSequential()
        for _ in range(c.num_hidden_layers):
            sizes, activation = (
                (width, c.intermediate_size, c.num_attention_heads),
                c.new_activation("hidden_act"),
            )
            self.layers.add(
                nn.TransformerEncoderLayer(*sizes, *dropouts, activation, epsilon=c.layer_norm_eps)
            )
        if head == "language":
            self.transform = dense(width, width)
            self.activation = nn.GELU() if self._is_roberta else c.new_activation("hidden_act")
            self.output_norm = nn.LayerNorm(epsilon=c.layer_norm_eps, in_channels=width)
            self.output = to_vocabulary(self.tokens, c.tie_word_embeddings, bias=True)
        elif head is not None:
            if head == "sequence":
                self.pooler = dense(width, width, activation="relu" if self._is_distilled else "tanh")
            self.output_dropout = nn.Dropout(
                dropouts[0] if c.classifier_dropout is None else c.classifier_dropout
            )
            self.output = dense(width, 2 if head == "span" else len(self.labels))

    def forward(self, ids: Any, mask: Any = None, token_types: Any = None) -> Any:
        if self._is_roberta:  # It counts from after the padding's id, and skips padding.
            is_token = (ids != self._pad).astype("int64")
            positions = np.cumsum(is_token, axis=1) * is_token + self._pad
        else:
            positions = np.arange(ids.shape[1], dtype="int64")
        x = self.tokens(ids) + self.positions(positions)
        if self.token_types is not None:
            x = x + self.token_types(np.zeros(1, "int64") if token_types is None else token_types)
        elif token_types is not None:
            raise ValueError("DistilBERT has no token types")
        x = self.dropout(self.norm(x))
        for layer in self.layers:
            x = layer(x, mask)
        if self.head == "language":
            return self.output(self.output_norm(self.activation(self.transform(x))))
        if self.head == "sequence":
            x = self.pooler(self.output_dropout(x[:, 0]) if self._is_roberta else x[:, 0])
        return x if self.head is None else self.output(self.output_dropout(x))

    def _settings(self) -> Config:
        given, defaults = self.config, dict(self.DEFAULTS)
        if self._is_roberta:
            defaults.update(vocab_size=50265, pad_token_id=1)
        if self._is_distilled:
            dropout = given.get("seq_classif_dropout", 0.2) if self.head == "sequence" else None
            defaults.update(num_hidden_layers=6, classifier_dropout=dropout)
            own = {key: given[name] for key, name in _DISTILBERT_SETTINGS.items() if name in given}
            given = own | {key: x for key, x in given.items() if key not in _UNREAD_BY_DISTILBERT}
        return Config(given, defaults)

    def _published_names(self) -> Mapping[str, str]:
        own = 2 if self._is_distilled else int(self._is_roberta)
        # What differs is listed for BERT, RoBERTa and DistilBERT.
        in_layers = {
            "attention.query": ("attention.self.query", "attention.q_lin"),
            "attention.key": ("attention.self.key", "attention.k_lin"),
            "attention.value": ("attention.self.value", "attention.v_lin"),
            "attention.output": ("attention.output.dense", "attention.out_lin"),
            "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
            "expand": ("intermediate.dense", "ffn.lin1"),
            "contract": ("output.dense", "ffn.lin2"),
            "output_norm": ("output.LayerNorm", "output_layer_norm"),
        }
        in_heads = {
            "pooler": ("pooler.dense", "classifier.dense", "pre_classifier"),
            "transform": ("cls.predictions.transform.dense", "lm_head.dense", "vocab_transform"),
            "output_norm": ("cls.predictions.transform.LayerNorm", "lm_head.layer_norm", "vocab_layer_norm"),
        }
        if self.head == "language":
            in_heads["output"] = "cls.predictions.decoder", "lm_head.decoder", "vocab_projector"
            in_heads["output.bias"] = "cls.predictions.bias", "lm_head.bias", "vocab_projector.bias"
        elif self.head == "sequence":
            in_heads["output"] = "classifier", "classifier.out_proj", "classifier"
        layer = "transformer.layer.#" if self._is_distilled else "encoder.layer.#"
        return {
            "tokens": "embeddings.word_embeddings",
            "positions": "embeddings.position_embeddings",
            "token_types": "embeddings.token_type_embeddings",
            "norm": "embeddings.LayerNorm",
            **{f"layers.#.{key}": f"{layer}.{names[self._is_distilled]}" for key, names in in_layers.items()},
            "output": "qa_outputs" if self.head == "span" else "classifier",
            **{key: names[own] for key, names in in_heads.items()},
        }
