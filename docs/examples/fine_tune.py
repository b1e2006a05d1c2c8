"""Fine-tunes an ImageNet ResNet-18 on a small part of Fashion-MNIST: first a new last layer, then all.

The weights, timm/resnet18.a1_in1k, are by Ross Wightman, under Apache-2.0, and download from Hugging Face.
fashion_mnist.py has the data's credit, the loader and the training loop.
"""

import argparse

import numpy
from fashion_mnist import accuracy, fit, load, parse_arguments

import mxgluon as mx
from mxgluon import gluon, nd
from mxgluon.gluon import nn
from mxgluon.gluon.data.vision import transforms
from mxgluon.gluon.model_zoo import vision


class AsPhotographs(gluon.HybridBlock):
    """Enlarges grey images, and gives them the three channels and the range that the weights expect."""

    def __init__(self, side):
        super().__init__()
        self.side = side
        self.normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

    def forward(self, x):
        x = nd.contrib.BilinearResize2D(x, height=self.side, width=self.side)
        return self.normalize(nd.repeat(x, repeats=3, axis=1))


def main(folder, quick):
    mx.random.seed(0)
    numpy.random.seed(0)  # for the order of the batches
    training, test = load(folder, True, 400 if quick else 2000), load(folder, False, 200 if quick else 2000)

    features = vision.resnet18_v1(pretrained="timm/resnet18.a1_in1k").features
    head = nn.Dense(10)
    head.initialize(mx.init.Zero())
    net = nn.HybridSequential()
    net.add(AsPhotographs(48 if quick else 64), features, head)
    net.hybridize(static_alloc=True)

    # A parameter without a gradient is frozen. BatchNorm's running statistics still follow the new data.
    weights = features.collect_params(".*(weight|gamma|beta)$")
    weights.setattr("grad_req", "null")
    fit(net, training, epochs=2, learning_rate=0.01)
    print(f"Test accuracy, last layer trained: {accuracy(net, test):.1%}")

    weights.setattr("grad_req", "write")
    fit(net, training, epochs=4, learning_rate=0.001)
    print(f"Test accuracy, all layers trained: {accuracy(net, test):.1%}")


if __name__ == "__main__":
    options = parse_arguments(argparse.ArgumentParser(description=__doc__))
    main(options.data, options.quick)
