"""`@mx.op`: operators that are traced from functions over other operators."""

from __future__ import annotations

import contextlib
import functools
import inspect
import keyword
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

import numpy

from .. import name as _naming
from .. import ndarray, numpy_extension, symbol
from .._core import engine as _engine
from .._core.engine.op import COMMON_KEYWORDS, on_tracers
from .._core.engine.specification import SEQUENCES, type_names
from .._core.engine.tracing.tracer import FLAVOURS
from .._core.engine.tracing.tracing import tracing_as
from .._core.graph import Dim, Expression, Value, example, known
from .._core.named import Output
from .._core.ops.namespaces import members, places, snake_case
from .._core.ops.opaque import ONNX_RULES

FROM_FUNCTIONS: set[str] = set()  # the names of the operators that `op` made
_ARRAYS = frozenset({"NDArray", "CSRNDArray", "RowSparseNDArray", "ndarray", "Symbol", "_Symbol", "Any"})


def name_clash(names: Sequence[str]) -> str | None:
    """Why new operators cannot have these names, if they cannot."""
    modules = {"": ndarray, "contrib": ndarray.contrib, "npx": numpy_extension}
    seen = set()
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name) or name == "null":
            return f"expected an identifier as an operator's name, but got {name!r}"
        shown = set(places(name))
        shown |= {("npx", snake_case(key)) for space, key in shown if space in ("", "contrib")}
        for space, key in sorted(shown):
            in_module = space in modules and hasattr(modules[space], key)
            if in_module or key in members(space) or (space, key) in seen:
                return f"the name {name} is taken, by {space or 'nd'}.{key}"
        if hasattr(symbol, name):
            return f"the name {name} is taken, by sym.{name}"
        seen |= shown
    return None


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """With the annotations that named graphs go by: `Value` for an input that a call must have."""

    def annotated(x: inspect.Parameter) -> inspect.Parameter:
        if x.annotation is x.empty:
            x = x.replace(annotation="str" if isinstance(x.default, str) else "Any")
        names = set(type_names(x.annotation))
        if names & _ARRAYS and x.default is x.empty and x.kind not in (x.KEYWORD_ONLY, x.VAR_KEYWORD):
            return x.replace(annotation="Sequence[Value]" if names & SEQUENCES else "Value")
        return x

    given = inspect.signature(function)
    with contextlib.suppress(Exception):  # It resolves aliases, but fails on names for type checkers.
        given = inspect.signature(function, eval_str=True)
    if taken := [key for key in given.parameters if key in COMMON_KEYWORDS]:
        raise TypeError(f"every operator takes {taken[0]!r}, so a function's parameter cannot have that name")
    return given.replace(parameters=list(map(annotated, given.parameters.values())))


def _count_results(
    body: Any, function: Callable[..., Any], as_numpy: bool, arguments: Mapping[str, Any]
) -> int:
    """A symbol must know this before any shape, so the function is tried on symbols, and on small arrays."""

    def count(rank: int | None) -> int:
        def stand_in(x: Any) -> Any:
            if not isinstance(x, Output):
                return x
            if rank is None:
                return symbol.var("x").as_np_ndarray() if as_numpy else symbol.var("x")
            return _engine.from_numpy(FLAVOURS[as_numpy][0], numpy.ones((4,) * rank, "float32"))

        bound = inspect.BoundArguments(body.__signature__, _engine.map_leaves(stand_in, dict(arguments)))
        if rank is None:
            return sum(len(y._outputs) for y in _engine.leaves(function(*bound.args, **bound.kwargs)))
        return len(_engine.leaves(_engine.trace(function, bound.args, bound.kwargs).result))

    with _engine.untraced(), _naming.NameManager():
        for rank in None, 2, 4, 1, 3, 5:
            with contextlib.suppress(Exception):  # The function may refuse these in any way.
                return count(rank)
    return 1


def _weight_shapes(
    body: Any, function: Callable[..., Any], as_numpy: bool | None, /, **arguments: Any
) -> dict[str, Any]:
    """The shapes that the function's own operators give to the inputs that have none yet."""
    outer, scratch = _engine.current_tracing(), _engine.Tracing()
    shapes: dict[str, Any] = {}
    arrays = [x for x in _engine.leaves(arguments) if isinstance(x, (_engine.Array, _engine.Tracer))]
    is_partial = (
        outer and not outer.has_data and any(isinstance(known(n), Dim) for x in arrays for n in x.shape)
    )
    if not arrays or is_partial:
        return {}
    kind = FLAVOURS[arrays[0]._numpy if as_numpy is None else as_numpy][1]
    scratch.has_data = False

    def stand_in(x: Any) -> Any:
        if isinstance(x, (_engine.Array, _engine.Tracer)):
            return kind._of(scratch, Value(tuple(map(example, x.shape)), x._dtype))
        return example(x) if isinstance(x, Expression) else x

    def resolve(key: str, shape: tuple[int, ...]) -> Any:
        return kind._of(scratch, Value(shapes.setdefault(key, shape), arrays[0]._dtype))

    given = _engine.map_leaves(stand_in, arguments)
    for key, x in arguments.items():
        if isinstance(x, _engine.Pending) or (
            x is None and body.__signature__.parameters[key].annotation == "Value"
        ):
            given[key] = _engine.Pending(key, functools.partial(resolve, key))
    bound = inspect.BoundArguments(body.__signature__, given)
    with tracing_as(scratch), contextlib.suppress(Exception):  # The real call says what is wrong.
        function(*bound.args, **bound.kwargs)
    return shapes


@overload
def op(function: Callable[..., Any], /) -> Callable[..., Any]: ...
@overload
def op(
    *, name: str | None = None, numpy: bool | None = None, num_outputs: int | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...
def op(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    numpy: bool | None = None,
    num_outputs: int | None = None,
) -> Any:
    """A decorator that makes an operator of `nd`, `sym` and `npx` from a function over existing operators.

    The function is traced, as the `forward` of a hybridized block is. So even an eager call is one fused
    program, and shapes, gradients, devices and exports follow from the function.

    - `name` is by default the function's. Its module may define it again.
    - `numpy` says whether the function gets NumPy-style or classic arrays; by default, the kind given to the
      operator. The results are always of that kind.
    - `num_outputs` is for `sym`, and is by default found by trying the function.
    """
    if function is None:
        return functools.partial(op, name=name, numpy=numpy, num_outputs=num_outputs)
    if not inspect.isfunction(function):
        raise TypeError(f"expected a function, but got {function!r}")
    name = function.__name__ if name is None else name

    @functools.wraps(function)
    def body(*args: Any, **kwargs: Any) -> Any:
        tracing = _engine.current_tracing()
        rule = ONNX_RULES.get(name) if tracing and tracing.for_onnx else None
        results = on_tracers(rule or function, args, kwargs, numpy)
        count = sum(isinstance(y, Value) for y in _engine.leaves(results))
        if count == 0 or num_outputs not in (None, count):
            raise TypeError(f"expected {num_outputs or 'some'} array(s) as the result, but got {results!r}")
        return results

    def results(arguments: Mapping[str, Any]) -> int:
        return num_outputs or _count_results(body, function, bool(numpy), arguments)

    weights = functools.partial(_weight_shapes, body, function, numpy)
    body.__signature__ = _signature(function)  # type: ignore[attr-defined]
    earlier = _engine.REGISTRY.get(name)
    if earlier and name in FROM_FUNCTIONS and earlier.body.__module__ == function.__module__:
        earlier.redefine(body, weights, results)
        return earlier
    if clash := name_clash([name]):
        raise ValueError(f"{clash}; choose another with @mx.op(name=...)")
    made = _engine.op(name=name, weights=weights, results=results)(body)
    FROM_FUNCTIONS.add(name)
    return made
