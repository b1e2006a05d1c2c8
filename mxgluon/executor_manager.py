"""How MXNet shares a batch among devices. Data loaders written for `Module` import it from here."""

from __future__ import annotations

from collections.abc import Sequence

__all__: list[str] = []


def _split_input_slice(batch_size: int, work_load_list: Sequence[float]) -> list[slice]:
    """Each device's samples, in proportion to its load. The last device takes what rounding leaves."""
    ends = [0]
    for load in work_load_list[:-1]:
        ends.append(ends[-1] + round(load * batch_size / sum(work_load_list)))
    shares = [slice(begin, end) for begin, end in zip(ends, [*ends[1:], batch_size])]
    if any(share.start >= share.stop for share in shares):
        raise ValueError(f"a batch of {batch_size} leaves a device without samples at loads {work_load_list}")
    return shares
