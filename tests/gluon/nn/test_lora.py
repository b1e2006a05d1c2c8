import numpy as np
import pytest

from mxgluon import autograd, gluon
from mxgluon.contrib.quantization import quantize_weights
from mxgluon.gluon import nn
from tests.support.gluon_nets import chain, close, dense, every_mode, floats, ready, value


def train(net, x, steps=5):
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.05})
    for _ in range(steps):
        with autograd.record():
            loss = (net(x) - 1).square().mean()
        loss.backward()
        trainer.step(1)


@every_mode
def test_an_adapter_starts_as_its_layer_trains_alone_and_merges_back(mode):
    layer, x = ready(nn.Dense(5, "tanh"), mode), floats(4, 2, 3)
    adapted = nn.LoRA(layer, rank=2, alpha=6)
    close(adapted(x), before := layer(x))
    train(adapted, x)
    close(layer(x), before)
    change = 3 * value(x).reshape(4, 6) @ (value(adapted.up) @ value(adapted.down)).T
    assert abs(change).max() > 0.1
    expected = np.tanh(dense(x.reshape(4, 6), layer) + change)
    close(adapted(x), expected)
    assert type(merged := adapted.merge()) is nn.Dense
    close(merged(x), expected)


@pytest.mark.parametrize("dtype", [None, "int4"])
def test_a_model_is_adapted_by_paths_and_merges_to_its_old_layout(dtype):
    net = ready(chain(nn.TransformerEncoderLayer(32, 32, 2), nn.Dense(2, flatten=False, in_units=32)), {})
    names, x = list(net._collect_params_with_prefix()), floats(2, 3, 32)
    if dtype:
        quantize_weights(net, dtype)
    before = value(net(x))
    assert len(nn.LoRA.adapt_all(net, r"query|^1$", rank=2)) == 2
    assert sum(x.grad_req != "null" for x in net.collect_params().values()) == 4
    train(net, x)
    trained = value(net(x))
    assert ((trained - 1) ** 2).mean() < ((before - 1) ** 2).mean() / 2
    nn.LoRA.merge_all(net)
    assert [x for x in net._collect_params_with_prefix() if not x.endswith("_scale")] == names
    close(net(x), trained, 0.1 if dtype else 1e-4)
    with pytest.raises(ValueError, match="0.attention.key"):
        nn.LoRA.adapt_all(net, "q_proj")


def test_a_layer_that_is_called_from_a_list_is_adapted_and_merged():
    class Listed(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.layers = [nn.Dense(4, in_units=3)]
            self.register_child(self.layers[0])

        def forward(self, x):
            return self.layers[0](x)

    net, x = ready(Listed(), {}), floats(2, 3)
    before, (adapter,) = value(net(x)), nn.LoRA.adapt_all(net, ".", rank=2)
    adapter.up.set_data(floats(4, 2))
    expected = before + value(x) @ (value(adapter.up) @ value(adapter.down)).T
    close(net(x), expected)
    nn.LoRA.merge_all(net)
    assert type(net.layers[0]) is nn.Dense
    close(net(x), expected)
