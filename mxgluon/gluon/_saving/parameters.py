"""The parameters that a block's files hold: those of its tree, and any that it keeps outside the tree.

A layer in a plain list, or a parameter that is no attribute, is part of the model all the same. It is saved
under the way that leads to it, such as "layers.0.weight", which is also its name in a `Sequential`.
"""

from __future__ import annotations

import types
import warnings
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from ..._core.engine.objects.holdings import CONTAINERS, globals_of, holdings, is_users
from ..._core.errors import ParameterError
from ..._core.formats.mxnet.arrays import save_arrays
from .._parameters.parameter import Parameter
from .._parameters.parameter_dict import ParameterDict, Path, ties_among
from .._watching import Watched

if TYPE_CHECKING:
    from .._blocks.block import Block

_PLAIN = frozenset({bool, bytes, float, int, str, type(None)})
_TREE = "_children", "_reg_params", "_params", "_forward_hooks", "_forward_pre_hooks"


def _contains(x: Any, block: Block) -> bool:
    walk = getattr(x, "_walk_blocks", None) if isinstance(x, Watched) else None
    return walk is not None and any(y is block for _, y in walk())


def _parts(x: Any, holder: Block) -> Iterable[tuple[Any, Any]]:
    """What an object holds, by key or name, if that belongs to the block `holder`."""
    if isinstance(x, (set, frozenset)):  # With no order, its members share a name. A second use is an error.
        return ((0, member) for member in x)
    if isinstance(x, CONTAINERS):
        return x.items() if isinstance(x, dict) else enumerate(x)
    parts = dict(x) if isinstance(x, ParameterDict) else holdings(x)
    if isinstance(x, types.FunctionType):  # In a script, what a lambda captures is global.
        parts |= {name: y for name, y in globals_of(x).items() if isinstance(y, Watched)}
    # An object that holds the block, as an experiment does, is its owner and no part of it.
    return parts.items() if callable(x) or not any(_contains(y, holder) for y in parts.values()) else ()


def _search(start: Any, name: str, holder: Block, seen: set[int], deep: bool) -> Iterator[tuple[str, Any]]:
    """Depth first and without recursion, since a block may hold a long chain, such as a graph's nodes."""
    path: list[tuple[Any, Iterator[tuple[Any, Any]]]] = [(None, iter([(name, start)]))]
    while path:
        for key, x in path[-1][1]:
            if type(x) in _PLAIN or (id(x) in seen and not isinstance(x, Watched)):
                continue
            if isinstance(x, Watched):
                yield ".".join(map(str, [*(step for step, _ in path[1:]), key])), x
            elif isinstance(x, CONTAINERS) or (deep and (is_users(x) or isinstance(x, ParameterDict))):
                seen.add(id(x))
                items = x.values() if isinstance(x, dict) else x
                if not (isinstance(x, CONTAINERS) and _PLAIN.issuperset(map(type, items))):
                    path.append((key, iter(_parts(x, holder))))
                    break
        else:
            path.pop()


def _held_by(block: Block, seen: set[int], deep: bool) -> Iterator[tuple[str, Any]]:
    """The blocks and parameters in a block's containers; if `deep`, also in closures and helper objects."""
    skipped = *_TREE, *getattr(block, "_cache_attributes", ())
    shared = (x for kind in type(block).__mro__[::-1] for x in vars(kind).items()) if deep else ()
    for name, value in ({name: x for name, x in shared if isinstance(x, Watched)} | vars(block)).items():
        if name not in skipped and type(value) not in _PLAIN:
            yield from _search(value, name, block, seen, deep)


def warn_of_unregistered(block: Block) -> None:
    """For `collect_params`, which lists only the tree."""
    held = [(path, x) for path, x in _held_by(block, set(), False) if "." in path]
    if not held:
        return
    tree = [x for _, x in block._walk_blocks()]
    known = {id(x) for one in tree for x in (one, *one._reg_params.values(), *one.params.values())}
    for name in dict.fromkeys(path.partition(".")[0] for path, x in held if id(x) not in known):
        warnings.warn(
            f'"{type(block).__name__}.{name}" holds blocks or parameters that are not registered, so '
            "collect_params leaves them out, and they are not initialized or trained with the rest. Put "
            "blocks in a (Hybrid)Sequential or call register_child, and assign parameters to attributes.",
            stacklevel=3,
        )


def _outside(root: Block, prefix: str, seen: set[int]) -> Iterator[tuple[str, Parameter]]:
    """Every parameter that the blocks of the tree hold in another way than as an attribute or a child."""
    tree = list(root._walk_blocks(prefix))
    seen.update(id(block) for _, block in tree)
    for path, block in tree:
        for name, x in _held_by(block, seen, True):
            if isinstance(x, Parameter):
                yield path + name, x
            elif id(x) not in seen and not _contains(x, block):  # A parent is outside the model.
                yield from x._collect_params_with_prefix(path + name).items()
                yield from _outside(x, f"{path}{name}.", seen)
    for path, block in tree:
        for name, x in (*block._reg_params.items(), *block.params.items()):
            yield path + name.removeprefix(block.params.prefix), x


def unregistered(block: Block) -> dict[str, Parameter]:
    """The parameters that the block holds and that have no structural name, under the names in its files."""
    named = block._collect_params_with_prefix()
    known, found = set(named.values()), {}
    for name, parameter in _outside(block, "", set()):
        if parameter in known:
            continue
        if name in named or name in found:
            raise ParameterError(
                f"cannot tell two parameters of {block.name} apart in a file: both would be named {name}. "
                "Assign each layer to an attribute, or put them in a Sequential or a list, and not in a set."
            )
        known.add(parameter)
        found[name] = parameter
    return found


def save_parameters(block: Block, filename: Path, deduplicate: bool) -> None:
    named = block._collect_params_with_prefix()
    named |= {name: x for name, x in unregistered(block).items() if x._data is not None}
    kept = {name: x for x, name in {x: name for name, x in named.items()}.items()} if deduplicate else named
    save_arrays(filename, {name: x._reduce() for name, x in kept.items()}, ties=ties_among(named, kept))


def whole_model(block: Block) -> ParameterDict:
    """`collect_params`, whose `save` and `load` also reach the unregistered parameters."""
    parameters = block.collect_params()
    parameters._unregistered = unregistered(block)
    return parameters
