"""Dynamic axes, and a sample of their sizes at which a trace's guards are evaluated all at once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy

from ....graph import Dim, Expression, Guard
from ....graph.symbolic import OPERATIONS

Sizes = Mapping[str, int]  # by the name of the axis
LARGEST = 2**31 - 1
_OPERATIONS: dict[str, Any] = {**OPERATIONS, "min": numpy.minimum, "max": numpy.maximum, "is": numpy.equal}
_LADDER = numpy.unique([*range(520), *numpy.geomspace(520, LARGEST, 90).astype("int64")])


class Axis(NamedTuple):
    """A dynamic axis, with its sizes: `least`, `least + step`, and so on up to `most`."""

    name: str
    least: int | None = None  # None stands for 1, and for 0 too if the model's code asks about that.
    most: int | None = None
    step: int = 1
    is_named: bool = True  # by the user. Otherwise it may share the name of an axis that it must equal.

    @property
    def has_range(self) -> bool:
        return bool(self.least or self.step > 1) or self.most is not None

    def nearest(self, sizes: Any) -> Any:
        """The closest of its sizes to each of these, from below where there is a choice."""
        least, most = self.least or 0, LARGEST if self.most is None else self.most
        return least + (numpy.clip(sizes, least, most) - least) // self.step * self.step

    def __str__(self) -> str:
        limits = f"{self.least} or more" if self.most is None else f"from {self.least} to {self.most}"
        return f"{self.name} must be {limits}" + f", in steps of {self.step}" * (self.step > 1)


class Sample:
    """The expressions of one trace, at many sizes: `points` has a row for each, and a column for each axis.

    `columns` has the column of each symbol that is dynamic, by its arguments.
    """

    def __init__(self, points: Any, columns: Mapping[Any, int]) -> None:
        self._points, self._columns = points, columns
        self._memo: dict[int, Any] = {}

    def at(self, x: Any) -> Any:
        if type(x) is tuple:  # a weighted term of a sum
            return x[0] * self.at(x[1])
        if not isinstance(x, Expression):
            return x
        if x.op in ("symbol", "open"):
            return self._points[:, self._columns[x.args]] if x.args in self._columns else x.value
        if x.serial not in self._memo:
            for part in x.deep_parts(lambda part: part.serial in self._memo):
                self.at(part)
            dtype = "int64" if isinstance(x, Dim) else "float64"
            parts = [numpy.asarray(self.at(part), dtype) for part in x.args]
            with numpy.errstate(all="ignore"):
                self._memo[x.serial] = functools.reduce(_OPERATIONS[x.op], parts)
        return self._memo[x.serial]

    def _compared(self, relation: str, guard: Guard) -> Any:
        outcome = _OPERATIONS[relation](self.at(guard.left), self.at(guard.right))
        return numpy.broadcast_to(outcome, len(self._points))

    def holds(self, guard: Guard) -> Any:
        return self._compared(guard.relation, guard) == guard.outcome

    def all_hold(self, guards: Sequence[Guard]) -> Any:
        return functools.reduce(
            numpy.logical_and, map(self.holds, guards), numpy.ones(len(self._points), bool)
        )

    def order(self, guard: Guard) -> Any:
        """0, 1 or 2, as the guard's left side is the greater, equal, or the smaller."""
        return self._compared("lt", guard).astype(int) + self._compared("le", guard)


def _constants(guards: Sequence[Guard]) -> list[int]:
    """The whole numbers that guards mention, such as the divisor of a remainder."""
    found, seen, pending = set(), set(), [side for guard in guards for side in (guard.left, guard.right)]
    while pending:
        if type(x := pending.pop()) is int and 500 < abs(x) < LARGEST:
            found.add(abs(x))
        elif type(x) is tuple:
            pending += x
        elif isinstance(x, Expression) and x.serial not in seen:
            seen.add(x.serial)
            pending += x.args
    return sorted(found)[:64]


def _with_crossings(line: Any, ladder: Any, guards: Sequence[Guard], columns: Mapping[Any, int]) -> Any:
    """The points `line(ladder)`, and by bisection those between them where a guard's sides first meet."""
    sample, found = Sample(line(ladder), columns), [ladder]
    for guard in guards:
        order = sample.order(guard)
        for i in numpy.flatnonzero((order[1:] != order[:-1]) & (numpy.diff(ladder) > 1))[:2]:
            low, high = ladder[i : i + 2]
            while high - low > 1:
                between = numpy.unique(numpy.linspace(low, high, 256).astype("int64"))
                changed = numpy.argmax(Sample(line(between), columns).order(guard) != order[i])
                low, high = between[changed - 1], between[changed]
            found.append([low, high, high + 1])
    return line(numpy.concatenate(found))


def points_for(
    axes: Sequence[Axis], example: Sequence[int], guards: Sequence[Guard], columns: Mapping[Any, int]
) -> Any:
    """Sizes of the axes that put these guards to the test.

    They lie on lines through the example: along each axis, along the axes that have one size there, and along
    all at once. The rest are spread at random, for guards that no such line crosses.
    """
    centre, count = numpy.array(example, "int64"), len(axes)

    def declared(points: Any) -> Any:
        return numpy.stack([axis.nearest(sizes) for axis, sizes in zip(axes, points.T)], 1)

    groups = numpy.unique(
        [*numpy.eye(count, dtype=bool), *(centre == centre[:, None]), [True] * count], axis=0
    )
    lines: list[Any] = [
        lambda t, group=group: declared(numpy.where(group, t[:, None], centre)) for group in groups
    ]
    lines += [lambda t: declared(centre - centre.min() + t[:, None]), lambda t: declared(centre * t[:, None])]
    marks = [*_constants(guards), *example, *(end for axis in axes for end in axis[1:3] if end)]
    ladder = numpy.union1d(_LADDER, numpy.add.outer(marks, [0, 1, -1]).clip(0))
    rng = numpy.random.default_rng(0)
    spread = (2 ** rng.uniform(0, rng.uniform(2, 16, (600, 1)), (600, count))).astype("int64")
    kinds = numpy.array([*itertools.islice(itertools.product(range(3), repeat=count), 3**6)])
    corners = numpy.choose(kinds, [centre, 1, 2 * centre + 1])
    found = [_with_crossings(line, ladder, guards, columns) for line in lines]
    return numpy.unique(numpy.concatenate([*found, declared(spread), declared(corners)]), axis=0)
