"""`register_op_hook`: shows a callback the arrays between the operators of a hybridized block."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from ... import name as symbol_names
from ..._core import primitives as p
from ..._core.engine import Op, Tracing, current_tracing, leaves
from ..._core.engine.tracing.tracer import FLAVOURS
from ..._core.graph import Value
from .._blocks import naming
from .cache import BlockCache

if TYPE_CHECKING:
    from .hybrid import HybridBlock

_NUMBERED_INPUTS = ("Activation",)  # MXNet knows no names for their inputs.


class MonitoredCache(BlockCache):
    """Its programs also return what each operator gave, except inside branches and loops."""

    def __init__(self, block: HybridBlock, callback: Callable[..., Any], monitor_all: bool) -> None:
        super().__init__(block, *block._flags)
        self._callback, body, owner = callback, self._function, self._block

        def tapped(*args: Any, **kwargs: Any) -> Any:
            tracing = cast(Tracing, current_tracing())
            tracing.observer = taps = _Taps(owner(), tracing, monitor_all)
            return body(*args, **kwargs), taps.found

        self._function = tapped

    def _as_python(self, *args: Any, **kwargs: Any) -> Any:
        return super()._as_python(*args, **kwargs), ()  # Its children show their own operators.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result, taps = super().__call__(*args, **kwargs)
        for tap in taps:
            self._callback(*tap)
        return result


class _Taps:
    def __init__(self, root: HybridBlock, tracing: Tracing, with_inputs: bool) -> None:
        self._names = {
            naming.ROOT + path: symbol_names.Prefix(x.prefix) for path, x in naming.descendants(root)
        }
        self._tracing, self._with_inputs = tracing, with_inputs
        self.found: list[tuple[bytes, bytes, Any]] = []

    def __call__(self, op: Op, args: Any, kwargs: Any, name: str | None, results: Any) -> Any:
        tracing = self._tracing
        if tracing.journal is not None:
            return results
        node = self._names[tracing.place.block].get(name, op.name.lower())
        groups = dict(op.signature.bind(*args, **kwargs).arguments) if self._with_inputs else {}
        if op.name in _NUMBERED_INPUTS:
            groups = {f"input{i}": given for i, given in enumerate(groups.values())}
        for role, group in (*groups.items(), ("output", results)):
            values = [leaf for leaf in leaves(group) if isinstance(leaf, Value)]
            for i, value in enumerate(values):
                label = f"{node}_{role}{i if len(values) > 1 else ''}"
                tracer = FLAVOURS[tracing.numpy][1]._of(tracing, p.stop_gradient(value))
                self.found.append((label.encode(), op.name.encode(), tracer))
        return results
