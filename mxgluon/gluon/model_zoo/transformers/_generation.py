"""A decoder's call, its cache, and generating tokens with them."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy

from .... import autograd
from .... import numpy as np
from ...._core.engine import from_numpy, to_numpy
from ._config import unsupported
from ._parts import Model
from ._sampling import Sampler

_LEAST_CAPACITY = 256


def _id_list(given: Any) -> list[int]:
    if given is None:
        return []
    is_several = isinstance(given, Iterable) and not hasattr(given, "shape")
    ids = numpy.array([to_numpy(x) for x in (given if is_several else [given])]).ravel()
    if ids.dtype.kind not in "iuf":
        raise ValueError(f"expected the ids of the tokens at which to stop, but got {given!r}")
    return [int(x) for x in ids]


class Decoder(Model):
    """A model of the next token. A subclass has `embed`, `tokens`, `layers`, `norm` and `output`.

    `stop` lists the ids that end a text, and `pad_id` fills a row after that.
    """

    tokens: Any
    layers: Any
    norm: Any
    output: Any
    max_length: int | None = None  # if there are only so many positions

    def __init__(self, config: Mapping[str, Any], head: str | None) -> None:
        super().__init__(config, head)
        settings = self._settings()
        settings.only(is_causal=True)
        for key in "sliding_window", "attention_chunk_size":
            if (size := getattr(settings, key)) and size < (settings.max_position_embeddings or numpy.inf):
                raise unsupported(key, size, [None])
        self.stop, self.pad_id = _id_list(settings.eos_token_id), settings.pad_token_id

    def embed(self, ids: Any, positions: Any) -> Any:
        """The input of the first layer."""
        raise NotImplementedError

    def forward(
        self, ids: Any, mask: Any = None, positions: Any = None, cache: Any = None, last: Any = None
    ) -> Any:
        """The logits of the token after each of `ids` (batch, length), or with no head the hidden states.

        `mask` is zero at padding. `positions` is (length,) or (batch, length), and counts from 0 by default.
        A `cache` from `new_cache` is written at those positions, and a mask is then (batch, capacity). With
        `last`, one index for each row, the result is only for that token, and has a length of 1.
        """
        if positions is None:
            positions = np.arange(ids.shape[1], dtype="int64")
        if cache is not None and any(x.shape != cache[0][0].shape for pair in cache for x in pair):
            raise ValueError("expected keys and values of one shape in all layers of the cache")
        x = self.embed(ids, positions)
        for i, layer in enumerate(self.layers):
            x = layer(x, mask, positions, None if cache is None else cache[i])
        if last is not None:
            x = x[np.arange(x.shape[0], dtype="int64"), last][:, None]
        return self.norm(x) if self.output is None else self.output(self.norm(x))

    def new_cache(self, batch_size: int, capacity: int) -> list[list[Any]]:
        """Empty keys and values for each layer."""
        return [layer.attention.new_cache(batch_size, capacity) for layer in self.layers]

    def generate(
        self,
        ids: Any,
        max_new_tokens: int = 20,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        stop: int | Iterable[int] | None = None,
        mask: Any = None,
    ) -> Any:
        """The prompt `ids`, of (batch, length) or (length,), followed by up to `max_new_tokens` new ids.

        At the `temperature` 0 each is the likeliest. Otherwise it is drawn from the `top_k` likeliest, and
        of those from the fewest whose probability reaches `top_p`. A row ends with one of the ids in `stop`:
        by default the configuration's, and `()` for none. It is then filled with `pad_id` until all have
        ended. `mask` is zero at the prompts' padding, which may be on either side.
        """
        prompt = to_numpy(ids)
        new = self._steps(prompt, max_new_tokens, Sampler(temperature, top_k, top_p), stop, mask)
        whole = numpy.column_stack([numpy.atleast_2d(prompt), *new]).reshape(*prompt.shape[:-1], -1)
        return self._array(whole, "int32" if prompt.dtype == "int32" else "int64")

    def stream(
        self,
        ids: Any,
        max_new_tokens: int = 20,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        stop: int | Iterable[int] | None = None,
        mask: Any = None,
    ) -> Iterator[Any]:
        """`generate`, which yields the new ids as they come: an int, or for a batch an array of (batch,)."""
        prompt = to_numpy(ids)
        new = self._steps(prompt, max_new_tokens, Sampler(temperature, top_k, top_p), stop, mask)
        return (int(x[0]) if prompt.ndim == 1 else self._array(x) for x in new)

    def _array(self, values: Any, dtype: str = "int64") -> Any:
        return from_numpy(np.ndarray, values.astype(dtype), self.tokens.weight.list_ctx()[0])

    def _steps(self, prompt: Any, count: int, sampler: Sampler, stop: Any, mask: Any) -> Iterator[Any]:
        """Checks the request now, and not when the first token is asked for."""
        if self.output is None:
            raise ValueError(f'this {type(self).__name__} has no head; load it with head="language"')
        if not isinstance(count, numbers.Integral) or count < 0:
            raise ValueError(f"expected 0 or more as max_new_tokens, but got {count!r}")
        if prompt.ndim not in (1, 2) or not prompt.size or prompt.dtype.kind not in "iuf":
            raise ValueError(f"expected ids of (batch, length), but got {prompt.dtype} of {prompt.shape}")
        is_token = numpy.ones(prompt.shape, bool) if mask is None else to_numpy(mask) != 0
        if is_token.shape != prompt.shape or not is_token.any(axis=-1).all():
            raise ValueError(f"expected a mask of {prompt.shape} with a token in each row, but got {mask}")
        prompt, is_token = numpy.atleast_2d(numpy.where(is_token, prompt, 0), is_token)
        lengths, vocabulary = is_token.sum(axis=1), self.tokens.weight.shape[0]
        if (wrong := prompt[(prompt < 0) | (prompt >= vocabulary) | (prompt % 1 != 0)]).size:
            raise ValueError(f"expected ids from 0 to {vocabulary - 1}, but got {wrong[0]}")
        if self.max_length is not None and lengths.max() + count - 1 > self.max_length:
            raise ValueError(
                f"the model has {self.max_length} positions, too few for a prompt of {lengths.max()} "
                f"and max_new_tokens={count}"
            )
        # With the padding at the end, new tokens overwrite it in the cache before any query sees it.
        packed = numpy.take_along_axis(prompt, numpy.argsort(~is_token, axis=1, kind="stable"), axis=1)
        ends = self.stop if stop is None else _id_list(stop)
        return self._decode(packed[:, : lengths.max()], lengths, count, sampler, ends)

    def _decode(self, ids: Any, lengths: Any, count: int, sampler: Sampler, stop: list[int]) -> Iterator[Any]:
        batch, longest = ids.shape
        positions = numpy.tile(numpy.arange(longest), (batch, 1))
        tokens, places, last = (self._array(x) for x in (ids, positions, lengths - 1))
        cache, capacity, ended = None, 0, numpy.zeros(batch, bool)
        pad = next((x for x in (self.pad_id, *stop) if x is not None and x >= 0), 0)
        for step in range(count):
            if longest + step > capacity:  # It doubles, so memory follows the text, and few plans serve.
                capacity = max(1 << (longest + step).bit_length(), _LEAST_CAPACITY)
                capacity = min(capacity, -(-(longest + count) // 32) * 32)
                cache = self._larger(cache, batch, capacity)
            with autograd.pause(train_mode=False):
                logits = self(tokens, None, places, cache, last)
            chosen = sampler(logits.asnumpy()[:, 0].astype("float32", copy=False))
            yield numpy.where(ended, pad, chosen)
            if stop and (ended := ended | (chosen[:, None] == stop).any(axis=1)).all():
                return
            if step == 0:
                tokens, places, last = (self._array(numpy.zeros(x)) for x in ((batch, 1), (batch, 1), batch))
            for array, values in (tokens, chosen), (places, lengths + step):
                array._upload(values.astype("int64").view("uint8"))

    def _larger(self, old: Any, batch: int, capacity: int) -> Any:
        cache = self.new_cache(batch, capacity)
        for pair, old_pair in zip(cache, old or ()):
            for array, filled in zip(pair, old_pair):
                array[:, :, : filled.shape[2]] = filled
        return cache
