"""Writes that leave either the old file or the whole new one."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
import threading
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeVar, cast

from .... import _native

Path = str | os.PathLike[str]

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Waiting(threading.local):
    drafts: dict[str, str] | None = None  # within `together`: the target of each draft that is complete


_waiting = _Waiting()


def check_path(path: object, what: str = "the path") -> None:
    """Catches swapped arguments. `open` would take an int for a file that is open already."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise TypeError(f"expected {what} first, but got {type(path).__name__}")


def together(write: _Function) -> _Function:
    """Decorates a function whose `atomic_write`s all take their places as it returns, or else none does.

    As a `with` block, Ctrl-C could leave it open, and every later write would wait for it.
    """

    @functools.wraps(write)
    def all_or_none(*args: Any, **kwargs: Any) -> Any:
        if _waiting.drafts is not None:
            return write(*args, **kwargs)
        drafts: dict[str, str] = {}
        try:
            with _native.Swap(_waiting, drafts=drafts):
                result = write(*args, **kwargs)
            publish(drafts)
            return result
        finally:
            for draft in drafts:
                discard(draft)

    return cast(_Function, all_or_none)


@together
def _hand_in(draft: str, target: str) -> None:
    assert _waiting.drafts is not None
    _waiting.drafts[draft] = target


def draft_beside(target: str) -> str:
    """A new name on the same file system, since only there is a rename atomic."""
    return os.path.join(os.path.dirname(target), f".mxgluon-{os.urandom(8).hex()}.tmp")


def publish(drafts: dict[str, str]) -> None:
    """Renames each draft to its target."""
    with contextlib.ExitStack() as steps:  # Its steps run last to first, and Ctrl-C does not skip the rest.
        # Freeing a large file is slow. While it is open that is put off, and the renames follow at once.
        for target in drafts.values():
            with contextlib.suppress(OSError):
                steps.enter_context(open(target, "rb"))
        for draft, target in reversed(drafts.items()):
            steps.callback(os.replace, draft, target)


def discard(draft: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(draft)


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` when the scope ends, and vanishes if the scope raises."""
    try:
        mode: int | None = os.stat(path).st_mode
    except FileNotFoundError:
        mode = None
    if mode is not None and not stat.S_ISREG(mode):  # A pipe or a device is written to, not replaced.
        with open(path, "wb") as stream:
            yield stream
        return

    target = os.path.realpath(path)  # A link keeps pointing at the new contents.
    draft = draft_beside(target)
    try:
        with open(draft, "xb") as file:
            if mode is not None:
                os.chmod(draft, stat.S_IMODE(mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        _hand_in(draft, target)
    except BaseException as error:
        discard(draft)
        if isinstance(error, OSError) and error.errno and error.filename in (None, draft):
            error.filename = os.fspath(path)
        raise
