"""A store of arrays by key, which sums what devices, and the ranks of an MPI job, push to it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from . import _native, autograd
from . import optimizer as optimizers
from ._core.distributed import collectives
from ._core.distributed.job import join
from ._core.engine import REGISTRY, Array, leaves
from ._core.errors import MXNetError, ShapeError
from ._core.formats.files.atomic import Path, atomic_write
from ._sparse.array import rows_of

__all__ = ["KVStore", "create"]

_KINDS = ("local", "device", "nccl", "local_update_cpu", "local_allreduce_cpu", "local_allreduce_device")
_MPI_KINDS = ("mpi", "dist_sync", "dist_device_sync", "dist_sync_device", "dist")


def _grouped(key: Any, value: Any) -> dict[int | str, list[Any]]:
    """Each distinct key with all its arrays."""
    keys, values = (key, value) if isinstance(key, (list, tuple)) else ([key], [value])
    if len(keys) != len(values):
        raise ValueError(f"expected a value for each of {len(keys)} keys, but got {len(values)}")
    groups: dict[int | str, list[Any]] = {}
    for one, given in zip(keys, values):
        arrays = given if isinstance(given, (list, tuple)) else [given]
        if not isinstance(one, (int, str)):
            raise TypeError(f"expected an int or a str as a key, but got {one!r}")
        if not arrays or not all(isinstance(x, Array) for x in arrays):
            raise TypeError(f"expected an array or a list of arrays for the key {one!r}, but got {given!r}")
        groups.setdefault(one, []).extend(arrays)
    return groups


class KVStore:
    """Make one with `create`.

    Each method takes a key, an int or a str, with an array or a list of arrays, one for each device; or a
    list of keys with a list of those. Calls run in order, so `priority` changes nothing.
    """

    OPTIMIZER = "optimizer"
    rank = 0
    num_workers = 1

    def __init__(self, kind: str = "local") -> None:
        self.type = kind
        self._values: dict[int | str, Any] = {}
        self._updater: Any = None

    @staticmethod
    def is_capable(capability: str) -> bool:
        """Whether the store can do this. The only capability is "optimizer"."""
        if capability.lower() != KVStore.OPTIMIZER:
            raise MXNetError(f'expected the capability "optimizer", but got {capability!r}')
        return True

    def _entries(self, key: Any, value: Any) -> list[tuple[int | str, Any, list[Any]]]:
        entries = []
        for one, arrays in _grouped(key, value).items():
            if one not in self._values:
                raise MXNetError(f"the key {one!r} is not in the store: call init first")
            stored = self._values[one]
            if wrong := [x.shape for x in arrays if x.shape != stored.shape]:
                raise ShapeError(f"expected the shape {stored.shape} for the key {one!r}, but got {wrong[0]}")
            entries.append((one, stored, arrays))
        return entries

    def init(self, key: Any, value: Any) -> None:
        """Stores a copy of the first value of each key, which must be new."""
        groups = _grouped(key, value)
        if known := groups.keys() & self._values.keys():
            raise MXNetError(f"the key {known.pop()!r} is in the store already")
        with autograd.pause():
            values = {one: arrays[0].copy() for one, arrays in groups.items()}
            self._across_ranks("init", values, collectives.broadcast)
        self._values.update(values)

    def _across_ranks(
        self, method: str, values: dict[int | str, Any], collective: Callable[..., None]
    ) -> None:
        """Applies `collective` to the values in place. A local store has no other rank."""

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Sums each key's values. The sum replaces what is stored, or with an optimizer is its gradient."""
        with autograd.pause():
            totals = {
                one: REGISTRY["add_n"](*(x.as_in_context(stored.context).as_nd_ndarray() for x in arrays))
                for one, stored, arrays in self._entries(key, value)
            }
            self._across_ranks("push", totals, collectives.all_sum)
            for one, total in totals.items():
                stored = self._values[one]
                if self._updater is None:
                    total.copyto(stored)
                else:
                    gradient = total.as_np_ndarray() if stored._numpy and not total._is_sparse else total
                    before = _native.random_state()
                    self._updater(one, gradient, stored)
                    if _native.random_state() != before:  # Each rank has drawn other noise, as for SGLD.
                        self._across_ranks("push's update", {one: stored}, collectives.broadcast)

    def pull(self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True) -> None:
        """Copies what is stored into each array of `out`; with `ignore_sparse`, only into the dense ones."""
        with autograd.pause():
            for _, stored, arrays in self._entries(key, out):
                for x in arrays:
                    if not (ignore_sparse and x._is_sparse):
                        stored.copyto(x)

    def row_sparse_pull(self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None) -> None:
        """Gives each row_sparse array of `out` the stored rows that `row_ids` numbers, and no others.

        `row_ids` is nested like `out`, or is one array for all. Its numbers may repeat, in any order.
        """
        entries, targets, wanted = self._entries(key, out), leaves(out), leaves(row_ids)
        if len(wanted) not in (1, len(targets)) or not all(isinstance(x, Array) for x in wanted):
            raise TypeError(f"expected an array of row_ids, or one for each of {len(targets)} outputs")
        if wrong := [x.stype for x in targets if x.stype != "row_sparse"]:
            raise MXNetError(f"expected row_sparse arrays as `out`, but got a {wrong[0]} one; use pull")
        rows = dict(zip(map(id, targets), itertools.cycle(wanted)))
        for one, stored, arrays in entries:
            if stored.stype == "csr":
                raise MXNetError(f"cannot pull rows of the key {one!r}, which is stored as csr")
            for x in arrays:
                x._copy_from(rows_of(stored, rows[id(x)]))

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """`push`, and then `pull` into `out`, by default into `value`."""
        self.push(key, value)
        self.pull(key, value if out is None else out, ignore_sparse=False)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """`init`, and then `pull`."""
        self.init(key, value)
        self.pull(key, out, ignore_sparse=False)

    def set_optimizer(self, optimizer: optimizers.Optimizer) -> None:
        """From now on, `push` takes gradients, and the optimizer updates what is stored."""
        self._set_updater(optimizers.get_updater(optimizer))

    def _set_updater(self, updater: Callable[[Any, Any, Any], None]) -> None:
        self._updater = updater

    def _states(self) -> optimizers.Updater:
        if not isinstance(self._updater, optimizers.Updater):
            raise MXNetError("the store has no optimizer: call set_optimizer first")
        return self._updater

    def save_optimizer_states(self, fname: Path, dump_optimizer: bool = False) -> None:
        """Writes the optimizer's states and counts; with `dump_optimizer`, also its settings and schedule."""
        states = self._states().get_states(dump_optimizer)
        with atomic_write(fname) as file:
            file.write(states)

    def load_optimizer_states(self, fname: Path) -> None:
        """Reads what `save_optimizer_states` wrote."""
        with open(fname, "rb") as file:
            self._states().set_states(file.read())


class _MpiStore(KVStore):
    """Every rank holds all values: `init` takes rank 0's, and `push` sums over the ranks too.

    All ranks call those two alike, and with an optimizer each makes the same update. `pull` is local.
    """

    def __init__(self, kind: str) -> None:
        super().__init__(kind)
        self.rank, self.num_workers = join().rank, join().size

    def _across_ranks(
        self, method: str, values: dict[int | str, Any], collective: Callable[..., None]
    ) -> None:
        if self.num_workers > 1:
            keys = sorted(values, key=repr)
            types = [(one, values[one].shape, values[one]._dtype.name, values[one].stype) for one in keys]
            join().agree(f"KVStore.{method}", "keys, shapes and dtypes", types)
            collective(join(), [values[one] for one in keys])

    def _barrier(self) -> None:
        """Returns when all ranks have called it. MXNet's scripts know it by this name."""
        join().gather("KVStore._barrier")


def create(name: str = "local") -> KVStore:
    """A store for the devices of this process, or for all ranks of an MPI job.

    "local", "device" and "nccl" are the first kind. "mpi", "dist_sync" and "dist_device_sync" are the second,
    which has one rank unless `mpiexec` started the process.
    """
    if not isinstance(name, str):
        raise TypeError(f"expected the name of a kind of store, but got {name!r}")
    if name.lower() in _MPI_KINDS:
        return _MpiStore(name.lower())
    if name.lower() in ("dist_async", "dist_async_device", "dist_device_async", "horovod", "byteps"):
        raise NotImplementedError(
            f'mxgluon has no store {name!r}. Its distributed store is "mpi", which is synchronous; see '
            "docs/distributed.md"
        )
    if name.lower() not in _KINDS:
        raise MXNetError(f"expected one of the stores {', '.join(_KINDS + _MPI_KINDS)}, but got {name!r}")
    return KVStore(name.lower())


def _as_store(given: Any) -> KVStore:
    """The store that an argument `kvstore` stands for."""
    return given if isinstance(given, KVStore) else create(given or "local")
