"""The widths, windows and strides of the thin networks, from their papers. Both twins read these."""

from __future__ import annotations

from collections.abc import Iterator


def rounded(channels: float, step: int) -> int:
    """The nearest multiple of `step` that is no more than a tenth below `channels`."""
    nearest = max(step, int(channels / step + 0.5) * step)
    return nearest if nearest >= 0.9 * channels else nearest + step


def units(inputs: int, stages: list[tuple[int, ...]]) -> Iterator[tuple[int, ...]]:
    """`(inputs, outputs, stride, ...)` for each unit of stages given as `(outputs, stride, units, ...)`."""
    for outputs, stride, count, *rest in stages:
        for index in range(count):
            yield inputs, outputs, 1 if index else stride, *rest
            inputs = outputs


# Each row begins with the outputs, the first unit's stride and the number of units.
SHUFFLENET_V1 = [(240, 2, 4), (480, 2, 8), (960, 2, 4)]
SHUFFLENET_V1_GROUPS = 3
SHUFFLENET_V2 = [(116, 2, 4), (232, 2, 8), (464, 2, 4)]
CONVNEXT_TINY = [(96, 1, 3), (192, 2, 3), (384, 2, 9), (768, 2, 3)]

# Then the window, and the factor by which a unit widens its input.
EFFICIENTNET_B0 = [
    (16, 1, 1, 3, 1),
    (24, 2, 2, 3, 6),
    (40, 2, 2, 5, 6),
    (80, 2, 3, 3, 6),
    (112, 1, 3, 5, 6),
    (192, 2, 4, 5, 6),
    (320, 1, 1, 3, 6),
]

# Then the window, the inner width, squeeze-and-excitation, and hard swish in place of ReLU.
MOBILENET_V3_LARGE = [
    (16, 1, 1, 3, 16, False, False),
    (24, 2, 1, 3, 64, False, False),
    (24, 1, 1, 3, 72, False, False),
    (40, 2, 1, 5, 72, True, False),
    (40, 1, 2, 5, 120, True, False),
    (80, 2, 1, 3, 240, False, True),
    (80, 1, 1, 3, 200, False, True),
    (80, 1, 2, 3, 184, False, True),
    (112, 1, 1, 3, 480, True, True),
    (112, 1, 1, 3, 672, True, True),
    (160, 2, 1, 5, 672, True, True),
    (160, 1, 2, 5, 960, True, True),
]

# Then the window, the inner width, and squeeze-and-excitation.
GHOSTNET = [
    (16, 1, 1, 3, 16, False),
    (24, 2, 1, 3, 48, False),
    (24, 1, 1, 3, 72, False),
    (40, 2, 1, 5, 72, True),
    (40, 1, 1, 5, 120, True),
    (80, 2, 1, 3, 240, False),
    (80, 1, 1, 3, 200, False),
    (80, 1, 2, 3, 184, False),
    (112, 1, 1, 3, 480, True),
    (112, 1, 1, 3, 672, True),
    (160, 2, 1, 5, 672, True),
    (160, 1, 1, 5, 960, False),
    (160, 1, 1, 5, 960, True),
    (160, 1, 1, 5, 960, False),
    (160, 1, 1, 5, 960, True),
]
