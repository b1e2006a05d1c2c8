"""Threads that work ahead of their caller, and that Ctrl-C cannot deadlock.

`concurrent.futures` takes its locks in Python code. An interrupt there leaves one held, and a thread then
waits for it for ever, as does the interpreter's exit. Here the caller never holds what a thread needs.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from typing import Any


class Task:
    """A call, and its outcome once a thread has made it."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call: Any = call
        self._outcome: tuple[Any, BaseException | None] | None = None
        self._done: queue.SimpleQueue[None] = queue.SimpleQueue()

    def run(self) -> None:
        try:
            self._outcome = self._call(), None
        except BaseException as error:
            self._outcome = None, error
        self._call = None  # It may refer to the owner of this task.
        self._done.put(None)

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the call has ended, after at most `timeout` seconds."""
        try:
            return self._outcome is not None or self._done.get(timeout=timeout) is None
        except queue.Empty:
            return False

    def result(self) -> Any:
        """What the call returned. What it raised is raised here."""
        self.wait()
        assert self._outcome is not None
        value, error = self._outcome
        if error is not None:
            raise error
        return value


def _serve(tasks: queue.SimpleQueue[Task | None], closed: list[bool]) -> None:
    while (task := tasks.get()) is not None and not closed:
        task.run()
        del task  # It may refer to the owner of the threads, whose end is theirs.
    tasks.put(None)  # for the next thread


class Threads:
    """`count` threads that start calls in order. They end when this is closed or dropped."""

    def __init__(self, count: int) -> None:
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._closed: list[bool] = []
        for _ in range(count):
            threading.Thread(target=_serve, args=(self._tasks, self._closed), daemon=True).start()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Task:
        self._tasks.put(task := Task(lambda: function(*arguments)))
        return task

    def close(self) -> None:
        """Drops the calls that have not started."""
        self._closed.append(True)
        self._tasks.put(None)

    def __del__(self) -> None:
        if hasattr(self, "_closed"):
            self.close()
