"""Small Gluon programs that MXNet 1.9.1 also runs, and the results that it gave.

To record them again: ``MXNET_SUBGRAPH_BACKEND=NONE PYTHON_WITH_MXNET tests/support/gluon_cases.py``.
Each case is a function of the library and of whether to hybridize.
"""

import hashlib
import json
import math
import operator
from pathlib import Path

import numpy

RECORDED = Path(__file__).with_name("gluon_cases.json")
CASES = {}


def wave(mx, *shape, phase=0):
    return mx.nd.array(numpy.sin(1.7 * numpy.arange(math.prod(shape)) + 0.3 + phase).reshape(shape))


def arrays_in(tree):
    return [x for item in tree for x in arrays_in(item)] if isinstance(tree, (list, tuple)) else [tree]


def digest(mx, tree):
    """The shape of each array, and two sums that depend on every element and its place."""
    return [
        [list(x.shape), *(float((x.asnumpy() * wave(mx, *x.shape, phase=k).asnumpy()).sum()) for k in (1, 2))]
        for x in arrays_in(tree)
    ]


def trained(mx, block, run, x):
    """The names, results and gradients of a block with known weights."""
    block.initialize()
    run(x)
    parameters = block._collect_params_with_prefix()
    for i, name in enumerate(sorted(parameters)):
        parameters[name].set_data(wave(mx, *parameters[name].shape, phase=i) * 0.4 + name.endswith("_var"))
    x.attach_grad()
    with mx.autograd.record():
        outputs = arrays_in(run(x))
        total = sum((y * wave(mx, *y.shape, phase=7)).sum() for y in outputs)
    total.backward()
    grads = [parameters[name].grad() for name in sorted(parameters) if parameters[name].grad_req != "null"]
    return sorted(block.collect_params().keys()), sorted(parameters), digest(mx, [outputs, x.grad, grads])


def make(mx, path, *args, **options):
    return operator.attrgetter(path)(mx.gluon)(*args, **options)


def add(kind, label, function):
    CASES[f"{kind}/{label}-{sum(key.startswith(f'{kind}/{label}-') for key in CASES)}"] = function


def layer(path, shape, *args, others=(), **options):
    def case(mx, hybridize):
        block = make(mx, path, *args, **options)
        block.hybridize(hybridize)
        rest = [None if x is None else mx.nd.array(x) for x in others]
        return trained(mx, block, lambda x: block(x, *rest), wave(mx, *shape))

    add("block", path, case)


layer("nn.Dense", (2, 3, 2), 4, "tanh")
layer("nn.Dense", (2, 3, 2), 4, use_bias=False, flatten=False)
layer("nn.Conv1D", (2, 4, 7), 6, 3, 2, 1, groups=2, activation="relu")
layer("nn.Conv2D", (2, 3, 6, 5), 4, (3, 2), dilation=(2, 1), use_bias=False)
layer("nn.Conv3D", (1, 2, 4, 4, 3), 3, 2, padding=(1, 0, 1))
layer("nn.Conv1DTranspose", (2, 3, 4), 2, 3, 2, 1, 1)
layer("nn.Conv2DTranspose", (1, 4, 3, 3), 6, 2, 2, groups=2, in_channels=4)
for rank in 1, 2, 3:
    for kind in "Max", "Avg":
        layer(f"nn.{kind}Pool{rank}D", (1, 2, 5, 4, 6)[: 2 + rank], 3, 2, 1)
        layer(f"nn.Global{kind}Pool{rank}D", (1, 2, 5, 4, 6)[: 2 + rank])
    layer(
        f"contrib.nn.PixelShuffle{rank}D", (2, 24, 2, 3, 2)[: 2 + rank], (2, 3, 2)[:rank] if rank > 1 else 2
    )
layer("nn.MaxPool2D", (1, 5, 5, 2), 2, layout="NHWC", ceil_mode=True)
layer("nn.BatchNorm", (4, 3, 2), center=False)
layer("nn.BatchNorm", (4, 2, 3), axis=2, scale=False)
layer("nn.LayerNorm", (2, 3, 4), axis=1)
layer("nn.InstanceNorm", (2, 4, 3), axis=2, scale=True)
layer("nn.GroupNorm", (2, 6, 3), 3)
layer("nn.PReLU", (2, 3, 2), in_channels=3)
layer("nn.LeakyReLU", (2, 3), 0.2)
layer("nn.ELU", (2, 3), 0.5)
layer("nn.Swish", (2, 3), 1.5)
layer("nn.Flatten", (2, 3, 2))
layer("nn.ReflectionPad2D", (1, 2, 3, 4), 2)
layer("rnn.RNN", (4, 2, 3), 3, 2, "tanh", bidirectional=True)
layer("rnn.LSTM", (2, 4, 3), 3, 2, "NTC")
layer("rnn.GRU", (4, 2, 3), 2, bidirectional=True)

BITS, SIGNS, COUNTS = [[1, 0, 1], [0, 0, 1]], [[1, -1, 1], [-1, -1, 1]], [[2, 1, 5], [1, 3, 4]]
for name in "L1Loss", "L2Loss", "HuberLoss", "HingeLoss", "SquaredHingeLoss", "LogisticLoss":
    layer(f"loss.{name}", (2, 3), others=[SIGNS, [[2], [0.5]]], weight=3.0)
layer("loss.L2Loss", (2, 3), others=[SIGNS], batch_axis=1)
layer("loss.L1Loss", (3,), others=[[1, 0, 2]])
layer("loss.LogisticLoss", (2, 3), others=[BITS], label_format="binary")
layer("loss.SigmoidBCELoss", (2, 3), others=[BITS, [[2], [1]], [[1, 2, 3]]])
layer("loss.SoftmaxCELoss", (2, 3), others=[[2, 0], [[2], [0.5]]])
layer("loss.SoftmaxCELoss", (2, 3), others=[BITS], sparse_label=False, from_logits=True)
layer("loss.KLDivLoss", (2, 3), others=[BITS], from_logits=False)
layer("loss.TripletLoss", (2, 3), others=[BITS, SIGNS], margin=3)
layer("loss.PoissonNLLLoss", (2, 3), others=[COUNTS])
layer("loss.SDMLLoss", (2, 3), others=[BITS])
layer("loss.CosineEmbeddingLoss", (2, 3), others=[COUNTS, [1, -1]], margin=-0.9)
layer("loss.CTCLoss", (2, 5, 4), others=[[[0, 1, 2], [2, 2, 0]], [5, 4], [3, 2]])


def cell(label, build, step=(3,), valid=None):
    def case(mx, hybridize):
        block = build(lambda path, *args, **options: make(mx, path, *args, **options))
        block.hybridize(hybridize)
        lengths = valid and mx.nd.array(valid)

        def run(x):
            return block.unroll(4, x, merge_outputs=True, valid_length=lengths)

        return trained(mx, block, run, wave(mx, 2, 4, *step))

    add("block", label, case)


def stack(new):
    cells = new("rnn.HybridSequentialRNNCell")
    cells.add(new("rnn.ResidualCell", new("rnn.GRUCell", 3)))
    cells.add(new("rnn.DropoutCell", 0))
    cells.add(new("rnn.BidirectionalCell", new("rnn.LSTMCell", 2), new("rnn.RNNCell", 2, "relu")))
    return cells


cell("stack", stack)
cell("stack", stack, valid=[2, 4])
cell("LSTMPCell", lambda new: new("contrib.rnn.LSTMPCell", 4, 2), valid=[3, 1])
cell("ZoneoutCell", lambda new: new("rnn.ZoneoutCell", new("rnn.LSTMCell", 2)))
cell("Conv1DRNNCell", lambda new: new("contrib.rnn.Conv1DRNNCell", (2, 6), 3, 3, 3, h2h_dilate=2), (2, 6))
cell("Conv2DLSTMCell", lambda new: new("contrib.rnn.Conv2DLSTMCell", (2, 3, 4), 2, 2, 3, 1), (2, 3, 4))
cell("Conv1DGRUCell", lambda new: new("contrib.rnn.Conv1DGRUCell", (2, 6), 3, 2, 1, i2h_dilate=2), (2, 6))


def optimizer(name, **options):
    def case(mx, fused):
        parameters = [mx.gluon.Parameter(f"w{i}", shape=shape) for i, shape in enumerate([(2, 3), (4,)])]
        parameters = parameters[: 1 if name == "nadam" else 2]  # MXNet advances its schedule once for each.
        parameters[-1].lr_mult, parameters[-1].wd_mult = 0.5, 2
        settings = dict(learning_rate=0.1, wd=0.05, clip_gradient=0.4, **options)
        made = mx.optimizer.create(name, **settings)
        if not fused:
            update = made.update
            made.update = lambda *args: update(*args)
        for i, parameter in enumerate(parameters):
            parameter.initialize()
            parameter.set_data(wave(mx, *parameter.shape, phase=i))
        trainer = mx.gluon.Trainer(parameters, made)
        for step in range(4):
            with mx.autograd.record():
                loss = sum((p.data() ** 2 * wave(mx, *p.shape, phase=step)).sum() for p in parameters)
            loss.backward()
            trainer.step(2)
        return digest(mx, [parameter.data() for parameter in parameters])

    add("optimizer", name, case)


for name in "sgd nag signum dcasgd lars adam adamax nadam lamb ftml adagrad adadelta rmsprop ftrl".split():
    optimizer(name)
for name in "sgd", "nag", "lars":
    optimizer(name, momentum=0.8)
optimizer("signum", momentum=0)
optimizer("signum", wd_lh=0.1)
optimizer("lamb", lower_bound=1.5, upper_bound=1.6, bias_correction=False)
optimizer("rmsprop", centered=True, clip_weights=0.9)


def model(name):
    def case(mx, hybridize):
        net = mx.gluon.model_zoo.vision.get_model(name, classes=3)
        net.initialize()
        net.infer_shape(mx.nd.ones((1, 3, 32, 32)))
        named = [(key, x.name, list(x.shape)) for key, x in net._collect_params_with_prefix().items()]
        return hashlib.sha1(json.dumps([named, list(net.collect_params().keys())]).encode()).hexdigest()

    add("model", name, case)


for name in "resnet18_v1 resnet34_v2 resnet50_v1 resnet50_v2 mobilenet0.75 mobilenetv2_0.75".split():
    model(name)


def result(mx, name, variant=False):
    with mx.name.NameManager():
        return json.loads(json.dumps(CASES[name](mx, variant)))


def named(kind):
    return [name for name in CASES if name.startswith(kind)]


def check(mx, name, variant=False):
    def compare(got, expected):
        if isinstance(expected, list):
            assert len(got) == len(expected), f"got {got}, expected {expected}"
            for pair in zip(got, expected):
                compare(*pair)
        elif isinstance(expected, float):
            numpy.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)
        else:
            assert got == expected

    compare(result(mx, name, variant), json.loads(RECORDED.read_text())[name])


if __name__ == "__main__":
    import mxnet

    def rounded(value):
        return json.dumps(json.loads(json.dumps(value), parse_float=lambda x: float(f"{float(x):.6g}")))

    lines = [f"{json.dumps(name)}: {rounded(result(mxnet, name))}" for name in CASES]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
