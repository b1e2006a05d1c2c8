"""Helpers for training: splitting a batch over devices, clipping gradients, and the handles of hooks."""

from __future__ import annotations

import math
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from .. import _native, autograd, ndarray
from .._core import primitives as p
from .._core.engine import Array, Context, Op
from .._core.graph import Value
from .._core.graph.dtype import DType, float32, float64
from .._core.ops.recurrent import packed_features, unpacked
from ._download import _get_repo_file_url, _get_repo_url, check_sha1, download, replace_file  # noqa: F401

__all__ = ["HookHandle", "clip_global_norm", "shape_is_known", "split_and_load", "split_data"]
__all__ += ["check_sha1", "download", "replace_file", "split_rnn_params"]


def split_data(data: Any, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> list[Any]:
    """Cuts `data` into `num_slice` parts. Without `even_split`, the first parts may be longer by one."""
    size = data.shape[batch_axis]
    if num_slice < 1 or (even_split and size % num_slice):
        raise ValueError(
            f"cannot cut data of shape {data.shape} evenly into {num_slice} parts along axis {batch_axis}. "
            f"Use a batch size that is a multiple of {num_slice}, or pass even_split=False."
        )
    length, longer = divmod(size, num_slice)
    edges = [i * length + min(i, longer) for i in range(num_slice + 1)]
    whole = (slice(None),) * (batch_axis % data.ndim)
    return [data[(*whole, slice(begin, end))] for begin, end in zip(edges, edges[1:])]


def split_and_load(
    data: Any, ctx_list: Sequence[Context], batch_axis: int = 0, even_split: bool = True
) -> list[Any]:
    """Cuts `data` as `split_data` does, and puts one part on each device."""
    if not isinstance(data, Array):
        data = ndarray.array(data, ctx=ctx_list[0])
        data = data.as_np_ndarray() if _native.is_np_array() else data
    parts = [data] if len(ctx_list) == 1 else split_data(data, len(ctx_list), batch_axis, even_split)
    return [part.as_in_context(ctx) for part, ctx in zip(parts, ctx_list)]


def _norm(*arrays: Value, branching: bool) -> Value:
    dtype = float64 if any(x.dtype is float64 for x in arrays) else float32

    def squares(wide: DType) -> Value:
        parts = (p.reduce(p.cast(x, wide) * p.cast(x, wide), "sum") for x in arrays)
        return sum(parts, p.scalar(0, wide))

    # The square of a gradient over 2e19 is beyond float32, and an infinite norm would zero every array.
    if not branching:
        return p.cast(squares(float64) ** 0.5, dtype)
    total = squares(dtype)
    (norm,) = p.cond(total < math.inf, lambda: [total**0.5], lambda: [p.cast(squares(float64) ** 0.5, dtype)])
    return norm


def _shrink(norm: Value, max_norm: float, *arrays: Value) -> list[Value]:
    factor = max_norm / (p.reshape(norm, ()) + 1e-8)
    factor = p.where(factor < 1, factor, 1)
    return [p.cast(p.wide(x) * p.cast(factor, x.dtype.wide), x.dtype) for x in arrays]


_norm_of, _shrunk = Op(_norm, "clip_global_norm"), Op(_shrink, "clip_global_norm")


def _joint_norm(*arrays: Any) -> Any:
    """A branch would wait for a GPU, so there the sum is always in float64."""
    return _norm_of(*arrays, branching=arrays[0].context.device_type != "gpu")


def clip_global_norm(arrays: Sequence[Any], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scales the arrays in place, so that their joint 2-norm is at most `max_norm`, and returns what it was.

    With `check_isfinite` the norm is a float, and a warning says if it is not finite. Without, it is an
    array, and nothing waits for the device.
    """
    by_context: dict[Context, list[Any]] = {}
    for array in arrays:
        by_context.setdefault(array.context, []).append(array)
    if not by_context:
        raise ValueError("expected at least one array to clip")
    with autograd.pause():
        norm, *others = (_joint_norm(*group) for group in by_context.values())
        if others:
            norm = _joint_norm(norm, *(other.as_in_context(norm.context) for other in others))
        for context, group in by_context.items():
            _shrunk(norm.as_in_context(context), float(max_norm), *group, out=group)
    if not check_isfinite:
        return norm
    if not math.isfinite(total := norm.asnumpy().item()):
        warnings.warn(f"the norm is {total}, so the clipped arrays are of no use", stacklevel=2)
    return total


def shape_is_known(shape: Sequence[int] | None) -> bool:
    """Whether no size is unknown: -1 in NumPy mode, and otherwise 0."""
    if shape is None:
        return False
    return all(size >= 0 for size in shape) if _native.is_np_shape() else len(shape) > 0 and min(shape) > 0


class HookHandle:
    """Removes a hook, on `detach()` or at the end of a `with` block."""

    _hooks: dict[int, Callable[..., Any]] | None = None
    _owner: Any = None

    @classmethod
    def _for_block(cls, owner: Any) -> HookHandle:
        handle = cls()
        handle._owner = weakref.ref(owner)
        return handle

    def attach(self, hooks_dict: dict[int, Callable[..., Any]], hook: Callable[..., Any]) -> HookHandle:
        """Adds `hook` to a table of hooks. Returns the handle."""
        self._hooks, self._key = hooks_dict, max(hooks_dict, default=-1) + 1
        hooks_dict[self._key] = hook
        self._changed()
        return self

    def detach(self) -> None:
        """Removes the hook."""
        if self._hooks is not None:
            self._hooks.pop(self._key, None)
            self._hooks = None
            self._changed()

    def _changed(self) -> None:
        if self._owner is not None and (owner := self._owner()) is not None:
            owner._drop_traces("gained or lost a hook")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_owner": self._owner and self._owner()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _owner=None if state["_owner"] is None else weakref.ref(state["_owner"]))

    def __enter__(self) -> HookHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()


def split_rnn_params(
    param: Any,
    mode: str,
    num_layers: int,
    input_size: int,
    hidden_size: int,
    bidirectional: bool = False,
    projection_size: int | None = None,
) -> dict[str, Any]:
    """The matrices and biases in the vector of `npx.rnn`, under names such as "l0_i2h_weight"."""
    layers = hidden_size, num_layers, bidirectional, mode, projection_size
    if (features := packed_features(param.size, *layers)) != input_size:
        raise ValueError(
            f"the vector is that of layers with {features} inputs, but input_size is {input_size}"
        )
    return unpacked(param, *layers)
