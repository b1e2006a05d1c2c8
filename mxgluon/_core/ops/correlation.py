"""The cost volume of networks for optical flow and stereo."""

from __future__ import annotations

from collections.abc import Sequence

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Value
from .arguments import require
from .settings import check_rank, check_shape


@op
def Correlation(
    data1: Value,
    data2: Value,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Value:
    """Compares patches of `data1` with displaced ones of `data2`, and gives a channel for each displacement.

    Both are (batch, channels, height, width), and get `pad_size` zeros around them. Patches are `kernel_size`
    a side, and `stride1` apart. Displacements are the multiples of `stride2` up to `max_displacement`, row by
    row. A result is the mean of the products, or without `is_multiply` of the absolute differences.
    """
    check_rank("data1", data1, 4)
    check_shape("data2", data2, data1.shape)
    dtype = p.float_dtype(data1, data2)
    require(kernel_size > 0 and kernel_size % 2 == 1, f"expected an odd kernel_size, but got {kernel_size}")
    require(min(stride1, stride2) > 0, f"expected positive strides, but got {stride1} and {stride2}")
    require(min(max_displacement, pad_size) >= 0, "max_displacement and pad_size cannot be negative")
    margins, span = (0, 0, pad_size, pad_size), 2 * max_displacement + kernel_size
    padded = [p.pad(p.wide(x), margins, margins) for x in (data1, data2)]
    batch, channels, height, width = padded[0].shape
    if height < span or width < span:
        raise ShapeError(f"displaced patches span {span} pixels, but the padded data is {padded[0].shape}")

    # The pixels of the patches, as (batch, patch down, patch across, tap down, tap across).
    rows, columns = (
        p.along(p.iota((size - span) // stride1 + 1) * stride1 + max_displacement, axis, 4)
        + p.along(p.iota(kernel_size), axis, 2)
        for axis, size in enumerate((height, width))
    )
    pixels = (p.along(p.iota(batch), 0, 5) * height + rows) * width + columns
    first, second = p.gather(p.pixel_rows(padded[0]), pixels), p.pixel_rows(padded[1])

    def compare(state: Sequence[Value], shift: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        moved = p.gather(second, pixels + shift[0])
        # Not `abs`: equal pixels have a gradient, as in MXNet.
        terms = first * moved if is_multiply else p.where(first >= moved, first - moved, moved - first)
        return [], [p.reduce(terms, "sum", [3, 4, 5])]

    reach = max_displacement // stride2
    steps = (p.iota(2 * reach + 1) - reach) * stride2
    shifts = p.reshape(p.along(steps, 0, 2) * width + steps, (steps.size * steps.size,))
    (sums,) = p.scan(compare, [], [shifts])[1]
    return p.cast(p.move_axis(sums, 0, 1) / (channels * kernel_size**2), dtype)
