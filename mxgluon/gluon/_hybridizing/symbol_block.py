"""`SymbolBlock`: a graph of named operators as a block."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ... import _native, symbol, util
from ..._core.distributed import pooled
from ..._core.engine import leaves, map_leaves
from ..._core.engine.context import Contexts
from ..._core.errors import MXNetError, ParameterError, ShapeError
from ..._core.formats.files.foreign import FormatError
from ..._core.formats.mxnet.arrays import open_arrays
from ..._core.graph import DType
from ..._core.graph.dtype import float32
from ..._core.named import NamedNode, Output, arguments_and_states, flattened, infer, replay, substitute, walk
from ..._core.named.inference import declared_dtype, declared_shape
from ..._core.named.replay import optional_labels
from ..._core.named.storage import declared_stype, with_row_gradients
from ...symbol._compose import from_outputs, only_output
from .._parameters.narrow import NarrowParameter, with_scales
from .._parameters.parameter import Parameter
from .._parameters.parameter_dict import ParameterDict, Path
from .cache import is_free_symbol
from .export import BOOL, SCALAR, apply_steps, example_inputs, write_files
from .hybrid import HybridBlock

# On a variable: its name in the files of `save_parameters`.
SAVED_NAME = "__saved_name__"
_USUAL_INITS = {"bias": "zeros", "beta": "zeros", "_mean": "zeros", "gamma": "ones", "_var": "ones"}


def is_for_numpy_mode(nodes: Sequence[NamedNode]) -> bool:
    return any("__np_shape__" in x.annotations or x.op_name.startswith("_np") for x in nodes)


class SymbolBlock(HybridBlock):
    """A block that runs a graph of symbols. It is hybridized from the start.

    Every variable that is not an input becomes a parameter of the same name. The label of a loss operator may
    be left out. To load an exported model, use `imports`.

    Args:
        outputs: The symbol or symbols to compute.
        inputs: The variable or variables that stand for the block's arguments, in order.
        params: Parameters to use for the variables of the same names, in place of new ones.

    Example:
        >>> data = mx.sym.var("data")
        >>> net = gluon.SymbolBlock(mx.sym.FullyConnected(data, num_hidden=4, name="fc"), data)
        >>> net.initialize()
        >>> net(mx.nd.ones((2, 3))).shape
        (2, 4)
    """

    def __init__(self, outputs: Any, inputs: Any, params: Mapping[str, Parameter] | None = None) -> None:
        super().__init__(prefix="")
        self._params = ParameterDict("")
        self._graph = [y for x in leaves(outputs) for y in x._outputs]
        lone = isinstance(outputs, (list, tuple)) and len(outputs) == 1
        self._out_format = map_leaves(
            lambda x: 0 if len(x._outputs) == 1 else [0] * len(x._outputs), outputs[0] if lone else outputs
        )
        given = [y for x in leaves(inputs) for y in x._outputs]
        if any(x.node.op is not None for x in given):
            raise TypeError(f"expected variables as the inputs, but got {[x.name for x in given]}")
        self._input_names = [x.name for x in given]
        nodes = walk(self._graph)
        self._saved_names = {x.name: x.annotations[SAVED_NAME] for x in nodes if SAVED_NAME in x.annotations}
        self._labels = optional_labels(nodes) - set(self._input_names)
        self._is_numpy = is_for_numpy_mode(flattened(self._graph)[1])
        dtypes = infer(
            self._graph, {}, {x.name: dtype for x in given if (dtype := declared_dtype(x.node))}
        ).dtypes
        arguments, states = arguments_and_states(nodes)
        by_rows = with_row_gradients(flattened(self._graph)[1], {})
        shared = {**{x.name: x for x in (params or {}).values()}, **(params or {})}
        for node in arguments + states:
            if node.name in self._input_names or node.name in self._labels or node.name in self._reg_params:
                continue
            if (stype := declared_stype(node)) != "default":
                raise ParameterError(
                    f"expected dense parameters in a SymbolBlock, but {node.name} is {stype}"
                )
            shape, notes = declared_shape(node), node.annotations
            parameter = shared.get(node.name) or Parameter(
                node.name,
                grad_req="null" if node in states else "write",
                shape=shape and [-1 if size is None else size for size in shape],
                dtype=dtypes.get(Output(node), float32).numpy.type,
                lr_mult=float(notes.get("__lr_mult__", 1)),
                wd_mult=float(notes.get("__wd_mult__", 1)),
                init=next((init for end, init in _USUAL_INITS.items() if node.name.endswith(end)), None),
                allow_deferred_init=True,
                differentiable=node not in states,
                grad_stype="row_sparse" if node.name in by_rows else "default",
            )
            self._params[node.name] = self._reg_params[node.name] = parameter
        self.hybridize()

    def _saved_name(self, attribute: str) -> str:
        if attribute in self._saved_names:
            return self._saved_names[attribute]
        # What all the names share was numbered by the process that built the graph.
        return attribute.removeprefix(os.path.commonprefix(list(self._reg_params))) or attribute

    @staticmethod
    def imports(
        symbol_file: Path,
        input_names: str | Sequence[str],
        param_file: Path | None = None,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        *,
        device: Contexts = None,
    ) -> SymbolBlock:
        """Loads a model from the files that `export`, or MXNet, wrote.

        Args:
            symbol_file: The graph, such as "net-symbol.json".
            input_names: The name or names of its inputs, in the order in which you will pass them.
            param_file: The parameters, which keep their saved dtypes. Without it, initialize the block
                yourself.
            ctx: The device or list of devices for the parameters. The default is the current device.
            allow_missing: Whether a parameter may be missing from the file.
            ignore_extra: Whether the file may hold arrays that the graph does not use.
            device: MXNet 2.0's name for `ctx`.
        """
        graph = symbol.load(symbol_file)
        names = [os.fspath(input_names)] if isinstance(input_names, (str, os.PathLike)) else list(input_names)
        if names and not set(names) & set(graph.list_inputs()):
            if str(names[0]).endswith((".params", ".safetensors")):
                raise MXNetError(
                    f"expected the names of the inputs second and the parameters' file third, "
                    f"but got {names[0]} second"
                )
            raise MXNetError(
                f"{os.fspath(symbol_file)} has no input named {names}; "
                f"it starts with {graph.list_inputs()[:5]}"
            )
        inputs = [symbol.var(name) for name in names]
        try:
            block = SymbolBlock(graph, inputs)
        except MXNetError:
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise FormatError(f"a setting in {os.fspath(symbol_file)} is malformed: {error}") from error
        if param_file is not None:
            arrays = open_arrays(param_file) or {}
            if not isinstance(arrays, dict):
                raise FormatError(
                    f"cannot read {os.fspath(param_file)} as parameters: its arrays have no names"
                )
            unused = {f"arg:{name}" for name in (*names, *block._labels)}
            arrays = {name: x for name, x in arrays.items() if name not in unused}
            options = (allow_missing, ignore_extra, "", os.fspath(param_file), True, "saved")
            block.collect_params().load_dict(arrays, ctx if device is None else device, *options)
        return block

    def export(
        self, path: str | os.PathLike[str], epoch: int = 0, remove_amp_cast: bool = True
    ) -> tuple[str, str]:
        """Writes the block's own graph and its parameters, and returns the names of the two files.

        Args:
            path: The start of the two paths, `path-symbol.json` and `path-0000.params`.
            epoch: The number in the name of the parameters' file.
            remove_amp_cast: It has no effect, since mxgluon's graphs hold no such casts.
        """
        return write_files(*self._optimized(self._reg_params), path, epoch)

    def _optimized(self, parameters: Mapping[str, Parameter]) -> tuple[list[Output], dict[str, Any]]:
        inputs = example_inputs(self._trace_cache and self._trace_cache.last_traced, self._input_names)
        narrow = {name: x for name, x in parameters.items() if isinstance(x, NarrowParameter)}
        stored = (Output(x) for x in walk(self._graph) if x.op is None and x.name in narrow)
        graph = substitute(self._graph, {x: only_output(narrow[x.name].var()) for x in stored})
        arrays = {name: x._reduce() for name, x in with_scales(parameters).items()}
        return apply_steps(self, graph, arrays, inputs)

    def __repr__(self) -> str:
        inputs, outputs = ", ".join(self._input_names), ", ".join(x.name for x in self._graph)
        return f"{type(self).__name__}(\n  {inputs} -> {outputs}\n)"

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_graph": from_outputs(self._graph)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _graph=state["_graph"]._outputs)

    def _named_inputs(self, args: Any) -> dict[str, Any]:
        inputs = [x for x in leaves(args) if x is not None]
        if len(inputs) != len(self._input_names):
            raise TypeError(f"expected the inputs {self._input_names}, but got {len(inputs)}")
        return dict(zip(self._input_names, inputs, strict=True))

    def infer_shape(self, *args: Any) -> None:
        shapes = {name: tuple(map(int, x.shape)) for name, x in self._named_inputs(args).items()}
        shapes |= {name: x._shape for name, x in self._reg_params.items() if x._shape_is_known}  # type: ignore[misc]
        dtypes = {name: x._dtype for name, x in self._named_inputs(args).items()}
        found = infer(
            self._graph, shapes, dtypes | {name: DType.of(x.dtype) for name, x in self._reg_params.items()}
        )
        for output, shape in found.shapes.items():
            if output.node.op is None and output.name in self._reg_params and None not in shape:
                self._reg_params[output.name].shape = shape
        if unknown := [name for name, x in self._reg_params.items() if not x._shape_is_known]:
            raise ShapeError(
                f"cannot infer the shapes of {', '.join(unknown)} from the inputs {self._input_names}"
            )

    def forward(self, *args: Any) -> Any:
        """Runs the graph."""
        feed = self._named_inputs(args)
        first = next(iter(feed.values()), None)
        if first is not None and is_free_symbol(first):
            variables = (Output(x) for x in walk(self._graph) if x.op is None and x.name in feed)
            outputs = substitute(self._graph, {x: only_output(feed[x.name]) for x in variables})
            results = [from_outputs([y], first._numpy) for y in outputs]
        else:
            feed |= {name: x.data() for name, x in self._reg_params.items()}
            devices = max((len(x._data or ()) for x in self._reg_params.values()), default=1)
            if devices > 1 and _native.is_training() and pooled.pools_in(flattened(self._graph)[1]):
                raise pooled.cannot_pool(devices)
            results = self._replay(feed, first._numpy if first is not None else _native.is_np_array())
        remaining = iter(results)
        return map_leaves(lambda code: None if code < 0 else next(remaining), self._out_format)

    def _replay(self, feed: dict[str, Any], numpy: bool) -> list[Any]:
        """Runs the operators in the mode that the graph is for, and gives arrays of the caller's kind."""

        def as_kind(x: Any, numpy_style: bool) -> Any:
            return x.as_np_ndarray() if numpy_style else x.as_nd_ndarray()

        with util.np_shape(self._is_numpy), util.np_array(self._is_numpy):
            feed = {name: as_kind(x, self._is_numpy) for name, x in feed.items()}
            results = [as_kind(y, numpy) for y in replay(self._graph, feed | dict.fromkeys(self._labels))]
        for i, output in enumerate(self._graph):
            if numpy and SCALAR in output.origin.node.annotations:
                results[i] = results[i].reshape(())
            if BOOL in output.origin.node.annotations:
                results[i] = results[i].astype("bool")
        return results
