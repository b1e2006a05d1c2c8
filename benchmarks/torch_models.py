"""PyTorch twins of the Gluon models: the same layers, with their weights in the same order."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import nn
from torch.nn import functional

from benchmarks import thin_torch


def conv_norm(inputs, outputs, kernel, stride=1, *, groups=1, bias=False):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=bias)
    return [convolution, nn.BatchNorm2d(outputs)]


class Residual(nn.Module):
    def __init__(self, body, shortcut=(), *, relu):
        super().__init__()
        self.body = nn.Sequential(*body)
        self.shortcut = nn.Sequential(*shortcut)
        self.relu = relu

    def forward(self, x):
        y = self.body(x)
        y += self.shortcut(x)
        return y.relu_() if self.relu else y


def basic_block(inputs, outputs, stride):
    return [*conv_norm(inputs, outputs, 3, stride), nn.ReLU(True), *conv_norm(outputs, outputs, 3)]


def bottleneck(inputs, outputs, stride):
    # Unlike torchvision's, Gluon's strides in its first convolution and gives the 1x1 ones a bias.
    narrow = outputs // 4
    return [
        *conv_norm(inputs, narrow, 1, stride, bias=True),
        nn.ReLU(True),
        *conv_norm(narrow, narrow, 3),
        nn.ReLU(True),
        *conv_norm(narrow, outputs, 1, bias=True),
    ]


def resnet(body, depths, widths):
    layers = [*conv_norm(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for stage, (depth, width) in enumerate(zip(depths, widths)):
        for index in range(depth):
            stride = 2 if stage > 0 and index == 0 else 1
            shortcut = conv_norm(inputs, width, 1, stride) if inputs != width else ()
            layers.append(Residual(body(inputs, width, stride), shortcut, relu=True))
            inputs = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


def mobilenet_v2():
    layers = [*conv_norm(3, 32, 3, 2), nn.ReLU6(True)]
    inputs = 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for stage, (width, depth, stride) in enumerate(stages):
        for index in range(depth):
            # Gluon's keeps the first 1x1 convolution even where it does not widen.
            wide = inputs * (6 if stage > 0 else 1)
            body = [
                *conv_norm(inputs, wide, 1),
                nn.ReLU6(True),
                *conv_norm(wide, wide, 3, stride if index == 0 else 1, groups=wide),
                nn.ReLU6(True),
                *conv_norm(wide, width, 1),
            ]
            layers += [Residual(body, relu=False)] if index > 0 else body
            inputs = width
    layers += [*conv_norm(inputs, 1280, 1), nn.ReLU6(True), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Conv2d(1280, 1000, 1, bias=False), nn.Flatten())


class EncoderLayer(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.project = (nn.Linear(width, width) for _ in range(4))
        self.attention_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(4 * width, width)
        self.output_norm = nn.LayerNorm(width)

    def forward(self, x):
        query, key, value = (
            layer(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = functional.scaled_dot_product_attention(query, key, value)
        x = self.attention_norm(x + self.project(mixed.transpose(1, 2).flatten(2)))
        return self.output_norm(x + self.contract(functional.gelu(self.expand(x))))


def encoder(layers, width, heads):
    return nn.Sequential(*(EncoderLayer(width, heads) for _ in range(layers)))


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.LSTM(650, 650, num_layers=2)

    def forward(self, x):
        return self.layers(x)[0]


def mlp(*widths):
    layers = []
    for inputs, outputs in zip(widths, widths[1:]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(True)]
    return nn.Sequential(*layers, nn.Linear(widths[-1], 10))


MODELS = {
    "resnet18": lambda: resnet(basic_block, (2, 2, 2, 2), (64, 128, 256, 512)),
    "resnet50": lambda: resnet(bottleneck, (3, 4, 6, 3), (256, 512, 1024, 2048)),
    "mobilenetv2": mobilenet_v2,
    "bert-base": lambda: encoder(12, 768, 12),
    "encoder": lambda: encoder(4, 256, 4),
    "resnet-tiny": lambda: resnet(bottleneck, (1,), (16,)),
    "encoder-tiny": lambda: encoder(1, 32, 2),
    "lstm": Lstm,
    "mlp-tiny": lambda: mlp(64, 64, 64, 64, 64),
    "mlp": lambda: mlp(784, 256, 256),
    **thin_torch.MODELS,
}


def weights_of(net: nn.Module) -> list[torch.Tensor]:
    """Parameters and running statistics, in the order of the Gluon model's `collect_params()`."""
    return [tensor for tensor in net.state_dict().values() if tensor.is_floating_point()]


@torch.no_grad()
def randomized(model: str) -> nn.Module:
    """The model with seeded weights that carry the input's signal to the output, and no trivial norm."""
    torch.manual_seed(0)
    net = MODELS[model]()
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
            layer.weight.uniform_(0.7, 1.1)
            layer.bias.normal_(0, 0.1)
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.1)
            layer.running_var.uniform_(0.8, 1.2)
    return net


def build(model: str, weights: Iterable) -> nn.Module:
    """The model holding `weights`: NumPy arrays in the order of `weights_of`."""
    net = MODELS[model]()
    for tensor, weight in zip(weights_of(net), weights, strict=True):
        tensor.copy_(torch.from_numpy(weight))
    return net
