"""MXNet 1.x's place and names for these layers of `gluon.nn`."""

from __future__ import annotations

from typing import Any

from ..nn import (
    Concatenate,
    Embedding,
    HybridConcatenate,
    Identity,
    PixelShuffle1D,
    PixelShuffle2D,
    PixelShuffle3D,
    SyncBatchNorm,
)

__all__ = [
    "Concurrent",
    "HybridConcurrent",
    "Identity",
    "PixelShuffle1D",
    "PixelShuffle2D",
    "PixelShuffle3D",
    "SparseEmbedding",
    "SyncBatchNorm",
]


# Subclasses, since a block's automatic name is that of its class.
class Concurrent(Concatenate):
    """Gives the input to each block, and joins their results along `axis`."""


class HybridConcurrent(HybridConcatenate):
    """Gives the input to each hybrid block, and joins their results along `axis`."""


class SparseEmbedding(Embedding):
    """An `Embedding` with `sparse_grad`."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_dim, output_dim, dtype, weight_initializer, True, **kwargs)
