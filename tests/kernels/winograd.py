"""Cases of 3×3 layers with many channels on small maps, whose weights Winograd's kernels take in parts."""

import numpy as np

from mxgluon._core import primitives as p
from tests.kernels.case import Case, Expected
from tests.kernels.convolutions import _plant_outliers
from tests.kernels.epilogue import with_epilogue
from tests.support import references


def deep_layer(draw):
    draw.choose_precision("mixed")
    while True:
        channels, filters = (draw.pick(128, 144, 208, 256, 272, 16 * draw.between(4, 33)) for _ in "cf")
        batch, sizes = draw.between(1, 9), (draw.between(3, 15), draw.between(3, 15))
        if 5e6 < batch * np.prod(sizes) * channels * filters < 3e7:
            break
    pads = (draw.pick(1, 1, 1, 0, 2),) * 2
    attrs = dict(strides=(1, 1), dilations=(1, 1), pads_begin=pads, pads_end=pads, groups=1)
    layer = references.Convolution((batch, channels, *sizes), (filters, channels, 3, 3), **attrs)
    x, w = draw.normal(layer.data), draw.normal(layer.weight, (9 * channels) ** -0.5)
    description = f"{layer.data} * {layer.weight}, {attrs}"

    def body(x, w):
        return draw.multiply(lambda x, w: p.conv(x, w, **attrs), x, w)

    if has_outliers := draw.precision == "float32" and draw.chance(0.3):
        description += f", with outliers of {_plant_outliers(draw, x)}"
    y = Expected(layer.forward(x, w), 1.0)
    if has_outliers:  # Each result is judged by the typical size of its own window.
        y.size = 16 * np.sqrt(layer.forward(x * x, np.full(w.shape, 1 / (9 * channels))))
    case = Case(description, body, [x], [w], [y])
    if not draw.trains:
        return case if has_outliers else with_epilogue(draw, case, axis=1)
    case.heads = [head := draw.normal(layer.result)]
    case.gradients = [
        Expected(layer.data_gradient(head, w), (filters / channels) ** 0.5),
        Expected(layer.weight_gradient(x, head), 1.0),
    ]
    return case
