"""An ONNX graph in plain Python."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple


class Tensors(tuple[Any, ...]):
    """The value of one of ONNX's sequences."""


class Step(NamedTuple):
    """A node. An omitted input or output has the empty name."""

    op: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    opset: int  # that of the model, or of the function that it came from

    @property
    def bodies(self) -> list[Body]:
        return [x for x in self.attributes.values() if isinstance(x, Body)]


class Body(NamedTuple):
    """A graph or a function."""

    inputs: list[str]
    outputs: list[str]
    steps: list[Step]
    constants: dict[str, Any]

    def walk(self) -> Iterator[Step]:
        """All steps, each after those of its own bodies."""
        for step in self.steps:
            for body in step.bodies:
                yield from body.walk()
            yield step
