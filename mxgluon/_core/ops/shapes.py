"""Operators that give an array's elements another shape, order or number of copies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Shape, Size, Value, example, product
from ..graph.dtype import int64
from .arguments import as_tuple, as_value, axes_of, choice, numpy_op, require, shape_of, size_of
from .reductions import flattened, numpy_axes

# What the codes in a target shape mean. MXNet numbers them in two ways.
_CLASSIC_CODES = {0: "keep", -1: "infer", -2: "keep the rest", -3: "merge", -4: "split"}
_NPX_CODES = {-1: "infer", -2: "keep", -3: "drop", -4: "keep the rest", -5: "merge", -6: "split"}


def _inferred(sizes: Sequence[Size | None], total: Size, problem: str) -> Shape:
    """`sizes`, with a None among them replaced by what makes `total` elements."""
    given = [size for size in sizes if size is not None]
    if len(given) == len(sizes):
        return tuple(given)
    rest = product(given)
    if len(given) < len(sizes) - 1 or rest == 0 or total % rest != 0:
        raise ShapeError(f"{problem}: no single size can stand for -1")
    return tuple(total // rest if size is None else size for size in sizes)


def _decode(source: Shape, target: Any, meanings: dict[int, str], reverse: bool = False) -> Shape:
    problem = f"cannot reshape {source} to {target}"
    direction = -1 if reverse else 1
    remaining, codes = list(source[::direction]), list(map(size_of, as_tuple(target)[::direction]))
    result: list[Size | None] = []

    def take(items: list[Size]) -> Size:
        if not items:
            raise ShapeError(f"{problem}: a code finds too few sizes")
        return items.pop(0)

    while codes:
        code = codes.pop(0)
        meaning = "size" if code > max(meanings) else meanings.get(int(code))
        if meaning in ("size", "infer"):
            result.append(code if meaning == "size" else None)
            del remaining[:1]
        elif meaning == "keep":
            result.append(take(remaining))
        elif meaning == "keep the rest":
            result, remaining = [*result, *remaining], []
        elif meaning == "merge":
            result.append(take(remaining) * take(remaining))
        elif meaning == "split":
            whole, parts = take(remaining), [take(codes), take(codes)]
            pair = _inferred([None if part < 0 else part for part in parts], whole, problem)
            if product(pair) != whole:
                raise ShapeError(f"{problem}: {whole} does not split into {tuple(parts)}")
            result += pair
        elif meaning is None:
            raise ShapeError(f"{problem}: {code} is no size and no code")
        elif take(remaining) != 1:
            raise ShapeError(f"{problem}: only an axis of size 1 can be dropped")
    return _inferred(result, product(source), problem)[::direction]


@op(aliases=["reshape"], sizes=["shape"])
def Reshape(
    data: Value, shape: Any = None, reverse: bool = False, target_shape: Any = (), keep_highest: bool = False
) -> Value:
    """The same elements in another shape.

    Args:
        data: The array.
        shape: The new sizes. Five codes stand for sizes: 0 keeps one, -1 is inferred, -2 keeps all the rest,
            -3 merges two, and -4 splits one into the two sizes that follow it.
        reverse: Whether the codes are matched with the old sizes from the last axis.
        target_shape: An older form of `shape`, in which 0 is inferred.
        keep_highest: With `target_shape`, whether to keep the first size.

    Example:
        >>> mx.nd.reshape(mx.nd.ones((2, 3, 4, 5)), (0, -3, -1)).shape
        (2, 12, 5)
    """
    if target_shape and not shape:  # The oldest files write 0 for the size to infer.
        shape = [0 if keep_highest and i == 0 else size or -1 for i, size in enumerate(target_shape)]
    require(shape is not None, "expected a shape")
    return p.reshape(data, _decode(data.shape, shape, _CLASSIC_CODES, reverse))


@op(numpy=True, sizes=["newshape"])
def _np_reshape(a: Value, newshape: Any, order: str = "C") -> Value:
    """The same elements in another shape, in which one size may be -1."""
    shape = _decode((a := as_value(a)).shape, newshape, {-1: "infer"})
    if choice("order", order, ("C", "F")) == "F":
        return transpose.body(p.reshape(transpose.body(a), shape[::-1]))
    return p.reshape(a, shape)


@op(aliases=["_npi_reshape"], numpy=True, sizes=["newshape"])
def _npx_reshape(a: Value, newshape: Any, reverse: bool = False, order: str = "C") -> Value:
    """The same elements in another shape.

    In `newshape`, -1 is inferred, -2 keeps a size, -3 drops a size of 1, -4 keeps all the rest, -5 merges two
    sizes, and -6 splits one into the two that follow. With `reverse`, sizes are matched from the last.
    """
    choice("order", order, ("C",))
    return p.reshape(a, _decode(a.shape, newshape, _NPX_CODES, reverse))


@op
def reshape_like(
    lhs: Value,
    rhs: Value,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Value:
    """`lhs`, with a range of its sizes, by default all, replaced by a range of those of `rhs`."""
    begin, end, _ = slice(lhs_begin, lhs_end).indices(lhs.ndim)
    return p.reshape(lhs, (*lhs.shape[:begin], *rhs.shape[rhs_begin:rhs_end], *lhs.shape[end:]))


@op(aliases=["flatten", "_npx_batch_flatten"])
def Flatten(data: Value) -> Value:
    """Merges all axes but the first."""
    return p.reshape(data, (product(data.shape[:1]), product(data.shape[1:])))


@numpy_op(synonyms={"x": "a"})
def _np_ravel(a: Value, order: str = "C") -> Value:
    """The elements as a vector."""
    return _np_reshape.body(a, (as_value(a).size,), order)


@op
def expand_dims(data: Value, axis: Any) -> Value:
    """Inserts an axis of size 1, or several."""
    rank = data.ndim + len(as_tuple(axis))
    new, old = axes_of(axis, rank), iter(data.shape)
    return p.reshape(data, [1 if i in new else next(old) for i in range(rank)])


@op
def squeeze(data: Value, axis: Any = None) -> Value:
    """Removes the axes of size 1, or those of them in `axis`."""
    axes = [i for i, size in enumerate(data.shape) if size == 1] if axis is None else axes_of(axis, data.ndim)
    if any(data.shape[i] != 1 for i in axes):
        raise ShapeError(f"can only remove axes of size 1, but got the axis {axis} of {data.shape}")
    return p.reshape(data, [size for i, size in enumerate(data.shape) if i not in axes])


@op
def transpose(data: Value, axes: Any = None) -> Value:
    """Reorders the axes; by default, reverses them."""
    return p.transpose(data, as_tuple(axes) or range(data.ndim)[::-1])


@op(aliases=["swapaxes", "_npi_swapaxes"])
def SwapAxis(data: Value, dim1: int = 0, dim2: int = 0) -> Value:
    """Exchanges two axes."""
    first, second = p.axis_index(dim1, data.ndim), p.axis_index(dim2, data.ndim)
    return p.transpose(data, [{first: second, second: first}.get(i, i) for i in range(data.ndim)])


@op(aliases=["flip"])
def reverse(data: Value, axis: Any) -> Value:
    """Reverses the order along an axis, or several."""
    for i in axes_of(axis, data.ndim):
        data = p.flip(data, i)
    return data


@numpy_op
def _npi_expand_dims(a: Value, axis: Any) -> Value:
    """Inserts an axis of size 1, or several."""
    return expand_dims.body(as_value(a), axis)


@numpy_op
def _np_squeeze(a: Value, axis: Any = None) -> Value:
    """Removes the axes of size 1, or those of them in `axis`."""
    return squeeze.body(as_value(a), axis)


@numpy_op
def _np_transpose(a: Value, axes: Any = None) -> Value:
    """Reorders the axes; by default, reverses them."""
    return transpose.body(as_value(a), axes)


@op(numpy=True)
def _np_swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    """Exchanges two axes."""
    return SwapAxis.body(a, axis1, axis2)


@op(aliases=["_moveaxis"])
def _np_moveaxis(a: Value, source: Any, destination: Any) -> Value:
    """Moves axes to new positions, and keeps the order of the rest."""
    sources, places = axes_of(source, a.ndim), axes_of(destination, a.ndim)
    require(
        len(sources) == len(places),
        f"expected as many destinations as sources, but got {destination} and {source}",
    )
    moved, rest = dict(zip(places, sources)), (i for i in range(a.ndim) if i not in sources)
    return p.transpose(a, [moved[i] if i in moved else next(rest) for i in range(a.ndim)])


@numpy_op
def _np_rollaxis(a: Value, axis: int, start: int = 0) -> Value:
    """Moves an axis until it lies before `start`."""
    axis, start = p.axis_index(axis, a.ndim), start if start == a.ndim else p.axis_index(start, a.ndim)
    return p.move_axis(a, axis, start - (axis < start))


@numpy_op
def _npi_flip(m: Value, axis: Any = None) -> Value:
    """Reverses the order along some axes, by default all."""
    return reverse.body(m, numpy_axes(axis, m))


@numpy_op
def _npi_rot90(m: Value, k: int = 1, axes: Any = (0, 1)) -> Value:
    """Turns the plane of two axes by `k` right angles, from the first towards the second."""
    first, second = axes_of(axes, m.ndim)
    flipped = reverse.body(m, [(), (second,), (first, second), (first,)][k % 4])
    return SwapAxis.body(flipped, first, second) if k % 2 else flipped


@numpy_op(sizes=["shift"])
def _np_roll(a: Value, shift: Any, axis: Any = None) -> Value:
    """Shifts elements along axes, or in row-major order. Those that leave at one end enter at the other."""
    if axis is None:
        return p.reshape(_np_roll.body(p.reshape(a, (a.size,)), sum(as_tuple(shift)), 0), a.shape)
    shifts, axes = as_tuple(shift), as_tuple(axis)
    shifts, axes = (
        shifts * (len(axes) if len(shifts) == 1 else 1),
        axes * (len(shifts) if len(axes) == 1 else 1),
    )
    require(len(shifts) == len(axes), f"expected a shift for each axis, but got {shift} and {axis}")
    for step, i in zip(shifts, axes):
        if (size := a.shape[p.axis_index(i, a.ndim)]) > 0:
            tail = size_of(step) % size
            a = p.concat([p.narrow(a, i, size - tail, tail), p.narrow(a, i, 0, size - tail)], i)
    return a


def _stretched(data: Value, sizes: dict[int, Size]) -> Value:
    return p.broadcast(data, [sizes.get(i, size) for i, size in enumerate(data.shape)])


@op(sizes=["shape"])
def broadcast_to(data: Value, shape: Any) -> Value:
    """Repeats axes of size 1 to give `shape`, in which 0 keeps a size."""
    sizes = shape_of(shape)
    own = (1,) * (len(sizes) - data.ndim) + data.shape
    if len(own) > len(sizes):
        raise ShapeError(f"cannot broadcast {data.shape} to {sizes}")
    return p.broadcast(data, [size if size > 0 else kept for size, kept in zip(sizes, own)])


@numpy_op(sizes=["shape"])
def _npi_broadcast_to(array: Value, shape: Any) -> Value:
    """Repeats an array to give `shape`, in which -2 keeps a size."""
    array, sizes = as_value(array), list(map(size_of, as_tuple(shape)))
    for i in range(1, min(array.ndim, len(sizes)) + 1):
        sizes[-i] = array.shape[-i] if example(sizes[-i]) == -2 and sizes[-i] == -2 else sizes[-i]
    return p.broadcast(array, sizes)


@op(aliases=["broadcast_axes"], sizes=["size"])
def broadcast_axis(data: Value, axis: Any = (), size: Any = ()) -> Value:
    """Repeats the axes in `axis`, which have size 1, to the sizes in `size`."""
    axes, sizes = axes_of(axis, data.ndim), shape_of(size)
    require(len(axes) == len(sizes), f"expected a size for each axis, but got {size} and {axis}")
    return _stretched(data, dict(zip(axes, sizes)))


@op(synonyms={"other": "rhs"})
def broadcast_like(lhs: Value, rhs: Value, lhs_axes: Any = None, rhs_axes: Any = None) -> Value:
    """Repeats `lhs` to the shape of `rhs`, or only `lhs_axes` to the sizes of `rhs_axes`."""
    if lhs_axes is None and rhs_axes is None:
        return p.broadcast(lhs, rhs.shape)
    require(as_tuple(lhs_axes), f"expected at least one axis in `lhs_axes`, but got {lhs_axes}")
    sizes = [rhs.shape[p.axis_index(i, rhs.ndim)] for i in as_tuple(rhs_axes)]
    return broadcast_axis.body(lhs, lhs_axes, sizes)


@op(sizes=["repeats"])
def repeat(data: Value, repeats: int, axis: int | None = None) -> Value:
    """Repeats each element along `axis`, or in row-major order."""
    data, axis = flattened(data, axis)
    (count,) = shape_of(repeats)
    spread = _stretched(expand_dims.body(data, axis + 1), {axis + 1: count})
    return p.reshape(spread, p.replaced(data.shape, axis, data.shape[axis] * count))


@numpy_op(aliases=["_npi_repeats"])
def _np_repeat(a: Value, repeats: Any, axis: int | None = None) -> Value:
    """Repeats each element along `axis`, or in row-major order: equally, or as often as a list says."""
    if len(counts := shape_of(repeats)) == 1:
        return repeat.body(as_value(a), counts[0], axis)
    a, axis = flattened(as_value(a), axis)
    require(a.shape[axis] == len(counts), f"expected {a.shape[axis]} counts, but got {len(counts)}")
    return p.gather(a, p.constant([i for i, count in enumerate(counts) for _ in range(count)], int64), axis)


@op(sizes=["reps"])
def tile(data: Value, reps: Any) -> Value:
    """Repeats the whole array, `reps` times along each of the last axes."""
    counts = shape_of(reps)
    sizes = (1,) * (len(counts) - data.ndim) + data.shape
    pairs = list(zip((1,) * (data.ndim - len(counts)) + counts, sizes))
    spread = p.reshape(data, [n for size in sizes for n in (1, size)])
    return p.reshape(p.broadcast(spread, [n for pair in pairs for n in pair]), [a * b for a, b in pairs])


@numpy_op(sizes=["reps"])
def _npi_tile(A: Value, reps: Any) -> Value:
    """Repeats the whole array, `reps` times along each of the last axes."""
    return tile.body(as_value(A), reps)


def _check_blocks(data: Value, block_size: int, sizes: Sequence[Size], multiple: int) -> None:
    if data.ndim != 4 or block_size < 1 or any(size % multiple != 0 for size in sizes):
        raise ShapeError(
            f"expected (N, C, H, W) data that divides into blocks of {block_size}, but got {data.shape}"
        )


@op
def depth_to_space(data: Value, block_size: int) -> Value:
    """Spreads groups of channels over square blocks of pixels."""
    _check_blocks(data, b := block_size, data.shape[1:2], b * b)
    n, c, h, w = data.shape
    blocks = p.transpose(p.reshape(data, (n, b, b, c // (b * b), h, w)), (0, 3, 4, 1, 5, 2))
    return p.reshape(blocks, (n, c // (b * b), h * b, w * b))


@op
def space_to_depth(data: Value, block_size: int) -> Value:
    """Gathers square blocks of pixels into groups of channels."""
    _check_blocks(data, b := block_size, data.shape[2:], b)
    n, c, h, w = data.shape
    blocks = p.transpose(p.reshape(data, (n, c, h // b, b, w // b, b)), (0, 3, 5, 1, 2, 4))
    return p.reshape(blocks, (n, c * b * b, h // b, w // b))


@op
def shape_array(data: Value) -> Value:
    """The shape, as an int64 vector."""
    return as_value(data.shape, int64)


@op
def size_array(data: Value) -> Value:
    """The number of elements, as an int64 vector of one."""
    return as_value([data.size], int64)
