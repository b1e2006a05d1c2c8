"""A session's totals, as rows, tables and MXNet's statistics."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from .._core.engine.reports.spans import CUSTOM
from .._core.engine.reports.steps import KernelCall
from .._core.graph import Phase
from .._core.labels import columns, visible
from ..gluon._blocks.naming import ROOT
from ._session import CUSTOM_TYPE, Session, Totals

GPU_NOTE = (
    "GPU times are wall times of kernels run one at a time, each with its launch and a wait for it, and "
    "with no CUDA graph. They overstate short kernels, and add up to more than an unprofiled run takes."
)


class Kind(enum.IntEnum):
    """The codes are those of csrc/runtime/programs/profile.h."""

    KERNEL = 0
    PACKING = 1
    OPERATOR = 2
    MEMORY = 3


class Site(NamedTuple):
    """Something that was timed, perhaps many times."""

    kind: Kind
    device: str
    block: str
    block_type: str
    call: KernelCall
    totals: Totals

    @classmethod
    def from_native(cls, kind: int, device: str, place: Any, row: Any, totals: Any) -> Site:
        call = KernelCall.from_native(row)
        block, block_type = call.origins[0].block, call.origins[0].block_type
        if place:  # A program knows its blocks only from the one that was hybridized.
            is_node = block_type.partition("/")[0] == "Symbol"
            block = f"{place[0]}/{block}" if is_node else place[0] + block.removeprefix(ROOT)
            block_type = block_type or place[1]
        return cls(Kind(kind), device, block, block_type, call, Totals(*totals))

    @property
    def kernel(self) -> str:
        return self.call.kernel + " (packing)" * (self.kind is Kind.PACKING)

    @property
    def phase(self) -> str:
        return (Phase.PREPARE if self.kind is Kind.PACKING else self.call.phase).name.lower()

    @property
    def operator(self) -> str:
        """As MXNet names it."""
        prefix = "" if self.phase == "forward" else f"_{self.phase}_"
        return prefix + (self.call.origins[0].op or "copy")

    @property
    def flops(self) -> int:
        return self.call.flops if self.kind is Kind.KERNEL else 0

    @property
    def title(self) -> str:
        """Its block, or outside any its operator."""
        if not self.block:
            return self.call.origins[0].op or "copy"
        return f"{self.block} ({self.block_type})" if self.block_type else self.block


def sites_of(session: Session) -> list[Site]:
    return [Site.from_native(*row) for row in session.native.report(False)[0] if row[-1][0]]


# What each table groups by, and what else it lists.
_FIELDS: dict[str, Callable[[Site], str]] = {
    "block": lambda site: site.title,
    "operator": lambda site: site.call.operators,
    "kernel": lambda site: site.kernel,
    "implementation": lambda site: site.call.implementation,
    "phase": lambda site: site.phase,
    "shapes": lambda site: site.call.shapes,
    "device": lambda site: site.device,
}
_GROUPINGS = {
    "block": (("block", "phase"), ("operator", "implementation")),
    "operator": (("operator", "phase"), ("implementation",)),
    "kernel": (("kernel", "implementation"), ()),
    "shape": (("kernel", "implementation", "shapes"), ()),
    "step": (("block", "phase", "operator", "kernel", "implementation", "shapes"), ()),
}


def rows_by(sites: Sequence[Site], by: str) -> list[dict[str, Any]]:
    if by not in _GROUPINGS:
        raise ValueError(f"expected one of {', '.join(map(repr, _GROUPINGS))} for `by`, but got {by!r}")
    keys, listed = _GROUPINGS[by]
    timed = [site for site in sites if site.kind in (Kind.KERNEL, Kind.PACKING)]
    if len({site.device for site in timed}) > 1:
        keys = (*keys, "device")
    groups: dict[Hashable, list[Site]] = {}
    for site in sorted(timed, key=lambda site: -site.totals.total):
        groups.setdefault(tuple(_FIELDS[key](site) for key in keys), []).append(site)
    whole, rows = sum(site.totals.total for site in timed), []
    for group in groups.values():
        time, counted = sum(x.totals.total for x in group), sum(x.flops * x.totals.calls for x in group)
        is_typical = 2 * sum(x.totals.total for x in group if x.flops) > time
        rows.append(
            {
                "ms": time / 1e6,
                "percent": 100 * time / max(whole, 1),
                "calls": sum(site.totals.calls for site in group),
                "gflops": counted / time if is_typical else None,
                **{key: ", ".join(dict.fromkeys(map(_FIELDS[key], group))) for key in (*keys, *listed)},
            }
        )
    return sorted(rows, key=lambda row: -row["ms"])


def cells(rows: Sequence[dict[str, Any]], limit: int | None) -> list[list[str]]:
    """A heading, and the rows as text. Those beyond `limit` are summed in one."""
    names = list(rows[0])[4:] if rows else []
    shown = list(rows[:limit])
    if rest := rows[len(shown) :]:
        sums = {key: sum(row[key] for row in rest) for key in ("ms", "percent", "calls")}
        shown.append({**sums, "gflops": None, **dict.fromkeys(names, ""), names[0]: f"({len(rest)} more)"})
    return [["ms", "%", "calls", "GFLOP/s", *names]] + [
        [
            f"{row['ms']:.3f}",
            f"{row['percent']:.1f}",
            str(row["calls"]),
            "" if row["gflops"] is None else f"{row['gflops']:.1f}",
            *(row[name] for name in names),
        ]
        for row in shown
    ]


def notes(sites: Sequence[Site]) -> list[str]:
    return [GPU_NOTE] if any(site.device.startswith("gpu") for site in sites) else []


def tables(sites: Sequence[Site], limit: int | None) -> str:
    parts = [f"By {by}\n{columns(cells(rows_by(sites, by), limit), numbers=4)}" for by in ("block", "kernel")]
    return "\n\n".join(parts + notes(sites))


SORT_KEYS = {"total": "Total", "avg": "Avg", "min": "Min", "max": "Max", "count": "Count"}


def statistics(session: Session, sites: Sequence[Site], sort_by: str, ascending: bool) -> dict[str, Any]:
    """In the form of MXNet's JSON, where counters stand among the times, in thousands."""
    found: dict[tuple[str, str, str], Totals] = {}
    with session.lock:
        entries = [
            (("Time", *key[:2]), totals, 1e3 if key[2] else 1e6) for key, totals in session.totals.items()
        ]
    for site in sites:
        if site.kind is Kind.OPERATOR and site.block_type.startswith(CUSTOM_TYPE):
            name = f"{site.block_type.removeprefix(CUSTOM_TYPE)}::{site.operator}"
            entries.append((("Time", CUSTOM, name), site.totals, 1e6))
        elif site.kind is Kind.OPERATOR:
            entries.append((("Time", "operator", site.operator), site.totals, 1e6))
        elif site.kind is Kind.MEMORY:
            entries.append((("Memory", "Device Storage", f"Memory: {site.device}"), site.totals, 1e3))
    for key, (calls, *amounts), unit in entries:
        found[key] = Totals(calls, *(amount / unit for amount in amounts)).plus(found.get(key))

    lines = {
        key: {"Count": x.calls, "Total": x.total, "Min": x.least, "Max": x.most, "Avg": x.total / x.calls}
        for key, x in found.items()
    }
    result: dict[str, Any] = {"Time": {}, "Memory": {}, "Unit": {"Time": "ms", "Memory": "kB"}}
    for key in sorted(lines, key=lambda key: lines[key][SORT_KEYS[sort_by]], reverse=not ascending):
        section, category, name = key
        if section == "Memory":
            del lines[key]["Total"]
        result[section].setdefault(category, {})[name] = lines[key]
    return result


def statistics_table(found: dict[str, Any]) -> str:
    headings = {
        "Time": ["Total Count", "Time (ms)", "Min Time (ms)", "Max Time (ms)", "Avg Time (ms)"],
        "Memory": ["Total Count", "Min Use (kB)", "Max Use (kB)", "Avg Use (kB)"],
    }
    parts = ["Profile Statistics:"]
    for section, heading in headings.items():
        for category, entries in sorted(found[section].items()):
            rows = [["Name", *heading]]
            for name, line in entries.items():
                count, *amounts = line.values()
                rows.append([name, str(count), *(f"{amount:.4f}" for amount in amounts)])
            rows = [[name, *(cell.rjust(15) for cell in rest)] for name, *rest in rows]
            parts.append(f"{visible(category)}\n{'=' * 17}\n{columns(rows)}")
    return "\n\n".join(parts)
