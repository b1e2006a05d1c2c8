"""MobileNets, which are built of depthwise convolutions. `multiplier` scales their widths."""

from __future__ import annotations

from typing import Any

from ... import nn
from ._catalogue import model
from ._parts import Classifier
from ._pretrained import finished

__all__ = [
    "MobileNet",
    "MobileNetV2",
    "get_mobilenet",
    "get_mobilenet_v2",
    "mobilenet0_5",
    "mobilenet0_25",
    "mobilenet0_75",
    "mobilenet1_0",
    "mobilenet_v2_0_5",
    "mobilenet_v2_0_25",
    "mobilenet_v2_0_75",
    "mobilenet_v2_1_0",
]

# For each stage: its width, its number of units, and the stride of the first.
_STAGES_V1 = (64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)
_STAGES_V2 = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)


class RELU6(nn.HybridBlock):
    """A ReLU that stops at 6."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.clip(x, 0, 6, name="relu6")


def _normed(channels: int, size: int = 1, stride: int = 1, groups: int = 1) -> tuple[nn.HybridBlock, ...]:
    return nn.Conv2D(channels, size, stride, size // 2, groups=groups, use_bias=False), nn.BatchNorm()


def _units(stages: Any, multiplier: float) -> list[tuple[int, int, int]]:
    """The input width, output width and stride of each unit."""
    units = [
        (int(width * multiplier), 1 if i else stride) for width, count, stride in stages for i in range(count)
    ]
    inputs = [int(32 * multiplier), *(width for width, _ in units)]
    return [(before, *unit) for before, unit in zip(inputs, units)]


class LinearBottleneck(nn.HybridBlock):
    """Widens `t` times, convolves each channel, and narrows again; with a shortcut, if the shape stays."""

    def __init__(self, in_channels: int, channels: int, t: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.use_shortcut = stride == 1 and in_channels == channels
        wide = in_channels * t
        with self.name_scope():
            self.out = nn.HybridSequential()
            self.out.add(
                *_normed(wide), RELU6(), *_normed(wide, 3, stride, wide), RELU6(), *_normed(channels)
            )

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.out(x) + x if self.use_shortcut else self.out(x)


class MobileNet(Classifier):
    """The network of "MobileNets: Efficient Convolutional Neural Networks for Mobile Vision Applications"."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = features = nn.HybridSequential(prefix="")
            features.add(*_normed(int(32 * multiplier), 3, 2), nn.Activation("relu"))
            for before, width, stride in _units(_STAGES_V1, multiplier):
                features.add(*_normed(before, 3, stride, before), nn.Activation("relu"))
                features.add(*_normed(width), nn.Activation("relu"))
            features.add(nn.GlobalAvgPool2D(), nn.Flatten())
            self.output = nn.Dense(classes)


class MobileNetV2(Classifier):
    """The network of "MobileNetV2: Inverted Residuals and Linear Bottlenecks"."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = features = nn.HybridSequential(prefix="features_")
            self.output = nn.HybridSequential(prefix="output_")
        with features.name_scope():
            features.add(*_normed(int(32 * multiplier), 3, 2), RELU6())
            for i, (before, width, stride) in enumerate(_units(_STAGES_V2, multiplier)):
                features.add(LinearBottleneck(before, width, 6 if i else 1, stride))
            features.add(*_normed(int(1280 * max(multiplier, 1))), RELU6(), nn.GlobalAvgPool2D())
        with self.output.name_scope():
            self.output.add(nn.Conv2D(classes, 1, use_bias=False, prefix="pred_"), nn.Flatten())


def get_mobilenet(
    multiplier: float,
    pretrained: bool | str = False,
    ctx: Any = None,
    root: Any = None,
    *,
    device: Any = None,
    **kwargs: Any,
) -> Any:
    """The first MobileNet, at this width. It also takes `classes`."""
    return finished(
        MobileNet(multiplier, **kwargs), f"mobilenet{float(multiplier)}", pretrained, device or ctx, root
    )


def get_mobilenet_v2(
    multiplier: float,
    pretrained: bool | str = False,
    ctx: Any = None,
    root: Any = None,
    *,
    device: Any = None,
    **kwargs: Any,
) -> Any:
    """MobileNetV2, at this width. It also takes `classes`."""
    return finished(
        MobileNetV2(multiplier, **kwargs), f"mobilenetv2_{float(multiplier)}", pretrained, device or ctx, root
    )


def _listed(name: str, function_name: str, build: Any) -> list[Any]:
    return [
        model(f"{name}{x}", f"{function_name}{x}".replace(".", "_"), build, x) for x in (1.0, 0.75, 0.5, 0.25)
    ]


mobilenet1_0, mobilenet0_75, mobilenet0_5, mobilenet0_25 = _listed("mobilenet", "mobilenet", get_mobilenet)
mobilenet_v2_1_0, mobilenet_v2_0_75, mobilenet_v2_0_5, mobilenet_v2_0_25 = _listed(
    "mobilenetv2_", "mobilenet_v2_", get_mobilenet_v2
)
