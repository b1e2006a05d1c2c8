"""Files that a program writes bit by bit, and that replace earlier ones only when they are complete."""

from __future__ import annotations

import io
import os
import stat

from .atomic import discard, draft_beside, publish


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


class Streams:
    """Unbuffered `files` that belong together. If any path has contents to lose, they are drafts until
    `finish`.

    Otherwise they are written in place, where others can follow them. So is a pipe or a device.
    """

    def __init__(self, *paths: str) -> None:
        self.files: list[io.FileIO] = []
        self.drafts: dict[str, str] = {}  # the target of each
        self._paths, self._owner = paths, os.getpid()
        found = list(map(_status, paths))
        replacing = any(x and stat.S_ISREG(x.st_mode) and x.st_size for x in found)
        try:
            for path, status in zip(paths, found):
                if not replacing or (status and not stat.S_ISREG(status.st_mode)):
                    self.files.append(io.FileIO(path, "w"))
                    continue
                draft = draft_beside(target := os.path.realpath(path))
                self.drafts[draft] = target
                self.files.append(io.FileIO(draft, "x"))
                if status:
                    os.chmod(draft, stat.S_IMODE(status.st_mode))
        except BaseException as error:
            self._fail(error, path)
            raise

    @property
    def is_inherited(self) -> bool:
        """Whether this is the copy of a forked process, which must leave the files alone."""
        return os.getpid() != self._owner

    def append(self, *pieces: bytes) -> None:
        """Writes a piece to each of the first files. A failure abandons them all."""
        try:
            for file, piece in zip(self.files, pieces):
                rest = memoryview(piece)
                while rest:
                    rest = rest[file.write(rest) :]
        except BaseException as error:
            self._fail(error, self._paths[0])
            raise

    def empty(self) -> None:
        """Starts every file again."""
        for file in self.files:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                file.truncate(file.seek(0))

    def finish(self) -> None:
        """Closes the files, and puts the drafts in their places."""
        try:
            if not self.is_inherited:
                for draft in self.drafts:
                    with open(draft, "rb") as file:  # The garbage collector may have closed ours first.
                        os.fsync(file.fileno())
                publish(self.drafts)
        except BaseException as error:
            self._fail(error, self._paths[0])
            raise
        self.abandon()

    def abandon(self) -> None:
        """Closes the files, and deletes the drafts."""
        while self.drafts and not self.is_inherited:
            discard(self.drafts.popitem()[0])
        while self.files:
            self.files.pop().close()

    def _fail(self, error: BaseException, path: str) -> None:
        if isinstance(error, OSError) and error.errno and error.filename in (None, *self.drafts):
            error.filename = path
        self.abandon()
