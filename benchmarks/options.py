"""The command-line options that say what is raced, and how."""

from __future__ import annotations

import argparse
import fnmatch
import os
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from benchmarks.engines import ENGINES, OURS
from benchmarks.pipes import ROOT
from benchmarks.race import Settings
from benchmarks.workloads import WORKLOADS


def _chooser(known: Collection[str]):
    def choose(text: str) -> list[str]:
        matches = {pattern: fnmatch.filter(known, pattern) for pattern in text.split(",")}
        for pattern, names in matches.items():
            if not names:
                raise argparse.ArgumentTypeError(f"{pattern!r} matches none of {', '.join(known)}")
        return [name for name in known if any(name in names for names in matches.values())]

    return choose


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1, but got {text}")
    return int(text)


def add_to(
    parser: argparse.ArgumentParser,
    workloads: Iterable[str] = WORKLOADS,
    engines: Iterable[str] = ENGINES,
    bursts: int = 5,
    seconds: float = 0.5,
) -> None:
    """Adds the options, with these defaults."""
    add = parser.add_argument
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for flag, known, default in (("workloads", WORKLOADS, workloads), ("engines", ENGINES, engines)):
        names = f"names or patterns, with commas between, of: {', '.join(known)}"
        add(f"-{flag[0]}", f"--{flag}", type=_chooser(known), default=list(default), help=names)
    add("--threads", type=_positive, default=cores, help="for every engine (default: %(default)s)")
    add("--bursts", type=_positive, default=bursts, help="for each engine (default: %(default)s)")
    add("--seconds", type=float, default=seconds, help="of each burst (default: %(default)s)")
    add("--avx2", action="store_true", help="hold every engine to AVX2, and leave out those that cannot be")
    add("--cache", type=Path, default=ROOT / "build/benchmarks/cases", help="keeps weights, data and exports")
    add("--peers-python", type=Path, default=ROOT / ".venv-peers/bin/python", help="the one with PyTorch")
    add("--mxnet-python", type=Path, default=ROOT / ".venv-mxnet/bin/python", help="the one with MXNet")


def settings(parser: argparse.ArgumentParser, chosen: argparse.Namespace) -> Settings:
    peers = chosen.peers_python.absolute()
    if not peers.exists():
        parser.error(f"PyTorch supplies the expected outputs, but {peers} is missing: run `make bench`")
    own = {OURS: Path(sys.executable), "mxnet": chosen.mxnet_python.absolute()}
    pythons = {engine: own.get(engine, peers) for engine in chosen.engines}
    cache = chosen.cache.absolute()
    return Settings(pythons, peers, cache, chosen.threads, chosen.bursts, chosen.seconds, chosen.avx2)
