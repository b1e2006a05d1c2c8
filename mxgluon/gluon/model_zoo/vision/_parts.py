"""What the models are put together with."""

from __future__ import annotations

from typing import Any

from ... import nn


def chain(*layers: nn.HybridBlock, prefix: str = "") -> nn.HybridSequential:
    """The layers, one after another."""
    block = nn.HybridSequential(prefix=prefix)
    block.add(*layers)
    return block


def side_by_side(*branches: nn.HybridBlock, prefix: str = "") -> nn.HybridConcatenate:
    """The branches on one input, with their channels joined."""
    block = nn.HybridConcatenate(1, prefix=prefix)
    block.add(*branches)
    return block


class Classifier(nn.HybridBlock):
    """A network in two halves, so that `features` can serve another task."""

    features: Any
    output: Any

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))
