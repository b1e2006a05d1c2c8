"""What a user does with a fresh installation. It runs in an empty folder, and needs the `onnx` extra.

With --no-compiler it leaves out the operator in C.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy
import onnxruntime

import mxgluon as mx
from mxgluon import autograd, gluon, nd

OPERATOR = """
#include <mxgluon_op.h>

static const char* forward(MXGCall* call) {
  const float* x = call->inputs[0].data;
  float* y = call->outputs[0].data;
  for (int64_t i = 0; i < mxg_size(call->inputs); ++i) y[i] = 3 * x[i];
  return NULL;
}

static const MXGOperator operators[] = {{.name = "triple", .inputs = "data", .forward = forward}};
MXG_LIBRARY(operators)
"""


class Net(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = gluon.nn.Conv2D(8, 3), gluon.nn.BatchNorm(), gluon.nn.Dense(2)

    def forward(self, x):
        return self.head(mx.npx.relu(self.norm(self.conv(x))))


mx.random.seed(0)
labels = mx.np.arange(32) % 2
images = mx.np.random.normal(size=(32, 1, 6, 6)) + labels.reshape(-1, 1, 1, 1)
net = Net()
net.initialize(mx.init.Xavier())
net.hybridize(static_alloc=True, static_shape=True)
trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.02})
for _ in range(40):
    with autograd.record():
        loss = gluon.loss.SoftmaxCrossEntropyLoss()(net(images), labels)
    loss.backward()
    trainer.step(len(labels))
scores = net(images).asnumpy()
assert (scores.argmax(1) == labels.asnumpy()).all()

session = onnxruntime.InferenceSession(net.export_onnx("net.onnx", images))
(exported,) = session.run(None, {session.get_inputs()[0].name: images.asnumpy()})
numpy.testing.assert_allclose(exported, scores, atol=1e-4)

graph, weights = net.export("net")
imported = gluon.SymbolBlock.imports(graph, "data", weights)
numpy.testing.assert_allclose(imported(images).asnumpy(), scores, atol=1e-4)

if "--no-compiler" not in sys.argv:
    Path("triple.c").write_text(OPERATOR)
    compiler = [os.environ.get("CC", "cc"), "-shared", "-fPIC", f"-I{mx.library.include_dir()}"]
    subprocess.run([*compiler, "triple.c", "-o", "libtriple.so"], check=True)
    mx.library.load("libtriple.so")
    assert nd.triple(nd.array([1, 2])).asnumpy().tolist() == [3, 6]

# Nothing of ours comes from outside the environment, shared libraries included.
maps = Path("/proc/self/maps").read_text() if sys.platform == "linux" else ""
mapped = {line.split()[-1] for line in maps.splitlines()}
ours = [mx.__file__, *(path for path in mapped if "mxgluon/" in path or "libdnnl" in path)]
assert all(Path(path).resolve().is_relative_to(Path(sys.prefix).resolve()) for path in ours), ours
print("oneDNN:", any("libdnnl" in path for path in ours))
