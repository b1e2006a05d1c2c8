"""Cases of thin networks' layers: depthwise windows, first layers, shuffles, and whole blocks of them."""

import math

import numpy as np

from mxgluon._core import primitives as p
from mxgluon._core.graph.dtype import uint8
from tests.kernels.case import Case, Expected
from tests.kernels.epilogue import with_epilogue
from tests.support import references


def _attrs(strides, begin, end=None, groups=1, dilations=(1, 1)):
    return dict(strides=strides, dilations=dilations, pads_begin=begin, pads_end=end or begin, groups=groups)


def _layer(draw, channels, filters, kernel, attrs, longest):
    """One convolution, with an epilogue at inference."""
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, attrs["dilations"])]
    least = [max(span - a - b, 1) for span, a, b in zip(spans, attrs["pads_begin"], attrs["pads_end"])]
    sizes = [
        size + draw.pick(draw.between(0, 8), draw.between(0, most)) for size, most in zip(least, longest)
    ]
    shape = (filters, channels // attrs["groups"], *kernel)
    x, w = (
        draw.normal((draw.pick(1, 1, 2, 5), channels, *sizes)),
        draw.normal(shape, math.prod(shape[1:]) ** -0.5),
    )
    layer = references.Convolution(x.shape, w.shape, **attrs)
    turns = draw.chance(0.3)  # so that the data come channels-last

    def body(x, w):
        return draw.multiply(
            lambda x, w: p.conv(x, w, **attrs), p.transpose(x, (0, 3, 1, 2)) if turns else x, w
        )

    given = x.transpose(0, 2, 3, 1) if turns else x
    case = Case(f"{x.shape} * {shape}, {attrs}", body, [given], [w], [Expected(layer.forward(x, w), 1.0)])
    return with_epilogue(draw, case, axis=1)


def depthwise(draw):
    draw.trains, draw.precision = False, draw.pick("float32", "float32", "mixed", "bfloat16")
    width, channels = draw.pick(3, 3, 5, 7), max(draw.channels(), 2)
    kernel = (draw.pick(width, width, draw.between(1, 7)), width)
    begin, end = (tuple(draw.pick(k // 2, k // 2, draw.between(0, k // 2 + 1)) for k in kernel) for _ in "ab")
    attrs = _attrs((draw.pick(1, 1, 2, 3), draw.pick(1, 2)), begin, end, channels)
    return _layer(draw, channels, channels, kernel, attrs, draw.pick((24, 24), (24, 24), (1, 240)))


def stem(draw):
    draw.trains, draw.precision = False, draw.pick("float32", "float32", "mixed")
    kernel = draw.pick((3, 3), (3, 3), (7, 7), (4, 4), (draw.between(1, 6), draw.between(1, 6)))
    strides = tuple(draw.pick(min(k, 2), draw.between(1, k)) for k in kernel)
    begin, end = (tuple(draw.pick(k // 2, draw.between(0, k + 1)) for k in kernel) for _ in "ab")
    attrs = _attrs(strides, begin, end, dilations=draw.pick((1, 1), (1, 1), (2, 3)))
    return _layer(draw, draw.between(1, 4), 7 + draw.between(1, 60), kernel, attrs, (24, 80))


class _Block:
    """Layers in a row, as NumPy computes them and as a function of primitives."""

    def __init__(self, draw, channels):
        draw.trains = False
        size = 40 if draw.is_large else 16
        self.x = self.y = draw.normal(
            (draw.pick(1, 1, 3), channels, draw.between(1, size), draw.between(1, size))
        )
        self.draw, self.parameters, self.steps, self.names = draw, [], [], []

    def then(self, name, y, step):
        """`step(y, x, parameters)` traces the layer, where `x` is the block's input."""
        self.y = y
        self.names.append(name)
        self.steps.append(step)

    def convolve(self, filters, size=1, stride=1, groups=1, *, keeps=False, rectifies=True):
        members, at = self.y.shape[1] // groups, len(self.parameters)
        attrs = _attrs((stride,) * 2, (size // 2,) * 2, groups=groups)
        w, bias = (
            self.draw.normal((filters, members, size, size), members**-0.5 / size),
            self.draw.normal((filters, 1, 1)),
        )
        self.parameters += [w, bias]
        z = references.Convolution(self.y.shape, w.shape, **attrs).forward(self.y, w) + bias
        z = np.maximum(z, 0) if rectifies else z

        def step(y, x, parameters):
            z = p.conv(y, parameters[at], **attrs) + parameters[at + 1]
            z = p.relu(z) if rectifies else z
            return p.concat([y, z], 1) if keeps else z

        self.then(
            f"{w.shape}/{stride}" + " kept" * keeps, np.concatenate([self.y, z], 1) if keeps else z, step
        )

    def filter(self, stride=1, **options):
        self.convolve(self.y.shape[1], self.draw.pick(3, 3, 5), stride, self.y.shape[1], **options)

    def both(self, name, step):
        """A layer that `step(library, y, x)` computes in either."""
        self.then(name, step(np, self.y, self.x), lambda y, x, _: step(p, y, x))

    def shuffle(self, groups):
        def step(library, y, x):
            split = library.reshape(y, (y.shape[0], groups, y.shape[1] // groups, *y.shape[2:]))
            return library.reshape(library.transpose(split, (0, 2, 1, 3, 4)), y.shape)

        self.both(f"shuffle {groups}", step)

    def add_input(self):
        if self.y.shape == self.x.shape:
            self.both("residual", lambda library, y, x: y + x)

    def case(self, parts=()):
        """With `parts`, the results are those slices of the channels."""

        def body(x, *parameters):
            y = x = -x  # so that it is the arena's, and may be overwritten
            for step in self.steps:
                y = step(y, x, parameters)
            return [p.narrow(y, 1, start, size) for start, size in parts] or y

        results = [self.y[:, start : start + size] for start, size in parts] or [self.y]
        expected = [Expected(y, abs(self.y).max() + 1) for y in results]
        return Case(
            f"{self.x.shape} through {self.names}, {parts}", body, [-self.x], self.parameters, expected
        )


def ghost_block(draw):
    half, inner = draw.between(2, 24), draw.between(2, 50)
    block = _Block(draw, 2 * half)
    block.convolve(inner)
    block.filter(keeps=True)
    if draw.chance(0.3):
        block.filter(stride=2)
    block.convolve(half)
    block.filter(keeps=True, rectifies=draw.chance(0.2))
    block.add_input()
    return block.case()


def shuffled_block(draw):
    groups = draw.pick(2, 3, 4, 8)
    block = _Block(draw, groups * draw.between(1, 24))
    block.convolve(groups * draw.between(1, 24), groups=groups)
    block.shuffle(groups)
    block.filter(draw.pick(1, 1, 2))
    block.convolve(block.x.shape[1], groups=groups, rectifies=False)
    block.add_input()
    return block.case()


def split_block(draw):
    """Some of the input joins a convolution's result, which is then shuffled and split."""
    groups, channels = draw.pick(2, 2, 3, 5), draw.channels()
    block, start = _Block(draw, channels), draw.between(0, channels - 1)
    total = groups * ((channels - start) // groups + draw.between(1, 20))
    block.convolve(total - (channels - start))
    if draw.chance(0.5):
        block.both("joined", lambda library, y, x: _joined(library, _last(library, x, channels - start), y))
    else:
        block.convolve(total + start)
        block.both("cut", lambda library, y, x: _last(library, y, total))
    block.shuffle(groups)
    cut = draw.between(1, total - 1)
    return block.case(draw.pick((), [(0, cut), (cut, total - cut)], [(cut, total - cut)]))


def _last(library, x, count):
    return x[:, -count:] if library is np else p.narrow(x, 1, x.shape[1] - count, count)


def _joined(library, *parts):
    return np.concatenate(parts, 1) if library is np else p.concat(parts, 1)


def first_block(draw):
    block = _Block(draw, draw.between(1, 4))
    block.convolve(draw.between(8, 70), draw.pick(3, 7), draw.pick(1, 2))
    if draw.chance(0.5):
        block.filter()
        block.convolve(draw.between(8, 30))
        return block.case()
    padded = np.pad(block.y, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    attrs = dict(kind="max", window=(3, 3), strides=(2, 2), pads_begin=(1, 1), pads_end=(1, 1))
    block.then(
        "max pooling", windows.max((4, 5)), lambda y, x, _: p.pool(y, **attrs, ceil=False, count_pad=False)
    )
    return block.case()


def narrow_block(draw):
    """An inverted residual block in bfloat16 or int8, on whole numbers, so that every rounding is certain."""
    draw.trains, is_coded = False, draw.chance(0.5)
    draw.precision = "float32" if is_coded else "mixed"
    thin, wide, size = draw.between(8, 33), draw.between(8, 100), draw.pick(3, 3, 5)
    first, side = draw.pick((thin, 1, 1), (thin, 1, 1), (3, 3, 2)), 50 if draw.is_large else 16
    x = y = draw.random.integers(
        0, 8, (draw.pick(1, 2), first[0], draw.between(1, side), draw.between(1, side))
    )
    links = [(wide, *first, 1), (wide, 1, size, draw.pick(1, 2), wide), (thin, wide, 1, 1, 1)]
    weights = [draw.random.integers(-2, 3, (filters, members, k, k)) for filters, members, k, _, _ in links]
    geometries = [_attrs((stride,) * 2, (k // 2,) * 2, groups=groups) for _, _, k, stride, groups in links]
    for w, attrs in zip(weights, geometries):
        y = references.Convolution(y.shape, w.shape, **attrs).forward(y.astype(float), w.astype(float))
        y = result = np.clip(np.rint(y / 4), 0, 255) if is_coded else np.maximum(y, 0)
        y = y if is_coded else draw.exact(y)

    def mixed(x, *weights):
        for w, attrs in zip(weights, geometries):
            x = p.relu(draw.multiply(lambda x, w, attrs=attrs: p.conv(x, w, **attrs), x, w))
        return x

    def coded(x, one, four, *weights):
        for w, attrs in zip(weights, geometries):
            x = p.conv(p.dequantize(x, one, axis=0), p.dequantize(w, one, axis=0), **attrs)
            x = p.quantize(x, four, p.scalar(0, uint8), axis=0)
        return x

    description = f"{x.shape} through {links}"
    if is_coded:
        parameters = [np.array(1, "float32"), np.array(4, "float32"), *(w.astype("int8") for w in weights)]
        return Case(
            f"codes {description}", coded, [x.astype("uint8")], parameters, [Expected(result, roundings=0)]
        )
    return Case(
        description,
        mixed,
        [x.astype(float)],
        [w.astype(float) for w in weights],
        [Expected(result, roundings=0)],
    )


def channel_norm_block(draw):
    """ConvNeXt's: a norm over channels, and a Dense layer on them with a scale and a residual."""
    channels, units = max(draw.channels(), 8), draw.between(8, 40)
    block = _Block(draw, channels)
    block.convolve(units, rectifies=False)
    gamma, beta = draw.normal((2, units))
    w, (bias, scale), at = (
        draw.normal((units, channels), units**-0.5),
        draw.normal((2, channels)),
        len(block.parameters),
    )
    block.parameters += [gamma, beta, w, bias, scale]
    y = block.y.transpose(0, 2, 3, 1)
    y = (y - y.mean(3, keepdims=True)) / np.sqrt(y.var(3, keepdims=True) + 0.1) * gamma + beta
    has_bias, has_scale = draw.chance(0.7), draw.chance(0.7)

    def step(y, x, parameters):
        gamma, beta, w, bias, scale = parameters[at:]
        y = p.matmul(p.transpose(p.layer_norm(y, gamma, beta, axis=1, eps=0.1)[0], (0, 2, 3, 1)), w)
        y = y + bias if has_bias else y
        return p.transpose(y * scale if has_scale else y, (0, 3, 1, 2))

    y = (y @ w + bias * has_bias) * (scale if has_scale else 1)
    block.then(f"norm, dense, bias {has_bias}, scale {has_scale}", y.transpose(0, 3, 1, 2), step)
    if draw.chance(0.7):
        block.add_input()
    return block.case()


FAMILIES = {
    depthwise: 8,
    stem: 5,
    ghost_block: 2,
    shuffled_block: 2,
    split_block: 2,
    first_block: 2,
    narrow_block: 2,
    channel_norm_block: 1,
}
