"""Sentences as numbers, in batches of similar length."""

from __future__ import annotations

import bisect
import itertools
import logging
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy

from .. import ndarray
from .._batches import DataBatch, DataDesc, WholeBatchIter
from .._core.ops.arguments import choice

__all__ = ["BucketSentenceIter", "encode_sentences"]


class UnknownWord(ValueError, AssertionError):
    """Code written for MXNet catches an AssertionError."""


def encode_sentences(
    sentences: Iterable[Iterable[Any]],
    vocab: dict[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: Any = "\n",
    start_label: int = 0,
    unknown_token: Any = None,
) -> tuple[list[list[int]], dict[Any, int]]:
    """The sentences with a number for each word, and the dict of those numbers.

    Without a `vocab`, new words are numbered from `start_label`, and `invalid_key` has `invalid_label`.
    A word that a given `vocab` lacks counts as `unknown_token`, and is an error without one.
    """
    numbers = {invalid_key: invalid_label} if vocab is None else vocab
    taken = {invalid_label, *numbers.values()}
    free = (n for n in itertools.count(start_label) if n not in taken)

    def number(word: Any) -> int:
        if word not in numbers and vocab is not None:
            if not unknown_token:
                raise UnknownWord(f"{word!r} is not in the vocabulary; see unknown_token")
            word = unknown_token
        return numbers[word] if word in numbers else numbers.setdefault(word, next(free))

    return [list(map(number, sentence)) for sentence in sentences], numbers


class BucketSentenceIter(WholeBatchIter):
    """Shuffled batches for a language model, in the `layout` "NT" or "TN". The labels are the next words.

    Each sentence is padded with `invalid_label` to the shortest of `buckets` that holds it, which is the
    batch's `bucket_key`; longer ones are left out. By default, each length that fills a batch is a bucket.
    """

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        super().__init__(batch_size)
        self.data_name, self.label_name, self.invalid_label = data_name, label_name, invalid_label
        self.dtype, self.layout = dtype, layout
        self.major_axis = choice("layout", layout[:2], {"NT": 0, "TN": 1})
        counts = Counter(map(len, sentences))
        lengths = sorted(buckets or (n for n, count in counts.items() if n and count >= batch_size))
        rows: dict[int, list[Any]] = {n: [] for n in lengths}
        for words in sentences:
            if (i := bisect.bisect_left(lengths, len(words))) < len(lengths):
                rows[lengths[i]].append([*words, *[invalid_label] * (lengths[i] - len(words))])
        self.buckets = [n for n in rows if rows[n]]
        if not self.buckets:
            raise ValueError(
                f"no sentence fits the buckets {lengths}; give `buckets`, or a smaller batch_size"
            )
        self.data = [numpy.array(rows[n], dtype) for n in self.buckets]
        if left_out := len(sentences) - sum(map(len, self.data)):
            logging.warning("%d sentences are longer than the largest bucket, and are left out.", left_out)
        self.idx = [
            (i, n * batch_size) for i, rows in enumerate(self.data) for n in range(len(rows) // batch_size)
        ]
        self.default_bucket_key = self.buckets[-1]
        self.provide_data, self.provide_label = self._described(self.default_bucket_key)
        self.reset()

    def _described(self, length: int) -> list[list[DataDesc]]:
        shape = (length, self.batch_size) if self.major_axis else (self.batch_size, length)
        return [[DataDesc(name, shape, layout=self.layout)] for name in (self.data_name, self.label_name)]

    def reset(self) -> None:
        """Shuffles the batches by Python's `random`, and each bucket's sentences by NumPy's."""
        self.curr_idx = 0
        random.shuffle(self.idx)
        for rows in self.data:
            numpy.random.shuffle(rows)

    def _advance(self) -> DataBatch | None:
        if self.curr_idx == len(self.idx):
            return None
        (bucket, start), self.curr_idx = self.idx[self.curr_idx], self.curr_idx + 1
        words, length = self.data[bucket][start : start + self.batch_size], self.buckets[bucket]
        following = numpy.pad(words[:, 1:], ((0, 0), (0, 1)), constant_values=self.invalid_label)
        data, label = (
            [ndarray.array(x.T if self.major_axis else x, dtype=x.dtype)] for x in (words, following)
        )
        return DataBatch(data, label, 0, None, length, *self._described(length))
