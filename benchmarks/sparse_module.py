"""A training step of sparse models under `Module`: `python -m benchmarks.sparse_module`.

The program is the same for MXNet, so `--engine mxnet` runs it in an environment that has that.
"""

from __future__ import annotations

import argparse
import importlib
import statistics
import time

import numpy

FEATURES, BATCHES = 1_000_000, 8


def features(mx, random, size, per_row):
    columns = numpy.sort(random.integers(0, FEATURES // per_row, (size, per_row)), 1)
    columns += numpy.arange(per_row) * (FEATURES // per_row)
    parts = random.random(columns.size, "float32"), columns.ravel(), numpy.arange(size + 1) * per_row
    return mx.nd.sparse.csr_matrix(parts, shape=(size, FEATURES))


def table(mx, name, width):
    return mx.sym.var(name, shape=(FEATURES, width), stype="row_sparse", init=mx.init.Constant(0.01))


def linear(mx):
    scores = mx.sym.sparse.dot(mx.sym.var("data", stype="csr"), table(mx, "weight", 2))
    scores = mx.sym.broadcast_add(scores, mx.sym.var("bias", shape=(2,)))
    return mx.sym.SoftmaxOutput(scores, mx.sym.var("label"))


def factorization_machine(mx):
    x, factors, sym = mx.sym.var("data", stype="csr"), table(mx, "factor_weight", 16), mx.sym
    squares = sym.dot(sym.square(x), sym._internal._square_sum(factors, axis=1, keepdims=True))
    pairs = sym.sum(sym.square(sym.dot(x, factors)), axis=1, keepdims=True) - squares
    return sym.LogisticRegressionOutput(sym.dot(x, table(mx, "weight", 1)) + 0.5 * pairs, sym.var("label"))


def embedding(mx):
    sym, settings = mx.sym, {"input_dim": FEATURES, "output_dim": 16, "sparse_grad": True}
    rows = sym.Embedding(sym.var("data"), table(mx, "table_weight", 16), **settings)
    return sym.SoftmaxOutput(sym.FullyConnected(rows, num_hidden=2), sym.var("label"))


def stepper(mx, model, optimizer, size, per_row=40):
    """A function that takes a step on the next batch."""
    random, batches = numpy.random.default_rng(0), []
    for _ in range(BATCHES):
        ids = mx.nd.array(random.integers(0, FEATURES, (size, per_row)))
        data = ids if model is embedding else features(mx, random, size, per_row)
        batches.append(mx.io.DataBatch([data], [mx.nd.array(random.integers(0, 2, size))]))
    module = mx.mod.Module(model(mx), label_names=["label"])
    module.bind([("data", data.shape)], [("label", (size,))])
    module.init_params()
    module.init_optimizer(optimizer=optimizer)

    def step():
        batches.append(batches.pop(0))
        module.forward_backward(batches[0])
        module.update()
        mx.nd.waitall()

    return step


def milliseconds(step, rounds):
    times = []
    for _ in range(BATCHES + rounds):
        start = time.perf_counter()
        step()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[BATCHES:])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--engine", choices=["mxgluon", "mxnet"], default="mxgluon")
    parser.add_argument("--rounds", type=int, default=16)
    options = parser.parse_args()
    mx = importlib.import_module(options.engine)
    print("| Model | Optimizer | Batch | ms a step |\n|---|---|---|---|")
    for model, optimizer in (linear, "sgd"), (embedding, "adam"), (factorization_machine, "adam"):
        for size in 128, 2048:
            cost = milliseconds(stepper(mx, model, optimizer, size), options.rounds)
            print(f"| {model.__name__} | {optimizer} | {size} | {cost:.2f} |", flush=True)


if __name__ == "__main__":
    main()
