"""`@op`, which makes an operator from a function over primitives, and the registry of operators."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, overload

from numpy import ndarray

from ... import _native
from .. import primitives as p
from ..errors import DTypeError, MXNetError, ShapeError
from ..graph import Expression, Value, emitting, number
from .array import Array, from_numpy
from .caching.function import CachedFunction
from .context import Context
from .objects.tree import leaves, map_leaves
from .specification import Specification
from .tracing.tracer import FLAVOURS, Pending, Tracer
from .tracing.tracing import Tracing, current_tracing, stale_tracer

REGISTRY: dict[str, Op] = {}
# Every operator takes these. `name` and `attr` matter only to symbols.
COMMON_KEYWORDS = ("out", "ctx", "device", "name", "attr")
Results = int | Sequence[str]  # their number, or their names


class Ports(NamedTuple):
    """The names of a call's inputs and outputs, and the positions of the inputs that it updates."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    updated: Sequence[int]


class Complex:
    """The base of `np.complexarray`. It is not hashable, so the cache diverts each call that is given one."""

    # Takes those calls, and those that are given a complex number. `mxgluon.numpy` sets it.
    take_call: Callable[[Op, Sequence[Any], dict[str, Any]], Any]


class Op(CachedFunction):
    """An operator.

    On arrays it runs as a cached program of its own; in a trace it adds its body's primitives.
    """

    _shares_memory = True

    def __init__(
        self,
        body: Callable[..., Any],
        name: str,
        *,
        numpy: bool = False,
        view: bool = False,
        scalars: Sequence[str] = (),
        sizes: Sequence[str] = (),
        weights: Callable[..., dict[str, Any]] | None = None,
        synonyms: Mapping[str, str] | None = None,
        ports: Callable[..., Ports] | None = None,
        results: Results | Callable[[Mapping[str, Any]], Results] | None = None,
    ) -> None:
        self.signature = inspect.signature(body)
        super().__init__(self._expand, ints=_int_roles(self.signature, scalars, sizes))
        functools.update_wrapper(self, body)
        self.body, self.name, self.numpy, self.view, self.weights = body, name, numpy, view, weights
        self._options: dict[str, Any] = {"view": view, "scalars": scalars, "sizes": sizes, "weights": weights}
        self._options["synonyms"] = self._synonyms = synonyms or {}
        self.ports, self.results = ports, results
        self._options.update(ports=ports, results=results)

    def redefine(self, body: Callable[..., Any], weights: Any, results: Any) -> None:
        """Gives a user's operator a new body. It stays the same object, which the front ends hold on to."""
        for each in self, self.as_numpy:
            functools.update_wrapper(each, body)
            each.body, each.signature = body, inspect.signature(body)
            each.weights, each.results = weights, results
            vars(each).pop("spec", None)
            each.clear()

    @functools.cached_property
    def spec(self) -> Specification:
        return Specification(self.signature)

    @functools.cached_property
    def as_numpy(self) -> Op:
        """The same operator, returning NumPy-style arrays whatever it is given."""
        return self if self.numpy else Op(self.body, self.name, numpy=True, **self._options)

    def _as_body_takes(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Resolves synonyms, and further positions: `out`, or in NumPy the device, and then the keywords."""
        named = [(self._synonyms.get(key, key), x) for key, x in kwargs.items()]
        named = [(key, self._parsed(key, x) if isinstance(x, str) else x) for key, x in named]
        count = len(self.spec.positional)
        if len(args) > count and not self.spec.takes_more:
            extra = args[count]  # A symbol from outside any trace cannot be written to.
            is_array = isinstance(extra, Array) or (isinstance(extra, Tracer) and extra._tracing is not None)
            later = ["out"] if is_array else []
            if self.name.startswith(("_np_", "_npi_")):
                later = ["ctx" if isinstance(extra, Context) else "out", *self.spec.keyword_only]
            if len(args) <= count + len(later):
                args, named = args[:count], [*zip(later, args[count:]), *named]
        if len(keywords := dict(named)) < len(named):
            raise TypeError(f"{self.name} got an argument twice, among {[key for key, _ in named]}")
        return args, keywords

    def _parsed(self, key: str, text: str) -> Any:
        """MXNet passes every setting as text, so its programs may too: `axis="None"`, `kernel="(3, 3)"`."""
        if (parameter := self.spec.parameters.get(key)) and parameter.is_literal:
            with contextlib.suppress(MemoryError, RecursionError, SyntaxError, ValueError):
                return ast.literal_eval(text.capitalize())
        return text

    def _divert(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        args, kwargs = self._as_body_takes(args, kwargs)
        given = leaves((args, kwargs))
        if any(map(_is_iterator, given)):  # as in `np.concatenate(x.ravel() for x in arrays)`
            args, kwargs = map_leaves(lambda x: list(x) if _is_iterator(x) else x, (args, kwargs))
            return self(*args, **kwargs)
        if any(isinstance(x, Pending) for x in given):
            return self._resolve_and_call(args, kwargs)
        if any(isinstance(x, (Complex, complex)) for x in given):
            return Complex.take_call(self, args, kwargs)
        # Symbols from outside any trace, and the scope of a call to `sym`, take the call for a named graph.
        tracing = current_tracing()
        for composer in (tracing, *(x for x in given if isinstance(x, Tracer) and x._tracing is None)):
            if composer is not None and not isinstance(composer, Tracing):
                return composer._compose(self, args, kwargs)
        if any(isinstance(x, ndarray) for x in given):
            # Only a copy of it would be written.
            if any(isinstance(x, ndarray) for x in leaves(kwargs.get("out"))):
                raise TypeError(f"{self.name}: expected an mxgluon array for `out`, but got one of NumPy's")
            like = next((x for x in given if isinstance(x, (Array, Tracer))), None)
            args, kwargs = self._with_plain_settings(args, kwargs)
            args, kwargs = map_leaves(
                lambda x: _imported(x, like) if isinstance(x, ndarray) else x, (args, kwargs)
            )
            return self(*args, **kwargs)
        return super()._divert(args, kwargs)

    def _with_plain_settings(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """Shapes, axes and the like may come as NumPy vectors, which are no operands."""
        common = {key: kwargs.pop(key) for key in COMMON_KEYWORDS if key in kwargs}
        bound = self.signature.bind(*args, **kwargs)
        for key, given in bound.arguments.items():
            is_operand = self.spec.parameters[key].is_array or key in self._options["scalars"]
            if not is_operand and isinstance(given, ndarray) and given.ndim == 1 and given.size <= 32:
                bound.arguments[key] = tuple(given.tolist())
        return bound.args, {**bound.kwargs, **common}

    def _resolve_and_call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        common = {key: kwargs.pop(key) for key in COMMON_KEYWORDS if key in kwargs}
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        shapes = self.weights(**bound.arguments) if self.weights else {}
        for key, given in bound.arguments.items():
            bound.arguments[key] = _resolved(given, shapes.get(key))
        args, kwargs = map_leaves(
            lambda x: x.value(self.name) if isinstance(x, Pending) else x, (bound.args, bound.kwargs)
        )
        return self(*args, **kwargs, **common)

    def _expand(self, *args: Any, **kwargs: Any) -> Any:
        tracing = current_tracing()
        if tracing is None:
            raise stale_tracer()
        args, kwargs = self._as_body_takes(args, kwargs)
        origin = tracing.place._replace(op=self.name)
        try:
            with emitting(origin) | _native.Swap(tracing.symbols, in_model=False):
                return self._apply(tracing, args, kwargs)
        except AttributeError as error:
            if error.name not in ("shape", "ndim", "size", "dtype"):
                raise
            raise DTypeError(f"{origin}: expected an array, but got {error.obj.__class__.__name__}") from None
        except (MXNetError, TypeError, ValueError, IndexError) as error:
            if len(error.args) == 1 and isinstance(error.args[0], str):
                error.args = (f"{origin}: {error.args[0]}",)
            raise

    def _apply(self, tracing: Tracing, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        out, ctx, device, name, _ = (kwargs.pop(key, None) for key in COMMON_KEYWORDS)
        given: dict[Value, Tracer] = {}

        def unwrap(leaf: Any) -> Any:
            if not isinstance(leaf, (Array, Tracer)):
                return number(leaf) if isinstance(leaf, Expression) else leaf
            tracer = tracing.tracer(leaf)
            value = tracer._read()
            if given.setdefault(value, tracer) is not tracer:  # A copy, which a write must tell apart.
                value = p.reshape_p(value, shape=value.shape)
                given[value] = tracer
            return value

        args, kwargs = map_leaves(unwrap, (args, kwargs))
        tracing.use_context(ctx if device is None else device)
        first = next(iter(given.items()), None)
        numpy = self.numpy or (first is not None and first[1]._numpy)
        tracing.training, tracing.numpy, tracing.assignments = _native.is_training(), numpy, []
        results = self.body(*args, **kwargs)
        paused = tracing.recording and not _native.is_recording()
        for state, value in tracing.assignments:
            if value is not state:  # `x[:] = x` changes nothing, not even a history.
                _overwrite(given[state], value, _advances_variable(given[state], value) or paused)

        if not (numpy or _native.is_np_shape()):  # Classic arrays are never 0-d.
            results = map_leaves(
                lambda y: p.reshape(y, (1,)) if isinstance(y, Value) and not y.shape else y, results
            )
        if tracing.observer:
            results = tracing.observer(self, args, kwargs, name, results)

        def wrap(value: Any) -> Any:
            if not isinstance(value, Value):
                return value
            result = FLAVOURS[numpy][1]._of(tracing, p.stop_gradient(value) if paused else value)
            if self.view and first:
                result._become_view_if_packed(first[1], first[0], value, not paused)
            return result

        results = map_leaves(wrap, results)
        if out is None:
            return results
        targets, values = leaves(out), leaves(results)
        if len(targets) != len(values) or not all(isinstance(x, (Array, Tracer)) for x in targets):
            raise TypeError(f"expected {len(values)} array(s) for `out`, but got {out!r}")
        for target, result in zip(targets, values, strict=True):
            _overwrite(tracing.tracer(target), result._value, paused)
        return out

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self.name, self.numpy)

    def __repr__(self) -> str:
        return f"<operator {self.name}>"


def _resolved(given: Any, shape: Any) -> Any:
    """An argument with its weights made. `shape` has the argument's structure, as far as it goes."""
    if shape is None:
        return given
    if isinstance(given, dict):
        return {key: _resolved(x, shape.get(key)) for key, x in given.items()}
    if isinstance(given, tuple):
        return (*map(_resolved, given, shape), *given[len(shape) :])
    return given.resolve(tuple(map(int, shape))) if isinstance(given, Pending) else given


def on_tracers(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], numpy: bool | None = None
) -> Any:
    """Calls a function on arrays from an operator's body, with values in and values out."""
    tracing = current_tracing()
    assert tracing is not None
    kind = FLAVOURS[tracing.numpy if numpy is None else numpy][1]
    tracers: dict[Value, Tracer] = {}
    args, kwargs = map_leaves(
        lambda x: tracers.setdefault(x, kind._of(tracing, x)) if isinstance(x, Value) else x, (args, kwargs)
    )
    # Each operator that it calls sets these three.
    restored = _native.Swap(
        tracing, training=tracing.training, numpy=tracing.numpy, assignments=tracing.assignments
    )
    with restored | _native.Swap(tracing.symbols, in_model=True):
        results = function(*args, **kwargs)
    for value, tracer in tracers.items():
        if tracer._value is not value:
            p.assign(value, tracer._value)
    return map_leaves(lambda y: tracing.tracer(y)._read() if isinstance(y, (Array, Tracer)) else y, results)


def _imported(data: Any, like: Array | Tracer | None) -> Any:
    """A NumPy operand, on the device of the first array, and at its precision if both are floats."""
    if data.ndim == 0:
        return data.item()
    if like is None:
        return from_numpy(FLAVOURS[False][0], data)
    if data.dtype.kind == "f" and like._dtype.is_float:
        data = data.astype(like._dtype.numpy)
    return from_numpy(FLAVOURS[like._numpy][0], data, like.context)


def _find(name: str, numpy: bool) -> Op:
    return REGISTRY[name].as_numpy if numpy else REGISTRY[name]


def _is_iterator(x: Any) -> bool:
    return hasattr(type(x), "__next__")


def _advances_variable(target: Tracer, value: Value) -> bool:
    """Whether this is the new value of an auxiliary state that keeps its place on the tape."""
    tracing = target._tracing
    if not tracing.recording or value not in tracing.new_states:
        return False
    locate, whole = tracing.new_states.pop(value), target if target._base is None else target._base
    position = next((i for i, x in enumerate(tracing.tracers) if x is whole or x is whole._twin), None)
    if position is not None and locate is not None:
        locate(position)
    return position is not None and tracing.arrays[position]._requires_grad


def _overwrite(target: Tracer, value: Value, paused: bool) -> None:
    if refusal := target._tracing.read_only.get(target._family):
        raise MXNetError(refusal)
    old = target._read()
    if value.dtype is not old.dtype:
        raise DTypeError(f"cannot write a {value.dtype} result into a {old.dtype} array")
    if value.ndim != old.ndim and value.size == old.size == 1:
        value = p.reshape(value, old.shape)
    if value.shape != old.shape:
        raise ShapeError(f"cannot write a result of shape {value.shape} into an array of shape {old.shape}")
    if not paused:
        target._tracing.recorded_writes.add(id(target if target._base is None else target._base))
    target._write(value, not paused)


def _int_roles(
    signature: inspect.Signature, scalars: Sequence[str], sizes: Sequence[str]
) -> dict[int | str, str]:
    roles: dict[int | str, str] = {**dict.fromkeys(scalars, "real"), **dict.fromkeys(sizes, "size")}
    if unknown := roles.keys() - signature.parameters.keys():
        raise TypeError(f"the operator has no parameters {unknown}")
    for position, parameter in enumerate(signature.parameters.values()):
        if parameter.name in roles and parameter.kind is not parameter.KEYWORD_ONLY:
            roles[position] = roles[parameter.name]
    return roles


@overload
def op(body: Callable[..., Any], /) -> Op: ...
@overload
def op(*, name: str | None = None, aliases: Sequence[str] = (), **options: Any) -> Callable[..., Op]: ...
def op(body: Any = None, /, *, name: str | None = None, aliases: Sequence[str] = (), **options: Any) -> Any:
    """Registers a function over primitives as an operator, under `name`, by default its own, and `aliases`.

    The body gets a `Value` for each array, a `Real` for each float, and all else as it was given. It returns
    values, alone or nested. Shapes, gradients, fusion, devices and ONNX follow from it. The options are:

    - `numpy`: results are NumPy-style arrays. Otherwise they are of the first array's kind.
    - `view`: a result that is a packed range of the first array shares its memory.
    - `scalars`: parameters whose ints are operands, so that `x * 3` and `x * 4` are one program.
    - `sizes`: parameters whose ints, also inside tuples and slices, arrive as `Dim`s, for the same reason.
    - `weights`: a function that takes the body's arguments by keyword, and gives the shapes of the weights
      among them, by parameter name, from the shape of the data.
    - `synonyms`: other keywords for its parameters, such as `{"x": "data"}`.
    - `ports`: for a body `(*data, **settings)` that is not made of primitives, a function like `weights` that
      gives its `Ports`. Symbol files hold such a call as one node.
    - `results`: the number or the names of several results, which a Symbol must know before any shape; or a
      function to them from a node's arguments, by parameter name. An argument `num_outputs` says it too.
    """

    def register(body: Callable[..., Any]) -> Op:
        body.__qualname__ = name or body.__name__  # Python's errors for a wrong call show it.
        made = Op(body, body.__qualname__, **options)
        for key in (made.name, *aliases):
            if REGISTRY.setdefault(key, made) is not made:
                raise ValueError(f"an operator named {key} exists already")
        return made

    return register if body is None else register(body)
