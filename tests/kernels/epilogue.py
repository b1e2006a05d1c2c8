"""What may follow a product at inference, and so joins its kernel."""

import dataclasses

from mxgluon._core import primitives as p
from tests.kernels.case import Expected
from tests.support import references

ACTIVATIONS = {
    "": lambda x: x,
    "relu": p.relu,
    "relu6": lambda x: p.clip(x, low=0, high=6),
    "gelu": p.gelu,
    "gelu_tanh": p.gelu_tanh,
    "tanh": p.tanh,
    "sigmoid": p.sigmoid,
    "silu": p.silu,
    "hard_swish": p.hard_swish,
}


def with_epilogue(draw, case, axis):
    """The case of one input and its parameters, with some of an epilogue. Its channels run along `axis`."""
    y = case.outputs[0].values
    shape = (y.shape[axis], *[1] * (y.ndim - 1 - axis % y.ndim))
    vectors = {name: draw.normal(shape) for name in ("shift", "scale", "bias") if draw.chance(0.4)}
    residuals = [draw.normal(y.shape)] if draw.chance(0.4) else []
    # The result may take the place of a residual that was computed.
    activation, sign = draw.pick("", "", "relu", *ACTIVATIONS), draw.pick(1, -1)
    if not (vectors or residuals or activation):
        return case

    def finish(y, residuals, values, activations):
        for name, value in zip(vectors, values, strict=True):
            y = y * value if name == "scale" else y + value
        return activations[activation](y + residuals[0] * sign if residuals else y)

    def body(x, *rest):
        weights, values = rest[len(residuals) : len(rest) - len(vectors)], rest[len(rest) - len(vectors) :]
        return finish(case.body(x, *weights), rest[: len(residuals)], values, ACTIVATIONS)

    size = (abs(y).max(initial=0) + 4) * max(abs(vectors.get("scale", y[:0])).max(initial=0), 1)
    # A narrow type is rounded between the steps.
    roundings = 1 if draw.precision == "mixed" else 3
    return dataclasses.replace(
        case,
        description=" ".join(
            [case.description, "then", *vectors, *["residual"] * len(residuals), activation]
        ),
        body=body,
        inputs=[*case.inputs, *residuals],
        parameters=[*case.parameters, *vectors.values()],
        outputs=[Expected(finish(y, residuals, vectors.values(), references.ACTIVATIONS), size, roundings)],
    )
