"""Both ends of the pipe to a worker: a process that reports in lines of JSON, and times bursts on request."""

from __future__ import annotations

import json
import os
import select
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


class Connection:
    """A worker, which ends with `stack`."""

    def __init__(self, command: list, environment: dict[str, str], stack: ExitStack) -> None:
        self._log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log, "bufsize": 0}
        self._process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, env=environment, **pipes))
        stack.callback(self._process.kill)

    def log(self) -> str:
        """What the worker has printed. It must not be printing now."""
        self._log.seek(0)
        return self._log.read().strip()

    def receive(self, patience: float | None = None) -> dict:
        """The next report. If the worker has died, this prints its log and reports that it failed.

        One that is silent for `patience` seconds is ended, and has failed too.
        """
        if not select.select([self._process.stdout], [], [], patience)[0]:
            self._process.kill()
            return {"status": "failed", "reason": f"no answer in {patience:.0f} s"}
        if line := self._process.stdout.readline():
            return json.loads(line)
        code, log = self._process.wait(), self.log()
        print(log[-4000:])
        return {"status": "failed", "reason": f"exit code {code}: " + log.rpartition("\n")[2]}

    def ask(self, request: object, patience: float | None = None) -> dict:
        with suppress(BrokenPipeError):  # It has died, as `receive` will say.
            self._process.stdin.write(f"{json.dumps(request)}\n".encode())
        return self.receive(patience)

    def burst(self, seconds: float) -> dict:
        return self.ask(seconds)

    def finish(self) -> None:
        """Lets a worker end by itself, and so end the processes that it has started."""
        self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(10)


@contextmanager
def reporter() -> Iterator[Callable[..., None]]:
    """In a worker, the function that reports its keywords."""
    # Engines print, from C++ too, so the reports keep the real output to themselves.
    with os.fdopen(os.dup(1), "w") as reports:
        os.dup2(2, 1)
        yield lambda **fields: print(json.dumps(fields), file=reports, flush=True)
