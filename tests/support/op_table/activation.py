import numpy

from .case import Case, floats
from .recorded import recorded

MASK = numpy.array([[True, False, True], [True, True, False]])


def softmax(x, mask=True):
    powers = numpy.exp(x) * mask
    return powers / powers.sum(-1, keepdims=True)


def check_random_slopes(y):
    assert -0.334 <= y.min() < -0.3 and -0.15 < y.max() <= -0.125


CASES = [
    *(
        recorded("Activation", [floats(2, 3) * 3], dict(act_type=kind))
        for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign")
    ),
    Case("Activation", [floats(4)], dict(act_type="log_sigmoid"), lambda x: -numpy.log1p(numpy.exp(-x))),
    Case(
        "Activation", [floats(4)], dict(act_type="mish"), lambda x: x * numpy.tanh(numpy.log1p(numpy.exp(x)))
    ),
    *(
        recorded("LeakyReLU", [floats(2, 3) * 3], dict(act_type=kind, slope=0.4))
        for kind in ("leaky", "elu", "selu", "gelu")
    ),
    recorded("LeakyReLU", [floats(2, 3, 3), floats(3)], dict(act_type="prelu")),
    Case("LeakyReLU", [floats(6)], dict(act_type="rrelu"), lambda x: numpy.maximum(x, x * 0.2295)),
    Case(
        "LeakyReLU",
        [-numpy.ones(200, "float32")],
        dict(act_type="rrelu"),
        check=check_random_slopes,
        training=True,
        wrt=[],
    ),
    Case("softmax", [floats(2, 3)], dict(temperature=2.0), lambda x: softmax(x / 2)),
    recorded("softmax", [floats(2, 3, 2), numpy.int32([[1, 3], [0, 2]])], dict(axis=1, use_length=True)),
    Case("log_softmax", [floats(2, 3)], dict(axis=0), lambda x: numpy.log(softmax(x.T)).T),
    Case("softmin", [floats(2, 3)], {}, lambda x: softmax(-x)),
    Case("masked_softmax", [floats(2, 3), MASK], {}, softmax),
    Case("masked_log_softmax", [floats(2, 3), MASK], {}, lambda x, mask: numpy.log(softmax(x, mask)), wrt=[]),
    *(recorded("SoftmaxActivation", [floats(2, 3, 2)], dict(mode=mode)) for mode in ("instance", "channel")),
]
