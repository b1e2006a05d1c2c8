"""Whether a function's Python differs on every call, so that tracing it again and again would be in vain."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...graph import Expression
from ..array import Array
from ..objects.code import Use
from ..objects.facets import ABSENT, Buffer, facets_of, is_plain, is_same
from ..tracing.tracer import Tracer
from .records import Record, readable
from .watch import Watch

# How many traces in a row must show the same thing. A window of the last few arrays takes some calls to fill,
# and a table is often built again for a longer input.
_REPEATS = {"draw": 2, "value": 2, "growth": 4, "made": 3, "untraceable": 2, "outside": 6}
_REPEATS_WITH_OTHER_ARGUMENTS = 7
_FIRST_RETRY, _BACKOFF, _FEW_HITS = 16, 8, 3
_ADVICE = {
    "draw": "To keep it compiled, draw with mxgluon's own `random` operators and choose with `where`, or "
    "pass the value in as an argument",
    "source": "To keep it compiled, do that outside `forward`, and pass the value in as an argument",
    "value": "To keep it compiled, hold the value in an array, or change it outside `forward` and pass it in",
    "growth": "To keep it compiled, concatenate to one array, or write into an array of the full size",
    "made": "To keep it compiled, make that outside `forward`, or keep only arrays and plain objects",
    "outside": "To keep it compiled, hold the value in an mxgluon array that only operators read",
    "untraceable": "To keep it compiled, move that out, and carry what changes among the states of a loop",
}


class Cause(NamedTuple):
    """Something that keeps a trace from serving the next call."""

    kind: str
    line: str
    effect: str
    path: str = ""
    old: Any = None
    new: Any = None

    def __str__(self) -> str:
        return f"{self.line} {self.effect}"

    @property
    def advice(self) -> str:
        is_other_source = self.kind == "draw" and "random" not in self.effect
        is_other_source |= self.effect == "calls attach_grad"
        return _ADVICE["source" if is_other_source else self.kind]


def _summary(x: Any) -> Any:
    return x if is_plain(x) else "nothing" if x is ABSENT else type(x).__name__


def _difference(old: Any, new: Any, seen: set[int]) -> tuple[str, Any, Any] | None:
    """How `new` would fail the guards of `old`, with any array standing for any other."""
    if old is new or issubclass(type(new), Expression) or id(new) in seen:
        return None
    if all(issubclass(type(x), (Array, Tracer)) for x in (old, new)):
        return None
    if is_plain(old) or type(old) is not type(new) or not (facets := facets_of(new)):
        return None if is_same(old, new) else ("value", _summary(old), _summary(new))
    seen.add(id(new))
    for facet in facets:
        before, after = facet.read(old), facet.read(new)
        if len(before) != len(after):
            return "growth", len(before), len(after)
        for key, x in after.items():
            if found := _difference(before.get(key, ABSENT), x, seen):
                return found
    return None


def _changes_of(watch: Watch, record: Record) -> Iterator[Cause]:
    node, after = record.node, record.after or {}
    if node.use is not Use.READ and type(node.object) is list:
        return
    if not record.facet.is_named and len(after) != len(record.start):
        line, effect = watch.line_of(record, None), f"changes the length of {readable(node.path)}"
        yield Cause("growth", line, effect, node.path, len(record.start), len(after))
        return
    for key in record.changed():
        use = record.uses.get(key, watch.names.get(key, Use.NONE))
        if use > Use.STORE or node.is_open:
            if found := _difference(record.start.get(key, ABSENT), after.get(key, ABSENT), set()):
                kind, old, new = found
                if isinstance(record.facet, Buffer):
                    old, new = hash(old), hash(new)
                path = record.path(key)
                yield Cause(kind, watch.line_of(record, key), f"changes {readable(path)}", path, old, new)


def causes_of(watch: Watch) -> list[Cause]:
    """What the call has done that the next would see, or do differently."""
    found = [Cause("draw", line, effect) for line, effect in watch.draws.found]
    found += [cause for record in watch.changes() for cause in _changes_of(watch, record)]
    return found if watch.untraceable is None else [Cause("untraceable", *watch.untraceable), *found]


class _Streak(NamedTuple):
    length: int
    cause: Cause
    arguments: Any
    values: list[Any]  # that the place has had


class Steadiness:
    """The verdict on one function in one mode. From time to time, one that runs as Python is traced again."""

    def __init__(self) -> None:
        self.verdict: Cause | None = None
        self._streaks: dict[Any, _Streak] = {}
        self._facts: Mapping[str, tuple[str, str]] = {}
        self._own: set[str] = set()  # the paths that the last trace changed
        self._hits, self._wait, self._next_wait = 0, 0, _FIRST_RETRY

    def runs_as_python(self) -> bool:
        """Asked once for each call that has no trace."""
        self._wait -= 1
        return self.verdict is not None and self._wait >= 0

    def add(
        self, causes: list[Cause], facts: Mapping[str, tuple[str, str]], arguments: Any, hits: int
    ) -> None:
        """Notes a trace. `hits` counts all the calls so far that needed none."""
        own = {cause.path for cause in causes}
        if hits - self._hits < _FEW_HITS:
            causes = causes + [
                Cause("outside", line, f"depends on {readable(path)}, which keeps changing", path, old, new)
                for path, (new, line) in facts.items()
                if (old := self._facts.get(path, (new,))[0]) != new and path not in self._own | own
            ]
        self._facts, self._own, self._hits = facts, own, hits
        self._streaks = {(x.kind, x.path or x.line): self._extended(x, arguments) for x in causes}
        verdicts = [x.cause for x in self._streaks.values() if x.length >= _REPEATS_WITH_OTHER_ARGUMENTS]
        self.verdict = verdicts[0] if verdicts else None
        if verdicts:
            self._wait, self._next_wait = self._next_wait, self._next_wait * _BACKOFF

    def _extended(self, cause: Cause, arguments: Any) -> _Streak:
        enough = _REPEATS_WITH_OTHER_ARGUMENTS
        last = self._streaks.get((cause.kind, cause.path or cause.line))
        if last is not None and last.length >= enough:
            return _Streak(enough, cause, arguments, [])
        # A value that comes round again has its trace.
        is_cycle = last and cause.path and reprlib.repr(cause.new) in last.values
        if last is None or is_cycle or not is_same(last.cause.new, cause.old):
            return _Streak(1, cause, arguments, [reprlib.repr(cause.old)])
        numbers = [cause.old, cause.new, last.cause.old]
        counts = all(type(x) in (int, float) for x in numbers) and cause.kind == "value"
        counts = counts and abs(cause.new - 2 * cause.old + last.cause.old) < 1e-9
        is_own_doing = (
            cause.kind in ("draw", "outside", "untraceable") or counts or arguments == last.arguments
        )
        length = enough if is_own_doing and last.length + 1 >= _REPEATS[cause.kind] else last.length + 1
        return _Streak(length, cause, arguments, [*last.values, reprlib.repr(cause.old)])
