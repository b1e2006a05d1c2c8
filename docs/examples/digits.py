"""Trains a small CNN on scikit-learn's handwritten digits, and exports it to ONNX.

python docs/examples/digits.py [--seed N] [--output FOLDER]
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm

import mxgluon as mx
from mxgluon import autograd, gluon, np, npx
from mxgluon.gluon import nn

EPOCHS, BATCH_SIZE, LEARNING_RATE = 20, 64, 0.005


class DigitNet(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.features = nn.HybridSequential()
        for channels, pool in (32, False), (64, True), (64, True):
            self.features.add(nn.Conv2D(channels, 3, padding=1, use_bias=False), nn.BatchNorm())
            self.features.add(nn.Activation("relu"))
            if pool:
                self.features.add(nn.MaxPool2D(2))
        self.hidden = nn.Dense(128)
        self.dropout = nn.Dropout(0.2)
        self.output = nn.Dense(10)

    def forward(self, x):
        x = self.features(x / 16).reshape(x.shape[0], -1)
        return self.output(self.dropout(npx.relu(self.hidden(x))))


def load():
    digits = load_digits()
    images, labels = digits.images[:, None].astype("float32"), digits.target.astype("int32")
    parts = train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0)
    return [np.array(part, dtype=part.dtype) for part in parts]


def prepare(hybridize):
    """A new network, its trainer, and a function that takes one step."""
    net, loss_of = DigitNet(), gluon.loss.SoftmaxCrossEntropyLoss()
    net.initialize(mx.init.Xavier())
    net.hybridize(hybridize, static_alloc=True)
    loss_of.hybridize(hybridize)
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": LEARNING_RATE})

    def step(images, labels):
        with autograd.record():
            loss = loss_of(net(images), labels)
        loss.backward()
        trainer.step(len(images))
        return loss

    return net, trainer, step


def train(images, labels):
    net, trainer, step = prepare(hybridize=True)
    dataset = gluon.data.ArrayDataset(images, labels)
    loader = gluon.data.DataLoader(dataset, BATCH_SIZE, shuffle=True, last_batch="rollover")
    for epoch in (progress := tqdm(range(EPOCHS), "training", unit="epoch")):
        trainer.set_learning_rate(LEARNING_RATE * (1 - epoch / EPOCHS))
        losses = [float(step(*batch).mean()) for batch in loader]
        progress.set_postfix(loss=f"{statistics.mean(losses):.4f}")
    return net


def step_times(images, labels):
    """The median milliseconds of an eager and a hybridized step. They take turns, so that noise hits both."""
    times = {prepare(hybridize)[2]: [] for hybridize in (False, True)}
    for _ in range(40):
        for step, found in times.items():
            start = time.perf_counter()
            step(images, labels).wait_to_read()
            found.append(1000 * (time.perf_counter() - start))
    return [statistics.median(found) for found in times.values()]


def run_in_onnx_runtime(path, images):
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {"data": images.asnumpy()})[0]


def main(seed, folder):
    mx.random.seed(seed)
    numpy.random.seed(seed)  # for the order of the batches
    train_images, test_images, train_labels, test_labels = load()

    net = train(train_images, train_labels)
    logits = net(test_images).asnumpy()
    accuracy = numpy.mean(logits.argmax(1) == test_labels.asnumpy())
    print(f"\nAccuracy on {len(logits)} held-out digits: {accuracy:.1%}")

    eager, hybridized = step_times(train_images[:BATCH_SIZE], train_labels[:BATCH_SIZE])
    print(
        f"One training step: eager {eager:.2f} ms, hybridized {hybridized:.2f} ms ({eager / hybridized:.1f}x)"
    )
    print(f"\nMemory plan for inference on {BATCH_SIZE} digits:\n{net.memory_plan(test_images[:BATCH_SIZE])}")

    path = net.export_onnx(folder / "digits.onnx", test_images[:1], dynamic_axes=[{0: "batch"}])
    error = numpy.abs(run_in_onnx_runtime(path, test_images) - logits).max() / numpy.abs(logits).max()
    print(f"\nExported with a batch of 1 to {path}")
    if not error < 1e-4:
        raise SystemExit(f"ONNX Runtime differs by {error:.1e} of the largest logit")
    print(f"ONNX Runtime agrees on a batch of {len(logits)}, to {error:.1e} of the largest logit")
    if accuracy < 0.98:
        raise SystemExit("the accuracy is below 98%")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, help="where to keep the model; by default it is temporary")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        output = options.output or Path(temporary)
        output.mkdir(parents=True, exist_ok=True)
        main(options.seed, output)
