import pytest

import mxgluon as mx
from tests.support import gluon_cases


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("name", gluon_cases.named("block"))
def test_names_results_and_gradients_are_mxnets(name, hybridize):
    gluon_cases.check(mx, name, hybridize)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", gluon_cases.named("optimizer"))
def test_four_steps_of_an_optimizer_end_where_mxnets_do(name, fused):
    gluon_cases.check(mx, name, fused)


@pytest.mark.parametrize("name", gluon_cases.named("model"))
def test_a_model_has_mxnets_parameter_names_and_shapes(name):
    gluon_cases.check(mx, name)
