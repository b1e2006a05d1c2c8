"""Trains a character-level Transformer to predict text, and lets it write some.

The default text is the part of Python's manual that `help()` shows. It comes with Python, and is by the
Python Software Foundation, under its licence.
"""

import argparse
import math
from pathlib import Path
from pydoc_data.topics import topics

import numpy

import mxgluon as mx
from mxgluon import autograd, gluon, np, npx
from mxgluon.gluon import nn

CONTEXT, BATCH_SIZE, HEADS, LEARNING_RATE = 64, 16, 4, 0.006


class Layer(gluon.HybridBlock):
    def __init__(self, width):
        super().__init__()
        self.before_attention, self.before_mlp = nn.LayerNorm(), nn.LayerNorm()
        self.project, self.merge = nn.Dense(3 * width, flatten=False), nn.Dense(width, flatten=False)
        self.mlp = nn.HybridSequential()
        self.mlp.add(nn.Dense(4 * width, flatten=False), nn.GELU(), nn.Dense(width, flatten=False))

    def attend(self, x):
        batch, length, width = x.shape
        projected = self.project(x).reshape(batch, length, 3, HEADS, width // HEADS).transpose(2, 0, 3, 1, 4)
        queries, keys, values = projected[0], projected[1], projected[2]
        scores = queries @ keys.swapaxes(2, 3) * (width // HEADS) ** -0.5
        future = np.arange(length)[:, None] < np.arange(length)
        mixed = npx.softmax(np.where(future, -1e9, scores)) @ values
        return self.merge(mixed.swapaxes(1, 2).reshape(batch, length, width))

    def forward(self, x):
        x = x + self.attend(self.before_attention(x))
        return x + self.mlp(self.before_mlp(x))


class Transformer(gluon.HybridBlock):
    """Gives the logits of the character after each one, for any length up to CONTEXT."""

    def __init__(self, characters, width, depth):
        super().__init__()
        self.characters, self.positions = nn.Embedding(characters, width), nn.Embedding(CONTEXT, width)
        self.layers = nn.HybridSequential()
        self.layers.add(*(Layer(width) for _ in range(depth)), nn.LayerNorm())
        self.output = nn.Dense(characters, flatten=False)

    def forward(self, codes):
        x = self.characters(codes) + self.positions(np.arange(codes.shape[1]))
        return self.output(self.layers(x))


def losses(net, codes, starts):
    """The cross-entropy of each window of the text."""
    windows = np.array(codes[starts[:, None] + numpy.arange(CONTEXT + 1)], dtype="int32")
    return -npx.pick(npx.log_softmax(net(windows[:, :-1])), windows[:, 1:]).mean(axis=1)


def train(net, codes, steps):
    schedule = mx.lr_scheduler.CosineScheduler(steps, LEARNING_RATE, warmup_steps=steps // 20)
    settings = {"learning_rate": LEARNING_RATE, "lr_scheduler": schedule, "beta2": 0.99}
    trainer = gluon.Trainer(net.collect_params(), "adam", settings)
    for step in range(1, steps + 1):
        with autograd.record():
            loss = losses(net, codes, numpy.random.randint(len(codes) - CONTEXT, size=BATCH_SIZE))
        loss.backward()
        trainer.step(BATCH_SIZE)
        if step % (steps // 10) == 0:
            print(f"step {step}: {float(loss.mean()) / math.log(2):.2f} bits per character", flush=True)


def held_out_bits(net, codes):
    starts = numpy.arange(0, len(codes) - CONTEXT, CONTEXT)
    parts = [losses(net, codes, starts[i : i + 64]) for i in range(0, len(starts), 64)]
    return float(np.concatenate(parts).mean()) / math.log(2)


def bigram_bits(training, held_out, characters):
    """What counting pairs of characters achieves. To beat it, a model must look further back."""
    counts = numpy.full((characters, characters), 0.01)
    numpy.add.at(counts, (training[:-1], training[1:]), 1)
    return -numpy.log2(counts / counts.sum(axis=1, keepdims=True))[held_out[:-1], held_out[1:]].mean()


def write(net, codes, length, temperature=0.7):
    codes = list(codes)
    for _ in range(length):
        logits = net(np.array([codes[-CONTEXT:]], dtype="int32"))[0, -1]
        codes.append(int(np.argmax(logits / temperature + np.random.gumbel(size=logits.shape))))
    return codes


def main(text, quick):
    if len(text) < 100 * CONTEXT:
        raise SystemExit(f"expected a text of {100 * CONTEXT} characters or more, but got {len(text)}")
    mx.random.seed(0)
    numpy.random.seed(0)  # for the choice of windows
    alphabet, codes = numpy.unique(list(text), return_inverse=True)
    training, held_out = numpy.split(codes, [len(codes) * 9 // 10])

    net = Transformer(len(alphabet), width=64 if quick else 96, depth=1 if quick else 3)
    net.initialize(mx.init.Xavier())
    net.hybridize(static_alloc=True)
    train(net, training, steps=400 if quick else 1500)

    print(f"\nHeld-out text, bigram counts: {bigram_bits(training, held_out, len(alphabet)):.2f} bits")
    print(f"Held-out text, Transformer: {held_out_bits(net, held_out):.2f} bits\n")
    print("".join(alphabet[write(net, held_out[:16], length=100 if quick else 400)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="a UTF-8 file to learn from instead")
    parser.add_argument("--quick", action="store_true", help="train a smaller model, briefly")
    options = parser.parse_args()
    # Several topics repeat paragraphs of others, which would put held-out text in the training part.
    paragraphs = dict.fromkeys(x for topic in topics.values() for x in topic.split("\n\n"))
    text = options.text.read_text(encoding="utf-8-sig") if options.text else "\n\n".join(paragraphs)
    main(text, options.quick)
