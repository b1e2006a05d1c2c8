"""Times every operator, layer and loss beside its twin, and prints the worst first.

The peer is the first of PyTorch, NumPy and MXNet that has the call and agrees with us on its outputs. A ratio
is the peer's time over ours, each the best of a few calls. A time with `backward` includes the forward pass.
"""

from __future__ import annotations

import argparse
import collections
import fnmatch
import json
import os
import statistics
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

import mxgluon as mx
from benchmarks.operators_calls import REFUSALS, calls
from benchmarks.operators_engines import Call, Gluon, arrays_of, best_seconds, digest, save, settle
from benchmarks.pipes import ROOT, Connection
from mxgluon._core.engine import REGISTRY

FLOOR = 0.7


@dataclass
class Row:
    name: str
    kind: str
    arguments: str
    ours: float
    peer: str | None = None
    theirs: float | None = None
    # Why each earlier peer did not count.
    remarks: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


class Peers:
    """The peers' workers. One that crashes is started again."""

    def __init__(self, pythons: dict[str, Path], stack: ExitStack) -> None:
        self._pythons, self._stack = pythons, stack
        self._workers: dict[str, Connection] = {}

    def _ask(self, peer: str, request: dict | None) -> dict:
        if peer not in self._workers:
            command = [self._pythons[peer], "-m", "benchmarks.operators_engines", peer]
            self._workers[peer] = Connection(command, dict(os.environ), self._stack)
        answer = self._workers[peer].ask(request)
        if answer["status"] == "failed":
            del self._workers[peer]
        return answer

    def race(self, requests: Sequence[tuple[Row, dict]]) -> None:
        """Each peer in turn gets the calls that those before it could not run."""
        for peer in self._pythons:
            waiting = [(row, request) for row, request in requests if not row.peer]
            for row, request in waiting:
                answer = self._ask(peer, request)
                if answer["status"] == "timed":
                    row.peer, row.theirs = peer, answer["seconds"]
                else:
                    row.remarks += f"{peer} {answer['status']} {answer.get('reason', '')}; "
            if waiting:
                self._ask(peer, None)


def _described(call: Call) -> str:
    shapes = ["×".join(map(str, x.shape)) for x in arrays_of(call)]
    return " ".join([*shapes, *(f"{key}={value}".replace(" ", "") for key, value in call.kwargs.items())])


def race(named_calls: Iterable, peers: Peers, folder: Path, budget: float) -> Iterable[Row]:
    """One engine runs all the calls of an operator, and its threads go to sleep, before the next starts."""
    engine = Gluon(mx, REGISTRY.__getitem__, asynchronous=False)
    for name, each in named_calls:
        requests = []
        for kind, call in each:
            try:
                step = engine.step(call)
                outputs = digest(engine, step())
            except REFUSALS as error:
                if kind in ("tiny", "large", "awkward"):
                    print(f"{name}, {kind}: {error}", file=sys.stderr)
                continue  # Not every operator has a gradient, or takes every dtype.
            row = Row(name, kind, _described(call), best_seconds(step, budget))
            save(call, path := folder / str(len(requests)))
            requests.append((row, {"path": str(path), "digest": outputs, "budget": budget}))
        settle()
        peers.race(requests)
        yield from (row for row, _ in requests)


def _means(title: str, rows: Sequence[Row], key: Callable[[Row], str]) -> Iterable[str]:
    groups = collections.defaultdict(list)
    for row in rows:
        groups[key(row)].append(row.ratio)
    yield f"\n{title:<32}calls   mean  under {FLOOR}×"
    for name, ratios in sorted(groups.items()):
        losers = sum(ratio < FLOOR for ratio in ratios)
        yield f"{name:<32}{len(ratios):>5} {statistics.geometric_mean(ratios):>5.2f}× {losers:>10}"


def report(rows: Sequence[Row], shown: int) -> str:
    raced = sorted((row for row in rows if row.peer), key=lambda row: row.ratio)
    lines = [f" ratio {'ours, µs':>10} {'peer, µs':>10}"]
    for row in raced[:shown]:
        times = f"{row.ratio:>5.2f}× {row.ours * 1e6:>10.1f} {row.theirs * 1e6:>10.1f} {row.peer:<8}"
        lines.append(f"{times}{row.name}, {row.kind}: {row.arguments[:70]}")
    lines += _means("Beside PyTorch", [row for row in raced if row.peer == "PyTorch"], lambda row: row.kind)
    lines += _means("Geometric means", raced, lambda row: row.peer)
    alone = [row for row in rows if not row.peer]
    differing = sorted({row.name for row in alone if "differs" in row.remarks})
    only_tiny = {row.name for row in rows} - {row.name for row in rows if not row.kind.startswith("tiny")}
    lines.append(f"\n{len(rows)} calls of {len({row.name for row in rows})} operators and layers.")
    lines.append(f"{len(alone)} have no peer, and {len(only_tiny)} operators ran only at the tiny size.")
    if differing:
        lines.append(f"No peer gave the same outputs for some calls of: {', '.join(differing)}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.operators", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="patterns, such as '*norm' or 'loss.*'; case is ignored")
    add("--kinds", default="*", help="a pattern for the kinds of call, such as 'large*' or '*float64'")
    add("--quick", action="store_true", help="only float32, and one row of the op table for each operator")
    add("--worst", type=int, default=60, help="the rows to print (default: %(default)s)")
    add("--seconds", type=float, default=0.003, help="for each call and engine (default: %(default)s)")
    add("--output", type=Path, help="a file for every row, as lines of JSON")
    add("--peers-python", type=Path, default=ROOT / ".venv-peers/bin/python", help="the one with PyTorch")
    add("--mxnet-python", type=Path, default=ROOT / ".venv-mxnet/bin/python", help="the one with MXNet")
    options = parser.parse_args()
    if not options.peers_python.exists():
        parser.error(f"{options.peers_python} is missing: run `make bench-operators`")
    pythons = dict.fromkeys(("PyTorch", "NumPy"), options.peers_python.absolute())
    if options.mxnet_python.exists():
        pythons["MXNet"] = options.mxnet_python.absolute()
    else:
        print(f"{options.mxnet_python} is missing, so MXNet does not run.")

    def wanted(name: str) -> bool:
        return any(fnmatch.fnmatch(name.lower(), pattern.lower()) for pattern in options.names)

    chosen = (
        (name, (pair for pair in each if fnmatch.fnmatch(pair[0], options.kinds)))
        for name, each in calls(wanted, options.quick)
    )
    warnings.simplefilter("ignore")
    rows = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        output = stack.enter_context(open(options.output or os.devnull, "w", buffering=1))
        for row in race(chosen, Peers(pythons, stack), folder, options.seconds):
            rows.append(row)
            print(json.dumps(asdict(row)), file=output)
    if not rows:
        parser.error("no call matches")
    print(report(rows, options.worst))


if __name__ == "__main__":
    main()
