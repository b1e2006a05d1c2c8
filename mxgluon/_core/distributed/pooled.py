"""Statistics of a batch that is spread over the ranks, for use inside a program."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from .. import primitives as p
from ..errors import MXNetError
from ..graph import Type, Value, product
from ..graph.dtype import float64
from .job import join


def cannot_pool(devices: int) -> MXNetError:
    """The call on one device returns before that on the next starts, so neither sees the other's batch."""
    return MXNetError(
        f"SyncBatchNorm cannot pool its statistics over {devices} devices in one process, only over the "
        "ranks of an MPI job. Start one rank for each device (see docs/distributed.md), or use BatchNorm."
    )


def pools_in(nodes: Iterable[Any]) -> bool:
    """Whether one of these named nodes takes statistics, in training, that must be those of all devices."""
    return any(
        x.op is not None and x.op.name == "_contrib_SyncBatchNorm" and not x.arguments.get("use_global_stats")
        for x in nodes
    )


def _sum_on_host(doing: str, values: Any) -> Any:
    job, total = join(), values.copy()
    job.gather(doing)
    job.wait(job.data.Iallreduce(job.mpi.IN_PLACE, total))
    return total


@p.primitive
def sum_over_ranks(x: Value, *, doing: str) -> Type:
    """Takes a short array. `doing` names the exchange, which must be the same on all ranks."""
    return x.type


@sum_over_ranks.define
def _(x: Value, doing: str) -> Value:
    return p.host_call(functools.partial(_sum_on_host, doing), [x], [x.type])[0]


# Every rank's loss depends on this rank's term.
sum_over_ranks.define_gradient(lambda g, y, x, doing: sum_over_ranks(g, doing=f"the gradient of {doing}"))


def batch_norm(x: Value, gamma: Value, beta: Value, *, axis: int, eps: float) -> list[Value]:
    """`p.batch_norm` of the ranks' batches together, which may differ in size."""
    wide, channels = p.wide(x), int(x.shape[axis])
    others = [i for i in range(x.ndim) if i != axis]

    def total(values: Value) -> Value:
        return p.cast(p.reduce(values, "sum", others), float64)

    def pooled(what: str, *pair: Value) -> list[Value]:
        sums = sum_over_ranks(p.concat(pair, 0), doing=f"{what} SyncBatchNorm of {channels} channels")
        return [p.narrow(sums, 0, start, channels) for start in (0, channels)]

    # Far from zero, even float64 loses a small spread in the squares. So all ranks take their moments about
    # one rough mean, which costs an exchange of its own in forward.
    own = p.full((channels,), 1, float64) * product(x.shape[i] for i in others)
    count, rough = map(p.stop_gradient, pooled("the mean of", own, total(p.stop_gradient(wide))))
    pivot = p.cast(rough / count, wide.dtype)
    shifted = wide - p.along(pivot, axis, x.ndim)
    first, second = (s / count for s in pooled("the moments of", total(shifted), total(shifted * shifted)))
    mean, variance = p.cast(pivot, float64) + first, p.cast(p.relu(second - first * first), wide.dtype)
    centred = shifted - p.along(p.cast(first, wide.dtype), axis, x.ndim)
    y = centred * p.along(gamma / p.sqrt(variance + eps), axis, x.ndim) + p.along(beta, axis, x.ndim)
    return [p.cast(y, x.dtype), p.cast(mean, wide.dtype), variance]
