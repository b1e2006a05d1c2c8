"""Follows a trace's operator calls, and writes each as MXNet's operator of that name if there is one.

Any other call is written from its primitives, so a new operator needs no rule here. A 0-d value becomes one
of shape (1,), and a bool a float32, since MXNet's classic operators have neither.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from .... import primitives as p
from ....engine import Op, leaves, map_leaves
from ....graph import Dim, Expression, Graph, Node, Value, active_trace, emitting, known
from ....graph.dtype import boolean
from ....graph.symbolic import symbols_in
from ....named import Output, apply
from ....named.graph import depth_first
from ....named.interface import RESULT_COUNT, is_input, missing_inputs
from ....named.replay import PRECISION
from ..operators import as_mxnet_takes_it, count_of_inputs, is_extension, operator, stored_form
from .rules import RULES, Inexpressible, recurrent_layers


class _Call(NamedTuple):
    op: Op
    name: str
    arguments: dict[str, Any]
    results: list[Value]  # as the body gave them
    marks: list[Value]  # as the trace went on with them


def _fixed(leaf: Any) -> Any:
    if any(x.args[0] == -2 for x in symbols_in(leaf)):
        raise Inexpressible("a setting that depends on data")
    return leaf.fix() if isinstance(leaf, Expression) else leaf


class Writer:
    """Give `observe` to the trace, name its inputs with `know`, and then `write` its outputs."""

    def __init__(self, namer: Callable[[str | None, str], str]) -> None:
        self._namer = namer
        self._calls: dict[Value, _Call] = {}
        self._written: dict[Value, Output] = {}
        self._taken: dict[str, int] = {}
        self._sizes: dict[int, tuple[Output, int]] = {}
        self.numbers: dict[int, Output] = {}  # the expressions written so far, by serial number
        self._scope = ""
        self._lacking: set[str] = set()  # what has been warned of
        self.tables: dict[str, Any] = {}  # NumPy arrays that must be stored beside the parameters
        self.assumes_ranks = False
        self.loops = 0  # how many enclose what is being written

    def observe(self, op: Op, args: Any, kwargs: Any, name: str | None, results: Any) -> Any:
        """Notes a call.

        Its results become values of their own, although the body may have passed an input on.
        """
        marked = map_leaves(lambda y: p.broadcast_p(y, shape=y.shape) if isinstance(y, Value) else y, results)
        before, after = ([y for y in leaves(tree) if isinstance(y, Value)] for tree in (results, marked))
        hint = op.name.removeprefix("_contrib_").lower()
        call = _Call(
            op, self._namer(name, hint), dict(op.signature.bind(*args, **kwargs).arguments), before, after
        )
        self._calls.update(dict.fromkeys(after, call))
        return marked

    def unique(self, name: str) -> str:
        while name in self._taken:
            self._taken[name] += 1
            name = f"{name}_{self._taken[name]}"
        self._taken[name] = 0
        return name

    def know(self, value: Value, output: Output) -> None:
        self._written[value] = output
        for axis, size in enumerate(map(known, value.shape)):
            if isinstance(size, Dim):
                self._sizes.setdefault(size.serial, (output, axis))

    def having(self, size: Expression) -> tuple[Output, int] | None:
        """An array and its axis that have this size."""
        return self._sizes.get(size.serial)

    def name_for(self, hint: str) -> str:
        return self.unique(f"{self._scope}_{hint.lower().lstrip('_')}")

    def several(self, op_name: str, *inputs: Any, **settings: Any) -> list[Output]:
        op = operator(op_name)
        arguments = op.signature.bind_partial(*inputs, **map_leaves(_fixed, settings)).arguments
        stored = stored_form(op, op_name)
        return apply(op, stored.name if stored else op_name, self.name_for(op_name), arguments).results()

    def __call__(self, op_name: str, *inputs: Any, **settings: Any) -> Output:
        """Adds one of MXNet's operators. A symbolic size among the settings is fixed, with a guard."""
        return self.several(op_name, *inputs, **settings)[0]

    def write(self, outputs: Sequence[Value]) -> list[Output]:
        self._write_calls(outputs)
        self._scope = "output"
        return [self.get(y) for y in outputs]

    def _write_calls(self, outputs: Sequence[Value], given: Collection[Value] = ()) -> None:
        """In order, so that no call has to look further back than its own inputs."""
        for node in Graph.search(outputs, given.__contains__)[0]:
            if node.outputs[0] in self._calls:
                self.get(node.outputs[0])

    def body(self, graph: Graph, inputs: Sequence[Output], is_loop: bool = False) -> list[Output]:
        """Writes the body of a branch or a loop."""
        # Calls were noted on the values that the body is a copy of. They may name outer values that the copy
        # lacks, because only their shapes were read.
        parameters, results = (active_trace().for_file and graph.source) or (graph.inputs, graph.outputs)
        outer = self._written, self._sizes, self.numbers
        self._written, self._sizes, self.numbers = dict(self._written), dict(self._sizes), dict(self.numbers)
        self.loops += is_loop
        try:
            for value, output in zip(parameters, inputs, strict=True):
                self.know(value, output)
            self._write_calls(results, set(parameters))
            return [self.get(y) for y in results]
        finally:
            self._written, self._sizes, self.numbers = outer
            self.loops -= is_loop

    def get(self, value: Value) -> Output:
        if value in self._calls and value not in self._written:
            self._write_call(self._calls[value])
        for node in Graph.search([value], lambda x: x in self._written or x in self._calls)[0]:
            self._write_primitive(node)
        return self._written[value]

    def _write_primitive(self, node: Node) -> None:
        if node.op in RULES:
            results = RULES[node.op](self, node)
        elif node.op.definition is not None:
            with emitting(node.origin):
                results = [self.get(y) for y in leaves(node.op.definition(*node.inputs, **node.attrs))]
        else:
            raise Inexpressible(node.op.name)
        self.assumes_ranks |= not node.op.elementwise and node.op not in (p.scalar_p, p.broadcast_p)
        for y, output in zip(node.outputs, leaves(results), strict=True):
            self.know(y, output)

    def _write_call(self, call: _Call) -> None:
        arguments = map_leaves(lambda x: self.get(x) if isinstance(x, Value) else x, call.arguments)
        outer, self._scope = self._scope, call.name
        try:
            results = self._as_stored(call, arguments) or [self.get(y) for y in call.results]
        except Inexpressible as error:
            if str(error) not in self._lacking:
                self._lacking.add(str(error))
                warnings.warn(
                    f"the node {call.name} ({call.op.name}) needs {error}, which MXNet 1.9 does not have, so "
                    "only mxgluon will load this file",
                    stacklevel=2,
                )
            # Outside a trace nothing tells how many results such a call has, so the file says.
            count = {RESULT_COUNT: str(len(call.marks))}
            settings = map_leaves(_fixed, arguments)
            results = apply(
                call.op, call.op.name, self.unique(call.name), settings, count, complete=False
            ).results()
        self._scope = outer
        if precision := call.marks[0].node.origin.precision:  # type: ignore[union-attr]
            # The call's own nodes are younger than its inputs.
            since = max((x.node.serial for x in leaves(arguments) if isinstance(x, Output)), default=-1)
            for node in depth_first(results, since):
                if node.op is not None and node.op.name in precision.operators:
                    node.annotations[PRECISION] = precision.dtype.name
        for mark, output in zip(call.marks, results, strict=False):
            self.know(mark, output)

    def _as_stored(self, call: _Call, given: dict[str, Any]) -> list[Output] | None:
        """The call as one node, if MXNet has the operator and would take these arguments."""
        if call.op.name == "_rnn_layers":
            return recurrent_layers(self, call.arguments, given)
        if call.op.ports:  # Whoever reads the file must have registered the operator, in MXNet too.
            return apply(call.op, call.op.name, self.unique(call.name), map_leaves(_fixed, given)).results()
        op, arguments = as_mxnet_takes_it(call.op, given)
        stored, arrays = stored_form(op), {x.name for x in op.spec.arrays}
        values = [x for x in leaves(call.arguments) if isinstance(x, Value)]
        if (
            stored is None
            or is_extension(stored, call.arguments)
            or any(x.dtype is boolean for x in values + call.results)
            or not all(x.ndim for x in values)
        ):
            return None
        arguments = map_leaves(lambda x: known(x) if isinstance(x, Dim) else x, arguments)
        arguments = {key: x for key, x in arguments.items() if x is not op.signature.parameters[key].default}
        if "no_bias" in stored.attributes and "bias" not in arguments:
            arguments["no_bias"] = True
        settings = {key: x for key, x in arguments.items() if key not in arrays}
        for key in stored.required - settings.keys() - count_of_inputs(stored, arguments).keys():
            if (parameter := op.signature.parameters.get(key)) is None or parameter.default is None:
                return None
            arguments[key] = parameter.default
        fits = (
            settings.keys() <= stored.attributes
            and all(is_input(arguments[key]) for key in arrays & arguments.keys())
            and not any(isinstance(x, (Expression, Output)) for x in leaves(settings))
            and not set(missing_inputs(op, arguments)) - {"label"}
        )
        return apply(op, stored.name, self.unique(call.name), arguments).results() if fits else None
