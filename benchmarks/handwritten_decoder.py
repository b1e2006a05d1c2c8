"""A Llama as a user would write it from `np`, without `MultiHeadAttention` or `npx.attention`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy

from mxgluon import gluon, np, npx
from mxgluon.gluon import nn


def _dense(inputs: int, outputs: int) -> nn.Dense:
    return nn.Dense(outputs, use_bias=False, flatten=False, in_units=inputs)


def _rotated(x: Any, cos: Any, sin: Any) -> Any:
    half = x.shape[-1] // 2
    return x * cos + np.concatenate([-x[..., half:], x[..., :half]], axis=-1) * sin


class Norm(nn.HybridBlock):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.gamma, self.eps = gluon.Parameter("gamma", shape=config["hidden_size"]), config["rms_norm_eps"]

    def forward(self, x: Any) -> Any:
        return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + self.eps) * self.gamma.data()


class Attention(nn.HybridBlock):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, self.heads = config["hidden_size"], config["num_attention_heads"]
        self.groups, self.size = config["num_key_value_heads"], width // self.heads
        self.query, self.output = _dense(width, width), _dense(width, width)
        self.key, self.value = (_dense(width, self.groups * self.size) for _ in range(2))

    def forward(self, x: Any, cos: Any, sin: Any, positions: Any, cache: Any) -> Any:
        batch, length, width = x.shape
        q, k, v = (
            layer(x).reshape(batch, length, -1, self.size).transpose(0, 2, 1, 3)
            for layer in (self.query, self.key, self.value)
        )
        cache[0][:, :, positions], cache[1][:, :, positions] = _rotated(k, cos, sin), v
        keys, values = (np.repeat(y, self.heads // self.groups, axis=1) for y in cache)
        scores = _rotated(q, cos, sin) @ keys.swapaxes(2, 3) * self.size**-0.5
        visible = np.arange(keys.shape[2]) <= positions[:, None]
        mixed = npx.softmax(np.where(visible, scores, -numpy.inf)) @ values
        return self.output(mixed.swapaxes(1, 2).reshape(batch, length, width))


class Layer(nn.HybridBlock):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, hidden = config["hidden_size"], config["intermediate_size"]
        self.attention_norm, self.attention, self.mlp_norm = Norm(config), Attention(config), Norm(config)
        self.gate, self.up, self.down = _dense(width, hidden), _dense(width, hidden), _dense(hidden, width)

    def forward(self, x: Any, *state: Any) -> Any:
        x = x + self.attention(self.attention_norm(x), *state)
        y = self.mlp_norm(x)
        gate = self.gate(y)
        return x + self.down(gate * npx.sigmoid(gate) * self.up(y))


class Decoder(nn.HybridBlock):
    """Its parameters have the names of the zoo's Llama, and its output is tied to its table."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.tokens, self.norm = nn.Embedding(config["vocab_size"], config["hidden_size"]), Norm(config)
        self.layers, self.base = nn.HybridSequential(), config["rope_theta"]
        self.layers.add(*(Layer(config) for _ in range(config["num_hidden_layers"])))

    def forward(self, ids: Any, positions: Any, caches: Any) -> Any:
        size = self.layers[0].attention.size
        angles = positions.astype("float32")[:, None] * self.base ** (np.arange(0, size, 2) / -size)
        angles = np.concatenate([angles, angles], axis=-1)
        x, cos, sin = self.tokens(ids), np.cos(angles), np.sin(angles)
        for layer, cache in zip(self.layers, caches):
            x = layer(x, cos, sin, positions, cache)
        return self.norm(x[:, -1]) @ self.tokens.weight.data().T

    def stream(self, prompts: Any, count: int) -> Iterator[Any]:
        (batch, length), first = prompts.shape, self.layers[0].attention
        shape = batch, first.groups, length + count, first.size
        caches = [[np.zeros(shape), np.zeros(shape)] for _ in self.layers]
        ids, positions = np.array(prompts, "int64"), np.arange(length, dtype="int64")
        for _ in range(count):
            ids, positions = self(ids, positions, caches).argmax(axis=1)[:, None], positions[-1:] + 1
            yield ids.asnumpy()[:, 0]
