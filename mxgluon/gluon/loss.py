"""Losses. Unless one says otherwise, it gives one value for each sample: the mean over every other axis.

`weight` scales a loss, and `batch_axis` is the axis of the samples. The optional last input, `sample_weight`,
must broadcast to the loss before that mean is taken.
"""

from __future__ import annotations

import math
from typing import Any

from .._core.engine.array import Array
from .._core.ops.arguments import choice
from .block import HybridBlock

__all__ = [
    "CTCLoss",
    "CosineEmbeddingLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "L2Loss",
    "LogisticLoss",
    "Loss",
    "PoissonNLLLoss",
    "SDMLLoss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
    "SquaredHingeLoss",
    "TripletLoss",
]


def _apply_weighting(F: Any, loss: Any, weight: float | None = None, sample_weight: Any = None) -> Any:
    if sample_weight is not None:
        loss = F.broadcast_mul(loss, sample_weight)
    return loss if weight is None else loss * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    return F.reshape_like(x, y)


def _errors(F: Any, pred: Any, label: Any) -> Any:
    # An eager `reshape_like` copies, and a difference keeps neither operand for its gradient.
    fits = isinstance(pred, Array) and isinstance(label, Array) and pred.shape == label.shape
    return pred - (label if fits else F.reshape_like(label, pred))


def _softplus(F: Any, x: Any) -> Any:
    return F.Activation(x, act_type="softrelu")


class Loss(HybridBlock):
    """The base class of losses. A subclass defines `forward`, as any hybrid block does.

    Most losses give one value for each sample: the mean over all axes but `batch_axis`. `backward` sums those
    values, and `Trainer.step(batch_size)` then divides by their number. The optional input `sample_weight`
    multiplies the loss before that mean, and must broadcast to it.

    Args:
        weight: A number that scales the loss.
        batch_axis: The axis of the samples.
        **kwargs: `prefix` and `params`, as for `Block`.
    """

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_axis={self._batch_axis}, w={self._weight})"

    def _per_sample(self, F: Any, loss: Any, sample_weight: Any) -> Any:
        return F.mean(
            _apply_weighting(F, loss, self._weight, sample_weight), axis=self._batch_axis, exclude=True
        )


class _Pointwise(Loss):
    """A function of each prediction and its label. The labels may have any shape with as many elements."""

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._per_sample(F, self._loss(F, pred, _reshape_like(F, label, pred)), sample_weight)

    def _loss(self, F: Any, pred: Any, label: Any) -> Any:
        raise NotImplementedError


class L2Loss(Loss):
    """Half the squared error: `0.5 * (pred - label)**2`.

    Args:
        weight: A number that scales the loss.
        batch_axis: The axis of the samples.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        Call it as `(pred, label, sample_weight=None)`. `label` has as many elements as `pred`. The result is
        (N,), the mean of each sample.

    Example:
        >>> gluon.loss.L2Loss()(np.array([[1.0, 3.0], [0.0, 0.0]]), np.zeros((2, 2))).tolist()
        [2.5, 0.0]
    """

    def __init__(self, weight: float | None = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        squares = _apply_weighting(F, F.square(_errors(F, pred, label)), None, sample_weight)
        # The means are scaled, since they are fewer than the squares.
        scale = 0.5 if self._weight is None else 0.5 * self._weight
        return F.mean(squares, axis=self._batch_axis, exclude=True) * scale


class L1Loss(_Pointwise):
    """The absolute error: `abs(pred - label)`.

    Args:
        weight: A number that scales the loss.
        batch_axis: The axis of the samples.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        Call it as `(pred, label, sample_weight=None)`. `label` has as many elements as `pred`. The result is
        (N,), the mean of each sample.
    """

    def _loss(self, F: Any, pred: Any, label: Any) -> Any:
        return F.abs(pred - label)


class HuberLoss(Loss):
    """A loss that is quadratic for small errors and linear for large ones.

    With `e = abs(pred - label)`, it is `e**2 / (2 * rho)` up to `rho`, and `e - rho / 2` beyond.

    Args:
        rho: The error at which the loss becomes linear.
        weight: A number that scales the loss.
        batch_axis: The axis of the samples.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        Call it as `(pred, label, sample_weight=None)`. `label` has as many elements as `pred`. The result is
        (N,), the mean of each sample.
    """

    def __init__(
        self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._rho = rho

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._per_sample(
            F, F.smooth_l1(_errors(F, pred, label), scalar=self._rho**-0.5), sample_weight
        )


class HingeLoss(_Pointwise):
    """Computes `max(0, margin - pred * label)`, for labels of -1 and 1.

    Args:
        margin: How far on the right side of zero a prediction must be to have no loss.
        weight: A number that scales the loss.
        batch_axis: The axis of the samples.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        Call it as `(pred, label, sample_weight=None)`. `label` has as many elements as `pred`. The result is
        (N,), the mean of each sample.
    """

    def __init__(
        self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def _loss(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * label)


class SquaredHingeLoss(HingeLoss):
    """Computes `max(0, margin - pred * label) ** 2`, for labels of -1 and 1.

    Args:
        margin: How far on the right side of zero a prediction must be to have no loss.
        weight: A number that scales the loss.
        batch_axis: The axis of the samples.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        Call it as `(pred, label, sample_weight=None)`. `label` has as many elements as `pred`. The result is
        (N,), the mean of each sample.
    """

    def _loss(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(super()._loss(F, pred, label))


class LogisticLoss(_Pointwise):
    """The loss of logistic regression: `log(1 + exp(-pred * label))`.

    Args:
        weight: A number that scales the loss.
        batch_axis: The axis of the samples.
        label_format: "signed" for labels of -1 and 1, or "binary" for 0 and 1.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        Call it as `(pred, label, sample_weight=None)`. `label` has as many elements as `pred`. The result is
        (N,), the mean of each sample.
    """

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed", **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._label_format = choice("label_format", label_format, ("signed", "binary"))

    def _loss(self, F: Any, pred: Any, label: Any) -> Any:
        return _softplus(F, pred) - pred * ((label + 1) * 0.5 if self._label_format == "signed" else label)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """The cross-entropy of yes-or-no labels: `-label * log(p) - (1 - label) * log(1 - p)`.

    Args:
        from_sigmoid: If False, `pred` holds logits and `p = sigmoid(pred)`, which is the more accurate way.
            If True, `pred` is `p`.
        weight: A number that scales the loss.
        batch_axis: The axis of the samples.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        Call it as `(pred, label, sample_weight=None, pos_weight=None)`. `label` has as many elements as
        `pred`. `pos_weight` scales the first term, and broadcasts to `pred`. The result is (N,), the mean of
        each sample.
    """

    def __init__(
        self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(
        self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None
    ) -> Any:
        label = _reshape_like(F, label, pred)
        if self._from_sigmoid:
            if_yes, if_no = -F.log(pred + 1e-12), -F.log(1 - pred + 1e-12)
        else:
            if_yes, if_no = _softplus(F, -pred), _softplus(F, pred)
        loss = _apply_weighting(F, if_yes * label, None, pos_weight) + if_no * (1 - label)
        return self._per_sample(F, loss, sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """The cross-entropy between the softmax of the scores and the labels.

    A label outside the classes is clipped to the first or the last class.

    Args:
        axis: The axis of the classes.
        sparse_label: If True, a label is the index of a class. If False, it is a distribution over the
            classes.
        from_logits: Whether the scores are log-probabilities already, so that no softmax is taken.
        weight: A number that scales the loss.
        batch_axis: The axis of the samples.
        ignore_label: An index that gives no loss and no gradient, such as that of padding. A sample's loss is
            then the mean over its other labels, or 0 if it has none.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        Call it as `(pred, label, sample_weight=None)`. `pred` is (N, ..., classes). `label` is (N, ...), or
        has the shape of `pred` without `sparse_label`. The result is (N,), the mean of each sample.

    Example:
        >>> loss = gluon.loss.SoftmaxCrossEntropyLoss()
        >>> [round(x, 3) for x in loss(np.array([[0.0, 0.0], [9.0, 0.0]]), np.array([1, 0])).tolist()]
        [0.693, 0.0]
    """

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        *,
        ignore_label: int | None = None,
        **kwargs: Any,
    ) -> None:
        if ignore_label is not None and not sparse_label:
            raise ValueError("ignore_label needs labels that are indices, but sparse_label is False")
        super().__init__(weight, batch_axis, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits
        self._ignore_label = ignore_label

    def _without_ignored(self, F: Any, pred: Any, label: Any, sample_weight: Any) -> Any:
        counts = F.cast(label != self._ignore_label, "float32")
        if self._from_logits:
            picked = F.pick(pred, label, axis=self._axis, keepdims=True)
            loss = F.where(F.reshape_like(counts, picked), -picked, F.zeros_like(picked))
        else:
            loss = F.sparse_cross_entropy(pred, label, axis=self._axis, ignore_label=self._ignore_label)
        counted = F.where(F.reshape_like(counts, loss), F.ones_like(loss), F.zeros_like(loss))
        weighted = _apply_weighting(F, loss, self._weight, sample_weight)
        total, count = (F.sum(x, axis=self._batch_axis, exclude=True) for x in (weighted, counted))
        return total / F.maximum(count, 1)

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        if self._ignore_label is not None:
            return self._without_ignored(F, pred, label, sample_weight)
        if not self._from_logits:
            pred = F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            likelihood = F.pick(pred, label, axis=self._axis, keepdims=True)
        else:
            likelihood = F.sum(pred * _reshape_like(F, label, pred), axis=self._axis, keepdims=True)
        return self._per_sample(F, -likelihood, sample_weight)


SigmoidBCELoss, SoftmaxCELoss = SigmoidBinaryCrossEntropyLoss, SoftmaxCrossEntropyLoss


class KLDivLoss(Loss):
    """The Kullback-Leibler divergence: the sum of `label * (log(label) - pred)`.

    Args:
        from_logits: If True, `pred` holds log-probabilities. If False, it holds scores, whose `log_softmax`
            is taken.
        axis: The axis of that softmax.
        weight: A number that scales the loss.
        batch_axis: The axis of the samples.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        Call it as `(pred, label, sample_weight=None)`. `label` holds probabilities, in the shape of `pred`.
        The result is (N,), the sum of each sample.
    """

    def __init__(
        self,
        from_logits: bool = True,
        axis: int = -1,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        if not self._from_logits:
            pred = F.log_softmax(pred, axis=self._axis)
        loss = _apply_weighting(F, (F.log(label + 1e-12) - pred) * label, self._weight, sample_weight)
        return F.sum(loss, axis=self._batch_axis, exclude=True)


class CTCLoss(Loss):
    """Connectionist temporal classification: the negative log-probability of a label sequence.

    The loss takes the softmax of the scores itself. The last class is the blank.

    Args:
        layout: The axes of the scores, "NTC" or "TNC": batch (N), time (T) and class (C).
        label_layout: The axes of the labels, "NT" or "TN".
        weight: A number that scales the loss.
        **kwargs: `prefix` and `params`, as for `Block`.

    Inputs:
        pred: The scores, (N, T, C) by default. The result is (N,).
        label: The indices of classes, (N, longest) by default. Pad them with -1, or give `label_lengths`.
        pred_lengths: Optional, (N,). The number of time steps of each sample.
        label_lengths: Optional, (N,). The number of labels of each sample.
        sample_weight: Optional, (N,).
    """

    def __init__(
        self, layout: str = "NTC", label_layout: str = "NT", weight: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(weight, choice("label_layout", label_layout, ("NT", "TN")).find("N"), **kwargs)
        self._layout, self._label_layout = choice("layout", layout, ("NTC", "TNC")), label_layout

    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        loss = F.CTCLoss(
            F.swapaxes(pred, 0, 1) if self._layout == "NTC" else pred,
            F.swapaxes(label, 0, 1) if self._label_layout == "TN" else label,
            data_lengths=pred_lengths,
            label_lengths=label_lengths,
            use_data_lengths=pred_lengths is not None,
            use_label_lengths=label_lengths is not None,
            blank_label="last",
        )
        return _apply_weighting(F, loss, self._weight, sample_weight)


class TripletLoss(Loss):
    """Computes `max(0, sum((pred - positive)**2) - sum((pred - negative)**2) + margin)` for each sample.

    Args:
        margin: By how much the negative's squared distance must exceed the positive's.
        weight: A number that scales the loss.
        batch_axis: The axis of the samples.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        Call it as `(pred, positive, negative, sample_weight=None)`. The three have the same number of
        elements. The result is (N,).
    """

    def __init__(
        self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(
        self, F: Any, pred: Any, positive: Any, negative: Any, sample_weight: Any = None
    ) -> Any:
        near, far = (F.square(pred - _reshape_like(F, other, pred)) for other in (positive, negative))
        loss = F.relu(F.sum(near - far, axis=self._batch_axis, exclude=True) + self._margin)
        return _apply_weighting(F, loss, self._weight, sample_weight)


class PoissonNLLLoss(Loss):
    """The negative log-likelihood of counts under Poisson rates: `rate - target * log(rate)`.

    Args:
        weight: A number that scales the loss.
        from_logits: If True, `pred` is the logarithm of the rate. If False, it is the rate.
        batch_axis: The axis of the samples.
        compute_full: Whether to add Stirling's approximation of `log(target!)`, which has no gradient.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        Call it as `(pred, target, sample_weight=None, epsilon=1e-8)`. `target` has as many elements as
        `pred`, and `epsilon` is added to a rate before its logarithm. The result is one mean over the whole
        batch.
    """

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._compute_full = from_logits, compute_full

    def hybrid_forward(
        self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8
    ) -> Any:
        target = _reshape_like(F, target, pred)
        loss = F.exp(pred) - target * pred if self._from_logits else pred - target * F.log(pred + epsilon)
        if self._compute_full:
            count = F.relu(target - 1) + 1  # Keeps the logarithm finite where the term is not used.
            stirling = count * F.log(count) - count + F.log(count * (2 * math.pi)) * 0.5
            loss = loss + F.where(target > 1, stirling, F.zeros_like(stirling))
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight))


class CosineEmbeddingLoss(Loss):
    """Pulls similar pairs of vectors together and pushes others apart, by the cosine of their angle.

    The loss is `1 - cos` for a label of 1, `max(0, cos - margin)` for -1, and 0 for any other label.

    Args:
        weight: A number that scales the loss.
        batch_axis: The axis of the samples.
        margin: The cosine below which a dissimilar pair has no loss.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        Call it as `(input1, input2, label, sample_weight=None)`, with inputs of (N, features) and labels of
        (N,). The result is (N, 1).
    """

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None) -> Any:
        input1 = _reshape_like(F, input1, input2)
        dot, first, second = (
            F.reshape(F.sum(a * b, axis=-1), shape=(-1, 1))
            for a, b in ((input1, input2), (input1, input1), (input2, input2))
        )
        # A zero vector counts as length 1, since the slope of the root at zero is infinite.
        lengths = [F.sqrt(F.where(x > 0, x, F.ones_like(x))) for x in (first, second)]
        cos = dot / (lengths[0] * lengths[1])
        label = F.reshape(label, shape=(-1, 1))
        unlike = F.where(label == -1, F.relu(cos - self._margin), F.zeros_like(cos))
        loss = F.where(label == 1, 1 - cos, unlike)
        return _apply_weighting(F, loss, self._weight, sample_weight)


class SDMLLoss(Loss):
    """Smoothed deep metric learning: row `i` of one input should be nearest to row `i` of the other.

    The loss is the Kullback-Leibler divergence between smoothed labels and the softmax of the negated squared
    distances.

    Args:
        smoothing_parameter: The probability that the labels spread over all other rows.
        weight: A number that scales the loss.
        batch_axis: The axis of the samples.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        Call it as `(x1, x2)`, both of (N, features). The result is (N,).
    """

    def __init__(
        self, smoothing_parameter: float = 0.3, weight: float | None = 1.0, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self.smoothing_parameter = smoothing_parameter

    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        distances = F.sum(F.square(F.broadcast_sub(F.expand_dims(x1, 1), F.expand_dims(x2, 0))), axis=2)
        rows = F.cumsum(F.ones_like(distances), axis=0)
        right = F.broadcast_equal(rows, F.transpose(rows))
        labels = right * (1 - self.smoothing_parameter) + (1 - right) * self.smoothing_parameter / (
            x1.shape[0] - 1
        )
        divergence = (F.log(labels + 1e-12) - F.log_softmax(-distances, axis=1)) * labels
        return _apply_weighting(F, F.sum(divergence, axis=1), self._weight)
