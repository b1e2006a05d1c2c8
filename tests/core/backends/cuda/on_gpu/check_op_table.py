"""Every row of the op table, on the GPU."""

import pytest

import mxgluon as mx
from tests.support.op_table import all_cases

CASES = all_cases()


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match_the_cpu(name):
    case = CASES[name]
    outputs = case.run(device=mx.gpu())
    case.verify(outputs)
    if case.random:
        case.assert_close(outputs, case.run())
    if case.differentiable:
        case.assert_close(case.gradients(device=mx.gpu()), case.gradients())
