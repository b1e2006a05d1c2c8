import io

import numpy
import pytest

import mxgluon as mx
from mxgluon import gluon
from mxgluon.gluon.contrib import estimator as events

X = numpy.random.default_rng(0).normal(size=(25, 4)).astype("float32")
DATA = gluon.data.DataLoader(gluon.data.ArrayDataset(X, X[:, :3].argmax(1).astype("float32")), 8)


def made(rate=0.1, context=None):
    net = gluon.nn.Dense(3)
    net.initialize("zeros", ctx=context)
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": rate})
    return events.Estimator(net, gluon.loss.SoftmaxCrossEntropyLoss(), trainer=trainer)


def weight(estimator):
    return estimator.net.weight.list_data()[-1].asnumpy()


def test_fit_learns_validates_and_logs(capsys):
    estimator = made()
    estimator.fit(DATA, DATA, epochs=6)
    name, accuracy = estimator.val_metrics[0].get()
    assert name == "validation accuracy" and accuracy > 0.8
    assert capsys.readouterr().out.count("validation softmaxcrossentropyloss") == 6


def test_two_devices_train_like_one_even_on_a_batch_of_one():
    one, two = made(), made(context=[mx.cpu(0), mx.cpu(1)])
    for estimator in one, two:
        estimator.fit(DATA, epochs=2)
    numpy.testing.assert_allclose(weight(two), weight(one), atol=1e-4)


def test_handlers_run_by_priority_until_the_batches_are_spent():
    class Counter(events.BatchEnd):
        def __init__(self, priority):
            self.priority, self.seen = priority, []

        def batch_end(self, estimator, **details):
            self.seen.append(estimator.trainer.optimizer.num_update)

    before, after = Counter(-3000), Counter(0)
    made().fit(DATA, batches=6, event_handlers=[after, before])
    assert (before.seen, after.seen) == ([0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 6])


def test_training_resumes_from_the_last_checkpoint_bit_for_bit(tmp_path):
    for epochs in 2, 4:
        resumed = made()
        options = dict(monitor=resumed.train_metrics[1], save_best=True, max_checkpoints=1)
        handler = events.CheckpointHandler(tmp_path, resume_from_checkpoint=True, **options)
        resumed.fit(DATA, epochs=epochs, event_handlers=handler)
    whole = made()
    whole.fit(DATA, epochs=4)
    numpy.testing.assert_array_equal(weight(resumed), weight(whole))
    assert {x.stem for x in tmp_path.iterdir()} == {"model-best", "model-epoch3batch16", "model-symbol"}
    with pytest.raises(ValueError, match="max_epoch=4"):
        resumed.fit(DATA, epochs=4, event_handlers=handler)


@pytest.mark.parametrize("epoch_period", [None, 1])
def test_a_budget_of_batches_counts_those_before_the_checkpoint(tmp_path, epoch_period):
    for batches in 2, 7:
        estimator = made()
        options = dict(batch_period=1, epoch_period=epoch_period, resume_from_checkpoint=True)
        estimator.fit(DATA, batches=batches, event_handlers=events.CheckpointHandler(tmp_path, **options))
    assert estimator.trainer.optimizer.num_update == 7


@pytest.mark.parametrize("rate, epochs_run", [(0, 3), (0.1, 5)])
def test_early_stopping_waits_for_its_patience(rate, epochs_run):
    estimator = made(rate)
    stopper = events.EarlyStoppingHandler(estimator.val_metrics[1], patience=2)
    estimator.fit(DATA, DATA, epochs=5, event_handlers=stopper)
    assert stopper.current_epoch == epochs_run


def test_a_progress_bar_takes_the_place_of_the_log(capsys):
    shown = io.StringIO()
    made().fit(DATA, DATA, epochs=2, event_handlers=events.ProgressBarHandler(file=shown))
    last = shown.getvalue().split("\r")[-1]
    assert "Epoch 1" in last and "4/4" in last and "validation accuracy" in last
    assert not capsys.readouterr().out


def test_what_could_never_end_or_never_change_is_refused():
    with pytest.raises(ValueError, match="either epochs or batches"):
        made().fit(DATA)
    with pytest.raises(ValueError, match="empty"):
        made().fit(gluon.data.DataLoader([], 1), batches=1)
    with pytest.raises(ValueError, match="nothing updates"):
        made().fit(DATA, epochs=1, event_handlers=events.EarlyStoppingHandler(mx.metric.Loss()))


@pytest.mark.parametrize("order", ["shuffled", "sharded", "workers"])
@pytest.mark.parametrize(
    ("first", "periods"), [(4, (1, None)), (6, (1, None)), (7, (None, 2)), (4, (None, 2))]
)
def test_a_resumed_run_goes_on_with_the_same_batches_and_masks(tmp_path, order, first, periods):
    def run(seed, batches, folder):
        mx.random.seed(seed)
        numpy.random.seed(seed)
        net = gluon.nn.HybridSequential()
        net.add(gluon.nn.Dropout(0.5), gluon.nn.Dense(3))
        net.initialize()
        options = {"sampler": gluon.data.ShardSampler(25)} if order == "sharded" else {"shuffle": True}
        noisy = DATA._dataset.transform_first(lambda x: x + numpy.float32(numpy.random.rand()))
        data = gluon.data.DataLoader(noisy, 8, num_workers=int(order == "workers"), **options)
        handler = events.CheckpointHandler(
            tmp_path / folder, epoch_period=periods[0], batch_period=periods[1], resume_from_checkpoint=True
        )
        trainer = gluon.Trainer(net.collect_params(), "adam")
        fitter = events.Estimator(net, gluon.loss.SoftmaxCrossEntropyLoss(), trainer=trainer)
        fitter.fit(data, batches=batches, event_handlers=handler)
        return net[1].weight.data().tolist()

    run(0, first, "broken")
    assert run(1, 10, "broken") == run(0, 10, "whole")


def test_a_checkpoint_without_its_progress_counts_its_epoch_as_done(tmp_path):
    def handler():
        return events.CheckpointHandler(tmp_path, resume_from_checkpoint=True)

    made().fit(DATA, batches=2, event_handlers=handler())
    (tmp_path / "model-epoch0batch2.progress").unlink()
    (resumed := made()).fit(DATA, epochs=2, event_handlers=handler())
    assert resumed.trainer.optimizer.num_update == 2 + 4
