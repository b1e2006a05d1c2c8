"""Sorts a model's initializers into settings, fixed buffers and weights.

ONNX does not say which were learnt. An exporter writes a causal mask just as it writes a bias, so the
evidence is how the model uses a tensor, what it holds, and what it is called.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy

from ....graph import DType
from ....graph.dtype import int8, uint8
from ...files.stored import Stored
from .rules import MICROSOFT, OPERATORS
from .steps import Body, Step

_SHAPE_ONLY = {"Shape", "Size", "EyeLike", "RandomNormalLike", "RandomUniformLike"}
_NO_GRADIENT = _SHAPE_ONLY | set(
    """
    ArgMax ArgMin Bernoulli Ceil Equal Floor Greater GreaterOrEqual Hardmax IsInf IsNaN Less LessOrEqual
    NonMaxSuppression NonZero Round Sign
    """.split()
)
_FLOAT_CODES = (1, 10, 11, 16)
# These hand the elements of their first input on.
_MOVES = set(
    "Cast CastLike Expand Flatten Gather Identity Reshape Slice Squeeze Tile Transpose Unsqueeze".split()
)
# Whatever their operands hold, they are weights: a matrix may start as the identity.
_LAYERS = set("Conv ConvTranspose Einsum Gemm GRU LSTM MatMul RNN".split())
_LAYERS |= {MICROSOFT + x for x in "Attention FusedConv FusedGemm FusedMatMul NhwcConv".split()}
# The inputs that are statistics, masks and tables by the operator's definition.
_BUFFER_INPUTS = {
    "Attention": (3,),
    "BatchNormalization": (3, 4),
    "NegativeLogLikelihoodLoss": (2,),
    "RotaryEmbedding": (1, 2),
    "STFT": (2,),
    "SoftmaxCrossEntropyLoss": (2,),
    f"{MICROSOFT}GatherBlockQuantized": (2,),
    f"{MICROSOFT}GroupQueryAttention": (7, 8),
    f"{MICROSOFT}MatMulBnb4": (2,),
    f"{MICROSOFT}MatMulNBits": (2, 3),
    f"{MICROSOFT}RotaryEmbedding": (2, 3),
}
_BUFFER_NAME = re.compile(
    r"(mask|inv_freq|(cos|sin)_cached?|(running|moving)_(mean|var|variance)|anchors|anchor_grid)$"
)
_MASKING = -9984  # A mask adds this to scores, or less. It is -10,000 in bfloat16.


def _feeding(steps: Sequence[Step], names: Iterable[str], passes: Callable[[Step], bool]) -> set[str]:
    """`names`, and those that they are computed from through steps that `passes` accepts."""
    found = set(names)
    for step in reversed(steps):
        if passes(step) and found.intersection(step.outputs):
            found.update(step.inputs, *(body.outputs for body in step.bodies))
    return found - {""}


def _following(steps: Sequence[Step], names: Iterable[str], passes: Callable[[Step], bool]) -> set[str]:
    """`names`, and those that are computed from them through steps that `passes` accepts."""
    found = set(names)
    for step in steps:
        if passes(step) and (step.bodies or found.intersection(step.inputs)):
            found.update(filter(None, step.outputs))
    return found


def _reads_values(step: Step) -> bool:
    return step.op not in _SHAPE_ONLY


def _has_gradient(step: Step) -> bool:
    return step.op not in _NO_GRADIENT and (step.op != "Cast" or step.attributes.get("to") in _FLOAT_CODES)


def _first_rows(x: Any, count: int, width: int) -> Any:
    """Most tests are decided by these, so that a large table can stay in its file."""
    return _numbers(x.reshape(x.size // width, width)[:count])


def _numbers(x: Any) -> Any:
    return x.read(DType.of(x.dtype).wide.name) if isinstance(x, Stored) else x


def _holds_extremes(x: Any) -> bool:
    pieces = x.pieces(DType.of(x.dtype).wide.name) if isinstance(x, Stored) else [x]
    return not all(_MASKING < float(piece.min()) <= float(piece.max()) < math.inf for piece in pieces)


def _is_mask(x: Any) -> bool:
    """Whether `x` holds zeros and one other number."""
    if len(set(_first_rows(x, 64, 1).flat)) > 2:
        return False
    x = _numbers(x)
    kept = x[x != 0]
    return bool(0 < kept.size < x.size and (kept == kept[0]).all())


def _is_wave_table(x: Any) -> bool:
    """Whether the rows of `x` are the sines and cosines of positions 0, 1, 2, ..., times frequencies."""
    rows = _first_rows(x, 32, x.shape[-1]).astype("float64")
    if len(rows) < 3 or not ((rows[0] == 0) | (rows[0] == 1)).all() or abs(rows).max() > 1:
        return False
    # In any such column, the neighbours of an element add up to one multiple of it.
    middle, around = rows[1:-1], rows[:-2] + rows[2:]
    multiple = (middle * around).sum(0) / numpy.maximum((middle * middle).sum(0), 1e-30)
    return bool(abs(around - multiple * middle).max() < 2e-2 and (multiple[middle.any(0)] < 1.9).any())


def _is_distance_table(x: Any) -> bool:
    """Whether each row of a square `x` is a slope times the distance from the diagonal, as in ALiBi."""
    if x.ndim < 2 or not 2 < x.shape[-1] == x.shape[-2]:
        return False
    last = _numbers(x)[..., -1, :].astype("float64")
    line = last[..., -2:-1] * numpy.arange(x.shape[-1])[::-1]
    return bool(last.any() and numpy.allclose(last, line, rtol=1e-2, atol=0))


class _Uses:
    """What a model does with its tensors."""

    def __init__(self, body: Body, steps: Sequence[Step], weights: Iterable[str]) -> None:
        self._readers: dict[str, list[tuple[Step, int]]] = defaultdict(list)
        for step in steps:
            for position, name in enumerate(step.inputs):
                self._readers[name].append((step, position))
        self._learnt = _following(steps, weights, _reads_values)
        # What follows from the inputs and from no parameter.
        self._raw = _following(steps, body.inputs, _reads_values) - self._learnt
        self._centred = {x.outputs[0] for x in steps if x.op == "Sub" and x.inputs[0] in self._raw}

    def of(self, name: str) -> list[tuple[Step, int]]:
        """The steps that compute with the elements of a tensor, and at which input."""
        found, pending = [], [name]
        while pending:
            for step, position in self._readers[pending.pop()]:
                if step.op in _MOVES and position == 0:
                    pending += step.outputs[:1]
                elif _reads_values(step):
                    found.append((step, position))
        return found

    def _next(self, step: Step, past: Collection[str] = ()) -> set[str]:
        """The operators that read a step's result. For those in `past`, the ones that read theirs."""
        readers = [reader for reader, _ in self.of(step.outputs[0])]
        return {op for x in readers for op in (self._next(x) if x.op in past else [x.op])}

    def _normalizes_input(self, step: Step, position: int) -> bool:
        """The mean in `x - mean`, and the deviation in `(x - mean) / deviation`."""
        first = step.inputs[0]
        return step.op in ("Sub", "Div") and position == 1 and (first in self._raw or first in self._centred)

    def _is_frequency(self, step: Step, position: int) -> bool:
        """Whether the tensor times plain positions gives angles."""
        if step.op not in ("Mul", "MatMul", "Einsum") or len(step.inputs) != 2:
            return False
        gives_angles = self._next(step, ["Concat"]) == {"Sin", "Cos"}
        return gives_angles and step.inputs[1 - position] not in self._learnt

    def _is_attention_number(self, step: Step, position: int) -> bool:
        """Whether one number scales the scores of a softmax, or fills masked places."""
        is_scale = step.op in ("Mul", "Div") and self._next(step, ["Add", "Where"]) == {"Softmax"}
        return is_scale or step.op == "Where"

    def is_buffer(self, name: str, x: Any) -> bool:
        uses = self.of(name)
        ops = {step.op for step, _ in uses}

        def is_only(test: Callable[[Step, int], bool]) -> bool:
            return bool(uses) and all(test(*use) for use in uses)

        if _BUFFER_NAME.search(name) or is_only(self._is_frequency):
            return True
        if _holds_extremes(x):
            return True
        if ops & _LAYERS:
            return False
        if is_only(self._normalizes_input) or (x.size == 1 and is_only(self._is_attention_number)):
            return True
        if is_only(lambda step, _: step.op == "Add" and self._next(step) == {"Sqrt"}):
            return True  # an epsilon or a variance, which one step could make negative
        if _is_mask(x):
            # A bias may start as zeros and ones, as that of an LSTM does, and an embedding as one-hot rows.
            x, is_table = _numbers(x), any(step.op == "Gather" for step, _ in self._readers[name])
            is_one_hot = is_table and numpy.count_nonzero(x) <= len(x)
            if not is_one_hot and ("Mul" in ops or x.squeeze().ndim > 1 or x.min() <= -10):
                return True
        return _is_wave_table(x) or _is_distance_table(x)


def take_weights(body: Body) -> tuple[dict[str, Any], set[str]]:
    """Removes from the constants those that become parameters. Also names the fixed buffers among them."""
    steps = list(body.walk())
    settings: set[str] = set()
    buffers: set[str] = set()
    for step in steps:
        rule = OPERATORS[step.op]
        settings.update(name for i, name in enumerate(step.inputs) if rule and i in rule.settings)
        buffers.update(name for i, name in enumerate(step.inputs) if i in _BUFFER_INPUTS.get(step.op, ()))
    # A setting that also depends on the inputs is data, and what it is computed from may be learnt.
    variable = _following(steps, body.inputs, _reads_values)
    settings = _feeding(steps, settings - variable, _reads_values)
    weights = {
        name: array
        for name, array in body.constants.items()
        if DType.of(array.dtype).is_float and array.ndim and array.size and name not in settings
    }
    # As parameters, the codes of quantized weights are packed once for all programs.
    codes = {
        name: array
        for name, array in body.constants.items()
        if array.ndim > 1 and array.size > 1 and DType.of(array.dtype) in (int8, uint8)
    }
    for name in weights | codes:
        del body.constants[name]

    fixed = _feeding(steps, buffers - variable, _reads_values) & weights.keys()
    fixed |= weights.keys() - _feeding(steps, body.outputs, _has_gradient)
    uses = _Uses(body, steps, weights)
    fixed |= {name for name, array in weights.items() if name not in fixed and uses.is_buffer(name, array)}
    return weights | codes, fixed | codes.keys()
