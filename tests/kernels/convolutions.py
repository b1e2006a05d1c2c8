"""Cases of convolution: forward, transposed, in chains and in int8."""

import math

import numpy as np

from mxgluon._core import primitives as p
from tests.kernels.case import SUMMING, Case, Expected
from tests.kernels.epilogue import ACTIVATIONS, with_epilogue
from tests.support import references


def _channels(draw, is_usual):
    """The groups, and the channels and filters of each."""
    kind = draw.pick(
        "dense", "dense", "dense", "vectors", "vectors", "depthwise", "narrow", "grouped", "stem"
    )
    kind = (
        draw.pick("vectors", "vectors", "vectors", "depthwise", "stem", "dense", kind) if is_usual else kind
    )
    if kind == "vectors":  # as most layers have them, and as oneDNN and Winograd want them
        step = draw.pick(8, 8, 16, 16, 16, 64, 208)
        return draw.pick(1, 1, 1, 1, 2, 3), step * draw.between(1, 5), step * draw.between(1, 5)
    if kind == "depthwise":
        return draw.pick(draw.channels(), 8 * draw.between(1, 12)), 1, 1
    if kind == "narrow":
        members = draw.between(1, 9)
        return draw.between(2, 20), members, draw.pick(members, draw.between(1, 9))
    if kind == "stem":
        return 1, draw.pick(1, 3, 3), 16 * draw.between(1, 4)
    wide = draw.pick(256, 304, 528, 1040) if draw.chance(0.05) else draw.channels()
    return draw.between(2, 5) if kind == "grouped" else 1, *draw.random.permutation(
        [wide, draw.channels()]
    ).tolist()


def _axis(draw, rank, style):
    """The size, kernel, stride, dilation and the two pads along one axis."""
    longest = (draw.pick(40, 40, 1200), 20, 7)[rank - 1] * (3 if draw.is_large and rank < 3 else 1)
    if style == "3x3":
        kernel, stride, dilation, pads = 3, 1, 1, [draw.pick(1, 1, 1, 0, 2, 3)] * 2
    elif style == "1x1":
        kernel, stride, dilation, pads = 1, draw.pick(1, 1, 2), 1, [0, 0]
    elif style == "usual":
        kernel, stride, dilation = (
            draw.pick(1, 1, 2, 3, 3, 3, 4, 5, 7 if rank < 3 else 3),
            draw.pick(1, 1, 2),
            1,
        )
        stride, pads = (
            draw.pick(*[stride] * 4, draw.between(1, kernel)),
            [draw.pick(0, kernel // 2, kernel // 2)] * 2,
        )
        pads[1] = draw.pick(*[pads[1]] * 3, draw.between(0, kernel // 2))
    else:
        kernel = draw.pick(1, 1, 2, 3, 3, draw.between(1, (31, 7, 4)[rank - 1]))
        stride = draw.pick(1, 1, 2, 2, 3, kernel + draw.between(0, 3))
        dilation = draw.pick(1, 1, 2, 3, draw.between(1, (40, 12, 3)[rank - 1]))
        span = (kernel - 1) * dilation + 1
        pads = [
            draw.pick(0, span // 2, span - 1, span + draw.between(0, 2), draw.between(0, span)) for _ in "ab"
        ]
        pads[1] = draw.pick(*pads)
    if style == "usual" and draw.chance(0.1):
        dilation = draw.between(2, 6)
        pads = [pad * dilation for pad in pads]
    least = max((kernel - 1) * dilation + 1 - sum(pads), 1)
    return (
        least + draw.pick(draw.between(0, 2), *[draw.between(0, longest)] * 3),
        kernel,
        stride,
        dilation,
        *pads,
    )


def _geometry(draw, is_usual=False):
    """A reference of at most a budget of work, and the attributes of its primitive."""
    while True:
        rank = draw.pick(1, 2, 2, 2, 3)
        style = draw.pick(
            "usual", "usual", "1x1", *["edges", "edges", "edges", "edges", "3x3"] * (not is_usual)
        )
        groups, channels, filters = _channels(draw, is_usual)
        if style == "3x3" and draw.chance(0.7):
            rank, groups, channels, filters = 2, 1, 16 * draw.between(1, 6), 16 * draw.between(1, 6)
        axes = [_axis(draw, rank, style) for _ in range(rank)]
        sizes, kernel, *settings = zip(*([axes[0]] * rank if draw.chance(0.3) else axes))
        attrs = dict(zip(("strides", "dilations", "pads_begin", "pads_end"), settings), groups=groups)
        batch = draw.pick(1, 1, 2, 3, draw.between(1, 17))
        layer = references.Convolution(
            (batch, groups * channels, *sizes), (groups * filters, channels, *kernel), **attrs
        )
        # The reference also pays for each element that it passes over.
        work = math.prod(layer.result) * math.prod(kernel) * (channels + 8) + 8 * math.prod(layer.padded)
        if (5e6 < work < 6e7) if draw.is_large else work < 1e7:
            return layer, attrs


def _plant_outliers(draw, x):
    """Sets a few pixels, or one channel of them, to what would spoil other windows if it reached them."""
    value = draw.pick(np.inf, -np.inf, np.nan, 1e9, -1e9, 1e4, 1e33)
    if draw.chance(0.3):
        x *= draw.random.random((len(x), 1, *x.shape[2:])) < draw.pick(0.1, 0.5)
    for _ in range(draw.between(1, 3)):
        at = [draw.between(0, size - 1) for size in x.shape]
        x[(at[0], draw.pick(at[1], slice(None)), *at[2:])] = draw.exact(value)
    return value


def _convolution(draw, transposes, is_usual=False):
    draw.choose_precision(*["mixed", "mixed", "mixed", "bfloat16"] * (3 if is_usual else 1))
    layer, attrs = _geometry(draw, is_usual)
    taps, groups = math.prod(layer.weight[2:]), attrs["groups"]
    depths = [layer.weight[1] * taps, layer.weight[0] // groups * taps]
    shapes, passes = [layer.data, layer.result], [layer.forward, layer.data_gradient]
    if transposes:
        depths, shapes, passes = depths[::-1], shapes[::-1], passes[::-1]
    x, w = draw.normal(shapes[0]), draw.normal(layer.weight, depths[0] ** -0.5)
    description = f"{layer.data} * {layer.weight}, {attrs}"

    def product(x, w):
        return p.conv_grad_data(x, w, size=layer.data[2:], **attrs) if transposes else p.conv(x, w, **attrs)

    def body(x, w):
        return draw.multiply(product, x, w)

    if has_outliers := draw.precision == "float32" and draw.chance(0.15):
        description += f", with outliers of {_plant_outliers(draw, x)}"
    y = Expected(passes[0](x, w), 1.0)
    if (
        has_outliers
    ):  # Each result is judged by its own window: with weights of one size, by its typical size.
        y.size = 16 * np.sqrt(passes[0](x * x, np.full(w.shape, 1 / depths[0])))
    if draw.trains:
        head = draw.normal(shapes[1])
        dx = Expected(passes[1](head, w), (depths[1] / depths[0]) ** 0.5)
        dw = Expected(layer.weight_gradient(*((head, x) if transposes else (x, head))), 1.0)
        # Padding times infinity is NaN or nothing, and either is right.
        gradients = [dx] if transposes and not np.isfinite(x).all() else [dx, dw]
        return Case(description, body, [x], [w], [y], [head], gradients)
    case = Case(description, body, [x], [w], [y])
    return case if has_outliers else with_epilogue(draw, case, axis=1)


def convolution(draw):
    return _convolution(draw, transposes=False)


def deconvolution(draw):
    return _convolution(draw, transposes=True)


def usual_convolution(draw):
    """In and around the classes of geometry that oneDNN is allowed."""
    return _convolution(draw, transposes=draw.chance(0.2), is_usual=True)


def chain(draw):
    """Layers that are large enough to be taken through together, in strips or in slices of the batch."""
    draw.trains = False
    thin, wide, kernel = 16 * draw.between(1, 2), 16 * draw.between(3, 6), draw.pick(3, 3, 5)
    links = [(thin, wide, 1, 1, 1), (wide, wide, kernel, draw.pick(1, 2), wide), (wide, thin, 1, 1, 1)]
    x = y = draw.normal((draw.between(1, 3), thin, draw.between(30, 70), draw.between(40, 70)))
    parameters, geometries = [], []
    for channels, filters, size, stride, groups in links:
        pads = (draw.pick(0, size // 2, size // 2),) * 2
        attrs = dict(strides=(stride,) * 2, dilations=(1, 1), pads_begin=pads, pads_end=pads, groups=groups)
        w = draw.normal((filters, channels // groups, size, size), (channels // groups) ** -0.5 / size)
        shift, scale, bias = draw.normal((3, filters, 1, 1))
        y = references.Convolution(y.shape, w.shape, **attrs).forward(y, w)
        y = np.maximum((y + shift) * scale + bias, 0)
        parameters += [w, shift, scale, bias]
        geometries.append(attrs)

    def body(x, *parameters):
        for index, attrs in enumerate(geometries):
            w, shift, scale, bias = parameters[4 * index : 4 * index + 4]
            x = p.relu((p.conv(x, w, **attrs) + shift) * scale + bias)
        return x

    return Case(f"{x.shape} through {links}, {geometries}", body, [x], parameters, [Expected(y)])


def _step_for(values):
    return 2.0 ** np.ceil(np.log2(abs(values).max() / 200 + 1e-3))


def int8(draw):
    """A layer on codes, with any of: a grid by sample, rounding, a residual, an activation, requantization.

    The scales are powers of two, so the product is exact wherever float32 holds the sums.
    """
    draw.trains = False
    layer, attrs = _geometry(draw, is_usual=draw.chance(0.5))
    limit, zero = draw.pick(64, 127), draw.pick(0, 0, 37, 128)
    by_sample, from_floats, rounds, requantizes = map(draw.chance, (0.25, 0.4, 0.4, 0.5))
    addend, activation = draw.pick("", "", "codes", "codes", "floats"), draw.pick(*[""] * 6, *ACTIVATIONS)
    samples = layer.data[:1] if by_sample else ()
    x_scale = np.array(2.0 ** draw.random.integers(-2, 1, samples), "float32")
    x_zero = np.array(draw.random.integers(zero // 2, zero + 1, samples), "uint8")
    x = draw.random.integers(0, 256, layer.data, "uint8")
    data = ((x.T - x_zero.astype(float)) * x_scale).T.copy()
    w = draw.random.integers(-limit, limit + 1, layer.weight, "int8")
    scales = np.float32(2.0 ** draw.random.integers(-9, -6, len(w)))
    bias = np.float32(draw.random.integers(-50, 50, (len(w), *[1] * (w.ndim - 2))))
    real = layer.forward(data, w) * scales.reshape(bias.shape) + bias
    # The products of the zero point cancel those of the codes.
    size = max(0.01 * 255 * limit * math.prod(w.shape[1:]) * scales.max(), abs(real).max())
    error = np.full(real.shape, SUMMING["float32"] * size)

    inner = _step_for(real)
    if rounds:  # Near a half, a code may be either of those around it.
        error = np.where(abs(real / inner % 1 - 0.5) * inner <= error, inner, 0) + SUMMING["float32"] * inner
        real = (np.clip(np.rint(real / inner) + 90, 0, 255) - 90) * inner
    residual = draw.random.integers(0, 256, real.shape, "uint8")
    added = (residual - 70.0) * inner / 2
    real = references.ACTIVATIONS[activation](real + added if addend else real)
    error = 1.5 * error + SUMMING["float32"] * inner * bool(addend)  # No activation is steeper.
    step = _step_for(real)
    if requantizes:
        real, error = np.clip(real / step + 100, 0, 255), 0.501 + error / step * bool(rounds or activation)

    def body(x, residual, w, scales, bias, x_scale, x_zero, *numbers):
        grid, (middle, of_residual, last) = [x_scale, x_zero][: 1 + bool(zero)], zip(numbers[:3], numbers[3:])
        x = p.dequantize(p.quantize(x, *grid, axis=0) if from_floats else x, *grid, axis=0)
        y = p.conv(x, p.dequantize(w, scales, axis=0), **attrs) + bias
        y = p.dequantize(p.quantize(y, *middle, axis=0), *middle, axis=0) if rounds else y
        y = (
            y + (p.dequantize(residual, *of_residual, axis=0) if addend == "codes" else residual)
            if addend
            else y
        )
        y = ACTIVATIONS[activation](y)
        return p.quantize(y, *last, axis=0) if requantizes else y

    numbers = [np.array(x, "float32") for x in (inner, inner / 2, step)]
    numbers += [np.array(x, "uint8") for x in (90, 70, 100)]
    description = (
        f"{layer.data} * {layer.weight}, {attrs}, weights to {limit}, {zero=}, {by_sample=}, {from_floats=}, "
        f"{rounds=}, {addend=}, {activation=}, {requantizes=}"
    )
    inputs = [data if from_floats else x, residual if addend == "codes" else added]
    parameters = [w, scales, bias, x_scale, x_zero, *numbers]
    return Case(description, body, inputs, parameters, [Expected(real, error / SUMMING["float32"])])
