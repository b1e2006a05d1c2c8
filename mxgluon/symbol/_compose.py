"""Operator calls on symbols outside a trace: each adds one named node."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

from .. import attribute
from .. import name as naming
from .._core import borrowed
from .._core.absent import missing_name
from .._core.engine import Array, Op, Tracer, current_tracing, map_leaves
from .._core.engine.tracing.tracing import swapped_in
from .._core.formats.mxnet.attributes import parse
from .._core.formats.mxnet.operators import as_mxnet_takes_it, stem_of, stored_form
from .._core.formats.mxnet.symbol_json import BARE_ANNOTATIONS, annotation_key
from .._core.named import Output, apply, from_outputs

_NAMESPACE_PREFIXES = ("_contrib_", "_linalg_", "_image_")
_METHOD_HINTS = {
    "SliceChannel": "split",
    "SwapAxis": "swapaxes",
    "broadcast_axis": "broadcast_axes",
    "negative": "_mulscalar",
    "reverse": "flip",
}


def only_output(symbol: Any) -> Output:
    if not isinstance(symbol, Tracer) or symbol._tracing is not None:
        raise TypeError(
            f"expected a symbol made from `sym.var`, but got {symbol!r}; symbols and arrays do not mix"
        )
    if len(symbol._outputs) != 1:  # type: ignore[attr-defined]
        raise TypeError(f"expected a symbol with one output, but got {symbol!r}; choose one by index")
    return symbol._outputs[0]  # type: ignore[attr-defined]


def annotations_from(attr: Mapping[str, Any] | None) -> dict[str, str]:
    given = {key: x.dumps() if hasattr(x, "dumps") else x for key, x in attribute.current().get(attr).items()}
    if not all(isinstance(value, str) for value in given.values()):
        raise ValueError(f"expected annotations that are text, but got {given}")
    return {annotation_key(key): value for key, value in given.items()}


def _hint(op: Op) -> str:
    """The start of the name that MXNet gives a node that a method or an arithmetic sign made."""
    if op.name in _METHOD_HINTS:
        return _METHOD_HINTS[op.name]
    if stem := stem_of(op):
        return f"_{stem}"
    arithmetic = op.name.lstrip("_").removeprefix("r").startswith(("plus_", "minus_", "mul_", "div_", "mod_"))
    if arithmetic or op.name in ("_power_scalar", "_maximum_scalar", "_minimum_scalar"):
        return op.name.replace("_scalar", "scalar")
    return functools.reduce(str.removeprefix, _NAMESPACE_PREFIXES, op.name).lower()


def compose(op: Op, args: Sequence[Any], kwargs: dict[str, Any], hint: str | None = None) -> Any:
    out, name, attr = (kwargs.pop(key, None) for key in ("out", "name", "attr"))
    parameters, annotations = op.spec.parameters, annotations_from(attr)
    for key in list(kwargs):
        if key in ("ctx", "device") or (key == "num_args" and key not in parameters):
            del kwargs[key]
        elif key.startswith("__") or key in BARE_ANNOTATIONS:
            annotations[annotation_key(key)] = str(kwargs.pop(key))
        elif isinstance(kwargs[key], str) and key in parameters:
            kwargs[key] = parse(kwargs[key], parameters[key])
    flavours: list[bool] = []

    def unwrap(leaf: Any) -> Any:
        if not isinstance(leaf, (Array, Tracer)):
            return leaf
        flavours.append(leaf._numpy)
        return only_output(leaf)

    try:
        arguments = map_leaves(unwrap, dict(op.signature.bind_partial(*args, **kwargs).arguments))
    except TypeError as error:
        raise TypeError(f"{op.name}: {error}") from None
    numpy = op.numpy or flavours[:1] == [True]
    if op.name in ("_setitem", "_fill_where"):
        raise TypeError("cannot assign to a part of a symbol; use `where`, or hybridize a block")
    used, arguments = as_mxnet_takes_it(op, arguments)
    stored = stored_form(used, hint or "")
    name = naming.current().get(name, hint.lower() if hint and used is op else _hint(used))
    node = apply(used, stored.name if stored else used.name, name, arguments, annotations)
    node.overloaded = hint is None
    if out is None:
        results = [from_outputs([y], numpy) for y in node.results()]
        return results if numpy and len(results) > 1 else from_outputs(node.results(), numpy)
    out._named = node.results()
    return out


class _Composer:
    """Stands where a trace would, so that operators with no symbol among their arguments compose too."""

    def __init__(self, hint: str | None) -> None:
        self._compose = functools.partial(compose, hint=hint)


def _on_symbols(function: Any, name: str) -> Any:
    composer = _Composer(name if isinstance(function, Op) else None)

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if current_tracing() is not None:
            return function(*args, **kwargs)
        with swapped_in(composer):
            return function(*args, **kwargs)

    return call


def mirror(namespace: dict[str, Any], source: types.ModuleType, hidden: Sequence[str] = ()) -> None:
    """Makes a module offer the functions of `source`, a module for arrays, on symbols."""

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return sorted({*own, *source.__all__}.difference(hidden))
        if (lent := borrowed.find(namespace["__name__"], name)) is not None:
            return lent
        if name.startswith("__") or name in hidden or not hasattr(source, name):
            raise missing_name(namespace["__name__"], name)
        found = getattr(source, name)
        if isinstance(found, types.ModuleType):
            return namespace.setdefault(name, mirror_module(f"{namespace['__name__']}.{name}", found))
        is_function = isinstance(found, (Op, types.FunctionType))
        return namespace.setdefault(name, _on_symbols(found, name) if is_function else found)

    own = namespace.pop("__all__", ())
    hidden = [
        *hidden,
        *(name for name, x in vars(source).items() if isinstance(x, type) and issubclass(x, Array)),
    ]
    namespace.update(__getattr__=__getattr__, __dir__=lambda: __getattr__("__all__"))


def mirror_module(name: str, source: types.ModuleType) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name, source.__doc__)
    mirror(vars(module), source)
    return module
