"""Statistics of the values inside a bound symbol, for `Module.fit(monitor=...)`."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable
from typing import Any

from .executor import Executor

__all__ = ["Monitor"]


def _root_mean_square(x: Any) -> Any:
    return x.norm() / math.sqrt(x.size)


def _text(statistics: Any) -> str:
    arrays = statistics if isinstance(statistics, list) else [statistics]
    return "".join(f"{x.asscalar() if x.shape == (1,) else x.asnumpy()!s}\t" for x in arrays)


class Monitor:
    """Every `interval` batches, applies `stat_func` to the arrays whose names start with `pattern`.

    It sees each operator's outputs, the arguments and the auxiliary states, but no gradients. A watched
    batch runs forward twice, since the usual program keeps no inner values.

    Args:
        stat_func: From an array to an array or a list of them. The default is the root mean square.
        sort: Whether the results are in the order of their names.
        monitor_all: Whether it also sees the variables as `forward` read them.
    """

    def __init__(
        self,
        interval: int,
        stat_func: Callable[[Any], Any] | None = None,
        pattern: str = ".*",
        sort: bool = False,
        monitor_all: bool = False,
    ) -> None:
        self.interval, self.stat_func = interval, stat_func or _root_mean_square
        self.re_prog, self.sort, self.monitor_all = re.compile(pattern), sort, monitor_all
        self.step, self.activated = 0, False
        self._rows: list[tuple[int, str, str]] = []
        self._ran: dict[Executor, None] = {}

    def install(self, exe: Executor) -> None:
        """Watches this executor."""
        exe._before_forward = self._watch

    def _watch(self, executor: Executor, is_train: bool) -> None:
        if not self.activated:
            return
        self._ran[executor] = None
        inner, variables = executor._symbol.get_internals(), {*executor._symbol.list_inputs()}
        wanted = [
            (name, value)
            for name, value in zip(inner.list_outputs(), inner._outputs)
            if self.re_prog.match(name)
            and name not in executor._absent
            and (self.monitor_all or name not in variables)
        ]
        if wanted:
            names, values = zip(*wanted)
            self._note(zip(names, executor._preview(values, is_train)))

    def _note(self, arrays: Any) -> None:
        self._rows += [(self.step, k, _text(self.stat_func(x))) for k, x in arrays if self.re_prog.match(k)]

    def tic(self) -> None:
        """Call it before each batch."""
        self.activated, self._rows, self._ran = self.step % self.interval == 0, [], {}
        self.step += 1

    def toc(self) -> list[tuple[int, str, str]]:
        """Call it after each batch. If that was watched, it gives rows of (batch, name, statistics)."""
        for executor in self._ran:
            self._note((executor.arg_dict | executor.aux_dict).items())
        rows, self.activated, self._rows, self._ran = self._rows, False, [], {}
        return sorted(rows, key=lambda row: row[1]) if self.sort else rows

    def toc_print(self) -> None:
        """Logs the rows of `toc`."""
        for row in self.toc():
            logging.info("Batch: %7d %-30s %s", *row)
