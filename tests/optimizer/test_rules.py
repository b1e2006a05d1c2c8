"""The rules that have no recorded result from MXNet 1.9."""

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import nd, optimizer
from tests.support.gluon_nets import close, floats, value


def run(made, start, grads):
    weight, updater = nd.array(start), optimizer.get_updater(made)
    for grad in grads:
        updater(0, nd.array(grad), weight)
    return value(weight)


@pytest.mark.parametrize("name", ["adamw", "adabelief"])
def test_the_variants_of_adam_follow_their_formulas(name):
    start, grads = value(floats(5)), value(floats(3, 5))
    w, mean, spread = start, 0, 0
    for t, g in enumerate(grads, 1):
        g = g if name == "adamw" else g + 0.1 * w
        mean = 0.9 * mean + 0.1 * g
        spread = 0.999 * spread + (0.001 * g * g if name == "adamw" else 0.001 * (g - mean) ** 2 + 1e-6)
        rate = 0.1 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        w = w - rate * (mean / (np.sqrt(spread) + 1e-6) + 0.1 * w * (name == "adamw"))
    close(run(optimizer.create(name, learning_rate=0.1, wd=0.1), start, grads), w)


def test_sgld_adds_noise_whose_variance_is_the_rate():
    mx.random.seed(0)
    moved = run(optimizer.SGLD(learning_rate=0.04), np.zeros(20000), np.ones((2, 20000)))
    assert moved.mean() == pytest.approx(-0.04, abs=0.01)
    assert moved.var() == pytest.approx(0.08, rel=0.05)


def test_lbsgd_steps_once_for_each_large_batch_at_a_growing_rate():
    def made():
        return optimizer.LBSGD(learning_rate=1, batch_scale=2, warmup_epochs=1, updates_per_epoch=4)

    grads = [[1], [3], [5], [7]]
    close([run(made(), [0], grads[:count])[0] for count in (1, 2, 3, 4)], [0, -3, -3, -15])


def test_lars_corrects_its_momentum_and_spares_named_biases():
    made = optimizer.LARS(momentum=0.5, learning_rate=1, param_idx2name={0: "fc_bias"})
    weight, updater = nd.zeros(1), optimizer.get_updater(made)
    for rate in 1, 0.1:
        made.set_learning_rate(rate)
        updater(0, nd.ones(1), weight)
    close(weight, [-1 - 0.05 - 0.1])


def test_adamax_leaves_a_weight_without_gradient_alone():
    close(run(optimizer.Adamax(), [1], [[0]]), [1])


def test_named_biases_do_not_decay_unless_told_to():
    made = optimizer.SGD(learning_rate=1, wd=0.5, param_idx2name={0: "fc_bias"})
    close(run(made, [1], [[0]]), [1])
    made.set_wd_mult({"fc_bias": 1})
    close(run(made, [1], [[0]]), [0.5])


def test_lans_follows_its_formula():
    start, grads = value(floats(5)), value(floats(3, 5))
    w, mean, square, size = start, 0, 0, np.linalg.norm
    for t, g in enumerate(grads, 1):
        g = g / size(g)
        mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g * g
        past, now = (
            x / (np.sqrt(square / (1 - 0.999**t)) + 1e-6) + 0.1 * w for x in (mean / (1 - 0.9**t), g)
        )
        w = w - 0.1 * size(w) * (0.9 * past / size(past) + 0.1 * now / size(now))
    close(run(optimizer.create("lans", learning_rate=0.1, wd=0.1), start, grads), w)


def test_group_adagrad_has_one_rate_for_each_row():
    moved = run(
        optimizer.create("groupadagrad", learning_rate=0.1), np.ones((2, 2)), [[[1, 2], [1e-3, 3e-3]]]
    )
    close(moved, [[0.936755, 0.873509], [0.974180, 0.922540]])  # recorded from MXNet 1.9.1


def test_a_trainer_calls_the_step_that_a_subclass_overrides():
    class Ascent(optimizer.SGD):
        def step(self, indices, weights, grads, states):
            super().step(indices, weights, [-g for g in grads], states)

    weight = mx.gluon.Parameter("weight", shape=(1,), init="zeros")
    weight.initialize()
    with mx.autograd.record():
        loss = weight.data().sum()
    loss.backward()
    mx.gluon.Trainer([weight], Ascent(learning_rate=0.5)).step(1)
    close(weight.data(), [0.5])


def test_signum_decays_by_wd_lh_without_momentum_too():
    weight = nd.ones(2)
    optimizer.get_updater(optimizer.Signum(0.1, momentum=0, wd_lh=0.5))(0, nd.array([3, -3]), weight)
    close(weight, [0.85, 1.05])
