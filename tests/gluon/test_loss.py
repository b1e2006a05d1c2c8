import numpy as np
import pytest

from mxgluon import autograd, nd
from mxgluon.gluon import loss
from tests.support.gluon_nets import backward, close, every_mode, floats, ready, value


@every_mode
def test_sdml_follows_its_formula_for_every_batch_size(mode):
    block = ready(loss.SDMLLoss(0.3), mode)
    for rows in 3, 5:
        a, b = floats(rows, 2), floats(rows, 2, seed=1)
        likelihood = np.exp(-((value(a)[:, None] - value(b)) ** 2).sum(-1))
        labels = np.where(np.eye(rows), 0.7, 0.3 / (rows - 1))
        close(block(a, b), (labels * np.log(labels * likelihood.sum(1, keepdims=True) / likelihood)).sum(1))


@every_mode
@pytest.mark.parametrize(
    "block, pred, others, expected",
    [
        (loss.SigmoidBCELoss(), [[200, -200]], [[[0, 0]]], [100]),
        (loss.SigmoidBCELoss(from_sigmoid=True), [[1, 0.5]], [[[1, 0]]], [np.log(2) / 2]),
        (loss.SoftmaxCELoss(), [[1000, 0]], [[1]], [1000]),
        (
            loss.PoissonNLLLoss(compute_full=True),
            [[0, 0]],
            [[[0, 2]]],
            [1 + (2 * np.log(2) - 2 + np.log(4 * np.pi) / 2) / 2],
        ),
        (loss.CosineEmbeddingLoss(), [[0, 0]], [[[1, 2]], [1]], [[1]]),
    ],
)
def test_extreme_inputs_give_finite_losses_and_gradients(block, pred, others, expected, mode):
    pred = nd.array(pred)
    pred.attach_grad()
    close(backward(ready(block, mode), pred, *map(nd.array, others)), expected)
    assert np.isfinite(value(pred.grad)).all()


@every_mode
def test_the_cosine_loss_leaves_out_pairs_labelled_neither_way(mode):
    x, y = nd.array([[3, 4]] * 3), nd.array([[4, 3]] * 3)
    close(ready(loss.CosineEmbeddingLoss(), mode)(x, y, nd.array([1, -1, 0])), [[0.04], [0.96], [0]])


@every_mode
@pytest.mark.parametrize("from_logits", [False, True])
def test_ignored_labels_add_no_loss_and_no_gradient(mode, from_logits):
    scores, labels = floats(3, 4, 5), np.array([[0, -100, 4, 2], [1, 1, 3, 0], [-100] * 4])
    block = ready(loss.SoftmaxCELoss(from_logits=from_logits, ignore_label=-100), mode)
    scores.attach_grad()
    got = backward(block, scores, nd.array(labels))
    chances = np.exp(value(scores))
    chances /= 1 if from_logits else chances.sum(-1, keepdims=True)
    hits = (labels[..., None] == np.arange(5)) / np.array([3, 4, 1])[:, None, None]
    close(got, -(hits * np.log(chances)).sum((1, 2)))
    close(scores.grad, -hits + (0 if from_logits else hits.sum(-1, keepdims=True) * chances))


@pytest.mark.parametrize("ignore_label", [None, -1])
def test_cross_entropy_keeps_no_array_of_the_size_of_the_scores(ignore_label):
    scores, block = floats(64, 1000), loss.SoftmaxCELoss(ignore_label=ignore_label)
    scores.attach_grad()
    with autograd.record():
        assert block.memory_plan(scores, nd.zeros(64)).arena_bytes < scores.size
