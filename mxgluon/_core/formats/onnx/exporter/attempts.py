"""Looks for a trace that is right at all declared sizes. The example's own need not be."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy

from ....graph import Dim, Guard, known
from .axes import Axis, Sizes
from .capture import MEASURED, Capture
from .target import ExportError

_Result = TypeVar("_Result")


class SizeError(ExportError):
    """A model would be wrong at a size that was declared."""


class ExampleError(SizeError):
    """A trace holds only for the sizes that it was made at, or not for the example's."""


def _fixed_by(captured: Capture, guard: Guard) -> list[str]:
    """The axes that a guard pins. One such as `height % 2 == 0` only narrows them."""
    names, axes = captured.names(guard), captured.named_axes
    example, moved = [captured.sizes[name] for name in names], []
    for chosen, factor in itertools.product([names, *zip(names)], [2, 3, 0.5]):
        sizes = [math.ceil(n * factor) if name in chosen else n for name, n in zip(names, example)]
        moved.append([int(axes[name].nearest(n)) for name, n in zip(names, sizes)])
    others = numpy.array([sizes for sizes in moved if sizes != example])
    return names if others.size and not captured.sample(others, names).holds(guard).any() else []


def check_not_fixed(captured: Capture) -> None:
    """Raises if the trace holds for one size only of an axis that was declared dynamic."""
    for guard in captured.guards:
        names = _fixed_by(captured, guard)
        if any(name.startswith(MEASURED) for name in names):
            raise ExampleError(
                f"{guard.line} fixes a size that depends on data to what it is for the example. Do not "
                "use the size as a Python number."
            )
        if names:
            axes = " and ".join(f"{name!r} to {captured.sizes[name]}" for name in names)
            raise ExampleError(
                f"{guard.line} fixes the dynamic axis {axes}{captured.block_of(guard)}: it uses "
                "the size as a Python number, or combines it with an array of a fixed size. Pass sizes to "
                "operators as `x.shape` gives them, or leave the axis out of `dynamic_axes`. If the block "
                f"does the same for a range of sizes, declare that as ({names[0]!r}, least, most)."
            )


def _other_sizes(given: Capture) -> Iterator[Sizes]:
    """Broadcasting, views and `squeeze` treat a size of one apart, and a shift may equal a small size."""
    sizes, unusual = given.sizes, (n for n in itertools.count(2) if n not in given.sizes.values())
    yield {name: n if n > 1 else next(unusual) for name, n in sizes.items()}
    yield {name: max(n, 2) for name, n in sizes.items()}
    yield {name: 7 * max(n, 1) if n < 8 else n for name, n in sizes.items()}


def _stand_ins(given: Capture) -> Iterator[Capture]:
    tried = [given.sizes]
    for wanted in _other_sizes(given):
        sizes = {name: int(given.named_axes[name].nearest(n)) for name, n in wanted.items()}
        if sizes not in tried and not (other := given.resized(sizes)).failure:
            other.example = given.sizes
            yield other
        tried.append(sizes)


def _tied(captured: Capture) -> dict[tuple[int, int], Axis]:
    """The declared axes, of which the unnamed have the name of an axis that the trace takes them to equal."""
    axes = dict(captured.declared)
    for (position, index), axis in axes.items():
        size = known(captured.graph.inputs[position].shape[index])
        if not axis.is_named and isinstance(size, Dim) and size.op == "symbol":
            axes[position, index] = axes[size.args]
    return axes


def first_right(given: Capture, build: Callable[[Capture], _Result]) -> _Result:
    """`build` of the first trace for which it raises no `SizeError`: `given`, or one at other sizes."""
    errors, axes = [], given.declared
    for captured in itertools.chain([given], _stand_ins(given)):
        try:
            check_not_fixed(captured)
            return build(captured)
        except SizeError as error:
            errors.append(error.with_traceback(None))  # Its frames hold a runtime's copy of the weights.
        axes = _tied(captured) if axes == given.declared else axes
    if axes != given.declared:
        return first_right(Capture(given.function, given.args, given.input_names, axes), build)
    raise next((error for error in errors if not isinstance(error, ExampleError)), errors[0])
