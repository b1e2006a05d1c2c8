"""`Symbol`: an array's place in a graph."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .. import _native
from .._core import partition
from .._core.engine import REGISTRY, Array, Context, Tracer, current_context, register_flavour
from .._core.engine.tracing.tracer import FLAVOURS
from .._core.errors import MXNetError, ShapeError
from .._core.formats.files.atomic import atomic_write
from .._core.formats.mxnet.symbol_json import (
    BARE_ANNOTATIONS,
    annotation_key,
    from_json,
    stored_attributes,
    to_json,
)
from .._core.graph import DType, example
from .._core.graph.dtype import float32
from .._core.named import NamedNode, Output, arguments_and_states, infer, substitute, variable, walk
from .._core.named.inference import DTYPE_FLAGS, Partial
from .._core.named.storage import declared_stype, with_row_gradients
from ..base import NotImplementedForSymbol
from ..executor import Executor
from ..ndarray import NDArray, sparse
from ..ndarray._methods import Methods
from ..numpy import ndarray
from ..numpy._methods import NumpyMethods
from ._compose import compose, from_outputs, only_output


class _UnknownShape(MXNetError, AttributeError):
    pass


def partial_shape(shape: Any) -> Partial:
    """A shape as users write it, where -1, and 0 outside NumPy mode, are unknown."""
    lowest, sizes = 0 if _native.is_np_shape() else 1, shape if isinstance(shape, Iterable) else [shape]
    return tuple(None if size is None or size < lowest else int(size) for size in sizes)


def _attributes(node: NamedNode) -> dict[str, str]:
    stored = stored_attributes(node)
    return {**stored, **{key: stored[f"__{key}__"] for key in BARE_ANNOTATIONS if f"__{key}__" in stored}}


def _follow_pass(
    old: Any, new: Any, before: Mapping[str, Any], after: Mapping[str, Any], *given: Any
) -> None:
    """Brings the user's dicts of arguments and auxiliary states in line with what a pass made."""
    updates = []
    for key, previous, nodes, arrays in zip(("args", "aux"), old, new, given):
        names, was = {x.name for x in nodes}, {x.name for x in previous}
        changed = {x: after[x] for x in names & after.keys() if after[x] is not before.get(x) or x not in was}
        if isinstance(arrays, dict):
            updates.append((arrays, changed, was - names))
        elif changed:
            raise MXNetError(
                f"the pass gave arrays for {sorted(changed)}; pass a dict as `{key}` to get them"
            )
    for arrays, changed, dropped in updates:
        arrays.update(changed)
        for name in dropped:
            arrays.pop(name, None)


class Symbol(Methods, Tracer):
    """An array's place in a graph, with the methods of an array but no values.

    A hybridized block gets symbols that know their shape and dtype. Those built from `sym.var` need not: they
    are the outputs of a graph of named operators, which can be inspected, saved and bound to arrays.
    """

    __slots__ = ("_named",)
    _named: list[Output]
    _compose = staticmethod(compose)

    def __init__(self) -> None:
        raise TypeError("make a symbol with sym.var, an operator or sym.load")

    @property
    def _outputs(self) -> list[Output]:
        if self._tracing is None:
            return self._named
        declared = {
            "__shape__": str(tuple(map(example, self.shape))),
            "__dtype__": str(DTYPE_FLAGS[self._dtype]),
        }
        return [variable(self._value.name or "traced", declared)]

    def _like(self, outputs: Sequence[Output]) -> Any:
        return from_outputs(outputs, self._numpy)

    # What an array has

    @property
    def shape(self) -> Any:
        """The sizes. Outside a trace, they must follow from those that the variables were made with."""
        if self._tracing is not None:
            return super().shape
        shape = infer(self._named, {}, {}).shapes.get(only_output(self))
        if shape is None:
            raise _UnknownShape(
                f"the shape of {self!r} is not known; give its variables shapes, or use infer_shape"
            )
        return self._public_shape(shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def _dtype(self) -> DType:
        return (
            super()._dtype
            if self._tracing
            else infer(self._named, {}, {}).dtypes.get(self._named[0], float32)
        )

    @property
    def context(self) -> Context:
        return super().context if self._tracing else current_context()

    def as_np_ndarray(self) -> Any:
        """The same array, with NumPy's conventions."""
        return self._as_flavour(True)

    def as_nd_ndarray(self) -> Any:
        """The same array, with the classic conventions."""
        return self._as_flavour(False)

    def _as_flavour(self, numpy_style: bool) -> Any:
        if self._numpy == numpy_style:
            return self
        if self._tracing is None:
            return from_outputs(self._named, numpy_style)
        twin = FLAVOURS[numpy_style][1]._of(self._tracing, self._read())
        twin._become_view(self, 0)
        return twin

    def __getitem__(self, key: Any) -> Any:
        """Outside a trace, a name, a number or a slice chooses among the outputs.

        Otherwise this indexes the array.
        """
        of_outputs = isinstance(key, str) or (isinstance(key, (int, slice)) and self._lists_outputs)
        if not of_outputs:
            return super().__getitem__(key) if self._tracing else REGISTRY["_getitem"](self, key)
        if isinstance(key, str):
            if (names := self.list_outputs()).count(key) != 1:
                raise ValueError(f"expected the name of one output, but {names.count(key)} are named {key!r}")
            key = names.index(key)
        return self._like(self._named[key] if isinstance(key, slice) else [self._named[key]])

    @property
    def _lists_outputs(self) -> bool:
        return self._tracing is None and (not self._numpy or len(self._named) != 1)

    def __len__(self) -> int:
        return len(self._named) if self._lists_outputs else super().__len__()

    def __bool__(self) -> bool:  # type: ignore[override]
        if self._tracing is None:
            raise NotImplementedForSymbol(
                "a symbol has no value to branch on; use sym.contrib.cond, or `is None`"
            )
        return Tracer.__bool__(self)

    def __repr__(self) -> str:
        if self._tracing is not None:
            return f"<Symbol {self._value}>"
        return f"<Symbol {self.name or 'group [' + ', '.join(y.node.name for y in self._named) + ']'}>"

    def __copy__(self) -> Any:
        return self._like(substitute(self._named, {})) if self._tracing is None else self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.tojson(), self._numpy)

    # The graph

    @property
    def _node(self) -> NamedNode | None:
        nodes = {y.node for y in self._outputs}
        return nodes.pop() if len(nodes) == 1 else None

    @property
    def name(self) -> str | None:
        """The name of the last node; None for a group."""
        return self._node.name if self._node else None

    def list_outputs(self) -> list[str]:
        """The names of the outputs."""
        return [y.name for y in self._outputs]

    def list_inputs(self) -> list[str]:
        """The names of all variables: the arguments and the auxiliary states."""
        return [node.name for node in walk(self._outputs) if node.op is None]

    def list_arguments(self) -> list[str]:
        """The names of the variables that operators only read."""
        return [node.name for node in arguments_and_states(walk(self._outputs))[0]]

    def list_auxiliary_states(self) -> list[str]:
        """The names of the variables that operators update, such as BatchNorm's statistics."""
        return [node.name for node in arguments_and_states(walk(self._outputs))[1]]

    def get_internals(self) -> Symbol:
        """A group of every value in the graph."""
        return self._like([y for node in walk(self._outputs) for y in node.results()])

    def get_children(self) -> Symbol | None:
        """A group of the last nodes' inputs; None if there are none."""
        children = [x for node in dict.fromkeys(y.node for y in self._outputs) for x in node.inputs]
        return self._like(children) if children else None

    def attr(self, key: str) -> str | None:
        """One of the last node's settings or annotations, as text."""
        attributes = self.list_attr()
        return attributes.get(key, attributes.get(f"__{key}__"))

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        """The last node's settings and annotations, as text."""
        if recursive:
            raise DeprecationWarning("for the attributes of every node, use attr_dict")
        return _attributes(self._node) if self._node else {}

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """`list_attr` of each node that has any, by name."""
        return {node.name: found for node in walk(self._outputs) if (found := _attributes(node))}

    def _set_attr(self, **annotations: str) -> None:
        only_output(self).node.annotations.update({annotation_key(key): x for key, x in annotations.items()})

    def __call__(self, *args: Symbol, name: str | None = None, **kwargs: Symbol) -> Symbol:
        """A copy of the graph, with other symbols in place of its variables: by position, or by name."""
        nodes = walk(self._outputs)
        given = self._by_name(arguments_and_states(nodes)[0], args, kwargs)
        if unknown := given.keys() - set(self.list_inputs()):
            raise MXNetError(
                f"expected the names of variables, among {self.list_inputs()}, but got {sorted(unknown)}"
            )
        replacements = {
            Output(x): only_output(given[x.name]) for x in nodes if x.op is None and x.name in given
        }
        outputs = substitute(self._outputs, replacements)
        if name and self._node and self._node.op:
            renamed = replace(outputs[0].node, name=name)
            outputs = [Output(renamed, y.index) for y in outputs]
        return self._like(outputs)

    @staticmethod
    def _by_name(
        variables: Sequence[NamedNode], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> dict[str, Any]:
        if (args and kwargs) or len(args) > len(variables):
            raise ValueError(f"expected at most {len(variables)} values, all by position or all by name")
        given = kwargs or dict(zip((node.name for node in variables), args, strict=False))
        return {key: value for key, value in given.items() if value is not None}

    # Shapes and dtypes

    @staticmethod
    def _public_shape(shape: Partial | None) -> Any:
        if shape is None:
            return None if _native.is_np_shape() else ()
        return tuple(-_native.is_np_shape() if size is None else size for size in shape)

    def _inferred(self, of_shapes: bool, args: Any, kwargs: Any) -> tuple[list[list[Any]], list[str]]:
        """For the arguments, outputs and auxiliary states; and the names of those not fully known."""
        arguments, states = arguments_and_states(walk(self._outputs))
        given, outputs = self._by_name(arguments, args, kwargs), self._outputs
        found: Any
        if of_shapes:
            if wrong := [key for key, shape in given.items() if not isinstance(shape, (tuple, list))]:
                raise TypeError(f"expected a tuple as the shape of {wrong[0]}, but got {given[wrong[0]]!r}")
            shapes = {key: partial_shape(x) for key, x in given.items() if x or _native.is_np_shape()}
            found = infer(outputs, shapes, {}).shapes
        else:
            found = infer(outputs, {}, {key: DType.of(dtype) for key, dtype in given.items()}).dtypes
        groups = [list(map(Output, arguments)), outputs, list(map(Output, states))]
        unknown = [
            x.name for group in groups for x in group if x not in found or (of_shapes and None in found[x])
        ]
        return [[found.get(x) for x in group] for group in groups], unknown

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`infer_shape`, as far as it goes.

        An unknown shape is (), and an unknown size 0; in NumPy mode None and -1.
        """
        return tuple(
            [self._public_shape(shape) for shape in group] for group in self._inferred(True, args, kwargs)[0]
        )

    def infer_shape(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The shapes of the arguments, the outputs and the auxiliary states, given those of some arguments.

        If any stays unknown, this warns and gives three Nones. Shapes that do not fit raise.
        """
        groups, unknown = self._inferred(True, args, kwargs)
        if unknown:
            warnings.warn(
                f"cannot infer the shapes of {', '.join(unknown[:10])}; give more of them", stacklevel=2
            )
        return (None, None, None) if unknown else tuple(groups)

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`infer_type`, as far as it goes, with None for what is unknown."""
        return tuple([x and x.numpy.type for x in group] for group in self._inferred(False, args, kwargs)[0])

    def infer_type(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The dtypes of the arguments, the outputs and the auxiliary states; three Nones if any stays
        unknown.
        """
        groups = self.infer_type_partial(*args, **kwargs)
        return (None, None, None) if any(None in group for group in groups) else groups

    # Back ends

    def optimize_for(
        self,
        backend: str,
        args: Any = None,
        aux: Any = None,
        ctx: Context | None = None,
        shape_dict: Mapping[str, Any] | None = None,
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Any = None,
        skip_infer: bool = False,
        **kwargs: Any,
    ) -> Symbol:
        """A new graph, partitioned by a back end or rewritten by a pass; `kwargs` are its options.

        It sees the arrays in `args` and `aux`, and the shapes and dtypes that follow from them and from the
        two dicts. Where a pass adds, changes or drops variables, `args` and `aux` follow. See `mx.subgraph`.
        """
        steps, old = [partition.step(backend, kwargs)], arguments_and_states(walk(self._outputs))
        arrays: dict[str, Any] = {}
        for nodes, given in zip(old, (args, aux)):
            is_list = isinstance(given, (list, tuple))
            arrays |= self._by_name(nodes, given if is_list else (), {} if is_list else given or {})
        if wrong := [name for name, x in arrays.items() if not isinstance(x, Array)]:
            raise TypeError(f"expected an array for {wrong[0]}, but got {type(arrays[wrong[0]]).__name__}")
        shapes = {name: partial_shape(x) for name, x in (shape_dict or {}).items()}
        dtypes = {name: DType.of(x) for name, x in (type_dict or {}).items()}
        shapes |= {name: x.shape for name, x in arrays.items()}
        dtypes |= {name: x._dtype for name, x in arrays.items()}
        known = dict(arrays)
        outputs = partition.optimize(self._outputs, steps, lambda _: (shapes, dtypes), known)
        if steps[0].is_pass:
            _follow_pass(old, arguments_and_states(walk(outputs)), arrays, known, args, aux)
        return self._like(outputs)

    def get_backend_symbol(self, backend: str) -> Symbol:
        """`optimize_for`, with no arrays and no options."""
        return self.optimize_for(backend)

    # Files

    def tojson(self, remove_amp_cast: bool = True) -> str:
        """The graph, as the text of a symbol file."""
        return to_json(self._outputs)

    def save(self, fname: str | os.PathLike[str], remove_amp_cast: bool = True) -> None:
        """Writes the graph as a symbol file."""
        with atomic_write(fname) as file:
            file.write(self.tojson().encode())

    def debug_str(self) -> str:
        """One line for each node."""
        return "\n".join(
            f"{x.name} = {x.op_name}({', '.join(y.name for y in x.inputs)})" for x in walk(self._outputs)
        )

    # Running

    def bind(
        self,
        ctx: Context,
        args: Any,
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Any = None,
        group2ctx: Any = None,
        shared_exec: Any = None,
    ) -> Executor:
        """An executor on these arrays, each set a dict by name, or a list in the graph's order."""
        if group2ctx and set(group2ctx.values()) != {ctx}:
            raise MXNetError(f"a graph runs on one device, {ctx}, but group2ctx names others")
        return Executor(self, ctx, args, args_grad, grad_req, aux_states)

    def simple_bind(
        self,
        ctx: Context,
        grad_req: Any = "write",
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Any = None,
        group2ctx: Any = None,
        shared_arg_names: Sequence[str] | None = None,
        shared_exec: Executor | None = None,
        shared_buffer: Any = None,
        **shapes: Any,
    ) -> Executor:
        """An executor on new arrays of zeros, whose shapes follow from those given by name.

        It shares the auxiliary states of `shared_exec`, and its arguments in `shared_arg_names`. Arguments
        have the storage types that their variables or `stype_dict` state.
        """
        dtypes = {key: DType.of(dtype) for key, dtype in (type_dict or {}).items()}
        names = self.list_inputs()
        found = infer(
            self._outputs, {key: partial_shape(x) for key, x in shapes.items() if key in names}, dtypes
        )
        arguments, states = arguments_and_states(walk(self._outputs))
        if unknown := [x.name for x in arguments + states if None in found.shapes.get(Output(x), (None,))]:
            raise ShapeError(f"cannot infer the shapes of {', '.join(unknown)} from {shapes}")
        make = REGISTRY["_npi_zeros" if self._numpy else "_zeros"]

        stypes = {x.name: declared_stype(x) for x in arguments} | dict(stype_dict or {})
        grad_stypes = dict.fromkeys(with_row_gradients(walk(self._outputs), stypes), "row_sparse")

        def new(node: NamedNode, stype: str) -> Any:
            shape, dtype = found.shapes[Output(node)], found.dtypes.get(Output(node), float32).name
            return (
                make(shape, dtype=dtype, ctx=ctx)
                if stype == "default"
                else sparse.zeros(stype, shape, ctx, dtype)
            )

        def zeros(
            nodes: Sequence[NamedNode], shared: Mapping[str, Any], stypes: Mapping[str, str]
        ) -> dict[str, Any]:
            return {
                x.name: shared[x.name] if x.name in shared else new(x, stypes.get(x.name, "default"))
                for x in nodes
            }

        def of_shared(arrays: str) -> dict[str, Any]:
            return {
                key: x
                for key, x in getattr(shared_exec, arrays, {}).items()
                if key in (shared_arg_names or ())
            }

        requests = Executor._requests([x.name for x in arguments], grad_req)
        gradients = zeros(
            [x for x in arguments if requests[x.name] != "null"], of_shared("grad_dict"), grad_stypes
        )
        given = (
            zeros(arguments, of_shared("arg_dict"), stypes),
            gradients,
            requests,
            zeros(states, getattr(shared_exec, "aux_dict", {}), {}),
        )
        return self.bind(ctx, *given, group2ctx)

    _bind, _simple_bind = bind, simple_bind

    def eval(self, ctx: Context | None = None, **arrays: Any) -> list[Any]:
        """The outputs, given an array for each variable by name."""
        return self.bind(ctx or current_context(), arrays, aux_states=arrays).forward()


def _unpickle(text: str, numpy: bool) -> Symbol:
    return from_outputs(from_json(text), numpy)


class _NumpySymbol(NumpyMethods, Symbol):
    """A symbol with the conventions of `mx.np`."""

    __slots__ = ()
    _numpy = True
    __getitem__, __len__ = Symbol.__getitem__, Symbol.__len__


register_flavour(NDArray, Symbol)
register_flavour(ndarray, _NumpySymbol)
