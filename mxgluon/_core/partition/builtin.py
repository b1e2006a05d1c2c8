"""The back ends that MXNet comes with. They only group nodes: the engine runs the same program either way."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from ..named import NamedNode, Output, users_of
from .backend import Backend, Group
from .view import Graph

# Each input is always passed once, and shapes are inferred only on demand.
_IDLE_OPTIONS = {"dedup_subgraph", "skip_infer"}
_ROLES = {
    "Convolution": "conv",
    "FullyConnected": "fully_connected",
    "BatchNorm": "bn",
    **dict.fromkeys(["Activation", "relu", "sigmoid", "tanh", "clip"], "act"),
    **dict.fromkeys(["elemwise_add", "broadcast_add", "_npi_add"], "add"),
}
_CHAIN = re.compile(r"(conv(_bn)?|fully_connected)(_add)?(_act)?")


def _op_names(options: Mapping[str, Any]) -> list[str] | None:
    given = options.get("op_names")
    names = given.replace(",", " ").split() if isinstance(given, str) else given
    if names is not None and not (hasattr(names, "__len__") and all(isinstance(x, str) for x in names)):
        raise TypeError(f"expected the names of operators as op_names, but got {given!r}")
    return names


def check_options(name: str, options: Mapping[str, Any]) -> None:
    own = {"op_names"} if _KINDS[name] is _by_name else set()
    if unknown := options.keys() - own - _IDLE_OPTIONS:
        raise TypeError(
            f"the back end {name} takes the options {sorted(own | _IDLE_OPTIONS)}, but got {sorted(unknown)}"
        )
    _op_names(options)


def _by_name(name: str, graph: Graph) -> list[Output]:
    return Backend(name, _op_names(graph.options))(graph)


def _fused_chains(name: str, graph: Graph) -> list[Output]:
    """Encloses each product with what follows it in one kernel.

    All but the last node of a chain have one user, so chains form no cycle.
    """
    roles = {node: _ROLES.get(node.op.name, "") for node in graph._views if node.op is not None}
    users = users_of(graph._outputs, list(roles))
    taken: set[NamedNode] = set()
    groups: list[Group] = []
    for first, spelling in roles.items():
        if not _CHAIN.fullmatch(spelling):
            continue
        chain = [first]
        while len(readers := users[Output(chain[-1])]) == 1 and (user := readers[0]):
            longer = f"{spelling}_{roles[user]}"
            is_data = roles[user] == "add" or user.inputs[0] == Output(chain[-1])
            if user in taken or len(user.outputs) > 1 or not is_data or not _CHAIN.fullmatch(longer):
                break
            chain.append(user)
            spelling = longer
        taken.update(chain)
        groups.append((f"sg_{name.lower()}_{spelling}_", chain))
    return Backend(name).enclose(graph, groups)


_KINDS: dict[str, Callable[[str, Graph], list[Output]]] = {
    **dict.fromkeys(["default", "default_v2"], _by_name),
    **dict.fromkeys(["ONEDNN", "MKLDNN", "ONEDNN_QUANTIZE", "MKLDNN_QUANTIZE"], _fused_chains),
}
BUILT_IN = {name: functools.partial(kind, name) for name, kind in _KINDS.items()}
