"""The operator that stands for an imported ONNX model in a graph, where MXNet's own operators cannot."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence

from .._core import primitives as p
from .._core.engine import leaves, op
from .._core.graph import Type, Value, active_trace
from .._core.graph.dtype import float32


class _Export(threading.local):
    whole: object = None  # the block that is being exported
    is_whole = False  # The model is all that is being exported, so nothing reads its results' shapes.


export = _Export()
# It has no definition, so the writer of files keeps the call as it is.
_unwritable = p.Primitive("an ONNX interpreter", lambda *inputs, types: list(types))


@op(name="_onnx")
def onnx_model(*data: Value, model: str, lengths: Sequence[int] = ()) -> list[Value]:
    """Runs a model from its text. `data` are its inputs, with sequences of `lengths`, then its weights."""
    from .._core.formats.onnx.importer import from_text, run_model  # It is large, so it loads on first use.

    parsed, for_file = from_text(model), active_trace().for_file
    if for_file and export.is_whole and not any("Sequence" in step.op for step in parsed.body.walk()):
        return list(_unwritable(*data, types=(Type((1,), float32),) * len(parsed.body.outputs)))
    if len(data) != len(parsed.inputs) + len(parsed.weights) + sum(lengths) - len(lengths):
        raise TypeError(
            f"expected {len(parsed.inputs)} inputs and {len(parsed.weights)} weights, but got {len(data)}"
        )
    rest, counts = iter(data), iter(lengths)
    inputs = [
        list(itertools.islice(rest, next(counts))) if x.is_sequence else next(rest) for x in parsed.inputs
    ]
    results = leaves(run_model(parsed, inputs, list(rest)))
    return list(_unwritable(*data, types=tuple(y.type for y in results))) if for_file else results
