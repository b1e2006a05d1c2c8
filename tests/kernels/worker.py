"""Runs the cases whose numbers it reads, in a process that may crash. It tells of each before it runs it."""

import json
import sys
import warnings

import numpy as np

import mxgluon as mx
from tests.kernels import convolutions, layers, narrow_weights, products, thin, winograd
from tests.kernels.case import Draw, run
from tests.kernels.sweep import GPUS
from tests.support import cuda_emulation

# With how often each is drawn.
FAMILIES = {
    convolutions.convolution: 60,
    convolutions.deconvolution: 25,
    convolutions.usual_convolution: 50,
    convolutions.int8: 28,
    convolutions.chain: 1,
    winograd.deep_layer: 2,
    products.matmul: 30,
    products.integer_matmul: 1,
    narrow_weights.narrow_matmul: 10,
    products.attention: 6,
    products.recurrence: 4,
    layers.pooling: 16,
    layers.norm: 12,
    layers.rms_norm: 4,
    layers.stored_norm: 3,
    layers.softmax: 4,
    **thin.FAMILIES,
}


def tell(**message):
    print(json.dumps(message), flush=True)


def main(seed, target):
    if target == "emulated-gpu":
        cuda_emulation.install()
    warnings.filterwarnings("ignore", ".*no b?float16 arithmetic")
    np.seterr(all="ignore")
    for line in sys.stdin:
        draw, kernels, failure = Draw([seed, int(line)]), set(), None
        family = draw.pick(*(family for family, weight in FAMILIES.items() for _ in range(weight)))
        case = family(draw)
        mode = "training" if case.gradients else "inference"
        tell(case=f"{family.__name__}, {draw.precision}, {mode}, {draw.threads} threads: {case.description}")
        try:
            with mx.gpu() if target in GPUS else mx.cpu():
                run(case, draw, kernels)
        except Exception as error:
            failure = f"{type(error).__name__}: {error}"
        tell(failure=failure, kernels=[f"{kernel} in {draw.precision}: {name}" for kernel, name in kernels])


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
