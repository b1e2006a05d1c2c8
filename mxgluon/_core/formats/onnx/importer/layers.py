"""Brings a model's layers within reach of the quantizers, which need parameters and no branches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy

from .model import Model
from .steps import Body, Step

_LAYERS = "Conv", "Gemm", "MatMul"


def layers_of(body: Body) -> Iterator[tuple[Step, str, bool]]:
    """Each layer, the tensor that it multiplies by, and whether that is (depth, units)."""
    steps = list(body.walk())
    turned = {
        x.outputs[0]: x.inputs[0]
        for x in steps
        if x.op == "Transpose" and x.attributes.get("perm", [1, 0]) == [1, 0]
    }
    for step in steps:
        if step.op in _LAYERS and len(step.inputs) > 1:
            name, by_columns = step.inputs[1], step.op != "Conv" and not step.attributes.get("transB")
            yield step, turned.get(name, name), by_columns != (name in turned)


def _is_weight(x: Any) -> bool:
    """A matrix of one row is more likely a list of frequencies, which must not be rounded."""
    if not isinstance(x, numpy.ndarray) or x.dtype != "float32" or x.ndim < 2:
        return False
    return (x.ndim > 2 or len(x) > 1) and x.size > 1 and bool(numpy.isfinite(x).all())


def _own_names(body: Body) -> list[str]:
    return [*body.inputs, *body.constants, *(name for step in body.steps for name in step.outputs)]


def expose_layers(model: Model) -> tuple[Model, dict[str, Any]] | None:
    """The same model, and the new weights that it has. None if it needs no change.

    The constants that layers multiply by become weights. An `If` with layers traces only the branch that is
    taken, since no integer kernel reaches into a compiled branch.
    """
    bodies = [model.body, *(body for step in model.body.walk() for body in step.bodies)]
    counts = Counter([*model.weights, *(name for body in bodies for name in _own_names(body))])
    operands = {name for _, name, _ in layers_of(model.body)}
    weights: dict[str, Any] = {}
    opened: list[Step] = []

    def rewritten(body: Body, outer: Mapping[str, str]) -> Body:
        own = set(_own_names(body))
        names = {old: new for old, new in outer.items() if old not in own}
        values = {x.outputs[0]: x.attributes.get("value") for x in body.steps if x.op == "Constant"}
        lifted = {old: x for old, x in (body.constants | values).items() if old in operands and _is_weight(x)}
        for old, x in lifted.items():
            new = old
            while counts[new] > (new == old) or new in weights:  # Two branches may use one name.
                new += "_"
            names[old], weights[new] = new, x
        steps = [
            moved(step, names)
            for step in body.steps
            if step.op != "Constant" or step.outputs[0] not in lifted
        ]
        constants = {name: x for name, x in body.constants.items() if name not in lifted}
        return Body(body.inputs, [names.get(x, x) for x in body.outputs], steps, constants)

    def moved(step: Step, names: Mapping[str, str]) -> Step:
        given = {key: rewritten(x, names) if isinstance(x, Body) else x for key, x in step.attributes.items()}
        step = step._replace(inputs=[names.get(x, x) for x in step.inputs], attributes=given)
        used = (name for body in step.bodies for _, name, _ in layers_of(body))
        is_closed = step.op == "If" and "only_taken" not in given
        if is_closed and any(name in weights or name in model.weights for name in used):
            given["only_taken"] = 1
            opened.append(step)
        return step

    body = rewritten(model.body, {})
    if not weights and not opened:
        return None
    return model._replace(body=body, weights=[*model.weights, *weights]), weights
