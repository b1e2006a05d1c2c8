"""Saved states bring back the schedule, whatever it is made of, and states must fit their weights."""

import collections
import dataclasses
import enum
import functools
import itertools
import json
import logging
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, nd
from mxgluon.lr_scheduler import (
    CosineScheduler,
    FactorScheduler,
    LRScheduler,
    MultiFactorScheduler,
    PolyScheduler,
)

RELEASE = Path(__file__).parents[1] / "released" / "0.1.0"


class Decay(LRScheduler):
    """It has a state, as MXNet's own schedules do."""

    def __init__(self, factor=0.9):
        super().__init__(np.float32(0.1))
        self.factor, self.seen = factor, {0}

    def __call__(self, num_update):
        if num_update not in self.seen:
            self.seen.add(num_update)
            self.base_lr *= self.factor
        return float(self.base_lr)


class Chain(LRScheduler):
    def __init__(self, *parts):
        super().__init__()
        self.parts = {"all": list(parts)}

    def __call__(self, num_update):
        return sum(part(num_update) for part in self.parts["all"])


@dataclasses.dataclass(slots=True)
class Tally:
    total: float = 0


class Plain:
    """No `LRScheduler`, and it holds much that is no data."""

    def __init__(self):
        self.inner, self.log, self.me, self.curve = Decay(), logging.getLogger(), self, lambda x: x / 2
        self.tally, self.recent = Tally(), collections.deque(maxlen=2)
        self.counts, self.noise = collections.defaultdict(int), (random.Random(0), np.random.default_rng(0))

    def __call__(self, num_update):
        self.counts[num_update] += 1
        self.tally.total += self.inner(num_update)
        self.recent.append(self.tally.total * self.noise[0].random() * self.noise[1].random())
        return self.curve(sum(self.recent)) / len(self.counts)


def closure():
    inner, calls, rate = Decay(), [0], 1

    def schedule(num_update):
        nonlocal rate
        calls[0] += 1
        rate *= 0.9
        schedule.boost += 1
        return inner(num_update) * rate * schedule.boost**2 / calls[0]

    schedule.boost = 0
    return schedule


ALL_DATA = {
    "factor": lambda: FactorScheduler(2, 0.5, warmup_steps=2),
    "multi": lambda: MultiFactorScheduler([2, 5], 0.5),
    "poly": lambda: PolyScheduler(9, pwr=3),
    "cosine": lambda: CosineScheduler(9, final_lr=1e-4),
    "own": Decay,
    "wrapped": lambda: Chain(Decay(0.5), Chain(CosineScheduler(9), Decay())),
}
WITH_CODE = {
    "plain": Plain,
    "closure": closure,
    "partial": lambda: functools.partial(lambda inner, n: inner(n), Decay()),
    "method": lambda: Decay().__call__,
    "wrapped closure": lambda: Chain(closure()),
}


def trainer_with(schedule):
    weight = gluon.Parameter("weight", shape=1, init="zeros")
    weight.initialize()
    return gluon.Trainer([weight], "sgd", {"lr_scheduler": schedule, "momentum": 0.5})


def moves(trainer, steps=4):
    (weight,), found = trainer._params, []
    for _ in range(steps):
        weight.set_data([1])
        with autograd.record():
            loss = weight.data() * 2
        loss.backward()
        trainer.step(1)
        found.append(weight.data().asscalar())
    return found


def saved(make, path):
    moves(trainer := trainer_with(make()))
    trainer.save_states(path)
    return moves(trainer)


@pytest.mark.parametrize("kind", ALL_DATA | WITH_CODE)
def test_the_programs_own_schedule_takes_the_saved_state(kind, tmp_path):
    make = (ALL_DATA | WITH_CODE)[kind]
    expected = saved(make, tmp_path / "states")
    (resumed := trainer_with(own := make())).load_states(tmp_path / "states")
    assert moves(resumed) == expected and resumed.optimizer.lr_scheduler is own


@pytest.mark.parametrize("own", [lambda: None, lambda: PolyScheduler(3), lambda: Chain(Decay(0.1))])
@pytest.mark.parametrize("kind", ALL_DATA)
def test_a_schedule_that_is_all_data_comes_from_the_file(kind, own, tmp_path):
    expected = saved(ALL_DATA[kind], tmp_path / "states")
    (resumed := trainer_with(own())).load_states(tmp_path / "states")
    assert moves(resumed) == expected


@pytest.mark.parametrize("own", [lambda: None, Decay, lambda: Chain(Decay())])
@pytest.mark.parametrize("kind", WITH_CODE)
def test_a_schedule_with_code_in_it_must_be_given(kind, own, tmp_path):
    saved(WITH_CODE[kind], tmp_path / "states")
    with pytest.raises(ValueError, match="the saved lr_scheduler.*schedule that the saved run had"):
        (resumed := trainer_with(own())).load_states(tmp_path / "states")
    assert moves(resumed) == moves(trainer_with(own()))


def test_what_cannot_come_back_is_refused(tmp_path):
    class Counting(LRScheduler):
        def __call__(self, num_update):
            return 1 / next(vars(self).setdefault("count", itertools.count(1)))

    for make, message in (Counting, "lr_scheduler.count is an iterator"), (lambda: None, "they have none"):
        saved(make, tmp_path / "states")
        with pytest.raises(ValueError, match=message):
            trainer_with(Counting()).load_states(tmp_path / "states")


def test_an_optimizer_inside_another_keeps_its_counts(tmp_path):
    class Wrapper(mx.optimizer.Optimizer):
        def __init__(self):
            super().__init__()
            self.inner = mx.optimizer.Adam(lr_scheduler=Decay())
            self.create_state, self.update = self.inner.create_state, self.inner.update

    first, resumed = (gluon.Trainer(trainer_with(None)._params, Wrapper()) for _ in range(2))
    moves(first)
    first.save_states(tmp_path / "states")
    resumed.load_states(tmp_path / "states")
    assert moves(resumed) == moves(first)


def test_the_schedule_in_a_file_of_version_1_is_made_anew():
    updater = mx.optimizer.get_updater(optimizer := mx.optimizer.SGD())
    updater.set_states((RELEASE / "sgd.states").read_bytes())
    assert vars(optimizer.lr_scheduler) == vars(FactorScheduler(2, 0.5))
    assert (optimizer.num_update, optimizer.learning_rate, optimizer.momentum) == (3, 0.005, 0.9)


def test_states_without_the_optimizer_still_have_its_counts():
    first, resumed = (mx.optimizer.get_updater(mx.optimizer.Adam(lr)) for lr in (0.1, 0.5))
    first(0, nd.ones(1), nd.ones(1))
    resumed.set_states(first.get_states())
    assert (resumed.optimizer.num_update, resumed.optimizer.learning_rate) == (1, 0.5)


STATES = {
    "sgd_mom": 1,
    "nag_mom": 1,
    "signum": 1,
    "rmsprop": 1,
    "adam": 2,
    "ftrl": 2,
    "ftml": 3,
    "rmspropalex": 3,
}
STATES |= {"mp_sgd": 1, "mp_sgd_mom": 2}


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("shape", [(3, 2), (2, 1, 2), (1, 1)])
@pytest.mark.parametrize("name", STATES)
def test_an_update_refuses_a_state_of_another_shape(name, shape, stype):
    weight, grad = nd.ones((1, 2)), nd.ones((1, 2)).tostype(stype)
    for wrong in range(STATES[name]):
        states = [nd.ones(shape if i == wrong else (1, 2)) for i in range(STATES[name])]
        with pytest.raises(mx.MXNetError, match="shape"):
            getattr(nd, f"{name}_update")(weight, grad, *states, lr=0.1)
        assert all(x.min() == x.max() == 1 for x in states)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("shape", [(3, 2), (1, 1)])
def test_an_optimizer_refuses_a_state_of_another_shape(shape, stype):
    weight = nd.ones((1, 2))
    with pytest.raises(mx.MXNetError, match="is not for a weight of shape"):
        mx.optimizer.SGD(momentum=0.9).update(0, weight, nd.ones((1, 2)).tostype(stype), nd.ones(shape))
    assert weight.tolist() == [[1, 1]]


@pytest.mark.parametrize("kind", [enum.Enum, enum.IntEnum])
def test_a_schedule_may_keep_its_state_in_and_under_the_members_of_an_enum(kind, tmp_path):
    phases = kind("Phase", "WARM COLD")

    class Phased(LRScheduler):
        def __init__(self):
            super().__init__()
            self.phase, self.rates, self.cache = phases.WARM, {phases.WARM: 1, phases.COLD: 0.5}, {}

        def __call__(self, num_update):
            if num_update == 2:
                self.phase, self.rates[phases.COLD] = phases.COLD, 0.25
            return self.rates[self.phase] * self.cache.setdefault(mx.cpu(), 2)

    expected = saved(Phased, tmp_path / "states")
    (resumed := trainer_with(own := Phased())).load_states(tmp_path / "states")
    assert own.phase is phases.COLD and resumed.learning_rate == 0.5 and moves(resumed) == expected


def test_an_archive_of_another_format_is_not_blamed_on_its_version(tmp_path):
    with zipfile.ZipFile(tmp_path / "states", "w") as archive:
        archive.writestr("state.json", json.dumps({"format": "notes", "version": 1}))
    with pytest.raises(ValueError, match="it says that it holds 'notes'"):
        trainer_with(None).load_states(tmp_path / "states")
