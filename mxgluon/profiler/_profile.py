"""The profiler as a context manager."""

from __future__ import annotations

import html
from typing import Any

from .._core.errors import MXNetError
from .._core.formats.files.atomic import Path
from .._core.labels import columns
from . import _report
from ._session import Session, run
from ._trace import write_trace

_ROWS_PRINTED = 30


class profile:
    """Records what all threads run inside a `with` block. It prints as tables by block and by kernel.

    With a `filename`, the trace is written there as the block ends. Entering it again adds to its records. A
    profiler that was already running rests meanwhile.
    """

    def __init__(self, filename: Path | None = None) -> None:
        self._filename, self._session = filename, Session()
        self._outer: list[Session | None] = []

    def __enter__(self) -> profile:
        if self._outer:
            raise MXNetError("this profile is already recording")
        self._outer.append(Session.running)
        self._session.open = True
        run(self._session)
        return self

    def __exit__(self, *exception: object) -> None:
        outer, self._session.open = self._outer.pop(), False
        if Session.running in (self._session, None):  # Threads may leave their profiles in any order.
            run(outer if outer and outer.open else None)
        if self._filename is not None:
            self.save(self._filename)

    def rows(self, by: str = "kernel") -> list[dict[str, Any]]:
        """The kernels' times, summed by "block", "operator", "kernel", "shape" or "step", the longest first.

        A row has `ms`, `percent`, `calls`, `gflops` (per second, or None), and the columns of its table.
        """
        return _report.rows_by(_report.sites_of(self._session), by)

    def table(self, by: str = "kernel", limit: int | None = None) -> str:
        """`rows` as text. Those beyond `limit` are summed in one line."""
        sites = _report.sites_of(self._session)
        return "\n".join(
            [columns(_report.cells(_report.rows_by(sites, by), limit), numbers=4), *_report.notes(sites)]
        )

    def save(self, filename: Path) -> None:
        """Writes the trace, for https://ui.perfetto.dev or chrome://tracing."""
        write_trace(self._session, filename)

    def __repr__(self) -> str:
        return _report.tables(_report.sites_of(self._session), _ROWS_PRINTED)

    def _repr_html_(self) -> str:
        sites, parts = _report.sites_of(self._session), []
        for by in "block", "kernel":
            parts.append(f"<table><caption>By {by}</caption>")
            for i, row in enumerate(_report.cells(_report.rows_by(sites, by), _ROWS_PRINTED)):
                tag = "td" if i else "th"
                parts.append(f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>")
            parts.append("</table>")
        return "\n".join(parts + [f"<p>{note}</p>" for note in _report.notes(sites)])
