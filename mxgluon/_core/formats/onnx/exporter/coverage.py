"""Makes sure that a model is right at every size that was declared, and not only at the example's.

A trace holds wherever its guards do. For the smallest sizes that break one, the function is traced again, and
that trace accounts for all sizes that meet its own guards. This goes on until none are left. Each such trace
must be a refusal, or compute what the model does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ....errors import TracingError
from ....graph import Guard
from ....named.guards import BranchError
from .attempts import ExampleError, SizeError
from .axes import Sizes, points_for
from .capture import MEASURED, Capture
from .equivalence import are_equivalent, has_empty_values
from .target import ExportError

_MOST_TRACES = 300
_MOST_ELEMENTS = 2**48  # in the inputs. Beyond that, products of sizes might overflow.
_LARGEST_RUN = 2**22  # elements in the inputs of a trial, unless the example has more
Difference = Callable[[Sizes], "str | None"]  # See `Trials.difference`.


class Coverage:
    """The sizes of a trace's dynamic axes, in order of the inputs' size, and what is known at each."""

    def __init__(self, captured: Capture) -> None:
        self._captured, self._axes, self._guards = captured, captured.named_axes, captured.guards
        self._names = list(self._axes)
        self._example = numpy.array([captured.example.get(name, 2) for name in self._names], "int64")
        self._points = numpy.zeros((0, len(self._names)), "int64")

    def _sizes(self, point: Any) -> dict[str, int]:
        return dict(zip(self._names, map(int, point)))

    def _elements(self, points: Any) -> Any:
        """The number of elements in all inputs."""
        sample, total = self._captured.sample(points, self._names), numpy.zeros(len(points))
        for x in self._captured.graph.inputs[: len(self._captured.input_names)]:
            total += math.prod(1.0 * sample.at(size) for size in x.shape)
        return total

    def _points_for(self, traced: Capture, guards: Sequence[Guard]) -> Any:
        axes, centre = list(self._axes.values()), [traced.sizes.get(name, 2) for name in self._names]
        points = points_for(axes, centre, guards, traced.columns(self._names))
        # An axis that was not declared to be empty is so only where the model's own code singles that out.
        is_empty = (points == 0) & [axis.least is None for axis in axes]
        sample, filled = (self._captured.sample(x, self._names) for x in (points, points + is_empty))
        is_kept = ~is_empty.any(1)
        for guard in self._captured.branches:
            if (holds := filled.holds(guard)).all():
                is_kept |= sample.holds(guard) != holds
        return points[is_kept & (self._elements(points) <= _MOST_ELEMENTS)]

    def _smallest(self, points: Any) -> Any:
        return points[numpy.lexsort((points.sum(1), self._elements(numpy.maximum(points, 1))))]

    def check(self, difference: Difference) -> None:
        """Raises unless the model is right at all sizes. `difference` tries it against the function."""
        captured, names = self._captured, self._names
        if not names:
            return
        points = numpy.concatenate([self._example[None], self._points_for(captured, self._guards)])
        inside = captured.sample(points, names).all_hold(self._guards)
        right, pending, done = [points[inside]], self._smallest(points[~inside]), [(captured, self._guards)]
        # ONNX's operators treat empty arrays in ways of their own, which only a run shows.
        self._try(self._smallest(points[inside & has_empty_values(captured, points, names)]), difference)
        while len(pending):
            if len(done) > _MOST_TRACES:
                raise self._error(pending[0], "may compute something else")
            other = captured.resized(self._sizes(pending[0]))
            if isinstance(other.failure, (BranchError, ExportError, TracingError)):
                raise self._error(pending[0], "does something else") from other.failure
            if other.branches:  # They may lie where no point is yet.
                fresh = self._points_for(other, other.guards)
                for traced, guards in done:
                    fresh = fresh[~traced.sample(fresh, names).all_hold(guards)]
                pending = numpy.vstack([pending[:1], self._smallest(numpy.vstack([pending[1:], fresh]))])
            inside = self._accounted_for(other, pending)
            if other.failure is None:
                self._compare(other, pending[inside], difference)
                right.append(pending[inside])
            pending = pending[~inside]
            done.append((other, other.guards))
        self._points = self._smallest(numpy.concatenate(right))

    def _accounted_for(self, other: Capture, points: Any) -> Any:
        """The points that a trace stands for. It was made at the first."""
        inside = other.sample(points, self._names).all_hold(other.guards)
        # A check may fail without leaving a guard, so a refusal does not stand for other branches too.
        sample = self._captured.sample(points, self._names)
        for holds in map(sample.holds, self._captured.branches if other.failure else ()):
            inside = inside & (holds == holds[0])
        inside[0] = True
        return inside

    def _compare(self, other: Capture, points: Any, difference: Difference) -> None:
        captured, names = self._captured, self._names
        if other.writes != captured.writes or other.written_weights or "carried" in dict(other.lost):
            raise self._error(points[0], "writes to other arrays")
        if are_equivalent(captured, other, points, names):
            return self._try(points[has_empty_values(other, points, names)], difference)
        # A trial on one set of data could miss what a branch does. Our operators' choices are few and plain.
        sample = captured.sample(points, names)
        for guard in captured.branches:
            if (taken := ~sample.holds(guard) & points.all(1)).any():
                raise self._error(points[taken][0], "computes something else")
        ranks = [[(y.ndim, y.dtype) for y in x.graph.outputs] for x in (captured, other)]
        if ranks[0] != ranks[1] or not self._affordable(points).size:
            raise self._error(points[0], "computes something else")
        self._try(points, difference, must_run=True)

    def _try(self, points: Any, difference: Difference, must_run: bool = False) -> None:
        trials = self._affordable(points)
        for point in (trials[i] for i in sorted({0, 1, min(len(trials) // 2, 16)}) if i < len(trials)):
            if found := difference(self._sizes(point)):
                raise self._error(point, "computes something else")
            if found is None and must_run:
                raise self._error(point, "may compute something else")

    def _affordable(self, points: Any) -> Any:
        limit = max(_LARGEST_RUN, 16 * self._elements(self._example[None])[0])
        return points[self._elements(points) <= limit]

    def others(self) -> list[Sizes]:
        """A few of the sizes that were checked: the smallest, and some just beyond the example's."""
        declared = numpy.array([not name.startswith(MEASURED) for name in self._names], bool)
        points, example = self._affordable(self._points), self._example[declared]
        sizes = points[:, declared]
        is_beyond = (sizes > example).all(1)
        is_uneven = (numpy.diff(numpy.sort(sizes), axis=1) > 0).all(1) & (sizes > 2).all(1)
        is_other = sizes != example
        kinds = [is_other.any(1), is_beyond, is_uneven & is_other.all(1), *(sizes > example).T[:8]]
        chosen = {tuple(sizes[kind][0]): points[kind][0] for kind in kinds if kind.any()}
        return [self._sizes(point) for point in chosen.values()]

    def _error(self, point: Any, does: str) -> ExportError:
        captured, sample = self._captured, self._captured.sample(point[None], self._names)
        broken = [guard for guard in self._guards if not sample.holds(guard)[0]]
        if not broken:
            empty = " and ".join(name for name, n in self._sizes(point).items() if n == min(point))
            return SizeError(
                f"ONNX's operators do not treat the empty arrays at {self._sizes(point)} as the block does. "
                f"Declare a range for {empty} that starts above {min(point)}, as (name, least, most)."
            )
        guard = next((guard for guard in broken if guard.is_branch), broken[0])
        if not captured.sample(self._example[None], self._names).all_hold([guard, *captured.branches]):
            return ExampleError(f"{guard.line} treats the example's sizes apart")
        names, sizes = captured.names(guard), self._sizes(point)
        place = f"{guard.line}{captured.block_of(guard)}"
        if all(name.startswith(MEASURED) for name in names):
            return SizeError(
                f"{place} compares a size that depends on data, and the block {does} if that is "
                f"{sizes[names[0]]}. An ONNX model keeps only the example's branch; use `cond` or `where`."
            )
        names = [name for name in names if not name.startswith(MEASURED)]
        if len(names) > 1 and guard.relation == "eq" and guard.outcome:
            advice = "give the axes one name if they are always equal, or else an example where they differ"
        else:
            limits = self._range(guard, names, sizes)
            advice = f"declare a range of sizes that it is right for: write {limits} in place of its name"
        return SizeError(
            f"{place} depends on the dynamic axis {' and '.join(map(repr, names))}, and the block {does} at "
            f"{', '.join(f'{name}={sizes[name]}' for name in names)}. An ONNX model keeps only the example's "
            f"branch, so {advice}."
        )

    def _range(self, guard: Guard, names: Sequence[str], wrong: Sizes) -> tuple[Any, ...]:
        """The sizes of one axis, around the example's, at which a guard and the model's own branches hold."""
        captured = self._captured
        name = next((name for name in names if wrong[name] != captured.example[name]), names[0])
        guards, axis, size = [guard, *captured.branches], self._axes[name], captured.example[name]
        line = points_for([axis], [size], guards, captured.columns([name]))
        line = line[line[:, 0] >= (axis.least != 0)]
        holds = captured.sample(line, [name]).all_hold(guards)
        good, bad = line[holds, 0], line[~holds, 0]
        good = numpy.union1d(good, [size])
        least = int(good[good > bad[bad < size].max(initial=-1)].min())
        most = int(good[good < bad[bad > size].min()].max()) if (bad > size).any() else axis.most
        steps = set(numpy.diff(good[good < 512]))
        if least == most and len(steps) == 1:  # a remainder
            return name, int(good[0]), axis.most, int(steps.pop())
        return (name, least, most, axis.step)[: 3 + (axis.step > 1)]
