"""Writes a session's events in Chrome's Trace Event Format, which Perfetto reads."""

from __future__ import annotations

import json
import os
import struct
from collections.abc import Iterator
from typing import Any

from .._core.formats.files.atomic import Path, atomic_write
from ._report import Kind, Site, notes
from ._session import Mark, Session

_EVENT = struct.Struct("iiqq")  # `Profiler::Event` of csrc/runtime/programs/profile.h


def _common(site: Site) -> dict[str, Any]:
    if site.kind is Kind.MEMORY:
        return {"ph": "C", "cat": "Device Storage", "name": f"Memory: {site.device}"}
    args: dict[str, Any] = {"block": site.block, "phase": site.phase, "device": site.device}
    if site.kind is Kind.OPERATOR:
        return {"ph": "X", "cat": "operator", "name": site.operator, "args": args}
    call = site.call
    args.update(
        operators=call.operators, implementation=call.implementation, shapes=call.shapes, flops=site.flops
    )
    return {"ph": "X", "cat": "kernel", "name": site.kernel, "args": args}


def _events_of(mark: Mark, serial: int) -> list[tuple[int, int, dict[str, Any]]]:
    """Each with its time and duration."""
    common = {"cat": mark.category, "name": mark.name}
    if mark.kind == "slice":
        return [(mark.time, mark.amount, {"ph": "X", **common})]
    if mark.kind == "span":  # These may overlap, and end on another thread, so they are asynchronous events.
        ends = (mark.time, "b"), (mark.time + mark.amount, "e")
        return [(time, 0, {"ph": phase, **common, "id": serial}) for time, phase in ends]
    details = (
        {"ph": "C", "args": {"value": mark.amount}}
        if mark.kind == "counter"
        else {"ph": "i", "s": mark.amount}
    )
    return [(mark.time, 0, {**details, **common})]


def _lines(sites: list[Site], records: bytes, marks: list[Mark]) -> Iterator[str]:
    def fields(event: dict[str, Any]) -> str:
        return json.dumps(event)[1:-1] + (', "dur": ' if event["ph"] == "X" else "")

    # (time, minus the duration, depth, thread, fields), so that sorting puts what encloses first.
    events = [
        (time, -duration, 0, mark.thread, fields(event))
        for serial, mark in enumerate(marks)
        for time, duration, event in _events_of(mark, serial)
    ]
    texts = [fields(_common(site)) for site in sites]
    for index, thread, time, amount in _EVENT.iter_unpack(records):
        if sites[index].kind is Kind.MEMORY:
            events.append((time, 0, 0, thread, f'{texts[index]}, "args": {{"bytes": {amount}}}'))
        else:
            events.append((time, -amount, 1 + (sites[index].kind is not Kind.OPERATOR), thread, texts[index]))
    events.sort(key=lambda event: event[:3])

    process = os.getpid()
    yield json.dumps(
        {"ph": "M", "name": "process_name", "pid": process, "tid": 0, "args": {"name": "mxgluon"}}
    )
    for thread in sorted({event[3] for event in events}):
        name = {"name": f"thread {thread}"}
        yield json.dumps({"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": name})
    for time, negated, _, thread, text in events:
        duration = f"{-negated / 1e3:.3f}" if text.endswith(": ") else ""
        start = (time - events[0][0]) / 1e3
        yield f'{{{text}{duration}, "ts": {start:.3f}, "pid": {process}, "tid": {thread}}}'


def write_trace(session: Session, path: Path) -> None:
    with session.lock:
        rows, records, dropped = session.native.report(True)
        marks, dropped = list(session.marks), dropped + session.dropped
    sites = [Site.from_native(*row) for row in rows]
    about = {"older events dropped": dropped, "notes": " ".join(notes(sites))}
    with atomic_write(path) as file:
        file.write(f'{{"displayTimeUnit": "ms", "otherData": {json.dumps(about)}, "traceEvents": ['.encode())
        file.writelines(
            f"{',' * (i > 0)}\n{line}".encode() for i, line in enumerate(_lines(sites, records, marks))
        )
        file.write(b"\n]}\n")
