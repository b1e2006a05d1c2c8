import numpy as np
import pytest

import mxgluon as mx
from mxgluon.contrib.quantization import quantize_net


class Attend(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.project = mx.gluon.nn.Dense(96, flatten=False)

    def forward(self, x):
        heads = self.project(x).reshape(*x.shape[:2], 6, 16).swapaxes(1, 2)
        return mx.npx.attention(*mx.np.split(heads, 3, axis=1))


@pytest.mark.parametrize("mode", ["naive", "none"])
def test_attention_after_an_int8_layer_passes_the_check_of_its_export(mode, tmp_path):
    net, x = Attend(), mx.np.random.normal(size=(2, 20, 32))
    net.initialize(mx.init.Normal(0.3))
    expected, narrow = net(x).asnumpy(), quantize_net(net, calib_data=[x], calib_mode=mode)
    assert np.linalg.norm(narrow(x).asnumpy() - expected) < 0.08 * np.linalg.norm(expected)
    narrow.export_onnx(tmp_path / "model.onnx", x, verify=True)
