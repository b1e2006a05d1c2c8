"""What a check finds, and its text."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from .._core.labels import visible


class Place(NamedTuple):
    path: str
    cell: int  # of a notebook, from 1; otherwise 0
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{f'cell {self.cell}:' if self.cell else ''}{self.line}"


class Finding(NamedTuple):
    """Something that mxgluon lacks. It is `optional` if the program may well run without it."""

    place: Place
    what: str
    advice: str
    optional: bool = False


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


@dataclasses.dataclass
class Report:
    """The findings in a project's files."""

    findings: set[Finding] = dataclasses.field(default_factory=set)
    unread: dict[str, str] = dataclasses.field(default_factory=dict)  # the cause, by path
    # The names that the project supplies itself, as `what` has them: by assignment, or by registering them.
    supplied: set[str] = dataclasses.field(default_factory=set)
    files: int = 0  # that were looked at
    users: int = 0  # of MXNet, among those

    def lacking(self) -> list[Finding]:
        return sorted(x for x in self.findings if x.what not in self.supplied)

    @property
    def passes(self) -> bool:
        return not self.unread and all(x.optional for x in self.lacking())

    def __str__(self) -> str:
        found = self.lacking()
        lines = [f"{x.place}: {x.what}{' (optional)' * x.optional}: {x.advice}" for x in found]
        lines += [f"{path}: not checked: {cause}" for path, cause in sorted(self.unread.items())]
        summary = f"Found MXNet in {self.users} of {_counted(self.files, 'file')}."
        if needed := [x for x in found if not x.optional]:
            things, files = len({x.what for x in needed}), len({x.place.path for x in needed})
            summary += f" mxgluon lacks {_counted(things, 'thing')}, in {_counted(files, 'file')}."
        elif self.users:
            summary += " Nothing that they need is known to be missing."
        if self.unread:
            summary += f" {_counted(len(self.unread), 'file')} could not be checked."
        return "\n".join(map(visible, [*lines, summary]))
