"""What a call changes in its arguments. An ONNX model has no state, so each change is a further output."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ....engine import Array, Tracer
from ....engine.objects.tree import children
from .target import ExportError

Place = tuple[Any, ...]  # the position of an argument, and then the keys into it


class Write(NamedTuple):
    """An input array that the call wrote into, or the place of an entry that it set."""

    place: Place
    in_place: bool


def entries(tree: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """The leaves of `opened` arguments, and the numbers that the objects among them hold, by place."""
    holder = getattr(tree, "like", None) if isinstance(tree, dict) else None if _is_array(tree) else tree
    for key, x in getattr(holder, "__dict__", {}).items():
        if isinstance(x, numbers.Real):
            yield (*place, key), x
    if (items := children(tree)) is None:
        yield place, tree
        return
    for key, item in zip(tree if isinstance(tree, dict) else range(len(items)), items):
        yield from entries(item, (*place, key))


def _is_array(x: Any) -> bool:
    return isinstance(x, (Array, Tracer))


def _is_unchanged(old: Any, new: Any) -> bool:
    is_plain = type(new) in (bool, int, float, str)
    return new is old or (is_plain and type(old) is type(new) and old == new)


def find_writes(before: dict[Place, Any], after: dict[Place, Any], written: Sequence[Tracer]) -> list[Write]:
    """The changes between the `entries` of a trace's arguments. It wrote into the tracers `written`."""
    ids = set(map(id, written))
    found = [Write(place, True) for place, x in before.items() if id(x) in ids]
    for place, x in after.items():
        if x is None or _is_unchanged(before.get(place), x):
            continue
        if not _is_array(x):
            keys = "".join(f"[{key!r}]" for key in place[1:])
            raise ExportError(
                f"the block writes a Python value to {keys} of argument {place[0]}, which an ONNX model "
                "cannot hand back. Keep that value in an array."
            )
        found.append(Write(place, False))
    # In the order of the inputs, so that a caller can feed the outputs back by position.
    order = {place: i for i, place in enumerate(before)}
    return sorted(found, key=lambda write: order.get(write.place, len(order)))


def written_arrays(writes: Sequence[Write], before: dict[Place, Any], after: dict[Place, Any]) -> list[Any]:
    return [(before if in_place else after)[place] for place, in_place in writes]


def output_names(writes: Sequence[Write], args: Sequence[Any], names: Sequence[str]) -> list[str]:
    """A name for each write: its input's, or for a new entry its keys, and then `_updated`."""
    inputs = dict(zip((place for place, x in entries(args) if _is_array(x)), names, strict=True))
    return [f"{inputs.get(place) or '_'.join(map(str, ('argument', *place)))}_updated" for place, _ in writes]
