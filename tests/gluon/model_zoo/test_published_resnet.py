import numpy as np
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

import mxgluon as mx
from tests.support import published_resnet


@pytest.fixture(scope="module")
def weights():
    """The published arrays, in the order of our parameters."""
    try:
        state = published_resnet.weights()
    except LocalEntryNotFoundError:
        pytest.skip("the weights are not cached, and Hugging Face cannot be reached")
    layers = [("conv1", "bn1")]
    for block in published_resnet.BLOCKS:
        pairs = [("conv1", "bn1"), ("conv2", "bn2"), ("downsample.0", "downsample.1")]
        layers += [(f"{block}.{conv}", f"{block}.{norm}") for conv, norm in pairs]
    names = []
    for conv, norm in layers:
        if f"{conv}.weight" in state:
            names += [f"{conv}.weight"]
            names += [f"{norm}.{field}" for field in ("weight", "bias", "running_mean", "running_var")]
    return [state[name] for name in [*names, "fc.weight", "fc.bias"]]


@pytest.mark.parametrize("static", [False, True])
def test_hybridized_resnet18_gives_pytorchs_logits_with_published_weights(weights, static):
    net = mx.gluon.model_zoo.vision.resnet18_v1()
    for parameter, weight in zip(net.collect_params().values(), weights, strict=True):
        parameter.shape = weight.shape
        parameter.initialize(mx.init.Zero())
        parameter.set_data(mx.nd.array(weight))
    net.hybridize(static_alloc=static, static_shape=static)
    images, expected = published_resnet.images(), np.load(published_resnet.LOGITS)

    for batch in (slice(0, 2), slice(1, 2)):
        logits = net(mx.nd.array(images[batch])).asnumpy()
        np.testing.assert_allclose(logits, expected[batch], rtol=0, atol=1e-4 * np.abs(expected[batch]).max())
