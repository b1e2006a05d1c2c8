"""The models in Gluon, written in the 1.x dialect so that MXNet runs the same code."""

from __future__ import annotations

from collections.abc import Iterable

import mxgluon as mx
from benchmarks import thin_gluon
from benchmarks.thin_gluon import chain

nn = mx.gluon.nn


class EncoderLayer(mx.gluon.HybridBlock):
    """A post-norm transformer layer."""

    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.scale = (width // heads) ** -0.5
        with self.name_scope():
            self.query = nn.Dense(width, flatten=False)
            self.key = nn.Dense(width, flatten=False)
            self.value = nn.Dense(width, flatten=False)
            self.project = nn.Dense(width, flatten=False)
            self.attention_norm = nn.LayerNorm()
            self.expand = nn.Dense(4 * width, flatten=False)
            self.gelu = nn.GELU()
            self.contract = nn.Dense(width, flatten=False)
            self.output_norm = nn.LayerNorm()

    def hybrid_forward(self, F, x):
        query, key, value = (
            layer(x).reshape((0, 0, self.heads, -1)).transpose((0, 2, 1, 3)).reshape((-3, -2))
            for layer in (self.query, self.key, self.value)
        )
        weights = F.softmax(F.batch_dot(query, key, transpose_b=True) * self.scale)
        mixed = F.batch_dot(weights, value).reshape((-4, -1, self.heads, -2))
        x = self.attention_norm(x + self.project(mixed.transpose((0, 2, 1, 3)).reshape((0, 0, -1))))
        return self.output_norm(x + self.contract(self.gelu(self.expand(x))))


def encoder(layers, width, heads):
    return chain(*(EncoderLayer(width, heads) for _ in range(layers)))


def mlp(*hidden):
    return chain(*(nn.Dense(units, activation="relu") for units in hidden), nn.Dense(10))


def offered(path):
    """The attribute of `gluon` at a dotted path; `NotImplementedError` if the library lacks it."""
    found = mx.gluon
    for name in path.split("."):
        if not hasattr(found, name):
            raise NotImplementedError(f"there is no gluon.{path}")
        found = getattr(found, name)
    return found


MODELS = {
    "resnet18": lambda: offered("model_zoo.vision.resnet18_v1")(),
    "resnet50": lambda: offered("model_zoo.vision.resnet50_v1")(),
    "mobilenetv2": lambda: offered("model_zoo.vision.mobilenet_v2_1_0")(),
    "bert-base": lambda: encoder(12, 768, 12),
    "encoder": lambda: encoder(4, 256, 4),
    "resnet-tiny": lambda: mx.gluon.model_zoo.vision.ResNetV1(
        offered("model_zoo.vision.BottleneckV1"), [1], [64, 16]
    ),
    "encoder-tiny": lambda: encoder(1, 32, 2),
    "lstm": lambda: offered("rnn.LSTM")(650, num_layers=2, input_size=650),
    "mlp-tiny": lambda: mlp(64, 64, 64, 64),
    "mlp": lambda: mlp(256, 256),
    **thin_gluon.MODELS,
}


def build(model: str, weights: Iterable, ctx=None):
    """The model, hybridized, holding `weights`: NumPy arrays in the order of `torch_models.weights_of`."""
    net = MODELS[model]()
    for parameter, weight in zip(net.collect_params().values(), weights, strict=True):
        parameter.shape = weight.shape
        parameter.initialize(mx.init.Zero(), ctx=ctx)
        parameter.set_data(mx.nd.array(weight, ctx=ctx))
    net.hybridize(static_alloc=True, static_shape=True)
    return net
