"""`MXGLUON_CHECK=1`: every hybridized call is compared with an eager one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy

from .. import _native
from .._core.engine import Array, Tracer, from_numpy, leaves, trace
from .._core.engine.compile import compile_trace
from .._core.errors import MXNetError
from .._core.transforms import Precision, narrow_dtypes
from . import _naming
from ._cache import BlockCache

if TYPE_CHECKING:
    from ._hybrid import HybridBlock

# Shares of an output's largest magnitude. Fusion and folding reorder sums, and round less often.
_TOLERANCES = {"float64": 1e-8, "float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
_JUMP, _MOST_DRIFT = 30, 100
Outputs = list[tuple[str, list[Any]]]  # each block that ran, as it finished, with its arrays


def _arrays(tree: Any) -> list[Any]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, (Array, Tracer))]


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
    paths = {id(descendant): path for path, descendant in _naming.descendants(block)}
    outputs: Outputs = []

    def observe(finished: Any, result: Any) -> None:
        place = f"{_naming.ROOT}{paths[id(finished)]}" if id(finished) in paths else "an unregistered block"
        outputs.append((f"{place} ({type(finished).__name__})", [keep(x) for x in _arrays(result)]))

    with block._observed_by(observe):
        observe(block, block._as_own_call(block._uncached_call, args, kwargs))
    return outputs


def _kept(x: Any) -> Any:
    """A copy, since a later block may overwrite the array; None inside a branch or a loop."""
    return x.copy() if _native.current_tracing().journal is None else None


class _Probe(BlockCache):
    """The same call as a program that returns what every block gave, and knows what it overwrites."""

    def __init__(self, block: HybridBlock) -> None:
        super().__init__(block)
        owner = self._block
        self._function = lambda *args, **kwargs: _run_observed(owner(), _kept, args, kwargs)
        self.state: dict[int, Array] = {}
        self.narrow = "float32"  # the coarsest dtype of mixed precision

    def _trace_and_compile(self, args: Sequence[Any], kwargs: dict[str, Any], roles: Sequence[Any]) -> Any:
        traced = trace(self._function, args, kwargs, roles)
        arrays = [traced.tracing.arrays[i] for i in traced.written() if i >= traced.arguments]
        self.state.update({id(array): array for array in arrays})
        mixed = narrow_dtypes(traced.graph(), Precision.default)
        self.narrow = max([self.narrow, *(x.name for x in mixed)], key=_TOLERANCES.__getitem__)
        return compile_trace(traced, False)

    def clear(self) -> None:
        self.state.clear()
        super().clear()


class CheckedCache(BlockCache):
    """Rehearses each call eagerly, undoes that, and then compares.

    So state advances once, and gradients work.
    """

    def __init__(self, block: HybridBlock, static_alloc: bool, static_shape: bool) -> None:
        super().__init__(block, static_alloc, static_shape)
        self._probe = _Probe(block)

    @contextlib.contextmanager
    def _undone(self, inputs: list[Array]) -> Iterator[None]:
        saved = [(array, array._version, array.asnumpy()) for array in (*inputs, *self._probe.state.values())]
        random_state = _native.random_state()
        try:
            yield
        finally:
            _native.set_random_state(*random_state)
            for array, version, values in saved:
                if array._version != version:
                    array._copy_from(from_numpy(Array, values))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Both are traced now, so that they see the same Python state, and the parameters exist.
        self._placements(args, kwargs)
        self._probe._placements(args, kwargs)
        inputs = _arrays((args, kwargs))
        with self._undone(inputs):
            eager = _run_observed(self._block(), Array.asnumpy, args, kwargs)
        if place := next((place for place, arrays in eager if _has_nan(arrays)), None):
            given = _has_nan([x.asnumpy() for x in inputs])
            raise MXNetError(f"MXGLUON_CHECK: {place} produces a NaN" + ", and the input has one" * given)
        with self._undone(inputs):
            taps = self._probe(*args, **kwargs)
        result = super().__call__(*args, **kwargs)
        # What a traced branch or loop holds cannot be returned, so the block around it answers for it.
        hidden = {place for place, arrays in taps if any(x is None for x in arrays)}
        probed = [(place, [x.asnumpy() for x in arrays]) for place, arrays in taps if place not in hidden]
        eager = [output for output in eager if output[0] not in hidden]
        # Returning every output hinders fusion, so the real program is compared as well.
        real = eager[-1][0], [x.asnumpy() for x in _arrays(result)]
        if found := _first_difference([*eager, eager[-1]], [*probed, real], self._probe.narrow):
            raise MXNetError(
                "MXGLUON_CHECK: {} differs between eager and hybridized calls: {}".format(*found)
            )
        return result
