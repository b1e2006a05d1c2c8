"""The results as Markdown tables and as a chart."""

from __future__ import annotations

import platform
import re
from collections.abc import Callable
from pathlib import Path

from benchmarks.engines import BASELINE, OURS
from benchmarks.race import Result, Settings

TITLES = {
    OURS: "mxgluon",
    "mxnet": "MXNet",
    "pytorch": "PyTorch",
    "compiled": "torch.compile",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    BASELINE: "our float32",
}

Results = dict[str, dict[str, Result]]  # by workload, then by engine


def processor() -> str:
    facts = Path("/proc/cpuinfo")
    named = facts.exists() and re.search(r"^model name\s*: (.*)$", facts.read_text(), re.MULTILINE)
    return named[1] if named else platform.machine()


def machine(settings: Settings) -> str:
    return f"{processor()}{' held to AVX2' * settings.avx2}, {settings.threads} threads"


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def fastest_peer(row: dict[str, Result]) -> str | None:
    peers = [engine for engine, result in row.items() if engine != OURS and result.status == "ok"]
    return min(peers, key=lambda engine: row[engine].median, default=None)


def speedup(row: dict[str, Result]) -> str:
    peer = fastest_peer(row)
    if peer is None or OURS not in row or row[OURS].status != "ok":
        return ""
    return f"{row[peer].median / row[OURS].median:.2f}× {TITLES[peer]}"


def cell(result: Result, measure: Callable[[Result], float]) -> str:
    return _figure(measure(result)) if result.status == "ok" else result.status


def _engines(results: Results) -> list[str]:
    return [engine for engine in TITLES if any(engine in row for row in results.values())]


def _table(results: Results, measure: Callable[[Result], float], *, ratios: bool = False) -> str:
    engines = _engines(results)
    rows = [["workload", *(TITLES[engine] for engine in engines), *["against the fastest peer"] * ratios]]
    for workload, row in results.items():
        cells = (cell(row[engine], measure) if engine in row else "" for engine in engines)
        rows.append([workload, *cells, *[speedup(row)] * ratios])
    return aligned(rows)


def aligned(rows: list[list[str]]) -> str:
    """A Markdown table whose first row is its head."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(
        "| " + " | ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) + " |"
        for name, *cells in [rows[0], rule, *rows[1:]]
    )


def markdown(results: Results, machine: str) -> str:
    versions: dict[str, str] = {}
    absences: dict[str, list[str]] = {}
    for workload, row in results.items():
        for engine, result in row.items():
            if result.status == "ok":
                versions[engine] = f"{TITLES[engine]} {result.version}"
            else:
                absences.setdefault(f"{TITLES[engine]}, {result.status}: {result.reason}", []).append(
                    workload
                )
    busy = any(result.busy_samples for row in results.values() for result in row.values())
    parts = [
        f"{machine}. {', '.join(versions.values())}.",
        "Median time of a call, in ms. A ratio above 1 means that mxgluon is faster.",
        _table(results, lambda result: result.median * 1e3, ratios=True),
        "Time from a loaded model, or an ONNX file, to the first result, in ms. torch.compile keeps a cache\n"
        "on disk, which shortens every run but its first.",
        _table(results, lambda result: result.first_result * 1e3),
        "Peak resident memory, in MB.",
        _table(results, lambda result: result.peak_megabytes),
        *(
            ["Slowdown beside one busy process.", _table(results, lambda result: result.slowdown)]
            if busy
            else []
        ),
        "\n".join(f"- {why} ({', '.join(workloads)})" for why, workloads in absences.items()),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def chart(results: Results, machine: str, path: Path) -> None:
    """Draws mxgluon's speed as a multiple of the fastest peer's, for each workload."""
    from matplotlib.figure import Figure

    speeds = {
        name: row[peer].median / row[OURS].median
        for name, row in results.items()
        if speedup(row) and (peer := fastest_peer(row)) not in (None, BASELINE)
    }
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots()
    colours = ["#d1402f" if speed >= 1 else "#b8b8b8" for speed in speeds.values()]
    axes.bar_label(axes.bar(list(speeds), list(speeds.values()), color=colours), fmt="%.2f", fontsize=8)
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set_xticks(range(len(speeds)), list(speeds), rotation=45, ha="right", fontsize=8)
    axes.set(ylabel="mxgluon's speed\n(the fastest peer is 1)", title=machine)
    axes.margins(x=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)
