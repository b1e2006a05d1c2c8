"""DenseNets, for images of 224 by 224 pixels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import nn
from ._catalogue import model
from ._parts import Classifier, chain, side_by_side
from ._pretrained import finished

__all__ = ["DenseNet", "densenet121", "densenet161", "densenet169", "densenet201", "get_densenet"]

# For each depth: the stem's width, the channels that a unit adds, and the number of units in each stage.
_DEPTHS = {
    121: (64, 32, (6, 12, 24, 16)),
    161: (96, 48, (6, 12, 36, 24)),
    169: (64, 32, (6, 12, 32, 32)),
    201: (64, 32, (6, 12, 48, 32)),
}


def _activated() -> tuple[nn.HybridBlock, ...]:
    return nn.BatchNorm(), nn.Activation("relu")


def _conv(channels: int, size: int, stride: int = 1) -> nn.HybridBlock:
    return nn.Conv2D(channels, size, stride, size // 2, use_bias=False)


def _unit(narrow: int, growth: int, dropout: float) -> nn.HybridBlock:
    body = chain(*_activated(), _conv(narrow, 1), *_activated(), _conv(growth, 3))
    if dropout:
        body.add(nn.Dropout(dropout))
    return side_by_side(nn.Identity(), body)


class DenseNet(Classifier):
    """The network of "Densely Connected Convolutional Networks".

    `block_config` counts the units of each stage. A unit narrows its input to `bn_size * growth_rate`
    channels, and adds `growth_rate` to it.
    """

    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            width = num_init_features
            self.features = features = chain(_conv(width, 7, 2), *_activated(), nn.MaxPool2D(3, 2, 1))
            for number, units in enumerate(block_config, 1):
                if number > 1:
                    width //= 2
                    features.add(chain(*_activated(), _conv(width, 1), nn.AvgPool2D(2, 2)))
                features.add(stage := chain(prefix=f"stage{number}_"))
                with stage.name_scope():
                    stage.add(*(_unit(bn_size * growth_rate, growth_rate, dropout) for _ in range(units)))
                width += units * growth_rate
            features.add(*_activated(), nn.AvgPool2D(7), nn.Flatten())
            self.output = nn.Dense(classes)


def get_densenet(
    num_layers: int,
    pretrained: bool | str = False,
    ctx: Any = None,
    root: Any = None,
    *,
    device: Any = None,
    **kwargs: Any,
) -> Any:
    """The DenseNet of this depth. It also takes `classes`, `bn_size` and `dropout`."""
    if num_layers not in _DEPTHS:
        raise ValueError(f"expected a depth in {list(_DEPTHS)}, but got {num_layers}")
    return finished(
        DenseNet(*_DEPTHS[num_layers], **kwargs), f"densenet{num_layers}", pretrained, device or ctx, root
    )


densenet121, densenet161, densenet169, densenet201 = (
    model(f"densenet{n}", f"densenet{n}", get_densenet, n) for n in _DEPTHS
)
