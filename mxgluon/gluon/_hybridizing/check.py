"""`MXGLUON_CHECK=1`: every hybridized call is compared with an eager one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy

from ... import _native
from ..._core.engine import Array, RehearsedFunction, Tracer, leaves, opened, undoing
from ..._core.errors import MXNetError
from ..._core.transforms import Precision, narrow_dtypes
from .._blocks import naming
from .cache import BlockCache

if TYPE_CHECKING:
    from .hybrid import HybridBlock

# Shares of an output's largest magnitude. Fusion and folding reorder sums, and round less often.
_TOLERANCES = {"float64": 1e-8, "float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
_JUMP, _MOST_DRIFT = 30, 100
Outputs = list[tuple[str, list[Any]]]  # each block that ran, as it finished, with its arrays


def _arrays(tree: Any) -> list[Any]:
    return [leaf for leaf in leaves(opened(tree)) if isinstance(leaf, (Array, Tracer))]


def _error(expected: Any, got: Any, narrow: str) -> float:
    """The largest difference, in units of the dtype's tolerance. NaN if only one has a NaN.

    float32 results have only the precision of `narrow`, the dtype of their products.
    """
    if not (unequal := expected != got).any():
        return 0
    tolerance = _TOLERANCES.get(narrow if expected.dtype == "float32" else expected.dtype.name, 0)
    expected, got = expected.astype("float64"), got.astype("float64")
    allowed = tolerance * numpy.abs(expected[numpy.isfinite(expected)]).max(initial=0)
    return numpy.abs(expected[unequal] - got[unequal]).max() / allowed if allowed else numpy.inf


def _first_difference(eager: Outputs, hybridized: Outputs, narrow: str) -> tuple[str, str] | None:
    """A place, and what differs there."""
    worst = 0.0
    for (place, expected), (other, got) in zip(eager, hybridized):
        kinds = [[(x.shape, x.dtype.name) for x in arrays] for arrays in (expected, got)]
        if place != other:
            return place, f"the trace runs {other} in its place"
        if kinds[0] != kinds[1]:
            return place, f"it gives {kinds[0]} eagerly, but {kinds[1]} hybridized"
        # A deep model amplifies rounding step by step, whereas a fault shows as a jump.
        limit = min(max(_JUMP * worst, 1), _MOST_DRIFT)
        for error in (_error(*pair, narrow) for pair in zip(expected, got)):
            if not error <= limit:
                return place, f"its output is off by {error:.3g} times what rounding explains"
            worst = max(worst, error)
    return None


def _has_nan(arrays: Sequence[Any]) -> bool:
    return any((array != array).any() for array in arrays)


def _run_observed(block: HybridBlock, keep: Any, args: Any, kwargs: Any) -> Outputs:
    paths = {id(descendant): path for path, descendant in naming.descendants(block)}
    outputs: Outputs = []

    def observe(finished: Any, result: Any) -> None:
        place = f"{naming.ROOT}{paths[id(finished)]}" if id(finished) in paths else "an unregistered block"
        outputs.append((f"{place} ({type(finished).__name__})", [keep(x) for x in _arrays(result)]))

    with block._observed_by(observe):
        observe(block, block._as_own_call(block._uncached_call, args, kwargs))
    return outputs


def _kept(x: Any) -> Any:
    """A copy, since a later block may overwrite the array; None inside a branch or a loop."""
    return x.copy() if _native.current_tracing().journal is None else None


class _Probe(RehearsedFunction):
    """The same call as a program that returns what every block gave, and knows what it overwrites."""

    def __init__(self, block: HybridBlock) -> None:
        super().__init__(lambda *args, **kwargs: _run_observed(block, _kept, args, kwargs))
        self.state: list[Array] = []
        self.narrow = "float32"  # the coarsest dtype of mixed precision

    def _traced(self, args: Sequence[Any], kwargs: dict[str, Any], roles: Sequence[Any]) -> Any:
        traced = super()._traced(args, kwargs, roles)
        self.state = [traced.tracing.arrays[i] for i in traced.written() if i >= traced.arguments]
        mixed = narrow_dtypes(traced.graph(), Precision.default)
        self.narrow = max([self.narrow, *(x.name for x in mixed)], key=_TOLERANCES.__getitem__)
        return traced


@contextlib.contextmanager
def _undone(*roots: Any) -> Iterator[None]:
    random_state = _native.random_state()
    try:
        with undoing(*roots):
            yield
    finally:
        _native.set_random_state(*random_state)


class CheckedCache(BlockCache):
    """Rehearses each call eagerly, undoes that, and then compares.

    So state advances once, and gradients work.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._in_this_mode().verdict or _native.current_tracing():  # Its children check themselves.
            return super().__call__(*args, **kwargs)
        # It has no guards, so each call has its own. Tracing it also makes the parameters exist.
        block, inputs = self._block(), _arrays((args, kwargs))
        probe, given = _Probe(block), opened((args, kwargs))
        probe._placements(*given)
        if probe.is_untraceable:
            return super().__call__(*args, **kwargs)
        with _undone(block, args, kwargs, probe.state):
            eager = _run_observed(block, Array.asnumpy, args, kwargs)
        if place := next((place for place, arrays in eager if _has_nan(arrays)), None):
            has_one = _has_nan([x.asnumpy() for x in inputs])
            raise MXNetError(f"MXGLUON_CHECK: {place} produces a NaN" + ", and the input has one" * has_one)
        with _undone(block, args, kwargs, probe.state):
            taps = probe(*given[0], **given[1])
        result = super().__call__(*args, **kwargs)
        # What a traced branch or loop holds cannot be returned, so the block around it answers for it.
        hidden = {place for place, arrays in taps if any(x is None for x in arrays)}
        probed = [(place, [x.asnumpy() for x in arrays]) for place, arrays in taps if place not in hidden]
        eager = [output for output in eager if output[0] not in hidden]
        # Returning every output hinders fusion, so the real program is compared as well.
        real = eager[-1][0], [x.asnumpy() for x in _arrays(result)]
        if found := _first_difference([*eager, eager[-1]], [*probed, real], probe.narrow):
            raise MXNetError(
                "MXGLUON_CHECK: {} differs between eager and hybridized calls: {}".format(*found)
            )
        return result
