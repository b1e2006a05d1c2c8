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
    """Gives the same input to each of its blocks, and joins their results. This is `nn.Concatenate`.

    Args:
        axis: The axis along which the results are joined.
        prefix: As for `Block`.
        params: As for `Block`.
    """


class HybridConcurrent(HybridConcatenate):
    """Gives the same input to each of its blocks, and joins their results. This is `nn.HybridConcatenate`.

    Args:
        axis: The axis along which the results are joined.
        prefix: As for `Block`.
        params: As for `Block`.
    """


class SparseEmbedding(Embedding):
    """An `Embedding` with `sparse_grad=True`, whose gradient holds only the rows that were looked up.

    Args:
        input_dim: The number of rows in the table.
        output_dim: The length of each row.
        dtype: The element type of the table.
        weight_initializer: The initializer of the table, or its name. None takes the one given to
            `initialize`.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        Indices of any shape give that shape with `output_dim` added at the end.
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_dim, output_dim, dtype, weight_initializer, True, **kwargs)
