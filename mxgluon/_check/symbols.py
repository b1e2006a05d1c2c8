"""Checks the operators and settings in a symbol file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from .._core.formats.mxnet import symbol_json
from . import advice
from .findings import Finding, Place, Report


def _lacking(entry: dict[str, Any]) -> Iterator[tuple[str, str]]:
    name, attributes = entry["op"], symbol_json.attributes_of(entry)
    if not symbol_json.is_known(name):
        yield f"the operator {name}", advice.for_operator(name)
    elif symbol_json.is_fused_narrow(entry):
        yield f"the operator {name}, quantized", advice.QUANTIZED
    elif name == "Custom":
        yield advice.custom_operator(attributes.get("op_type", "")), advice.CUSTOM
    else:
        for key in symbol_json.unknown_settings(entry):
            yield f"the setting {key} of {name}", advice.SETTING


def check_symbol(path: str, content: bytes, report: Report) -> None:
    """Adds each thing that the graph needs and mxgluon lacks, at the first node that uses it."""
    text, entries = content.decode(json.detect_encoding(content), "replace"), []

    def collect(members: dict[str, Any]) -> dict[str, Any]:
        if "op" in members:
            entries.append(members)
        return members

    try:
        graph = json.loads(text, object_hook=collect)
        if not path.endswith("symbol.json") and not {"nodes", "heads"} <= set(graph):
            return
        found = {what: (remedy, x) for x in reversed(entries) for what, remedy in _lacking(x)}
    except (ValueError, TypeError, AttributeError, LookupError):
        found = {}  # Loading it names the cause.
    if not found:
        symbol_json.from_json(content, "it")
    report.users += 1
    for what, (remedy, entry) in found.items():
        report.findings.add(Finding(Place(path, 0, _line_of(entry, text)), what, remedy))


def _line_of(entry: dict[str, Any], text: str) -> int:
    """That of the node's operator, which is next to its name."""
    op, name = (rf'"{key}"\s*:\s*{re.escape(json.dumps(entry.get(key)))}' for key in ("op", "name"))
    found = re.search(rf"{op}(?=\s*,\s*(?:\"param\"[^}}]*}}\s*,\s*)?{name})", text) or re.search(op, text)
    return 1 + text.count("\n", 0, found.start() if found else 0)
