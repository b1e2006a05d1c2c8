"""What an operator's annotations say of its parameters."""

from __future__ import annotations

import inspect

import pytest

import mxgluon as mx
from mxgluon._core.engine.specification import Specification

Batch = mx.nd.NDArray


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        ("Value | Sequence[float]", {"is_array", "is_literal"}),
        ("Sequence[Value | None] | None", {"is_array", "is_variadic", "takes_none"}),
        ("int | None", {"is_int", "is_literal", "takes_none"}),
        ("typing.Optional[str]", {"is_text", "takes_none"}),
        (int, {"is_int", "is_literal"}),
        ("ValueKind", set()),
        ("float | Constraint", {"is_literal"}),
    ],
)
def test_types_are_told_by_their_whole_names(annotation, expected):
    given = inspect.Parameter("x", inspect.Parameter.KEYWORD_ONLY, default=0, annotation=annotation)
    found = Specification(inspect.Signature([given])).parameters["x"]
    assert {key for key, value in vars(found).items() if value is True} == expected


def test_a_users_operator_may_name_arrays_by_an_alias_and_is_read_again_when_redefined():
    @mx.op(name="specified")
    def first(x: Batch, scale: float = 2):
        return x * scale

    assert first.spec is first.spec
    assert mx.sym.specified(name="s").list_arguments() == ["s_x"]

    @mx.op(name="specified")
    def second(x: Batch, y: Batch):
        return x * y

    assert mx.sym.specified(name="s").list_arguments() == ["s_x", "s_y"]
