import pickle

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, nd
from mxgluon.gluon import nn
from tests.support.gluon_nets import backward, chain, close, floats, ready, value


def model(**options):
    return ready(chain(nn.Dense(4, "tanh", in_units=3), nn.Dense(2, in_units=4)), {}, **options)


def weights(net):
    return np.concatenate([value(x.list_data()[-1]).ravel() for x in net.collect_params().values()])


def train(net, trainer, seeds, dtype="float32"):
    for seed in seeds:
        backward(net, floats(4, 3, seed=seed).astype(dtype))
        trainer.step(4)
    return weights(net)


@pytest.fixture
def compiled(monkeypatch):
    """Grows by one for each weight whose update is compiled."""
    calls, sequence = [], mx._native.sequence
    monkeypatch.setattr(
        mx._native, "sequence", lambda device, parts: calls.extend(parts) or sequence(device, parts)
    )
    return calls


def test_a_model_learns():
    net, x, loss = model(), floats(32, 3), gluon.loss.SoftmaxCELoss()
    trainer, label = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.1}), x[:, 0] > x[:, 1]
    for _ in range(60):
        backward(lambda x: loss(net(x), label), x)
        trainer.step(32)
    close(net(x).argmax(axis=1), label)


def test_changing_rates_settings_and_batch_sizes_compiles_nothing(compiled):
    net = model()
    trainer = gluon.Trainer(net.collect_params(), "adam")
    net[0].weight.lr_mult = 2
    for step in range(1, 5):
        trainer.set_learning_rate(0.1 / step)
        trainer.optimizer.beta1, trainer.optimizer.wd, net[0].weight.lr_mult = 0.9 / step, step - 1, step + 1
        backward(net, floats(4, 3))
        trainer.step(step)
    assert len(compiled) == 4


def test_freezing_in_turns_compiles_each_set_once(compiled):
    net = model()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    train(net, trainer, [0])
    for turn in range(6):
        frozen, thawed = net[turn % 2], net[1 - turn % 2]
        frozen.setattr("grad_req", "null")
        thawed.setattr("grad_req", "write")
        before = value(frozen.bias), value(thawed.bias)
        train(net, trainer, [turn])
        close(frozen.bias, before[0], 0)
        close(thawed.bias, before[1] - 0.025 * value(thawed.bias.grad()))
    assert len(compiled) == 4 + 2 + 2


def test_a_stale_gradient_is_refused_before_anything_changes():
    net = model()
    trainer, before = gluon.Trainer(net.collect_params(), "sgd"), weights(net)
    backward(net[0], floats(4, 3))
    with pytest.raises(UserWarning, match=f"{net[1].weight.name}.*ignore_stale_grad"):
        trainer.step(1)
    close(weights(net), before, 0)


def test_parameters_that_skip_steps_keep_their_own_counts():
    def run(shared):
        net = model()
        groups = [net] if shared else list(net)
        trainers = [gluon.Trainer(x.collect_params(), "adam", {"learning_rate": 0.1}) for x in groups]
        for step, used in enumerate([net, net[0], net[0], net[0], net, net]):
            backward(used, floats(4, 3, seed=step))
            for trainer in trainers:
                trainer.step(4, ignore_stale_grad=True)
        return weights(net)

    close(run(True), run(False))


def test_a_trainer_follows_deferred_rebound_and_moved_parameters():
    net = ready(nn.Dense(1, use_bias=False), {})
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1, "momentum": 1e-9})
    changes = lambda: None, lambda: net.initialize(force_reinit=True), lambda: net.reset_ctx(mx.cpu(1))
    for change in (*changes, lambda: net.cast("float64")):
        change()
        backward(net, nd.ones((1, 2), net.weight.list_ctx()[0], net.weight.dtype))
        before = value(net.weight)
        trainer.step(1)
        close(net.weight, before - 1)


@pytest.mark.parametrize("in_two_calls", [False, True])
def test_two_devices_train_as_one_does(in_two_calls):
    single, devices = model(), [mx.cpu(0), mx.cpu(1)]
    expected = train(single, gluon.Trainer(single.collect_params(), "adam"), range(3))
    net = model(ctx=devices)
    trainer = gluon.Trainer(net.collect_params(), "adam")
    for seed in range(3):
        for part in gluon.utils.split_and_load(floats(4, 3, seed=seed), devices):
            backward(net, part)
        if in_two_calls:
            trainer.allreduce_grads()
            trainer.update(4)
        else:
            trainer.step(4)
    close(weights(net), expected)


class Halving(mx.optimizer.Optimizer):
    def create_state(self, index, weight):
        return {"calls": nd.zeros(1)}

    def update(self, index, weight, grad, state):
        self._update_count(index)
        state["calls"] += 1
        weight[:] = weight - self._get_lr(index) * grad * self.rescale_grad / state["calls"].astype(
            weight.dtype
        )


@pytest.mark.parametrize("kind", [Halving, mx.optimizer.SGD])
def test_multi_precision_keeps_steps_too_small_for_float16(kind):
    parameter = gluon.Parameter("w", shape=1, dtype="float16")
    parameter.initialize("ones")
    trainer = gluon.Trainer([parameter], kind(learning_rate=2e-4, multi_precision=True))
    for _ in range(20):
        backward(lambda: parameter.data() * 1)
        with autograd.record():
            trainer.step(1)
    divisors = np.arange(1, 21) if kind is Halving else np.ones(20)
    close(parameter, np.float16([1 - (2e-4 / divisors).sum()]), 0)


def test_a_subclass_that_changes_the_rate_is_obeyed():
    class Still(mx.optimizer.SGD):
        def _get_lr(self, index):
            return 0.0

    net = model()
    before = weights(net)
    close(train(net, gluon.Trainer(net.collect_params(), Still()), [0]), before, 0)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("kind", [mx.optimizer.Adam, mx.optimizer.Nadam, mx.optimizer.SGD, Halving])
def test_saved_states_resume_a_run_bit_for_bit(kind, dtype, tmp_path):
    def start():
        net, schedule = model(), mx.lr_scheduler.FactorScheduler(2, 0.5)
        net.cast(dtype)
        optimizer = kind(learning_rate=0.1, lr_scheduler=schedule, multi_precision=True, rescale_grad=2)
        return net, gluon.Trainer(net.collect_params(), optimizer)

    net, trainer = start()
    train(net, trainer, range(3), dtype)
    net.save_parameters(tmp_path / "weights")
    trainer.save_states(tmp_path / "states")
    expected = train(net, trainer, range(3, 6), dtype)
    for other, resumed in start(), (net, trainer):
        other.load_parameters(tmp_path / "weights")
        resumed.load_states(tmp_path / "states")
        close(train(other, resumed, range(3, 6), dtype), expected, 0)


def test_a_pickled_model_and_trainer_go_on_as_the_originals_do():
    net = model()
    trainer = gluon.Trainer(net.collect_params(), "adam")
    train(net, trainer, [0])
    twins = pickle.loads(pickle.dumps((net, trainer)))
    close(train(*twins, [1, 2]), train(net, trainer, [1, 2]), 0)


def test_states_that_do_not_fit_are_refused(tmp_path):
    net, path = model(), tmp_path / "states"
    trainer = gluon.Trainer(net.collect_params(), "adam")
    train(net, trainer, [0])
    trainer.save_states(path)
    with pytest.raises(ValueError, match="SGD.*Adam"):
        gluon.Trainer(net.collect_params(), "sgd").load_states(path)
    with pytest.raises(ValueError, match="2 parameters.*4"):
        gluon.Trainer(net[0].collect_params(), "adam").load_states(path)
    with pytest.raises(ValueError, match=net[1].bias.name):
        gluon.Trainer(list(net.collect_params().values())[::-1], "adam").load_states(path)
    for data, message in (path.read_bytes()[:-30], "cannot load"), (pickle.dumps({}), "pickle, as MXNet"):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=message):
            trainer.load_states(path)


def test_a_trainer_refuses_what_it_cannot_use():
    net = model()
    with pytest.raises(ValueError, match="collect_params"):
        gluon.Trainer(net, "sgd")
    with pytest.raises(ValueError, match="adam.*'adan'"):
        gluon.Trainer(net.collect_params(), "adan")
    with pytest.raises(NotImplementedError, match="dist_async"):
        gluon.Trainer(net.collect_params(), "sgd", kvstore="dist_async")


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_parameter_with_multipliers_of_zero_keeps_its_infinities(optimizer):
    mask, bias = gluon.Parameter("mask", shape=2, lr_mult=0, wd_mult=0), gluon.Parameter("bias", shape=2)
    for parameter, values in (mask, [0, -np.inf]), (bias, [0, 0]):
        parameter.initialize(mx.init.Constant(nd.array(values)))
    trainer = gluon.Trainer([mask, bias], optimizer)
    for _ in range(2):
        with autograd.record():
            y = mask.data().softmax() + bias.data()
        y.backward()
        trainer.step(1)
    assert mask.data().tolist() == [0, -np.inf] and bias.data().max() < 0


def test_the_schedule_moves_on_while_multipliers_of_zero_hold_every_parameter(tmp_path):
    weight = gluon.Parameter("weight", shape=1, init="zeros", lr_mult=0, wd_mult=0)
    weight.initialize()
    for step in range(1, 6):
        trainer = gluon.Trainer(
            [weight],
            "sgd",
            {"lr_scheduler": mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=1), "learning_rate": 1},
        )
        if step > 1:
            trainer.load_states(tmp_path / "states")
        weight.lr_mult = int(step > 3)
        with autograd.record():
            y = -weight.data()
        y.backward()
        trainer.step(1)
        trainer.save_states(tmp_path / "states")
        assert trainer.optimizer.num_update == step
    assert weight.data().tolist() == [1 / 8 + 1 / 16]


def test_the_first_step_traces_the_rule_once_for_all_parameters_of_a_kind():
    traced = []

    class Counted(mx.optimizer.Adam):
        @staticmethod
        def _rule(*args):
            traced.append(args)
            return mx.optimizer.Adam._rule(*args)

    parameters = [gluon.Parameter(f"w{n}", shape=(n, n + 1), init="ones", lr_mult=n) for n in range(2, 30)]
    for parameter in parameters:
        parameter.initialize()
    with autograd.record():
        loss = sum(x.data().sum() for x in parameters)
    loss.backward()
    gluon.Trainer(parameters, Counted(0.01)).step(1)
    assert len(traced) == 1
    for x in parameters:
        assert abs(x.data().asnumpy() - (1 - 0.01 * x.lr_mult)).max() < 1e-5
