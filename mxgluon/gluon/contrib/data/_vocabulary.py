"""Numbers for the tokens of a text."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any


class Vocabulary:
    """Numbers tokens: `unknown_token` is 0, the reserved ones follow, and then those of `counter`.

    These are sorted by falling count, and then by themselves. Only the `most_freq_count` first are kept, and
    none that is rarer than `min_freq`.
    """

    def __init__(
        self,
        counter: Mapping[Any, int] | None = None,
        most_freq_count: int | None = None,
        min_freq: int = 1,
        unknown_token: Hashable = "<unk>",
        reserved_tokens: Sequence[Hashable] | None = None,
    ) -> None:
        special = [unknown_token, *(reserved_tokens or ())]
        if len(taken := set(special)) != len(special):
            raise ValueError(f"expected the unknown and the reserved tokens all to differ, but got {special}")
        if min_freq <= 0:
            raise ValueError(f"expected a positive `min_freq`, but got {min_freq}")
        if most_freq_count is not None and most_freq_count < 0:
            raise ValueError(f"expected a `most_freq_count` of zero or more, but got {most_freq_count}")
        if not isinstance(counter := {} if counter is None else counter, Mapping):
            raise TypeError(f"expected a Counter of tokens, but got {type(counter).__name__}")
        ranked = sorted((-n, token) for token, n in counter.items() if n >= min_freq and token not in taken)
        self.unknown_token = unknown_token
        self.reserved_tokens = None if reserved_tokens is None else list(reserved_tokens)
        self.idx_to_token = special + [token for _, token in ranked[:most_freq_count]]
        self.token_to_idx = {token: i for i, token in enumerate(self.idx_to_token)}

    def __len__(self) -> int:
        return len(self.idx_to_token)

    def to_indices(self, tokens: Any) -> Any:
        """The number of a token, or those of a list of tokens."""
        if isinstance(tokens, list):
            return [self.token_to_idx.get(token, 0) for token in tokens]
        return self.token_to_idx.get(tokens, 0)

    def to_tokens(self, indices: Any) -> Any:
        """The token of a number, or those of a list of numbers."""
        if isinstance(indices, list):
            return list(map(self.to_tokens, indices))
        if not 0 <= operator.index(indices) < len(self):
            raise ValueError(f"expected the number of one of {len(self)} tokens, but got {indices}")
        return self.idx_to_token[indices]
