import json
import math
import random
import subprocess
import sys

import numpy
import pytest

import mxgluon as mx
from mxgluon import nd


def test_a_seed_repeats_the_draws_and_calls_differ():
    def draws(seed):
        mx.random.seed(seed)
        return [nd.random.uniform(shape=4).tolist(), mx.np.random.rand(4).tolist()]

    first = draws(3)
    assert first == draws(3) != draws(4)
    assert first[0] != first[1]


def test_unseeded_processes_differ_even_when_forked():
    code = "import os, mxgluon as mx; os.fork() and os.wait(); print(mx.np.random.randint(2**50))"
    runs = [subprocess.run([sys.executable, "-c", code], capture_output=True, check=True) for _ in range(2)]
    assert len({line for run in runs for line in run.stdout.split()}) == 4


def test_out_gives_the_shape_and_the_dtype():
    out = nd.zeros((2, 3), dtype="float64")
    assert nd.random.uniform(1, 2, out=out) is out
    assert out.min() >= 1


def test_array_parameters_draw_a_shape_each():
    drawn = nd.random.normal(nd.array([0, 100]), nd.array([0, 0]), shape=(3,))
    assert drawn.tolist() == [[0] * 3, [100] * 3]


def test_shuffle_in_place_keeps_rows_whole():
    x = mx.np.arange(60).reshape(20, 3)
    mx.np.random.shuffle(x)
    assert sorted(x.tolist()) == numpy.arange(60).reshape(20, 3).tolist() != x.tolist()


@pytest.mark.parametrize("rate", [0.2, 9.9, 10.0, 80.0])
def test_poisson_has_the_right_frequencies_on_both_sides_of_its_switch(rate):
    mx.random.seed(0)
    counts = numpy.bincount(nd.random.poisson(rate, 100_000).asnumpy().astype(int))
    expected = [
        100_000 * math.exp(k * math.log(rate) - rate - math.lgamma(k + 1)) for k in range(len(counts))
    ]
    assert numpy.all(abs(counts - expected) < 5 * numpy.sqrt(expected) + 3)


def test_multivariate_normal_has_the_covariance():
    mx.random.seed(0)
    covariance = [[2, -1], [-1, 3]]
    drawn = mx.np.random.multivariate_normal(mx.np.array([5, 0]), mx.np.array(covariance), 20_000).asnumpy()
    numpy.testing.assert_allclose(numpy.cov(drawn.T), covariance, atol=0.15)
    numpy.testing.assert_allclose(drawn.mean(0), [5, 0], atol=0.1)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: nd.random.normal(0, -1), "`scale` not to be negative"),
        (lambda: nd.random.randint(3, 3), "`low` below `high`"),
        (lambda: nd.random.uniform(dtype="int32"), "floating-point"),
        (lambda: mx.np.random.choice(3, 4, replace=False), "cannot draw"),
        (lambda: mx.np.random.normal(mx.np.zeros(3), 1, size=2), "broadcast"),
    ],
)
def test_bad_parameters_are_refused(draw, message):
    with pytest.raises(mx.MXNetError, match=message):
        draw()


def all_draws(*generators):
    (layer := mx.gluon.nn.Dense(1, in_units=2)).initialize()
    with mx.autograd.train_mode():
        mask = nd.Dropout(nd.ones(30))
    global_ones = random.gauss(0, 1), numpy.random.normal(), layer.weight.data().tolist(), mask.tolist()
    return *global_ones, *(x.random() for x in generators)


def test_a_saved_state_repeats_every_draw(tmp_path):
    own = random.Random(1), numpy.random.RandomState(2), numpy.random.default_rng(3)
    all_draws(*own)
    mx.random.save_state(tmp_path / "random", *own)
    state, expected = mx.random.get_state(*own), all_draws(*own)
    assert all(a != b for a, b in zip(expected, all_draws(*own)))
    mx.random.seed(99)
    mx.random.load_state(tmp_path / "random", *own)
    assert all_draws(*own) == expected
    mx.random.set_state(state, *own)
    assert all_draws(*own) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 9}, "version 1, but got 9"),
        ({"format": "other"}, "expected a random state"),
        ({"streams": [1, -1, 0]}, "out of range"),
        ({"libraries": "1 5000 1"}, "damaged"),
        ({"generators": [random.getstate(), {}]}, "damaged"),
        ({"generators": [None] * 3}, "for 1 further generators"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, message, tmp_path):
    (tmp_path / "random").write_text(json.dumps(mx.random.get_state() | change))
    all_draws()
    before = mx.random.get_state()
    with pytest.raises(mx.MXNetError, match=f"cannot load .*random as a random state.*{message}"):
        mx.random.load_state(tmp_path / "random")
    assert mx.random.get_state() == before


@pytest.mark.skipif(sys.platform != "linux", reason="spells a state as libstdc++ does")
def test_the_state_of_the_generators_of_libraries_comes_back():
    words = " ".join(map(str, random.Random(0).getstate()[1]))
    before = mx.random.get_state()
    mx.random.set_state(before | {"libraries": (used := f"5 3 {words} 700 {words}")})
    assert mx.random.get_state()["libraries"] == used
    mx.random.set_state(before)
    assert mx.random.get_state() == before


def test_out_may_follow_the_arguments_by_position():
    x = nd.arange(50)
    for _ in range(2):
        before = x.tolist()
        assert nd.shuffle(x, x) is x
        assert x.tolist() != before and sorted(x.tolist()) == list(range(50))
    assert nd.elemwise_add(x, -x, x) is x and x.tolist() == [0] * 50
    with pytest.raises(TypeError, match="positional"):
        nd.shuffle(x, 3)
    with pytest.raises(TypeError):
        mx.sym.shuffle(mx.sym.var("a"), mx.sym.var("b"))
