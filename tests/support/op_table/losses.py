import numpy

from .case import Case, floats, integers, positive
from .recorded import recorded


def classes(*shape):
    return integers(*shape, high=3, dtype="float32")


def head(op, data, label, **attrs):
    return recorded(op, [data, label], attrs, gradient=True, wrt=[0])


def _cross_entropy(x, label):
    logs = x - numpy.log(numpy.exp(x).sum(1, keepdims=True))
    return numpy.where(label[:, None] == -100, 0, -numpy.take_along_axis(logs, label[:, None] % 4, 1))


CASES = [
    Case(
        "sparse_cross_entropy",
        [floats(2, 4, 3), numpy.array([[0, -100, 3], [2, 1, -100]], "int32")],
        {"axis": 1, "ignore_label": -100},
        _cross_entropy,
    ),
    Case("sparse_cross_entropy", [floats(3, 4), numpy.array([0, 3, 1], "int32")], {}, _cross_entropy),
    head("SoftmaxOutput", floats(4, 3), classes(4), smooth_alpha=0.2, normalization="batch"),
    head("SoftmaxOutput", floats(2, 3), positive(2, 3) / 4, grad_scale=2.0),
    head("SoftmaxOutput", floats(2, 3, 2), classes(2, 2), multi_output=True),
    Case(
        "SoftmaxOutput",
        [numpy.zeros((1, 2), "float32"), numpy.float32([1])],
        dict(out_grad=True),
        lambda x, label: x + 0.5,
        wrt=[0],
        gradient=lambda heads, x, label: [heads[0] * [0.5, -0.5]],
    ),
    head(
        "SoftmaxOutput",
        floats(2, 3, 3),
        classes(2, 3),
        multi_output=True,
        use_ignore=True,
        ignore_label=1,
        normalization="valid",
    ),
    head("SoftmaxOutput", floats(2, 2, 3), classes(2, 2), preserve_shape=True, normalization="batch"),
    head("LinearRegressionOutput", floats(3, 1), positive(3), grad_scale=0.5),
    head("MAERegressionOutput", floats(2, 3), floats(2, 3, seed=1)),
    head("LogisticRegressionOutput", floats(2, 3), positive(2, 3) / 2),
    head("SVMOutput", floats(3, 3) * 2, classes(3), margin=0.8),
    head("SVMOutput", floats(3, 3) * 2, classes(3), use_linear=True, regularization_coefficient=0.5),
    *(
        recorded("MakeLoss", [floats(2, 3)], dict(normalization=kind, grad_scale=2.0), gradient=True)
        for kind in ("null", "batch", "valid")
    ),
    recorded("softmax_cross_entropy", [floats(4, 3), classes(4)], wrt=[0]),
    recorded("CTCLoss", [floats(4, 3, 3), numpy.float32([[1, 2, 0], [2, 2, 2], [0, 0, 0]])], wrt=[0]),
    recorded(
        "CTCLoss",
        [floats(4, 2, 3), numpy.float32([[0, 0], [1, 0]]), numpy.float32([4, 2]), numpy.float32([2, 1])],
        dict(use_data_lengths=True, use_label_lengths=True, blank_label="last"),
        wrt=[0],
    ),
]
