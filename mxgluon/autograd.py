"""Records operators as they run, and differentiates what was recorded."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from . import _native
from ._core import absent as _absent
from ._core.engine import Array, Tracer, current_tracing, leaves, map_leaves
from ._core.engine.array import is_sparse
from ._core.engine.context import can_mix
from ._core.engine.tracing.own_gradient import with_gradient
from ._core.engine.tracing.tracer import FLAVOURS
from ._core.errors import DTypeError, MXNetError, ShapeError, TracingError
from ._core.ops import loss_scale

__all__ = [
    "Function",
    "backward",
    "grad",
    "is_recording",
    "is_training",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
]
_absent.lend_names(__name__)


def is_recording() -> bool:
    """Whether this thread records operators."""
    return _native.is_recording()


def is_training() -> bool:
    """Whether Dropout, BatchNorm and their kin behave as in training, in this thread."""
    return _native.is_training()


def set_recording(is_recording: bool) -> bool:
    """Turns recording on or off, and returns what it was."""
    return _native.set_recording(bool(is_recording))


def set_training(train_mode: bool) -> bool:
    """Turns training mode on or off, and returns what it was."""
    return _native.set_training(bool(train_mode))


def record(train_mode: bool = True) -> _native.Scope:
    """A `with` block whose operators can be differentiated."""
    return _native.Scope(True, bool(train_mode))


def pause(train_mode: bool = False) -> _native.Scope:
    """A `with` block in which nothing is recorded."""
    return _native.Scope(False, bool(train_mode))


def train_mode() -> _native.Scope:
    """A `with` block in training mode, recorded or not."""
    return _native.Scope(None, True)


def predict_mode() -> _native.Scope:
    """A `with` block outside training mode, recorded or not."""
    return _native.Scope(None, False)


_ARRAY = (Array, Tracer)


def _arrays(given: Any, what: str) -> list[Any]:
    arrays = [given] if isinstance(given, _ARRAY) else list(given)
    for array in arrays:
        if not isinstance(array, _ARRAY):
            raise TypeError(f"expected arrays as the {what}, but got {type(array).__name__}")
    return arrays


def _dense(array: Any) -> Any:
    return array._dense() if is_sparse(array) else array


def _on_tape(arrays: Sequence[Any]) -> list[Any]:
    return [array._on_tape if is_sparse(array) else array for array in arrays]


def _check_like(gradient: Any, array: Array, what: str) -> None:
    if not isinstance(gradient, _ARRAY):
        raise TypeError(f"expected an array as the gradient of a {what}, but got {type(gradient).__name__}")
    if gradient.shape != array.shape:
        raise ShapeError(f"a {what} of shape {array.shape} cannot have a gradient of shape {gradient.shape}")
    if gradient._dtype is not array._dtype:
        raise DTypeError(f"a {array._dtype} {what} cannot have a {gradient._dtype} gradient")


def mark_variables(variables: Any, gradients: Any, grad_reqs: str | Sequence[str] = "write") -> None:
    """Makes `backward` "write" each variable's gradient to an array, "add" it, or, for "null", do neither."""
    variables, gradients = _arrays(variables, "variables"), _arrays(gradients, "gradients")
    requests = [grad_reqs] * len(variables) if isinstance(grad_reqs, str) else list(grad_reqs)
    if not len(variables) == len(gradients) == len(requests):
        raise ValueError(
            f"got {len(variables)} variables, {len(gradients)} gradients and {len(requests)} grad_reqs"
        )
    for variable, gradient, request in zip(variables, gradients, requests):
        if request not in ("write", "add", "null"):
            raise ValueError(f"expected a grad_req of 'write', 'add' or 'null', but got {request!r}")
        _check_like(gradient, variable, "variable")
    for variable, gradient, request in zip(variables, gradients, requests):
        variable._attach_grad(None if request == "null" else gradient, request == "add")


def _heads(heads: Any, head_grads: Any) -> tuple[list[Any], list[Any]]:
    if current_tracing():
        raise TracingError("a hybridized block cannot differentiate while it runs; do so outside it")
    heads = _on_tape(_arrays(heads, "heads"))
    if head_grads is None:
        return heads, [None] * len(heads)
    gradients = list(map(_dense, [head_grads] if isinstance(head_grads, Array) else head_grads))
    if len(gradients) != len(heads):
        raise ValueError(f"expected a gradient for each of {len(heads)} heads, but got {len(gradients)}")
    for i, (head, gradient) in enumerate(zip(heads, gradients)):
        if isinstance(gradient, Array) and gradient.size == head.size == 1:  # `(1,)` in `nd` is `()` in `np`.
            gradient = gradients[i] = gradient.as_np_ndarray().reshape(head.shape)  # type: ignore[attr-defined]
        if isinstance(gradient, Array) and can_mix(gradient._device, head._device):
            gradient = gradients[i] = gradient.as_in_context(head.context)  # type: ignore[attr-defined]
        if gradient is not None:
            _check_like(gradient, head, "head")
    return heads, gradients


def backward(heads: Any, head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
    """Fills the gradient arrays of the variables that `heads` were recorded from.

    `head_grads` are the gradients of the heads themselves, by default ones. Without `retain_graph` the
    recording is freed. `train_mode` has no effect: operators are differentiated in the mode they ran in.

    An integer variable gets integer gradients, but none through a hybridized loop or branch, or back from
    floats to integers.
    """
    with loss_scale.during_backward():
        _native.backward(*_heads(heads, head_grads), bool(retain_graph))


def grad(
    heads: Any,
    variables: Any,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> list[Any]:
    """Like `backward`, but returns a list of the gradients of `variables`, and leaves their `grad` alone.

    With `create_graph` the gradients are recorded in turn, so that they can be differentiated.
    """
    retain = bool(create_graph if retain_graph is None else retain_graph)
    variables = _arrays(variables, "variables")
    with loss_scale.during_backward():
        gradients = _native.grad(*_heads(heads, head_grads), _on_tape(variables), retain, bool(create_graph))
    for position, gradient in enumerate(gradients):
        if gradient is None:
            raise MXNetError(
                f"the heads were not recorded from variable {position}; call attach_grad() before record()"
            )
        if is_sparse(variable := variables[position]):
            with _native.Scope(bool(create_graph), None):
                gradients[position] = gradient._alias(FLAVOURS[False][0], False).tostype(variable.stype)
    return list(map(_with_history, gradients, variables)) if create_graph else gradients


def _with_history(gradient: Any, variable: Any) -> Any:
    """The gradient of a linear function depends on nothing, but can still be differentiated: to zeros."""
    if not gradient._requires_grad and not is_sparse(gradient):
        gradient = gradient._alias(type(gradient), True)
        _native.record_function(
            lambda head: [head._alias(type(variable), True).zeros_like()], [variable], [gradient]
        )
    return gradient


def _is_computed(x: Any) -> bool:
    """Whether it holds on to a recording."""
    return isinstance(x, Array) and x._requires_grad and x._grad is None


def _without_recordings(value: Any) -> Any:
    if not any(map(_is_computed, leaves(value))):
        return value
    return map_leaves(lambda x: x._alias(type(x), True) if _is_computed(x) else x, value)


class _Call:
    """What one call left on a `Function`, since a later one may replace that before the backward."""

    def __init__(self, attributes: dict[str, Any], assigned: set[str]) -> None:
        self.attributes, self.assigned = attributes, assigned


class _Link:
    """How the recorded calls of a `Function` reach it.

    The collector cannot see through a recording, so `f.out = f(x)` must not close a cycle. The link is
    therefore weak while the program holds the function, and owns it from then on.
    """

    def __init__(self, function: Function) -> None:
        self._reference = weakref.ref(function)
        # The finalizer hands it over, unless a subclass has its own, or it has run already.
        hands_over = type(function).__del__ is Function.__del__ and not gc.is_finalized(function)
        self._owned = None if hands_over else function
        self.calls: weakref.WeakSet[_Call] = weakref.WeakSet()
        self._last: Callable[[], _Call | None] = lambda: None

    @property
    def function(self) -> Any:
        return self._reference() if self._owned is None else self._owned

    def note_call(self, before: dict[str, Any]) -> _Call:
        now, last = dict(vars(self.function)), self._last()
        call = _Call(now, {name for name, x in now.items() if before.get(name, before) is not x})
        # What the program has stored since the last call may be its result, which would chain the calls.
        for name in now.keys() - call.assigned if last else ():
            if last and last.attributes.get(name) is not now[name]:
                now[name] = _without_recordings(now[name])
        self._last = weakref.ref(call)
        self.calls.add(call)
        return call

    def take_over(self, function: Function) -> None:
        self._owned = function
        for name, value in list(vars(function).items()):
            vars(function)[name] = cut = _without_recordings(value)
            for call in list(self.calls) if cut is not value and isinstance(value, (list, dict)) else ():
                if name not in call.assigned and call.attributes.get(name) is value:
                    call.attributes[name] = cut

    def backward(self, call: _Call, heads: Sequence[Any]) -> Any:
        function = self.function
        present = dict(vars(function))
        vars(function).update(call.attributes)
        try:
            return function.backward(*heads)
        finally:
            untouched = (name for name, x in call.attributes.items() if vars(function).get(name) is x)
            vars(function).update({name: present[name] for name in untouched if name in present})


class Function:
    """An operation with a gradient of your own: define `forward` and `backward`, and call an instance."""

    saved_tensors: tuple[Any, ...] = ()
    _links_by_id: ClassVar[weakref.WeakValueDictionary[int, _Link]] = weakref.WeakValueDictionary()

    def forward(self, *inputs: Any) -> Any:
        """From the inputs to an array, or a tuple of them. Nothing in it is recorded."""
        raise NotImplementedError

    def backward(self, *output_grads: Any) -> Any:
        """From the gradient of each output to that of each input."""
        raise NotImplementedError

    def save_for_backward(self, *arrays: Any) -> None:
        """Keeps arrays as `saved_tensors`."""
        self.saved_tensors = arrays

    def __del__(self) -> None:
        if link := self._links_by_id.get(id(self)):
            link.take_over(self)

    def __call__(self, *inputs: Any) -> Any:
        if not is_recording():
            return self.forward(*inputs)
        arrays, before = _arrays(inputs, "inputs"), dict(vars(self))
        with _native.Scope(False, None):
            result = self.forward(*inputs)
        outputs = _arrays(result, "outputs")
        link = self._links_by_id.get(id(self)) or self._links_by_id.setdefault(id(self), _Link(self))
        call, name = link.note_call(before), type(self).__name__
        is_head = loss_scale.is_used and loss_scale.ignores_arguments(self.backward, slice(None))

        def differentiate(*heads: Any) -> list[Any]:
            gradients = _arrays(link.backward(call, heads), "gradients")
            if len(gradients) != len(arrays):
                raise ValueError(f"{name}.backward gave {len(gradients)} gradients for {len(arrays)} inputs")
            for gradient, array in zip(gradients, arrays):
                _check_like(gradient, array, "Function's input")
            return [loss_scale.scaled_array(x, heads[0]) if is_head else x for x in map(_dense, gradients)]

        if tracing := current_tracing():
            outputs = with_gradient(tracing, arrays, outputs, differentiate)
        else:
            kinds = [FLAVOURS[False][0] if is_sparse(y) else type(y) for y in outputs]
            outputs = [y._alias(type(y), True) for y in outputs]
            _native.record_function(
                lambda *heads: differentiate(*(g._alias(kind, False) for g, kind in zip(heads, kinds))),
                _on_tape(arrays),
                _on_tape(outputs),
            )
        return outputs[0] if isinstance(result, _ARRAY) else type(result)(outputs)
