"""The thin networks in Gluon's 1.x dialect, with shuffles, gates and activations spelt out as users do."""

from __future__ import annotations

import mxgluon as mx
from benchmarks import thin_stages as stages
from benchmarks.thin_stages import rounded, units

nn = mx.gluon.nn


def chain(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    return net


def relu():
    return nn.Activation("relu")


def hard_gate():
    return nn.HybridLambda(lambda F, x: F.clip(x + 3, 0, 6) / 6)


def hard_swish():
    return nn.HybridLambda(lambda F, x: x * (F.clip(x + 3, 0, 6) / 6))


def conv_norm(outputs, kernel=1, stride=1, *, groups=1, then=None):
    convolution = nn.Conv2D(outputs, kernel, stride, kernel // 2, groups=groups, use_bias=False)
    return chain(convolution, nn.BatchNorm(), *([then()] if then else []))


def depthwise(channels, kernel, stride=1, *, then=None):
    return conv_norm(channels, kernel, stride, groups=channels, then=then)


def shuffled(x, groups):
    return x.reshape((0, -4, groups, -1, -2)).swapaxes(1, 2).reshape((0, -3, -2))


class Sum(nn.HybridBlock):
    def __init__(self, body, shortcut=None):
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def hybrid_forward(self, F, x):
        return self.body(x) + (x if self.shortcut is None else self.shortcut(x))


class Excitation(nn.HybridBlock):
    def __init__(self, channels, squeezed, activation, gate):
        super().__init__()
        self.weigh = chain(
            nn.GlobalAvgPool2D(), nn.Conv2D(squeezed, 1), activation, nn.Conv2D(channels, 1), gate
        )

    def hybrid_forward(self, F, x):
        return F.broadcast_mul(x, self.weigh(x))


class ShuffleUnitV1(nn.HybridBlock):
    def __init__(self, inputs, outputs, stride, *, first):
        super().__init__()
        self.groups, self.stride = stages.SHUFFLENET_V1_GROUPS, stride
        inner, added = outputs // 4, outputs - inputs if stride > 1 else outputs
        self.narrow = conv_norm(inner, groups=1 if first else self.groups, then=relu)
        self.widen = chain(depthwise(inner, 3, stride), conv_norm(added, groups=self.groups))
        self.pool = nn.AvgPool2D(3, 2, 1)

    def hybrid_forward(self, F, x):
        y = self.widen(shuffled(self.narrow(x), self.groups))
        return F.relu(F.concat(self.pool(x), y, dim=1) if self.stride > 1 else x + y)


def shufflenet_v1():
    body = [ShuffleUnitV1(*unit, first=not i) for i, unit in enumerate(units(24, stages.SHUFFLENET_V1))]
    stem = conv_norm(24, 3, 2, then=relu), nn.MaxPool2D(3, 2, 1)
    return chain(*stem, *body, nn.GlobalAvgPool2D(), nn.Dense(1000))


class ShuffleUnitV2(nn.HybridBlock):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        half = outputs // 2
        self.left = chain(depthwise(inputs, 3, stride), conv_norm(half, then=relu)) if stride > 1 else None
        self.right = chain(conv_norm(half, then=relu), depthwise(half, 3, stride), conv_norm(half, then=relu))

    def hybrid_forward(self, F, x):
        left, right = F.split(x, axis=1, num_outputs=2) if self.left is None else (self.left(x), x)
        return shuffled(F.concat(left, self.right(right), dim=1), 2)


def shufflenet_v2():
    body = [ShuffleUnitV2(*unit) for unit in units(24, stages.SHUFFLENET_V2)]
    stem = conv_norm(24, 3, 2, then=relu), nn.MaxPool2D(3, 2, 1)
    return chain(*stem, *body, conv_norm(1024, then=relu), nn.GlobalAvgPool2D(), nn.Dense(1000))


class Ghost(nn.HybridBlock):
    """Half of its channels are a cheap function of the other half."""

    def __init__(self, outputs, then=None):
        super().__init__()
        self.primary = conv_norm(outputs // 2, then=then)
        self.cheap = depthwise(outputs // 2, 3, then=then)

    def hybrid_forward(self, F, x):
        y = self.primary(x)
        return F.concat(y, self.cheap(y), dim=1)


def ghost_unit(inputs, outputs, stride, kernel, inner, excited):
    body = chain(Ghost(inner, relu))
    if stride > 1:
        body.add(depthwise(inner, kernel, stride))
    if excited:
        body.add(Excitation(inner, rounded(inner / 4, 4), relu(), hard_gate()))
    body.add(Ghost(outputs))
    if inputs == outputs:
        return Sum(body)
    return Sum(body, chain(depthwise(inputs, kernel, stride), conv_norm(outputs)))


def ghostnet():
    body = [ghost_unit(*unit) for unit in units(16, stages.GHOSTNET)]
    head = conv_norm(960, then=relu), nn.GlobalAvgPool2D(), nn.Conv2D(1280, 1), relu(), nn.Dense(1000)
    return chain(conv_norm(16, 3, 2, then=relu), *body, *head)


def inverted(inputs, outputs, stride, kernel, inner, activation, excitation):
    body = chain(*([conv_norm(inner, then=activation)] if inner != inputs else []))
    body.add(depthwise(inner, kernel, stride, then=activation), *excitation, conv_norm(outputs))
    return Sum(body) if stride == 1 and inputs == outputs else body


def mobilenet_v3():
    net = chain(conv_norm(16, 3, 2, then=hard_swish))
    for *sizes, inner, excited, hard in units(16, stages.MOBILENET_V3_LARGE):
        excitation = [Excitation(inner, rounded(inner / 4, 8), relu(), hard_gate())] if excited else []
        net.add(inverted(*sizes, inner, hard_swish if hard else relu, excitation))
    net.add(conv_norm(960, then=hard_swish), nn.GlobalAvgPool2D(), nn.Dense(1280), hard_swish())
    return chain(net, nn.Dense(1000))


def efficientnet():
    net = chain(conv_norm(32, 3, 2, then=nn.Swish))
    for inputs, *sizes, factor in units(32, stages.EFFICIENTNET_B0):
        excitation = Excitation(inputs * factor, inputs // 4, nn.Swish(), nn.Activation("sigmoid"))
        net.add(inverted(inputs, *sizes, inputs * factor, nn.Swish, [excitation]))
    return chain(net, conv_norm(1280, then=nn.Swish), nn.GlobalAvgPool2D(), nn.Dense(1000))


class ConvNextUnit(nn.HybridBlock):
    def __init__(self, width):
        super().__init__()
        self.scale = self.params.get("scale", shape=(width,), init=mx.init.Constant(1e-6))
        self.mix = nn.Conv2D(width, 7, padding=3, groups=width)
        self.mlp = chain(
            nn.LayerNorm(epsilon=1e-6),
            nn.Dense(4 * width, flatten=False),
            nn.GELU(),
            nn.Dense(width, flatten=False),
        )

    def hybrid_forward(self, F, x, scale):
        y = F.broadcast_mul(self.mlp(self.mix(x).transpose((0, 2, 3, 1))), scale.reshape((1, 1, 1, -1)))
        return x + y.transpose((0, 3, 1, 2))


def convnext():
    net = chain(nn.Conv2D(96, 4, 4), nn.LayerNorm(axis=1, epsilon=1e-6))
    for _, width, stride in units(96, stages.CONVNEXT_TINY):
        if stride > 1:
            net.add(nn.LayerNorm(axis=1, epsilon=1e-6), nn.Conv2D(width, stride, stride))
        net.add(ConvNextUnit(width))
    return chain(net, nn.GlobalAvgPool2D(), nn.Flatten(), nn.LayerNorm(epsilon=1e-6), nn.Dense(1000))


MODELS = {
    "shufflenetv1": shufflenet_v1,
    "shufflenetv2": shufflenet_v2,
    "ghostnet": ghostnet,
    "mobilenetv3": mobilenet_v3,
    "efficientnet": efficientnet,
    "convnext": convnext,
}
