"""Inception v3, for images of 299 by 299 pixels."""

from __future__ import annotations

from typing import Any

from ... import nn
from ._catalogue import MODELS
from ._parts import Classifier, chain, side_by_side
from ._pretrained import finished

__all__ = ["Inception3", "inception_v3"]

Branches = list[nn.HybridBlock]


def _unpadded(channels: int, size: Any, stride: int = 1, padding: Any = 0) -> nn.HybridBlock:
    conv = nn.Conv2D(channels, size, stride, padding, use_bias=False)
    return chain(conv, nn.BatchNorm(epsilon=0.001), nn.Activation("relu"))


def _same(channels: int, height: int = 1, width: int | None = None) -> nn.HybridBlock:
    width = width or height
    return _unpadded(channels, (height, width), 1, (height // 2, width // 2))


def _pooled(channels: int) -> nn.HybridBlock:
    return chain(nn.AvgPool2D(3, 1, 1), _same(channels))


def _squares(pooled: int) -> Branches:
    return [
        chain(_same(64)),
        chain(_same(48), _same(64, 5)),
        chain(_same(64), _same(96, 3), _same(96, 3)),
        _pooled(pooled),
    ]


def _first_halving() -> Branches:
    return [
        chain(_unpadded(384, 3, 2)),
        chain(_same(64), _same(96, 3), _unpadded(96, 3, 2)),
        chain(nn.MaxPool2D(3, 2)),
    ]


def _strips(inner: int) -> Branches:
    return [
        chain(_same(192)),
        chain(_same(inner), _same(inner, 1, 7), _same(192, 7, 1)),
        chain(_same(inner), _same(inner, 7, 1), _same(inner, 1, 7), _same(inner, 7, 1), _same(192, 1, 7)),
        _pooled(192),
    ]


def _second_halving() -> Branches:
    return [
        chain(_same(192), _unpadded(320, 3, 2)),
        chain(_same(192), _same(192, 1, 7), _same(192, 7, 1), _unpadded(192, 3, 2)),
        chain(nn.MaxPool2D(3, 2)),
    ]


def _forks() -> Branches:
    def forked(*stem: nn.HybridBlock) -> nn.HybridBlock:
        return chain(chain(*stem), side_by_side(chain(_same(384, 1, 3)), chain(_same(384, 3, 1))))

    return [chain(_same(320)), forked(_same(384)), forked(_same(448), _same(384, 3)), _pooled(192)]


_MODULES: dict[str, tuple[Any, ...]] = {
    "A1": (_squares, 32),
    "A2": (_squares, 64),
    "A3": (_squares, 64),
    "B": (_first_halving,),
    "C1": (_strips, 128),
    "C2": (_strips, 160),
    "C3": (_strips, 160),
    "C4": (_strips, 192),
    "D": (_second_halving,),
    "E1": (_forks,),
    "E2": (_forks,),
}


class Inception3(Classifier):
    """The network of "Rethinking the Inception Architecture for Computer Vision", with no auxiliary head."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = features = chain(_unpadded(32, 3, 2), _unpadded(32, 3), _same(64, 3))
            features.add(nn.MaxPool2D(3, 2), _same(80), _unpadded(192, 3), nn.MaxPool2D(3, 2))
            for name, (branches, *settings) in _MODULES.items():
                features.add(module := side_by_side(prefix=f"{name}_"))
                with module.name_scope():
                    module.add(*branches(*settings))
            features.add(nn.AvgPool2D(8), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def inception_v3(
    pretrained: bool | str = False, ctx: Any = None, root: Any = None, *, device: Any = None, **kwargs: Any
) -> Any:
    """Inception v3. It also takes `classes`."""
    return finished(Inception3(**kwargs), "inceptionv3", pretrained, device or ctx, root)


MODELS["inceptionv3"] = inception_v3
