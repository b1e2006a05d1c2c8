import numpy as np
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

import mxgluon as mx
from mxgluon.gluon.model_zoo.vision._pretrained import _VERIFIED
from tests.support import published_resnet


@pytest.mark.parametrize(("repository", "model"), _VERIFIED.items())
def test_published_weights_give_pytorchs_logits(repository, model):
    try:
        net = mx.gluon.model_zoo.vision.get_model(model, pretrained=repository)
    except LocalEntryNotFoundError:
        pytest.skip("the weights are not cached, and Hugging Face cannot be reached")
    images, expected = published_resnet.images(), np.load(published_resnet.LOGITS)[model]

    for static, batch in (False, slice(0, 2)), (True, slice(0, 2)), (True, slice(1, 2)):
        if batch.start == 0:
            net.hybridize(static_alloc=static, static_shape=static)
        logits = net(mx.nd.array(images[batch])).asnumpy()
        np.testing.assert_allclose(logits, expected[batch], rtol=0, atol=1e-4 * np.abs(expected[batch]).max())
