"""Operators on padded batches of sequences, and the products of interleaved attention."""

from __future__ import annotations

from typing import Any

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Value
from ..graph.dtype import int64
from .arguments import choice
from .settings import check_rank, check_shape, optional_input


def _length_shape(data: Any, use_sequence_length: bool, axis: int, **_: Any) -> dict[str, Any]:
    return {"sequence_length": (data.shape[1 - axis],)} if use_sequence_length else {}


def _lengths(data: Value, lengths: Value | None, used: bool, axis: int) -> Value | None:
    """The int64 lengths, shaped to broadcast along the batch axis."""
    choice("the time axis", axis, (0, 1))
    if data.ndim < 2:
        raise ShapeError(f"expected data with a time axis and a batch axis, but got the shape {data.shape}")
    lengths = optional_input("sequence_length", lengths, "use_sequence_length", used)
    if lengths is None:
        return None
    check_shape(f"sequence_length for the data {data.shape}", lengths, (data.shape[1 - axis],))
    return p.along(p.cast(lengths, int64), 1 - axis, data.ndim)


def _steps(data: Value, axis: int) -> Value:
    return p.along(p.iota(data.shape[axis]), axis, data.ndim)


@op(weights=_length_shape)
def SequenceMask(
    data: Value,
    sequence_length: Value | None = None,
    use_sequence_length: bool = False,
    value: float = 0.0,
    axis: int = 0,
) -> Value:
    """Overwrites the padding of a batch of sequences.

    Args:
        data: An array of (time, batch, ...) or (batch, time, ...). The result has its shape.
        sequence_length: The number of valid steps of each sample.
        use_sequence_length: Whether `sequence_length` is given. Otherwise nothing is overwritten.
        value: The value for the steps beyond each length.
        axis: The axis of time, 0 or 1.
    """
    lengths = _lengths(data, sequence_length, use_sequence_length, axis)
    return data if lengths is None else p.where(_steps(data, axis) < lengths, data, value)


def _at_steps(data: Value, steps: Value, axis: int) -> Value:
    """For each sequence, the steps that `steps` numbers. Whole rows move at once."""
    rows = p.reshape(data, (data.shape[0] * data.shape[1], *data.shape[2:]))
    steps, sequence = p.reshape(steps, steps.shape[:2]), p.along(p.iota(data.shape[1 - axis]), 1 - axis, 2)
    index = steps * data.shape[1] + sequence if axis == 0 else sequence * data.shape[1] + steps
    # A bad length must raise, and not reach into another sequence.
    return p.gather(rows, p.where((steps >= 0) & (steps < data.shape[axis]), index, -1))


@op(weights=_length_shape)
def SequenceLast(
    data: Value, sequence_length: Value | None = None, use_sequence_length: bool = False, axis: int = 0
) -> Value:
    """The last step of each sequence. Time is `axis`, 0 or 1, and the batch is the other."""
    lengths = _lengths(data, sequence_length, use_sequence_length, axis)
    if lengths is None:
        last = p.narrow(data, axis, data.shape[axis] - 1, 1)
    else:
        last = _at_steps(data, p.reshape(lengths - 1, p.replaced(data.shape[:2], axis, 1)), axis)
    return p.reshape(last, (data.shape[1 - axis], *data.shape[2:]))


@op(weights=_length_shape)
def SequenceReverse(
    data: Value, sequence_length: Value | None = None, use_sequence_length: bool = False, axis: int = 0
) -> Value:
    """Reverses each sequence within its length, and leaves its padding in place."""
    lengths = _lengths(data, sequence_length, use_sequence_length, axis)
    if lengths is None:
        return p.flip(data, axis)
    steps = _steps(data, axis)
    return _at_steps(data, p.where(steps < lengths, lengths - 1 - steps, steps), axis)


def _heads(x: Value, heads: int, parts: int, part: int) -> Value:
    """(batch * heads, time, width) from (time, batch, heads * parts * width)."""
    check_rank("projections (time, batch, features)", x, 3)
    time, batch, features = x.shape
    if heads < 1 or features % (heads * parts) != 0:
        raise ShapeError(f"{features} features do not split into {heads} heads of {parts} projection(s) each")
    width = features // (heads * parts)
    by_head = p.reshape(x, (time, batch * heads, parts * width))
    return p.move_axis(p.narrow(by_head, 2, part * width, width), 0, 1)


def _scores(queries: Value, keys: Value) -> Value:
    root = p.cast(p.sqrt(p.scalar(queries.shape[-1], queries.dtype.wide)), queries.dtype)
    return p.matmul(queries / root, p.swap(keys))


def _attend(attention: Value, values: Value, like: Value, heads: int) -> Value:
    check_rank("attention (batch * heads, queries, keys)", attention, 3)
    mixed = p.move_axis(p.matmul(attention, values), 1, 0)
    return p.reshape(mixed, (attention.shape[1], like.shape[1], heads * values.shape[2]))


@op(name="_contrib_interleaved_matmul_selfatt_qk")
def selfatt_qk(queries_keys_values: Value, heads: int) -> Value:
    """Scaled scores (batch * heads, time, time), from projections (time, batch, heads * 3 * width)."""
    return _scores(*(_heads(queries_keys_values, heads, 3, part) for part in (0, 1)))


@op(name="_contrib_interleaved_matmul_selfatt_valatt")
def selfatt_valatt(queries_keys_values: Value, attention: Value, heads: int) -> Value:
    """The values of interleaved projections, mixed by `attention`, as (time, batch, heads * width)."""
    return _attend(attention, _heads(queries_keys_values, heads, 3, 2), queries_keys_values, heads)


@op(name="_contrib_interleaved_matmul_encdec_qk")
def encdec_qk(queries: Value, keys_values: Value, heads: int) -> Value:
    """Scaled scores (batch * heads, queries, keys), with keys from (time, batch, heads * 2 * width)."""
    return _scores(_heads(queries, heads, 1, 0), _heads(keys_values, heads, 2, 0))


@op(name="_contrib_interleaved_matmul_encdec_valatt")
def encdec_valatt(keys_values: Value, attention: Value, heads: int) -> Value:
    """The values of interleaved keys and values, mixed by `attention`, as (queries, batch, heads * width)."""
    return _attend(attention, _heads(keys_values, heads, 2, 1), keys_values, heads)
