"""PyTorch twins of the thin networks, on its own operators for shuffles, gates and activations."""

from __future__ import annotations

from functools import partial

import torch
from torch import nn
from torch.nn import functional

from benchmarks import thin_stages as stages
from benchmarks.thin_stages import rounded, units

relu, hard_swish, silu = (partial(layer, inplace=True) for layer in (nn.ReLU, nn.Hardswish, nn.SiLU))


def conv_norm(inputs, outputs, kernel=1, stride=1, *, groups=1, then=nn.Identity):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), then())


def depthwise(channels, kernel, stride=1, *, then=nn.Identity):
    return conv_norm(channels, channels, kernel, stride, groups=channels, then=then)


def pooled():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def shuffled(x, groups):
    # Its own operator keeps channels last, but has no translation to ONNX.
    if torch.onnx.is_in_onnx_export():
        return x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2)
    return functional.channel_shuffle(x, groups)


class Sum(nn.Module):
    def __init__(self, body, shortcut=()):
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), nn.Sequential(*shortcut)

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


class Excitation(nn.Module):
    def __init__(self, channels, squeezed, activation, gate):
        super().__init__()
        narrow, widen = nn.Conv2d(channels, squeezed, 1), nn.Conv2d(squeezed, channels, 1)
        self.weigh = nn.Sequential(nn.AdaptiveAvgPool2d(1), narrow, activation, widen, gate)

    def forward(self, x):
        return x * self.weigh(x)


class ShuffleUnitV1(nn.Module):
    def __init__(self, inputs, outputs, stride, *, first):
        super().__init__()
        self.groups, self.stride = stages.SHUFFLENET_V1_GROUPS, stride
        inner, added = outputs // 4, outputs - inputs if stride > 1 else outputs
        self.narrow = conv_norm(inputs, inner, groups=1 if first else self.groups, then=relu)
        self.widen = nn.Sequential(depthwise(inner, 3, stride), conv_norm(inner, added, groups=self.groups))
        self.pool = nn.AvgPool2d(3, 2, 1)

    def forward(self, x):
        y = self.widen(shuffled(self.narrow(x), self.groups))
        return (torch.cat([self.pool(x), y], 1) if self.stride > 1 else x + y).relu_()


def shufflenet_v1():
    body = [ShuffleUnitV1(*unit, first=not i) for i, unit in enumerate(units(24, stages.SHUFFLENET_V1))]
    stem = conv_norm(3, 24, 3, 2, then=relu), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, *body, pooled(), nn.Linear(960, 1000))


class ShuffleUnitV2(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        half, self.left = outputs // 2, None
        if stride > 1:
            self.left = nn.Sequential(depthwise(inputs, 3, stride), conv_norm(inputs, half, then=relu))
        self.right = nn.Sequential(
            conv_norm(inputs if stride > 1 else half, half, then=relu),
            depthwise(half, 3, stride),
            conv_norm(half, half, then=relu),
        )

    def forward(self, x):
        left, right = x.chunk(2, 1) if self.left is None else (self.left(x), x)
        return shuffled(torch.cat([left, self.right(right)], 1), 2)


def shufflenet_v2():
    body = [ShuffleUnitV2(*unit) for unit in units(24, stages.SHUFFLENET_V2)]
    stem = conv_norm(3, 24, 3, 2, then=relu), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, *body, conv_norm(464, 1024, then=relu), pooled(), nn.Linear(1024, 1000))


class Ghost(nn.Module):
    def __init__(self, inputs, outputs, then=nn.Identity):
        super().__init__()
        self.primary = conv_norm(inputs, outputs // 2, then=then)
        self.cheap = depthwise(outputs // 2, 3, then=then)

    def forward(self, x):
        y = self.primary(x)
        return torch.cat([y, self.cheap(y)], 1)


def ghost_unit(inputs, outputs, stride, kernel, inner, excited):
    body = [Ghost(inputs, inner, relu)]
    if stride > 1:
        body.append(depthwise(inner, kernel, stride))
    if excited:
        body.append(Excitation(inner, rounded(inner / 4, 4), relu(), nn.Hardsigmoid()))
    body.append(Ghost(inner, outputs))
    if inputs == outputs:
        return Sum(body)
    return Sum(body, [depthwise(inputs, kernel, stride), conv_norm(inputs, outputs)])


def ghostnet():
    body = [ghost_unit(*unit) for unit in units(16, stages.GHOSTNET)]
    head = conv_norm(160, 960, then=relu), nn.AdaptiveAvgPool2d(1), nn.Conv2d(960, 1280, 1), relu()
    return nn.Sequential(conv_norm(3, 16, 3, 2, then=relu), *body, *head, nn.Flatten(), nn.Linear(1280, 1000))


def inverted(inputs, outputs, stride, kernel, inner, activation, excitation):
    body = [conv_norm(inputs, inner, then=activation)] if inner != inputs else []
    body += [depthwise(inner, kernel, stride, then=activation), *excitation, conv_norm(inner, outputs)]
    return Sum(body) if stride == 1 and inputs == outputs else nn.Sequential(*body)


def mobilenet_v3():
    layers = [conv_norm(3, 16, 3, 2, then=hard_swish)]
    for *sizes, inner, excited, hard in units(16, stages.MOBILENET_V3_LARGE):
        excitation = [Excitation(inner, rounded(inner / 4, 8), relu(), nn.Hardsigmoid())] if excited else []
        layers.append(inverted(*sizes, inner, hard_swish if hard else relu, excitation))
    layers += [conv_norm(160, 960, then=hard_swish), pooled(), nn.Linear(960, 1280), hard_swish()]
    return nn.Sequential(*layers, nn.Linear(1280, 1000))


def efficientnet():
    layers = [conv_norm(3, 32, 3, 2, then=silu)]
    for inputs, *sizes, factor in units(32, stages.EFFICIENTNET_B0):
        excitation = Excitation(inputs * factor, inputs // 4, silu(), nn.Sigmoid())
        layers.append(inverted(inputs, *sizes, inputs * factor, silu, [excitation]))
    return nn.Sequential(*layers, conv_norm(320, 1280, then=silu), pooled(), nn.Linear(1280, 1000))


class ChannelNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNextUnit(nn.Module):
    def __init__(self, width):
        super().__init__()
        # As after training. At its initial 1e-6 it would hide the unit from the check of outputs.
        self.scale = nn.Parameter(torch.empty(width).uniform_(0.2, 0.8))
        self.mix = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width, 1e-6), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        return x + (self.mlp(self.mix(x).permute(0, 2, 3, 1)) * self.scale).permute(0, 3, 1, 2)


def convnext():
    layers = [nn.Conv2d(3, 96, 4, 4), ChannelNorm(96, 1e-6)]
    for inputs, width, stride in units(96, stages.CONVNEXT_TINY):
        if stride > 1:
            layers += [ChannelNorm(inputs, 1e-6), nn.Conv2d(inputs, width, stride, stride)]
        layers.append(ConvNextUnit(width))
    return nn.Sequential(*layers, pooled(), nn.LayerNorm(768, 1e-6), nn.Linear(768, 1000))


MODELS = {
    "shufflenetv1": shufflenet_v1,
    "shufflenetv2": shufflenet_v2,
    "ghostnet": ghostnet,
    "mobilenetv3": mobilenet_v3,
    "efficientnet": efficientnet,
    "convnext": convnext,
}
