"""Sizes that follow the inputs, in MXNet's operators. What these cannot say is fixed, with a guard."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ....graph import Dim, DType, Expression, Shape, Size, known, same
from ....graph.dtype import boolean
from ....named import Output

if TYPE_CHECKING:
    from .writer import Writer

_ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", "div": "div", "pow": "power", "mod": "mod"}
_ARITHMETIC |= {"sum": "add", "product": "mul", "min": "minimum", "max": "maximum", "floordiv": "div"}


def stored_dtype(dtype: DType) -> str:
    return "float32" if dtype is boolean else dtype.name


def _is_at_hand(write: Writer, x: Any) -> bool:
    x = known(x) if isinstance(x, Dim) else x
    return not isinstance(x, Expression) or x.serial in write.numbers or write.having(x) is not None


def _computed(write: Writer, x: Any) -> Output:
    x = known(x) if isinstance(x, Dim) else x
    if isinstance(x, Dim) and (found := write.having(x)):
        size = write("slice_axis", write("shape_array", found[0]), axis=0, begin=found[1], end=found[1] + 1)
        return write("Cast", size, dtype="float64")
    if not isinstance(x, Expression) or x.op == "symbol":
        return write("_full", shape=(1,), value=x, dtype="float64")
    if x.serial not in write.numbers:
        for part in x.deep_parts(lambda part: _is_at_hand(write, part)):
            _computed(write, part)
        total, *rest = (_computed(write, arg[0] * arg[1] if type(arg) is tuple else arg) for arg in x.args)
        for term in rest:
            total = write(f"broadcast_{_ARITHMETIC[x.op]}", total, term)
        write.numbers[x.serial] = write("floor", total) if x.op == "floordiv" else total
    return write.numbers[x.serial]


def number(write: Writer, x: Any, dtype: DType) -> Output:
    """An array of one element."""
    if isinstance(x, Expression):
        return write("Cast", _computed(write, x), dtype=stored_dtype(dtype))
    return write(
        "_full", shape=(1,), value=float(bool(x)) if dtype is boolean else x, dtype=stored_dtype(dtype)
    )


def _codes(old: Shape, new: Shape) -> tuple[Size, ...]:
    """`new`, with 0 for each changing size that stays in its place."""
    return tuple(
        0 if isinstance(size, Dim) and i < len(old) and same(old[i], size) else size
        for i, size in enumerate(new)
    )


def reshaped(write: Writer, x: Output, old: Shape, new: Shape) -> Output:
    old, new = (tuple(map(known, shape)) or (1,) for shape in (old, new))
    options = [(_codes(old, new), False), (_codes(old[::-1], new[::-1])[::-1], True)]
    codes, reverse = min(options, key=lambda option: sum(isinstance(size, Dim) for size in option[0]))
    first = next((i for i, size in enumerate(codes) if isinstance(size, Dim)), None)
    shape = tuple(-1 if i == first else size for i, size in enumerate(codes))
    return write("Reshape", x, shape=shape, **({"reverse": True} if reverse else {}))


def broadcasted(write: Writer, x: Output, old: Shape, new: Shape) -> Output:
    padded = (*[1] * (len(new) - len(old)), *old)
    for _ in range(len(new) - max(len(old), 1)):
        x = write("expand_dims", x, axis=0)
    for axis, (have, size) in enumerate(zip(padded, map(known, new), strict=True)):
        if same(have, size) or not same(have, 1):
            continue
        if isinstance(size, Dim) and (found := write.having(size)):
            x = write("broadcast_like", x, found[0], lhs_axes=(axis,), rhs_axes=(found[1],))
        else:
            x = write("broadcast_axis", x, axis=(axis,), size=(size,))
    return x


def counting(write: Writer, size: Size, dtype: DType) -> Output:
    """0, 1, ..., size - 1."""
    if isinstance(size := known(size), Dim) and (found := write.having(size)):
        return write(
            "Cast",
            write("_contrib_arange_like", write("Cast", found[0], dtype="float64"), axis=found[1]),
            dtype=dtype.name,
        )
    return write("_arange", start=0, stop=size, dtype=dtype.name)


def bounds(shape: Shape, starts: Shape, sizes: Shape, steps: tuple[int, ...]) -> dict[str, Any]:
    """The settings of `slice`. A changing position is counted from the end, if that makes it constant."""

    def position(at: Size, extent: Size) -> Size | None:
        at, from_end = known(at), known(at - extent)
        if same(from_end, 0) or same(at, -1):
            return None
        return from_end if isinstance(at, Dim) and not isinstance(from_end, Dim) and from_end < 0 else at

    rows = list(zip(shape, starts, sizes, steps, strict=True))
    ends = [position(start + (size - 1) * step + (1 if step > 0 else -1), n) for n, start, size, step in rows]
    return {"begin": tuple(position(start, n) for n, start, _, _ in rows), "end": tuple(ends), "step": steps}
