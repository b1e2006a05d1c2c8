"""The automatic names of blocks, and the names by which errors point to them."""

from __future__ import annotations

import collections
import contextlib
import re
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ... import _native
from ... import name as symbol_names
from ..._core.engine import REGISTRY
from ..._core.labels import visible
from .._parameters.parameter_dict import ParameterDict
from .._watching import call

if TYPE_CHECKING:
    from .block import Block

ROOT = "net"
_ORIGIN = re.compile(rf"(\w+)(?: in {ROOT}(\S*) \((\w+)\))?: ")


class _Scope(threading.local):
    block: Block | None = None
    outermost: Block | None = None  # of the calls in `named_on_tape`


_scope = _Scope()


def name_scope(block: Block) -> contextlib.AbstractContextManager[None]:
    if block._empty_prefix:
        return contextlib.nullcontext()
    names = _native.Swap(symbol_names._scopes, stack=[symbol_names.Prefix(block.prefix)])
    return _native.Swap(_scope, block=block) | names


def new_names(prefix: str | None, params: Any, hint: str) -> tuple[str, ParameterDict]:
    """The full prefix of a block that is made now, and its dict of parameters."""
    parent = _scope.block
    if prefix is None and parent is None:
        prefix = f"{symbol_names.current().get(None, hint)}_"
    elif prefix is None and parent is not None:
        prefix = f"{hint}{parent._name_counts.get(hint, 0)}_"
        parent._name_counts[hint] = parent._name_counts.get(hint, 0) + 1
    assert prefix is not None
    if params is not None:
        own = ParameterDict(getattr(params, "prefix", ""), params)
    elif parent is None:
        own = ParameterDict(prefix)
    else:
        own = ParameterDict(parent.params.prefix + prefix, parent.params._shared)
    return ("" if parent is None else parent.prefix) + prefix, own


def descendants(root: Block) -> Iterator[tuple[str, Block]]:
    """Each block of the tree once, with the shortest way there, such as ".features[3]"."""
    queue, seen = collections.deque([("", root)]), {id(root)}
    while queue:
        path, block = queue.popleft()
        yield path, block
        for key, child in block._children.items():
            if id(child) not in seen:
                seen.add(id(child))
                queue.append((f"{path}[{key}]" if key.isdigit() else f"{path}.{key}", child))


@contextlib.contextmanager
def named_on_tape(block: Block) -> Iterator[None]:
    """Lets errors in backward, which runs outside any block, name the one that recorded an eager operator."""
    outer = _scope.outermost
    root = _scope.outermost = block if outer is None else outer
    path = next((path for path, x in descendants(root) if x is block), "")
    place = _native.profiler_swap_place([visible(ROOT + path), type(block).__name__])
    try:
        yield
    finally:
        _scope.outermost = outer
        _native.profiler_swap_place(place)


def name_in_error(error: Any, block: Block) -> None:
    """Makes an operator's error, on its way out through `block`, name the block that it came from."""
    message = error.args[0] if len(error.args) == 1 and isinstance(error.args[0], str) else ""
    match = _ORIGIN.match(message)
    if match is None or match[1] not in REGISTRY:
        return
    op, path, kind = match.groups()
    if path is None:
        path, kind = "", type(block).__name__
    elif call.paths is None:  # A trace has put in the whole path from its own outermost block.
        inner = getattr(error, "_block", None)
        path = next((step for step, other in descendants(block) if id(other) == inner), "") + path
    error._block = id(block)
    error.args = (f"{op} in {ROOT}{path} ({kind}): {message[match.end() :]}",)
