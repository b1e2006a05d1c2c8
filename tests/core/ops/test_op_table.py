import numpy
import pytest

from mxgluon._core.engine import REGISTRY, CachedFunction
from tests.support.op_table import all_cases, floats
from tests.support.op_table.case import Case

CASES = all_cases()
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
WITH_GRADIENTS = {name: case for name, case in CASES.items() if case.differentiable}


def test_every_operator_has_a_row():
    covered = {REGISTRY[case.op].name for case in CASES.values()}
    built_in = {op.name for op in REGISTRY.values() if op.body.__module__.startswith("mxgluon._core.ops.")}
    assert sorted(built_in - covered) == []


@every_case
def test_values_match_the_reference_eagerly_and_hybridized(case):
    eager = case.run()
    case.verify(eager)
    case.assert_close(case.run(CachedFunction(case.function)), eager)


def test_small_values_are_judged_by_their_own_size():
    tiny = floats(3, 4) * 1e-8
    with pytest.raises(AssertionError):
        Case("identity").assert_close([tiny * 1.01], [tiny])


def check_against_finite_differences(case, inputs, gradients, step=1e-6):
    def terms(position, offset):
        outputs = case.run(inputs=[x + offset if i == position else x for i, x in enumerate(inputs)])
        pairs = zip(outputs, case.heads(outputs))
        return numpy.concatenate([[0], *((y * head).ravel() for y, head in pairs if head is not None)])

    for position, gradient in zip(case.differentiable, gradients):
        for seed in 200, 201:
            direction = floats(*gradient.shape, seed=seed).astype("float64")
            above, below = terms(position, step * direction), terms(position, -step * direction)
            slope, parts = (above - below).sum() / (2 * step), gradient * direction
            # The sum may cancel, and the difference magnifies the rounding of each output that it moves.
            noise = 1e-6 * abs(parts).max(initial=0) + 1e-15 * abs(above[above != below]).sum() / step
            assert parts.sum() == pytest.approx(slope, rel=1e-5, abs=noise), f"input {position}"


@pytest.mark.parametrize("case", WITH_GRADIENTS.values(), ids=WITH_GRADIENTS)
def test_gradients_match_finite_differences_eagerly_and_hybridized(case):
    eager = case.gradients()
    if case.gradient:
        expected = case.gradient(case.heads(case.run()), *case.inputs)
    else:
        precise = [x.astype("float64") if x.dtype.kind == "f" else x for x in case.inputs]
        expected = case.gradients(inputs=precise)
        check_against_finite_differences(case, precise, expected)
    expected = [numpy.asarray(want, got.dtype) for got, want in zip(eager, expected, strict=True)]
    if not case.random:  # A seed gives other draws in float64.
        case.assert_close(eager, expected, 10 * case.tolerance)
    case.assert_close(case.gradients(CachedFunction(case.function)), eager, 10 * case.tolerance)
