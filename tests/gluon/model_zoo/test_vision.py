"""Set MXGLUON_TEST_WHOLE_ZOO=1 to check the logits of every model, and not of one in each family."""

import json
import os

import numpy as np
import pytest

import mxgluon as mx
from tests.support import recorded_zoo

RECORDED = json.loads(recorded_zoo.FILE.read_text())
SAMPLE = "alexnet densenet121 inceptionv3 mobilenet0.25 mobilenetv2_0.25 resnet18_v2 resnet50_v1".split()
SAMPLE += ["squeezenet1.0", "vgg11_bn"]


@pytest.mark.parametrize("name", RECORDED)
def test_parameters_have_mxnets_names_and_shapes(name):
    assert recorded_zoo.fingerprint(recorded_zoo.build(mx, name)) == RECORDED[name][0]


@pytest.mark.parametrize("name", RECORDED if os.environ.get("MXGLUON_TEST_WHOLE_ZOO") else SAMPLE)
def test_a_model_gives_mxnets_logits(name):
    recorded_zoo.fill(mx, net := recorded_zoo.build(mx, name))
    net.hybridize()
    logits, expected = net(recorded_zoo.image(mx, name)).asnumpy()[0], np.array(RECORDED[name][1])
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
