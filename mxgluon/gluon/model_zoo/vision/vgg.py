"""The VGG networks, for images of 224 by 224 pixels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....initializer import Xavier
from ... import nn
from ._catalogue import model
from ._parts import Classifier, chain
from ._pretrained import finished

__all__ = [
    "VGG",
    "get_vgg",
    "vgg11",
    "vgg11_bn",
    "vgg13",
    "vgg13_bn",
    "vgg16",
    "vgg16_bn",
    "vgg19",
    "vgg19_bn",
]

# For each depth, the number of convolutions in each stage.
_DEPTHS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


class VGG(Classifier):
    """The network of "Very Deep Convolutional Networks for Large-Scale Image Recognition".

    Each stage has `layers` convolutions of `filters` channels.
    """

    def __init__(
        self,
        layers: Sequence[int],
        filters: Sequence[int],
        classes: int = 1000,
        batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        if len(layers) != len(filters):
            raise ValueError(f"expected {len(layers)} widths, one for each stage, but got {len(filters)}")
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = features = chain()
            for count, width in zip(layers, filters):
                for _ in range(count):
                    features.add(nn.Conv2D(width, 3, 1, 1, weight_initializer=Xavier("gaussian", "out", 2)))
                    features.add(*([nn.BatchNorm()] if batch_norm else []), nn.Activation("relu"))
                features.add(nn.MaxPool2D(2, 2))
            for _ in range(2):
                features.add(nn.Dense(4096, "relu", weight_initializer="normal"), nn.Dropout(0.5))
            self.output = nn.Dense(classes, weight_initializer="normal")


def get_vgg(
    num_layers: int,
    pretrained: bool | str = False,
    ctx: Any = None,
    root: Any = None,
    *,
    device: Any = None,
    **kwargs: Any,
) -> Any:
    """The VGG of this depth. It also takes `classes` and `batch_norm`."""
    if num_layers not in _DEPTHS:
        raise ValueError(f"expected a depth in {list(_DEPTHS)}, but got {num_layers}")
    name = f"vgg{num_layers}{'_bn' if kwargs.get('batch_norm') else ''}"
    return finished(
        VGG(_DEPTHS[num_layers], (64, 128, 256, 512, 512), **kwargs), name, pretrained, device or ctx, root
    )


vgg11, vgg13, vgg16, vgg19 = (model(f"vgg{n}", f"vgg{n}", get_vgg, n) for n in _DEPTHS)
vgg11_bn, vgg13_bn, vgg16_bn, vgg19_bn = (
    model(f"vgg{n}_bn", f"vgg{n}_bn", get_vgg, n, batch_norm=True) for n in _DEPTHS
)
