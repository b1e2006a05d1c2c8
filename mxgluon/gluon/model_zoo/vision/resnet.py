"""Residual networks: version 1 activates after each sum, and version 2 before each convolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import nn
from ._catalogue import MODELS, model
from ._parts import Classifier, chain
from ._pretrained import finished

__all__ = [
    "BasicBlockV1",
    "BasicBlockV2",
    "BottleneckV1",
    "BottleneckV1b",
    "BottleneckV2",
    "ResNetV1",
    "ResNetV2",
    "get_resnet",
    "resnet18_v1",
    "resnet18_v2",
    "resnet34_v1",
    "resnet34_v2",
    "resnet50_v1",
    "resnet50_v1b",
    "resnet50_v2",
    "resnet101_v1",
    "resnet101_v2",
    "resnet152_v1",
    "resnet152_v2",
]

# For each depth: whether its units are bottlenecks, and how many each stage has.
_DEPTHS = {
    18: (False, (2, 2, 2, 2)),
    34: (False, (3, 4, 6, 3)),
    50: (True, (3, 4, 6, 3)),
    101: (True, (3, 4, 23, 3)),
    152: (True, (3, 8, 36, 3)),
}


def _conv(
    channels: int, size: int, stride: int = 1, in_channels: int = 0, use_bias: bool = False
) -> nn.Conv2D:
    return nn.Conv2D(channels, size, stride, size // 2, use_bias=use_bias, in_channels=in_channels)


class _UnitV1(nn.HybridBlock):
    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        """With `downsample` the shortcut is a 1x1 convolution, and otherwise the input itself."""
        super().__init__(**kwargs)
        layers = [
            layer
            for i, conv in enumerate(self._convolutions(channels, stride, in_channels))
            for layer in (*([nn.Activation("relu")] if i else []), conv, nn.BatchNorm())
        ]
        self.body = chain(*layers)
        self.downsample = (
            chain(_conv(channels, 1, stride, in_channels), nn.BatchNorm()) if downsample else None
        )

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Conv2D]:
        raise NotImplementedError

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Activation(
            self.body(x) + (x if self.downsample is None else self.downsample(x)), act_type="relu"
        )


class BasicBlockV1(_UnitV1):
    """Two 3x3 convolutions and a shortcut."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Conv2D]:
        return [_conv(channels, 3, stride, in_channels), _conv(channels, 3, 1, channels)]


class BottleneckV1(_UnitV1):
    """A 3x3 convolution between two of 1x1, the first of which strides, and a shortcut."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Conv2D]:
        narrow = channels // 4
        return [
            _conv(narrow, 1, stride, use_bias=True),
            _conv(narrow, 3, 1, narrow),
            _conv(channels, 1, use_bias=True),
        ]


class BottleneckV1b(_UnitV1):
    """`BottleneckV1` as PyTorch has it: the 3x3 convolution strides, and none has a bias."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Conv2D]:
        narrow = channels // 4
        return [_conv(narrow, 1), _conv(narrow, 3, stride, narrow), _conv(channels, 1)]


class _UnitV2(nn.HybridBlock):
    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        """With `downsample` the shortcut is a 1x1 convolution, and otherwise the input itself."""
        super().__init__(**kwargs)
        convolutions = self._convolutions(channels, stride, in_channels)
        self._depth = len(convolutions)
        for number, conv in enumerate(convolutions, 1):
            setattr(self, f"bn{number}", nn.BatchNorm())
            setattr(self, f"conv{number}", conv)
        self.downsample = _conv(channels, 1, stride, in_channels) if downsample else None

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Conv2D]:
        raise NotImplementedError

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        shortcut = x
        for number in range(1, self._depth + 1):
            x = F.Activation(getattr(self, f"bn{number}")(x), act_type="relu")
            if number == 1 and self.downsample is not None:
                shortcut = self.downsample(x)
            x = getattr(self, f"conv{number}")(x)
        return x + shortcut


class BasicBlockV2(_UnitV2):
    """Two 3x3 convolutions and a shortcut."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Conv2D]:
        return [_conv(channels, 3, stride, in_channels), _conv(channels, 3, 1, channels)]


class BottleneckV2(_UnitV2):
    """A 3x3 convolution, which strides, between two of 1x1, and a shortcut."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Conv2D]:
        narrow = channels // 4
        return [_conv(narrow, 1), _conv(narrow, 3, stride, narrow), _conv(channels, 1)]


class _ResNet(Classifier):
    _activates_first: bool

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        """Stages of `layers` units of the class `block`.

        `channels` gives the stem's width, and then each stage's. With `thumbnail` the stem is one 3x3
        convolution, which suits small images.
        """
        if len(channels) != len(layers) + 1:
            raise ValueError(
                f"expected {len(layers) + 1} widths for {len(layers)} stages, but got {len(channels)}"
            )
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = features = chain()
            if self._activates_first:
                features.add(nn.BatchNorm(scale=False, center=False))
            if thumbnail:
                features.add(_conv(channels[0], 3))
            else:
                features.add(
                    _conv(channels[0], 7, 2), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(3, 2, 1)
                )
            for number, (units, before, width) in enumerate(zip(layers, channels, channels[1:]), 1):
                stage, stride = chain(prefix=f"stage{number}_"), min(number, 2)
                with stage.name_scope():
                    stage.add(
                        block(width, stride, width != before or stride > 1, in_channels=before, prefix="")
                    )
                    stage.add(
                        *(block(width, 1, False, in_channels=width, prefix="") for _ in range(units - 1))
                    )
                features.add(stage)
            if self._activates_first:
                features.add(nn.BatchNorm(), nn.Activation("relu"), nn.GlobalAvgPool2D(), nn.Flatten())
            else:
                features.add(nn.GlobalAvgPool2D())
            self.output = nn.Dense(classes, in_units=channels[-1])


class ResNetV1(_ResNet):
    """The network of "Deep Residual Learning for Image Recognition"."""

    _activates_first = False


class ResNetV2(_ResNet):
    """The network of "Identity Mappings in Deep Residual Networks"."""

    _activates_first = True


_VERSIONS = {1: (ResNetV1, BasicBlockV1, BottleneckV1), 2: (ResNetV2, BasicBlockV2, BottleneckV2)}


def get_resnet(
    version: int,
    num_layers: int,
    pretrained: bool | str = False,
    ctx: Any = None,
    root: Any = None,
    *,
    device: Any = None,
    **kwargs: Any,
) -> Any:
    """The ResNet of this version and depth. It also takes `classes` and `thumbnail`."""
    if version not in _VERSIONS or num_layers not in _DEPTHS:
        raise ValueError(
            f"expected version 1 or 2 and a depth in {list(_DEPTHS)}, but got {version} and {num_layers}"
        )
    (network, basic, bottleneck), (narrows, layers) = _VERSIONS[version], _DEPTHS[num_layers]
    channels = [64, *(width * (4 if narrows else 1) for width in (64, 128, 256, 512))]
    net = network(bottleneck if narrows else basic, layers, channels, **kwargs)
    return finished(net, f"resnet{num_layers}_v{version}", pretrained, device or ctx, root)


def resnet50_v1b(
    pretrained: bool | str = False, ctx: Any = None, root: Any = None, *, device: Any = None, **kwargs: Any
) -> Any:
    """The ResNet-50 of PyTorch and timm, for `pretrained="timm/resnet50.a1_in1k"`. See `BottleneckV1b`."""
    net = ResNetV1(BottleneckV1b, _DEPTHS[50][1], (64, 256, 512, 1024, 2048), **kwargs)
    return finished(net, "resnet50_v1b", pretrained, device or ctx, root)


def _listed(version: int) -> list[Any]:
    return [model(name := f"resnet{depth}_v{version}", name, get_resnet, version, depth) for depth in _DEPTHS]


resnet18_v1, resnet34_v1, resnet50_v1, resnet101_v1, resnet152_v1 = _listed(1)
resnet18_v2, resnet34_v2, resnet50_v2, resnet101_v2, resnet152_v2 = _listed(2)
MODELS["resnet50_v1b"] = resnet50_v1b
