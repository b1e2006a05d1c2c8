"""Makes batches ahead of their use, in forked processes or in threads.

A batch comes back from a process through a slot: shared memory that has no name, so that nothing remains of
it however the processes end. Each batch in flight has one slot, and the pipes carry only short messages.
"""

from __future__ import annotations

import collections
import contextlib
import io
import itertools
import math
import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy

from ... import _native
from ..._core.engine import Array, Context, current_context, empty
from ..._core.errors import MXNetError
from ...io._threads import Task, Threads
from ._seeding import Seeds

_PARENT_CHECK_SECONDS = 0.5
# A fault for each page of a batch would take longer than copying it.
_MAP_AT_ONCE = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)


class _WorkerTraceback(Exception):
    """The cause of an error that a worker raised: where it happened, as text."""


class _Pickler(pickle.Pickler):
    """Leaves out the elements of dense arrays, and lists the bytes that each is to take."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.arrays: list[tuple[Array, int, int]] = []
        self.size = 0

    def persistent_id(self, item: Any) -> Any:
        if not isinstance(item, Array) or item._is_sparse:
            return None
        start, self.size = self.size, self.size + item.size * item._dtype.itemsize
        self.arrays.append((item, start, self.size))
        return type(item), item.shape, item._dtype, start


class _Unpickler(pickle.Unpickler):
    def __init__(self, memory: memoryview, begin: int) -> None:
        super().__init__(io.BytesIO(memory[begin:]))
        self._memory = memory

    def persistent_load(self, reference: Any) -> Array:
        kind, shape, dtype, start = reference
        array = empty(kind, shape, dtype, Context("cpu"))
        array._upload(numpy.frombuffer(self._memory, numpy.uint8, math.prod(shape) * dtype.itemsize, start))
        return array


class _Slot:
    """Holds one batch: the elements of its arrays, and then a pickle that refers to them."""

    def __init__(self) -> None:
        in_memory = hasattr(os, "memfd_create")  # Even on Linux, conda's builds of Python lack it.
        self._file = open(os.memfd_create("batch"), "r+b") if in_memory else tempfile.TemporaryFile()
        self._map: mmap.mmap | None = None

    def _memory(self, size: int) -> memoryview:
        if self._map is None or len(self._map) < size:
            if os.fstat(self._file.fileno()).st_size < size:
                self._file.truncate(size + size // 8)
            self._map = mmap.mmap(self._file.fileno(), 0, _MAP_AT_ONCE)
        return memoryview(self._map)

    def put(self, batch: Any) -> tuple[int, int]:
        """Gives where the pickle starts and ends."""
        (pickler := _Pickler(text := io.BytesIO())).dump(batch)
        memory = self._memory(end := pickler.size + text.tell())
        for array, start, stop in pickler.arrays:
            array._download(numpy.frombuffer(memory[start:stop], numpy.uint8))
        memory[pickler.size : end] = text.getbuffer()
        return pickler.size, end

    def get(self, begin: int, end: int) -> Any:
        return _Unpickler(self._memory(end)[:end], begin).load()

    def close(self) -> None:
        self._map = None
        self._file.close()


def _portable(error: BaseException) -> bytes:
    try:
        pickle.loads(data := pickle.dumps(error))
    except Exception:
        return pickle.dumps(MXNetError(f"{type(error).__name__}: {error}"))
    return data


def _serve(
    make: Callable[[Any], Any], pipe: Any, slots: list[_Slot], seeds: Seeds, first: int, parent: int
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets it too, and ends us.
    _native.set_num_threads(1)
    _native.set_recording(False)
    Context("cpu").empty_cache()  # A write to the parent's spare memory would first copy it, page by page.
    seeds.start_worker(first)
    with Context("cpu"), contextlib.suppress(EOFError, ConnectionError):
        # The other workers hold copies of the parent's end, so its death does not close the pipe.
        while os.getppid() == parent:
            if not pipe.poll(_PARENT_CHECK_SECONDS):
                continue
            number, indices = pipe.recv()
            seeds.start_batch(number)
            try:
                reply: Any = slots[number % len(slots)].put(make(indices)), None
            except Exception as error:
                reply = None, (_portable(error), traceback.format_exc())
            # A worker is killed, and cannot flush then.
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            pipe.send((*reply, seeds.used()))


def _timed_out(timeout: float | None) -> TimeoutError:
    return TimeoutError(
        f"a DataLoader worker gave no batch in {timeout} seconds; if it is only slow, raise `timeout`"
    )


def _receive(worker: tuple[Any, Any], slot: _Slot, seeds: Seeds, timeout: float | None) -> Any:
    process, pipe = worker
    if not pipe.poll(timeout):
        raise _timed_out(timeout)
    try:
        place, failure, used = pipe.recv()
    except (EOFError, ConnectionError):
        process.join()
        code = process.exitcode
        how = (
            f"was killed by signal {-code} ({signal.strsignal(-code)})"
            if code < 0
            else f"exited with code {code}"
        )
        raise MXNetError(
            f"a DataLoader worker {how}; with num_workers=0 the cause shows in this process"
        ) from None
    seeds.move_on(used)
    if failure:
        raise pickle.loads(failure[0]) from _WorkerTraceback(f"in a DataLoader worker:\n{failure[1]}")
    return slot.get(*place)


def _ahead(
    tasks: Iterable[Any], depth: int, submit: Callable[..., Any], collect: Callable[..., Any]
) -> Iterator[Any]:
    """The results in order, with `depth` tasks in flight."""
    numbered = enumerate(tasks)
    pending = collections.deque(submit(*task) for task in itertools.islice(numbered, depth))
    while pending:
        result = collect(pending.popleft())
        pending.extend(submit(*task) for task in itertools.islice(numbered, 1))
        yield result


def in_processes(
    make: Callable[[Any], Any], tasks: Iterable[Any], count: int, depth: int, timeout: float | None
) -> Iterator[Any]:
    """`map(make, tasks)`. The processes end when the iterator ends, fails or is dropped."""
    forking, parent = multiprocessing.get_context("fork"), os.getpid()
    workers: list[tuple[Any, Any]] = []
    slots = [_Slot() for _ in range(depth)]
    count = min(count, depth)  # So that all are forked before the first batch moves a generator on.
    seeds: Any = None

    def submit(number: int, indices: Any) -> int:
        nonlocal seeds
        # After the sampler has shuffled, so that a seed gives the order that it does without workers.
        seeds = seeds or Seeds()
        if number < count:
            ours, theirs = forking.Pipe()
            arguments = make, theirs, slots, seeds, number, parent
            process = forking.Process(target=_serve, args=arguments, daemon=True)
            process.start()
            theirs.close()
            workers.append((process, ours))
        with contextlib.suppress(ConnectionError):  # A dead worker is reported when its turn comes.
            workers[number % count][1].send((number, indices))
        return number

    try:
        yield from _ahead(
            tasks, depth, submit, lambda n: _receive(workers[n % count], slots[n % depth], seeds, timeout)
        )
    finally:
        if os.getpid() == parent:  # A later fork may collect its copy of this generator.
            for process, _ in workers:
                process.kill()
            for process, pipe in workers:
                process.join()
                process.close()
                pipe.close()
            for slot in slots:
                slot.close()


def in_threads(
    make: Callable[[Any], Any], tasks: Iterable[Any], count: int, depth: int, timeout: float | None
) -> Iterator[Any]:
    """`map(make, tasks)`, in threads that have the caller's device and NumPy mode."""
    np_shape, np_array, context = _native.is_np_shape(), _native.is_np_array(), current_context()

    def work(indices: Any) -> Any:
        _native.set_np_shape(np_shape)
        _native.set_np_array(np_array)
        with context:
            return make(indices)

    def collect(task: Task) -> Any:
        if not task.wait(timeout):
            raise _timed_out(timeout)
        return task.result()

    threads = Threads(count)
    try:
        yield from _ahead(tasks, depth, lambda number, indices: threads.submit(work, indices), collect)
    finally:
        threads.close()
