"""Runs a list of passes, and shows each one's result to whoever is watching."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable

from ... import _native
from ..graph import Graph

# A function, or a `functools.partial` of one. It goes by the function's name.
Pass = Callable[[Graph], Graph]


class _Watch(threading.local):
    graphs: list[tuple[str, Graph]] | None = None


_watch = _Watch()


def watching(graphs: list[tuple[str, Graph]]) -> _native.Swap:
    """A scope that adds to `graphs` the name and result of each pass that runs in it."""
    return _native.Swap(_watch, graphs=graphs)


def show(name: str, graph: Graph) -> None:
    if _watch.graphs is not None:
        _watch.graphs.append((name, graph))


def run_passes(graph: Graph, passes: Iterable[Pass]) -> Graph:
    for run in passes:
        graph = run(graph)
        show(getattr(run, "func", run).__name__, graph)
    return graph
