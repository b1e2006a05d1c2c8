"""SqueezeNets, for images of 224 by 224 pixels."""

from __future__ import annotations

from typing import Any

from ... import nn
from ._catalogue import model
from ._parts import Classifier, chain, side_by_side
from ._pretrained import finished

__all__ = ["SqueezeNet", "get_squeezenet", "squeezenet1_0", "squeezenet1_1"]

# For each version: the stem's width and kernel, and the narrow width of each unit between the poolings.
_VERSIONS = {
    "1.0": (96, 7, ((16, 16, 32), (32, 48, 48, 64), (64,))),
    "1.1": (64, 3, ((16, 16), (32, 32), (48, 48, 64, 64))),
}


def _conv(channels: int, size: int) -> nn.HybridBlock:
    return chain(nn.Conv2D(channels, size, padding=size // 2), nn.Activation("relu"))


def _fire(narrow: int) -> nn.HybridBlock:
    return chain(_conv(narrow, 1), side_by_side(_conv(4 * narrow, 1), _conv(4 * narrow, 3)))


class SqueezeNet(Classifier):
    """The network of "SqueezeNet: AlexNet-level accuracy with 50x fewer parameters", "1.0" or "1.1"."""

    def __init__(self, version: str, classes: int = 1000, **kwargs: Any) -> None:
        if version not in _VERSIONS:
            raise ValueError(f"expected a version in {list(_VERSIONS)}, but got {version!r}")
        super().__init__(**kwargs)
        width, size, stages = _VERSIONS[version]
        with self.name_scope():
            self.features = chain(nn.Conv2D(width, size, 2), nn.Activation("relu"))
            for stage in stages:
                self.features.add(nn.MaxPool2D(3, 2, ceil_mode=True), *map(_fire, stage))
            self.features.add(nn.Dropout(0.5))
            self.output = chain(nn.Conv2D(classes, 1), nn.Activation("relu"), nn.AvgPool2D(13), nn.Flatten())


def get_squeezenet(
    version: str,
    pretrained: bool | str = False,
    ctx: Any = None,
    root: Any = None,
    *,
    device: Any = None,
    **kwargs: Any,
) -> Any:
    """The SqueezeNet of this version. It also takes `classes`."""
    return finished(SqueezeNet(version, **kwargs), f"squeezenet{version}", pretrained, device or ctx, root)


squeezenet1_0, squeezenet1_1 = (
    model(f"squeezenet{x}", f"squeezenet{x}".replace(".", "_"), get_squeezenet, x) for x in _VERSIONS
)
