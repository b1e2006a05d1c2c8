"""What an exported trace assumed of its inputs' sizes. It is kept as JSON, in an annotation of the first
input.

A size is a number, ["size", input name, axis], or [operation, sizes...]. A guard is [comparison, outcome],
and then "branch" if the block's own code made it.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..errors import MXNetError, ShapeError
from ..graph import Expression, Guard
from ..graph.symbolic import OPERATIONS, symbols_in

KEY = "__shape_guards__"
_BRANCH = "branch"
_MOST_PARTS = 300
# In floats, so that a file cannot ask for an integer of any size.
_OPERATIONS = {**OPERATIONS, "pow": lambda a, b: float(a) ** b}
_SIGNS = {
    "sum": "+",
    "add": "+",
    "sub": "-",
    "product": "*",
    "mul": "*",
    "div": "/",
    "floordiv": "//",
    "mod": "%",
}
_SIGNS |= {"eq": "==", "is": "==", "lt": "<", "le": "<=", "pow": "**", "min": "min", "max": "max"}


class BranchError(ShapeError):
    """At these sizes, the block that a graph was exported from would have taken another branch."""


class _TooLong(Exception):
    """As a tree, a size that is used twice in each step doubles each time."""


def _encode(x: Any, names: Sequence[str], parts: Iterator[int]) -> Any:
    if next(parts) > _MOST_PARTS:
        raise _TooLong
    if isinstance(x, tuple):
        return ["product", *(_encode(part, names, parts) for part in x)]
    if not isinstance(x, Expression):
        return x
    if x.op != "symbol":
        return [x.op, *(_encode(arg, names, parts) for arg in x.args)]
    if x.args[0] < 0:
        raise LookupError
    return ["size", names[x.args[0]], x.args[1]]


def _conditions(guard: Guard, names: Sequence[str]) -> list[Any]:
    """The guard, or if it is too long to write, the stricter one that its sizes stay as they are."""
    sides, parts = (guard.left, guard.right), itertools.count()
    try:
        found = [[[guard.relation, *(_encode(x, names, parts) for x in sides)], guard.outcome]]
    except _TooLong:
        found = [[["eq", _encode(x, names, itertools.count()), x.value], True] for x in symbols_in(sides)]
    return [condition + [_BRANCH] * guard.is_branch for condition in found]


def encode(guards: Iterable[Guard], ranks: Mapping[str, int], assumes_ranks: bool) -> str:
    """`ranks` has the inputs in order.

    Unless `assumes_ranks`, inputs of other ranks are left to the operators.
    """
    encoded = []
    for guard in guards:
        with contextlib.suppress(LookupError):  # It is about a size that depends on data.
            encoded += _conditions(guard, list(ranks))
    return json.dumps({"ranks": ranks, "assumes_ranks": assumes_ranks, "guards": encoded}, ensure_ascii=False)


def _evaluate(x: Any, feed: Mapping[str, Any]) -> Any:
    if not isinstance(x, list):
        return operator.pos(x)
    if x[0] == "size":
        return feed[x[1]].shape[x[2]]
    return functools.reduce(_OPERATIONS[x[0]], [_evaluate(part, feed) for part in x[1:]])


def _spell(x: Any) -> str:
    if not isinstance(x, list):
        return str(x)
    return (
        f"{x[1]}.shape[{x[2]}]"
        if x[0] == "size"
        else "(" + f" {_SIGNS[x[0]]} ".join(map(_spell, x[1:])) + ")"
    )


def check(text: str, feed: Mapping[str, Any]) -> None:
    """Raises if the arrays in `feed` are not of sizes that the graph is right for."""
    failed = None
    try:
        saved = json.loads(text)
        if any(feed.get(name) is None for name in saved["ranks"]):
            return
        if all(feed[name].ndim == rank for name, rank in saved["ranks"].items()):
            # In order, since a guard may divide by what an earlier one has shown not to be zero.
            broken = (x for x in saved["guards"] if bool(_evaluate(x[0], feed)) != x[1])
            failed = next(broken, None)
            with contextlib.suppress(ArithmeticError):
                if failed and _BRANCH not in failed:
                    failed = next((x for x in broken if _BRANCH in x), failed)
            needs = failed and "not " * (not failed[1]) + _spell(failed[0])
        else:
            needs = saved["assumes_ranks"] and f"these numbers of dimensions: {saved['ranks']}"
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise MXNetError(f"the model's saved shape guards are malformed ({error})") from None
    if needs:
        shapes = ", ".join(f"{name} {feed[name].shape}" for name in saved["ranks"])
        kind = BranchError if failed and _BRANCH in failed else ShapeError
        raise kind(f"the model was exported for inputs with {needs}, but got {shapes}")
