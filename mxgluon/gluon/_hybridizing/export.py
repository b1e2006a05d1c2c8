"""Writes a block as MXNet's pair of files."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ... import _native, autograd
from ... import name as naming
from ..._core import partition
from ..._core.engine import Array, Traced, Tracer, from_numpy, leaves, map_leaves, trace
from ..._core.engine.tracing.tracer import FLAVOURS
from ..._core.errors import MXNetError
from ..._core.formats.files.atomic import atomic_write, together
from ..._core.formats.mxnet.arrays import save_arrays
from ..._core.formats.mxnet.classic import Writer
from ..._core.formats.mxnet.symbol_json import to_json
from ..._core.graph import active_trace
from ..._core.graph.dtype import boolean
from ..._core.named import Output, arguments_and_states, guards, variable, walk
from ...symbol import _onnx as stored_onnx
from .._parameters.parameter_dict import ties_among
from .cache import Example

if TYPE_CHECKING:
    from .hybrid import HybridBlock

# On an output's node: what the block's own result was, where MXNet's operators give something else.
SCALAR, BOOL = "__scalar__", "__bool__"


def input_names(count: int) -> list[str]:
    return ["data"] if count == 1 else [f"data{i}" for i in range(count)]


def _variables(block: HybridBlock, traced: Traced, writer: Writer, names: Sequence[str]) -> dict[str, Any]:
    """Names the trace's inputs, and gives the values of all but its arguments."""
    parameters = {id(x): (name, p) for name, p in block.collect_params().items() for x in p._data or ()}
    arrays = {}
    for i, (array, value) in enumerate(zip(traced.tracing.arrays, traced.tracing.inputs, strict=True)):
        if i < traced.arguments:
            output = variable(writer.unique(names[i]))
        else:
            name, parameter = parameters.get(id(array), (value.name or "constant", None))
            declared: Any = parameter and getattr(parameter, "codes_var", parameter.var)()
            annotations = dict(declared._outputs[0].node.annotations) if parameter else {}
            annotations.pop("__np_shape__", None)
            stored = array.asnumpy().reshape(array.shape or (1,))
            output = variable(writer.unique(name), {**annotations, "__shape__": str(stored.shape)})
            arrays[output.name] = stored.astype("float32") if value.dtype is boolean else stored
        writer.know(value, writer("Cast", output, dtype="float32") if value.dtype is boolean else output)
    return arrays


def named_graph(
    block: HybridBlock, call: Any, names: Sequence[str] = (), may_write: bool = False
) -> tuple[list[Output], dict[str, Any]]:
    """The graph of a call in predict mode, and its variables' values as NumPy arrays.

    `names` are those of the inputs. A write to an input or a parameter is left out if it `may_write`.
    """
    writer = Writer(lambda name, hint: naming.current().get(name, hint))
    args, kwargs = map_leaves(lambda x: x.zeros() if isinstance(x, Example) else x, call)
    body = getattr(block, "_uncached_call", block.forward)

    def for_file(*args: Any, **kwargs: Any) -> Any:
        active_trace().for_file = True
        with _native.Swap(stored_onnx.export, whole=block):
            return block._as_own_call(body, args, kwargs)

    writers: dict[Any, Any] = {}  # the operator that has assigned each value to one of its inputs

    def observe(op: Any, *details: Any) -> Any:
        writers.update((value, op) for _, value in active_trace().assignments)
        return writer.observe(op, *details)

    with autograd.pause(train_mode=False):
        traced = trace(for_file, args, kwargs, observer=observe)
    tracing = traced.tracing
    for _, text in tracing.lost:
        warnings.warn(f"the exported graph cannot follow Python's state: {text}", stacklevel=3)
    names = names or input_names(traced.arguments)
    arrays = _variables(block, traced, writer, names)
    values = [x._read() for x in leaves(traced.result) if isinstance(x, Tracer)]
    with tracing.activated():
        outputs = writer.write(values)
        for i, value in enumerate(values):
            if flags := [SCALAR] * (value.ndim == 0) + [BOOL] * (value.dtype is boolean):
                outputs[i] = writer("_copy", outputs[i])
                outputs[i].node.annotations.update(dict.fromkeys(flags, "1"))
    for i in () if may_write else traced.written():
        # A node such as `adam_update` makes its own writes.
        op, target = writers.get(tracing.tracers[i]._value), writer.get(tracing.inputs[i])
        if op is None or not any(node.op is op and target in node.inputs for node in walk(outputs)):
            raise MXNetError(
                f"{block.name} writes to {tracing.inputs[i].name or f'its input {i}'}, which a graph of "
                "MXNet's operators cannot do. Work on a copy (`x = x + 1`, not `x += 1`), and return the new "
                "value if the caller needs it."
            )
    ranks = {name: x.ndim for name, x in zip(names, tracing.inputs)}
    first = next((node for node in walk(outputs) if node.op is None and node.name in ranks), None)
    if first and (tracing.symbols.guards or writer.assumes_ranks):
        first.annotations[guards.KEY] = guards.encode(
            tracing.symbols.guards.values(), ranks, writer.assumes_ranks
        )
    return outputs, arrays | writer.tables


def apply_steps(
    block: Any, outputs: list[Output], arrays: dict[str, Any], inputs: Mapping[str, Any]
) -> tuple[list[Output], dict[str, Any]]:
    """A graph and its variables' values, after the block's back ends and passes. `inputs` are examples."""
    if not (steps := getattr(block, "_backend_steps", ())):
        return outputs, arrays
    known = {name: from_numpy(FLAVOURS[False][0], x) for name, x in arrays.items()}
    with autograd.pause():
        outputs = partition.optimize(outputs, steps, partition.types_of({**known, **inputs}), known)
    return outputs, {name: x.asnumpy() for name, x in known.items()}


def example_inputs(call: Any, names: Sequence[str] = ()) -> dict[str, Any]:
    """An array like each of a call's, by its name in the graph."""
    given = [
        x.zeros() if isinstance(x, Example) else x for x in leaves(call) if isinstance(x, (Example, Array))
    ]
    return dict(zip(names or input_names(len(given)), given))


def export(block: HybridBlock, call: Any, prefix: str | os.PathLike[str], epoch: int) -> tuple[str, str]:
    outputs, arrays = named_graph(block, call)
    outputs, arrays = apply_steps(block, outputs, arrays, example_inputs(call))
    ties = ties_among(block._collect_params_with_prefix(), dict(block.collect_params()))
    return write_files(outputs, arrays, prefix, epoch, ties)


@together
def write_files(
    outputs: list[Output],
    arrays: dict[str, Any],
    prefix: str | os.PathLike[str],
    epoch: int,
    ties: Mapping[str, str] | None = None,
) -> tuple[str, str]:
    groups = zip(("arg", "aux"), arguments_and_states(walk(outputs)), strict=True)
    stored = {
        f"{kind}:{node.name}": arrays[node.name]
        for kind, nodes in groups
        for node in nodes
        if node.name in arrays
    }
    paths = f"{os.fspath(prefix)}-symbol.json", f"{os.fspath(prefix)}-{epoch:04d}.params"
    with atomic_write(paths[0]) as file:
        file.write(to_json(outputs).encode())
    keys = {key.partition(":")[2]: key for key in stored}
    save_arrays(paths[1], stored, ties={alias: keys[x] for alias, x in (ties or {}).items() if x in keys})
    return paths
