import numpy as np
import pytest

import mxgluon as mx
from mxgluon import init, nd
from mxgluon.gluon import nn
from tests.support.gluon_nets import chain, close, value


def filled(initializer, *shape, name="weight", dtype="float32"):
    mx.random.seed(0)
    array = nd.ones(shape, dtype=dtype) * 9
    initializer(name, array)
    return value(array)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize(
    "initializer, deviation, uniform",
    [
        (init.Uniform(0.3), 0.3 / 3**0.5, True),
        (init.Normal(2), 2, False),
        (init.Xavier(), (1 / 300) ** 0.5, True),
        (init.Xavier("gaussian", "in", 2), (2 / 200) ** 0.5, False),
        (init.MSRAPrelu("out", 0.5), (1.6 / 400) ** 0.5, False),
    ],
)
def test_random_weights_have_the_stated_spread(initializer, deviation, uniform, dtype):
    weight = filled(init.create(initializer.dumps()), 100, 50, 2, 2, dtype=dtype).astype("float64")
    assert weight.std() == pytest.approx(deviation, rel=0.02)
    assert (weight.max() < 2 * deviation) == uniform


@pytest.mark.parametrize("shape", [(3, 2, 4), (8, 3)])
def test_orthogonal_has_equal_singular_values(shape):
    weight = filled(init.Orthogonal(2), *shape).reshape(shape[0], -1)
    close(np.linalg.svd(weight, compute_uv=False), [2, 2, 2])


def test_fixed_patterns():
    close(filled(init.Constant([1, 2]), 2, 2), [[1, 2], [1, 2]])
    close(filled(init.LSTMBias(3), 8), [0, 0, 3, 3, 0, 0, 0, 0])
    close(filled(init.Bilinear(), 1, 1, 4, 4)[0, 0], np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 16)
    close(filled(init.FusedRNN("ones", 1, 1, "lstm", forget_bias=5), 20), [1] * 12 + [0, 5, 0, 0] * 2)


def test_the_ending_of_a_name_picks_the_method():
    close(
        [filled(init.Constant(3), 1, name=name)[0] for name in ("a_weight", "a_bias", "a_gamma")], [3, 0, 1]
    )
    with pytest.raises(ValueError, match="a_thing"):
        filled(init.Zero(), 1, name="a_thing")


def test_mixed_load_and_subclasses_initialize_a_block():
    class Sevens(init.Initializer):
        def _init_weight(self, name, arr):
            arr[:] = 7

    net = chain(*(nn.Dense(1, in_units=1, prefix=prefix) for prefix in ("a_", "b_", "c_")))
    net.initialize(
        init.Load({"arg:a_weight": nd.array([[5]])}, init.Mixed(["b_", ".*"], [Sevens(), init.One()]))
    )
    close([value(parameter).item() for parameter in net.collect_params().values()], [5, 0, 7, 0, 1, 0])


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="xavier.*'glorot'"):
        nn.Dense(1).initialize("glorot")


@pytest.mark.parametrize(
    "name, shape, legacy, described",
    [
        ("upsampling0_weight", (1, 1, 2, 3), [1 / 16, 3 / 16, 3 / 16, 3 / 16, 9 / 16, 9 / 16], 3),
        ("stn_loc_weight", (6,), [0] * 6, 3),
        ("stn_loc_bias", (6,), [1, 0, 0, 0, 1, 0], 0),
        ("stn_loc_gamma", (6,), [1] * 6, 1),
    ],
)
def test_only_a_plain_string_has_the_legacy_meanings(name, shape, legacy, described):
    assert filled(init.Constant(3), *shape, name=name).ravel().tolist() == legacy
    assert filled(init.Constant(3), *shape, name=init.InitDesc(name)).ravel().tolist() == [described] * 6
