import json
import math

import numpy
import pytest
from sklearn import metrics as reference

import mxgluon as mx
from mxgluon import gluon, metric

SIZES = 7, 12, 9


def classified(classes):
    rng = numpy.random.default_rng(classes)
    return [(rng.permutation(n) % classes, rng.dirichlet(numpy.ones(classes), n)) for n in SIZES]


def measured():
    rng = numpy.random.default_rng(0)
    return [(rng.random((n, 3)), rng.random((n, 3))) for n in SIZES]


def tagged():
    return [(label.round(), pred) for label, pred in measured()]


def chosen(score, **options):
    return lambda y, p: score(y, p.argmax(1), **options)


def pearson(y, p):
    return numpy.corrcoef(y.ravel(), p.ravel())[0, 1]


def root_mse(y, p):
    return math.sqrt(reference.mean_squared_error(y, p))


def fed(scorer, batches):
    for label, pred in batches:
        scorer.update([mx.nd.array(label)], [mx.nd.array(pred)])
    return scorer


OVER_SAMPLES = [
    (metric, "acc", {}, classified(4), chosen(reference.accuracy_score)),
    (metric, "top_k_acc", {"top_k": 2}, classified(4), reference.top_k_accuracy_score),
    (metric, "f1", {"average": "micro"}, classified(2), chosen(reference.f1_score)),
    (metric, "mcc", {"average": "micro"}, classified(2), chosen(reference.matthews_corrcoef)),
    (metric, "pcc", {}, classified(4), chosen(reference.matthews_corrcoef)),
    (metric, "ce", {}, classified(4), reference.log_loss),
    (metric, "nll_loss", {}, classified(4), reference.log_loss),
    (metric, "perplexity", {}, classified(4), lambda y, p: math.exp(reference.log_loss(y, p))),
    (metric, "pearsonr", {"average": "micro"}, measured(), pearson),
    (metric, "loss", {}, measured(), lambda y, p: p.mean()),
    (gluon.metric, "mae", {}, measured(), reference.mean_absolute_error),
    (gluon.metric, "mse", {}, measured(), reference.mean_squared_error),
    (gluon.metric, "rmse", {}, measured(), root_mse),
    (gluon.metric, "pearsonr", {}, measured(), pearson),
    (gluon.metric, "mcc", {}, classified(2), chosen(reference.matthews_corrcoef)),
    (gluon.metric, "f1", {}, classified(2), chosen(reference.f1_score)),
    (gluon.metric, "fbeta", {"beta": 2}, classified(2), chosen(reference.fbeta_score, beta=2)),
    (
        gluon.metric,
        "f1",
        {"class_type": "multiclass", "average": "macro"},
        classified(4),
        chosen(reference.f1_score, average="macro"),
    ),
    (
        gluon.metric,
        "f1",
        {"class_type": "multilabel", "threshold": 0.3},
        tagged(),
        lambda y, p: reference.f1_score(y, p > 0.3, average="micro"),
    ),
    (gluon.metric, "binaryaccuracy", {}, tagged(), lambda y, p: (y == (p > 0.5)).mean()),
    (gluon.metric, "meanpairwisedistance", {"p": 1}, measured(), lambda y, p: abs(y - p).sum(1).mean()),
    (
        gluon.metric,
        "meancosinesimilarity",
        {},
        measured(),
        lambda y, p: reference.pairwise.cosine_similarity(y, p).diagonal().mean(),
    ),
    (
        gluon.metric,
        "ce",
        {"from_logits": True},
        [(y, numpy.log(p) + 3) for y, p in classified(4)],
        lambda y, p: reference.log_loss(y, numpy.exp(p - 3)),
    ),
]


@pytest.mark.parametrize("module, name, options, batches, expected", OVER_SAMPLES)
def test_a_score_is_that_of_all_samples_and_survives_its_configuration(
    module, name, options, batches, expected
):
    scorer = module.create(json.dumps(module.create(name, **options).get_config()))
    assert math.isnan(scorer.get()[1])
    fed(scorer, batches[:2]).reset_local()
    fed(scorer, batches[2:])
    assert type(scorer.get()[1]) is float
    assert scorer.get()[1] == pytest.approx(expected(*batches[2]), rel=1e-5)
    assert scorer.get_global()[1] == pytest.approx(expected(*map(numpy.concatenate, zip(*batches))), rel=1e-5)


@pytest.mark.parametrize(
    "name, batches, expected",
    [
        ("mae", measured(), reference.mean_absolute_error),
        ("mse", measured(), reference.mean_squared_error),
        ("rmse", measured(), root_mse),
        ("pearsonr", measured(), pearson),
        ("f1", classified(2), chosen(reference.f1_score)),
        ("mcc", classified(2), chosen(reference.matthews_corrcoef)),
    ],
)
def test_the_classic_metrics_average_over_batches(name, batches, expected):
    mean = numpy.mean([expected(*batch) for batch in batches])
    assert fed(metric.create(name), batches).get()[1] == pytest.approx(mean, rel=1e-5)


def test_correlation_keeps_its_digits_far_from_zero():
    scorer = gluon.metric.PearsonCorrelation()
    for label, pred in measured():
        scorer.update(label + 1e8, pred - 1e8)
    assert scorer.get()[1] == pytest.approx(pearson(*map(numpy.concatenate, zip(*measured()))), rel=1e-5)


def test_perplexity_leaves_out_the_ignored_label_along_any_axis():
    scorer = metric.Perplexity(-1, axis=0)
    scorer.update(mx.np.array([0, -1, 1]), mx.np.array([[0.5, 0.1, 0.875], [0.5, 0.9, 0.125]]))
    assert scorer.get() == ("perplexity", pytest.approx(4))


def test_a_composite_takes_names_functions_and_registered_subclasses():
    @metric.register
    class Largest(metric.EvalMetric):
        def __init__(self):
            super().__init__("largest", output_names=["b"])

        def update(self, labels, preds):
            self.sum_metric += preds[0].max().asscalar()
            self.num_inst += 1

    both = metric.create(["largest", metric.np(lambda y, p: (p.sum(), 4))])
    both.metrics[1].output_names = ["a"]
    both.update_dict({"y": mx.nd.ones(2)}, {"a": mx.nd.ones(2), "b": mx.nd.array([3, 5])})
    assert json.dumps(both.get_name_value()) == '[["largest", 5.0], ["custom(<lambda>)", 0.5]]'


@pytest.mark.parametrize(
    "name, label, pred, complaint",
    [
        ("acc", [0, 1, 1], [[0.1, 0.9]] * 2, "one length"),
        ("ce", [0, 2], [[0.1, 0.9]] * 2, "from 0 to 1"),
        ("f1", [0, 1, 2], [[0.1, 0.9]] * 3, "two classes"),
        ("unheard", [], [], "expected one of the metrics"),
    ],
)
def test_what_does_not_fit_is_refused(name, label, pred, complaint):
    with pytest.raises(ValueError, match=complaint):
        metric.create(name).update(mx.nd.array(label), mx.nd.array(pred))


def test_a_function_may_weigh_its_samples_or_score_each_column():
    label, pred = mx.nd.array([[1, 2], [3, 4]]), mx.nd.zeros((2, 2))
    weighted = mx.metric.CustomMetric(lambda y, p: (3, 2.5))
    columns = mx.metric.CustomMetric(lambda y, p: (y - p).mean(0))
    for each in (weighted, columns) * 2:
        each.update([label], [pred])
    assert (weighted.get()[1], columns.get()[1].tolist(), columns.get_global()[1].tolist()) == (
        1.2,
        [2, 3],
        [2, 3],
    )
