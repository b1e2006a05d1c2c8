"""Tells a JPEG file that lacks only its end marker from one that was cut short.

libjpeg makes up whatever is missing before an end marker, so appending one would hide any loss.
"""

from __future__ import annotations

import re

_END, _SCAN = b"\xff\xd9", 0xDA
_FRAMES = 0xC0, 0xC1, 0xC2  # baseline, extended and progressive
_SEGMENT = re.compile(rb"\xff([^\x00\xd0-\xd9\xff])(..)", re.DOTALL)  # a marker that has a length, and that
_FILLERS = [bytes(start * i % 255 for i in range(1, 64)) for start in (37, 86, 131, 173, 212, 254)]


def _has_all_scans(data: bytes) -> bool:
    """Whether scans begin that give the last bit of every coefficient of every component."""
    missing: set[tuple[int, int]] | None = None
    position = 0
    while found := _SEGMENT.search(data, position):
        marker, position = found[1][0], found.start(2) + max(int.from_bytes(found[2], "big"), 2)
        if position > len(data):
            return False
        body = data[found.end() : position]
        if marker in _FRAMES:
            missing = {(component, k) for component in body[6::3] for k in range(64)}
        elif marker == _SCAN and missing and len(body) >= 6 and not body[-1] & 15:
            missing -= {(component, k) for component in body[1:-3:2] for k in range(body[-3], body[-2] + 1)}
    return missing == set()


def completions(data: bytes) -> list[bytes]:
    """The file with several endings, or none if it lacks a scan. It is whole if they all decode alike.

    A decoder that needs more data reads it from a filler, also if it first looks for a restart marker.
    """
    data = data.removesuffix(b"\xff")
    if not _has_all_scans(data):
        return []
    tails = (b"".join(filler + bytes([0xFF, 0xD0 + n]) for n in range(8)) for filler in _FILLERS)
    return [data + tail + _END for tail in (b"", *tails)]
