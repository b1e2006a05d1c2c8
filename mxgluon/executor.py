"""A symbol bound to arrays."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from . import _native, autograd
from ._core import partition
from ._core.engine import REGISTRY, Array, CachedFunction, Context
from ._core.errors import MXNetError, ShapeError
from ._core.named import replay, walk
from ._core.named.replay import optional_labels

__all__ = ["Executor"]


def _by_name(what: str, names: Sequence[str], given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {name: given[name] for name in names if given.get(name) is not None}
    if given and len(given) != len(names):
        raise ValueError(f"expected {what} for each of {list(names)}, but got {len(given)}")
    return {name: x for name, x in zip(names, given or (), strict=False) if x is not None}


@contextlib.contextmanager
def _drawing_from(state: tuple[int, int] | None) -> Iterator[None]:
    """Random numbers follow this state, by default the present one, and are then as if none was drawn."""
    present = _native.random_state()
    _native.set_random_state(*state or present)
    try:
        yield
    finally:
        _native.set_random_state(*present)


class Executor:
    """Runs a symbol on the arrays in `arg_dict` and `aux_dict`, and leaves gradients in `grad_dict`.

    Make one with `Symbol.bind` or `Symbol.simple_bind`. It is a cached program, like a hybridized block.
    """

    def __init__(
        self, symbol: Any, ctx: Context, args: Any, args_grad: Any, grad_req: Any, aux_states: Any
    ) -> None:
        self._symbol, self._ctx = symbol, ctx
        self._names, self._state_names = symbol.list_arguments(), symbol.list_auxiliary_states()
        self._grad_req = self._requests(self._names, grad_req)
        self.arg_dict = _by_name("an array", self._names, args)
        self.aux_dict = _by_name("an auxiliary state", self._state_names, aux_states)
        gradients = _by_name("a gradient array", self._names, args_grad)
        self.grad_dict = {name: gradients.get(name) for name in self._names}
        outputs, arrays = symbol._outputs, self.arg_dict | self.aux_dict
        self._absent = dict.fromkeys(optional_labels(walk(outputs)) - arrays.keys())
        if missing := [
            name for name in symbol.list_inputs() if name not in arrays and name not in self._absent
        ]:
            raise MXNetError(f"expected an array for each variable, but got none for {', '.join(missing)}")
        for name, x in (*arrays.items(), *gradients.items()):
            if not isinstance(x, Array):
                raise TypeError(f"expected an array for {name}, but got {type(x).__name__}")
            if x.context != ctx:
                raise MXNetError(f"expected {name} on {ctx}, but it is on {x.context}")
        added: dict[str, Any] = {}
        if steps := partition.from_environment():
            known = dict(arrays)
            outputs = partition.optimize(outputs, steps, partition.types_of(arrays), known)
            added = {name: x for name, x in known.items() if x is not arrays.get(name)}
        self._program = CachedFunction(lambda feed: replay(outputs, feed | added))
        self._before_forward: Callable[[Executor, bool], None] | None = None
        self._random_state: tuple[int, int] | None = None
        self._outputs: list[Any] | None = None
        self._recorded: tuple[list[Any], dict[str, Any]] | None = None

    @staticmethod
    def _requests(names: Sequence[str], grad_req: Any) -> dict[str, str]:
        given = (
            dict.fromkeys(names, grad_req)
            if isinstance(grad_req, str)
            else _by_name("a grad_req", names, grad_req)
        )
        if wrong := set(given.values()) - {"write", "add", "null"}:
            raise ValueError(f"expected the grad_req write, add or null, but got {wrong.pop()!r}")
        return {name: given.get(name, "null") for name in names}

    @property
    def arg_arrays(self) -> list[Any]:
        """The arguments, in the order of `list_arguments`."""
        return [self.arg_dict.get(name) for name in self._names]

    @property
    def grad_arrays(self) -> list[Any]:
        """Their gradients, with None where there is none."""
        return [self.grad_dict.get(name) for name in self._names]

    @property
    def aux_arrays(self) -> list[Any]:
        """The auxiliary states, in the order of `list_auxiliary_states`."""
        return [self.aux_dict[name] for name in self._state_names]

    @property
    def outputs(self) -> list[Any]:
        """The results of the last `forward`."""
        return self.forward() if self._outputs is None else self._outputs

    @property
    def output_dict(self) -> dict[str, Any]:
        """`outputs`, by name."""
        return dict(zip(self._symbol.list_outputs(), self.outputs, strict=True))

    def _run(self, training: bool, record: bool) -> list[Any]:
        feed = {name: x._alias(type(x), True) for name, x in (self.arg_dict | self.aux_dict).items()}
        variables = {}
        for name, request in self._grad_req.items():
            if (
                record
                and request != "null"
                and (grad := self.grad_dict.get(name)) is not None
                and name in feed
            ):
                feed[name]._attach_grad(grad, request == "add")
                variables[name] = feed[name]
        with self._ctx, (autograd.record if variables else autograd.pause)(training):
            results = self._program(feed | self._absent)
        self._recorded = (results, variables) if record else None
        return [y._alias(type(y), True) for y in results]

    def _preview(self, values: Sequence[Any], training: bool) -> list[Any]:
        """What the next `forward` will compute for these inner values. It changes no state."""
        feed = self.arg_dict | {name: x.copy() for name, x in self.aux_dict.items()} | self._absent
        outputs = self._symbol._outputs  # With them, the operators draw in the same order as in `forward`.
        with self._ctx, autograd.pause(training), _drawing_from(None):
            return CachedFunction(lambda x: replay([*outputs, *values], x))(feed)[len(outputs) :]

    def forward(self, is_train: bool = False, **inputs: Any) -> list[Any]:
        """Copies `inputs` into the arguments of those names, and computes the outputs."""
        self._copy(inputs, self.arg_dict, False)
        if self._before_forward is not None:
            self._before_forward(self, bool(is_train))
        self._random_state = _native.random_state()
        self._outputs = self._run(bool(is_train), record=bool(is_train))
        return self._outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Computes the gradients of the last `forward`. Those of the outputs are by default ones."""
        if self._recorded is None:
            # An inference call keeps nothing for backward, so it runs again, with the same random numbers.
            with _drawing_from(self._random_state):
                self._run(False, record=True)
        assert self._recorded is not None
        results, variables = self._recorded
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads.get(name) for name in self._symbol.list_outputs()]
        given: list[Any] = [out_grads] if isinstance(out_grads, Array) else list(out_grads or ())
        if len(given) > len(results):
            raise ValueError(f"expected at most {len(results)} gradients of outputs, but got {len(given)}")
        pairs = [
            (y, g) for y, g in zip(results, given + [None] * len(results), strict=False) if y._requires_grad
        ]
        for x in variables.values():
            x._fresh_grad = False
        heads = [g if g is None or g._dtype is y._dtype else g.astype(y.dtype) for y, g in pairs]
        autograd.backward([y for y, _ in pairs], heads, True)
        for name, x in variables.items():
            if not x._fresh_grad and self._grad_req[name] == "write":
                x._grad._copy_from(REGISTRY["zeros_like"](x._grad))

    def _copy(self, given: Mapping[str, Any], arrays: Mapping[str, Any], allow_extra: bool) -> None:
        for name, x in given.items():
            if name not in arrays and not allow_extra:
                raise ValueError(f"expected the name of one of {list(arrays)}, but got {name}")
            if name in arrays and tuple(x.shape) != arrays[name].shape:
                raise ShapeError(
                    f"expected {name} of shape {arrays[name].shape}, but got {x.shape}; see `reshape`"
                )
        with autograd.pause():
            for name in given.keys() & arrays.keys():
                arrays[name][...] = given[name]

    def copy_params_from(
        self,
        arg_params: Mapping[str, Any],
        aux_params: Mapping[str, Any] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Overwrites arguments and auxiliary states by name."""
        self._copy(arg_params, self.arg_dict, allow_extra_params)
        self._copy(aux_params or {}, self.aux_dict, allow_extra_params)

    def reshape(
        self, partial_shaping: bool = False, allow_up_sizing: bool = False, **shapes: Any
    ) -> Executor:
        """An executor for inputs of other shapes, on the same memory wherever that is large enough."""
        arguments, _, states = self._symbol.infer_shape(**shapes)
        if arguments is None:
            raise ShapeError(f"cannot infer all shapes from {shapes}")
        wanted = dict(zip(self._names + self._state_names, arguments + states, strict=True))

        def fitted(name: str, x: Any) -> Any:
            if x is None or x.shape == wanted[name]:
                return x
            if not partial_shaping and name not in shapes:
                raise ShapeError(
                    f"these shapes would also change that of {name}; allow it with partial_shaping"
                )
            if (size := math.prod(wanted[name])) <= x.size:
                return x.reshape(-1)[:size].reshape(wanted[name])
            if not allow_up_sizing:
                raise ShapeError(
                    f"{name} would grow from {x.shape} to {wanted[name]}; allow it with allow_up_sizing"
                )
            return REGISTRY["_zeros"](wanted[name], dtype=x.dtype, ctx=self._ctx)

        args, gradients, aux = (
            {name: fitted(name, x) for name, x in arrays.items()}
            for arrays in (self.arg_dict, self.grad_dict, self.aux_dict)
        )
        return Executor(self._symbol, self._ctx, args, gradients, self._grad_req, aux)
