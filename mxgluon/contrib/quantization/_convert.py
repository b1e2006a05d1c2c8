"""The steps from a float graph to a quantized one."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ... import autograd, ndarray, util
from ..._core.engine import Context
from ..._core.named import Output, replay, walk
from ..._core.named.graph import flattened
from ..._core.named.replay import optional_labels
from ...gluon._hybridizing.symbol_block import is_for_numpy_mode
from ._calibration import calibrate
from ._normalize import normalize
from ._placement import Placement
from ._rewrite import Rewriter, Scheme


def convert(
    outputs: Sequence[Output],
    weights: Mapping[str, Any],
    feeds: Iterable[Mapping[str, Any]],
    excluded: Collection[str],
    calib_mode: str,
    scheme: Scheme,
    ctx: Context,
    logger: Any,
) -> tuple[list[Output], dict[str, Any]]:
    """The quantized graph, and a new array for each of its weights."""
    outputs, nodes = flattened(outputs)
    numpy = is_for_numpy_mode(nodes)

    def placed(arrays: Mapping[str, Any]) -> dict[str, Any]:
        moved = {name: x.as_in_context(ctx) for name, x in arrays.items()}
        return {name: x.as_np_ndarray() if numpy else x.as_nd_ndarray() for name, x in moved.items()}

    fixed = dict.fromkeys(optional_labels(nodes)) | placed(weights)

    def evaluate(constant: Output) -> Any:
        return replay([constant], fixed)[0].asnumpy()

    with ctx, autograd.pause(train_mode=False), util.np_shape(numpy), util.np_array(numpy):
        outputs = normalize(outputs, weights, excluded, evaluate)
        placement, ranges = Placement(outputs, weights, excluded, calib_mode != "none"), None
        if not placement.layers:
            warnings.warn("the model has no convolution or dense layer to quantize", stacklevel=3)
        if calib_mode != "none":
            ranges = calibrate(
                placement.nodes, placement.measured, (fixed | placed(x) for x in feeds), calib_mode
            )
        rewritten = Rewriter(placement, ranges, evaluate, scheme)
    if logger:
        logger.info("Quantized %s", ", ".join(layer.name for layer in placement.layers))
    arrays = {name: ndarray.array(x, ctx, x.dtype) for name, x in rewritten.arrays.items()}
    kept = (node.name for node in walk(rewritten.outputs) if node.op is None and node.name in weights)
    return rewritten.outputs, arrays | {name: weights[name].as_nd_ndarray().copyto(ctx) for name in kept}
