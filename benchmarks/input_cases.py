"""What `benchmarks.input` times. As a worker, this runs the same code on mxgluon or on MXNet.

A case takes the library, the folder of data and a number of workers. It gives the step that is timed.
"""

from __future__ import annotations

import functools
import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy

from benchmarks.pipes import reporter

Step = Callable[[], object]
BATCH, SIDE = 32, 224
COLUMNS, SPARSE_COLUMNS = 100, 1_000_000
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Each is followed by a flip and normalization. "small" is for 32×32 images, and the others for 500×375.
RECIPES = "crop", "jitter", "resized", "small"


def _one_pass(mx: Any, batches: Any) -> None:
    for _ in batches:
        pass
    mx.nd.waitall()


def record_iter(recipe: str, mx: Any, folder: Path, workers: int) -> Step:
    jitter = dict(brightness=0.4, contrast=0.4, saturation=0.4, pca_noise=0.1)
    sizes = dict(min_random_area=0.08, min_aspect_ratio=3 / 4, max_aspect_ratio=4 / 3)
    options = {
        "crop": dict(rand_crop=True),
        "jitter": dict(rand_crop=True, **jitter),
        "resized": dict(random_resized_crop=True, **sizes, **jitter),
        "small": dict(rand_crop=True, pad=4),
    }[recipe]
    name, side = ("small", 32) if recipe == "small" else ("photos", SIDE)
    for colour, mean, std in zip("rgb", MEAN, STD):
        options |= {f"mean_{colour}": 255 * mean, f"std_{colour}": 255 * std}
    batches = mx.io.ImageRecordIter(
        path_imgrec=str(folder / f"{name}.rec"),
        path_imgidx=str(folder / f"{name}.idx"),
        data_shape=(3, side, side),
        batch_size=BATCH,
        shuffle=True,
        rand_mirror=True,
        preprocess_threads=workers,
        **options,
    )
    return lambda: (batches.reset(), _one_pass(mx, batches))


def loader(recipe: str, mx: Any, folder: Path, workers: int) -> Step:
    vision = mx.gluon.data.vision
    t = vision.transforms

    class RandomCrop(mx.gluon.Block):  # MXNet 1 has no such transform.
        def __init__(self, size: int, pad: int = 0) -> None:
            super().__init__()
            self.size, self.pad = size, pad

        def forward(self, x: Any) -> Any:
            x = mx.image.copyMakeBorder(x, *[self.pad] * 4) if self.pad else x
            return mx.image.random_crop(x, (self.size, self.size))[0]

    crop = getattr(t, "RandomCrop", RandomCrop)
    jitter = [t.RandomColorJitter(0.4, 0.4, 0.4), t.RandomLighting(0.1)]
    steps = {
        "crop": [crop(SIDE)],
        "jitter": [crop(SIDE), *jitter],
        "resized": [t.RandomResizedCrop(SIDE), *jitter],
        "small": [crop(32, pad=4)],
        "own block": [RandomCrop(SIDE)],
    }[recipe]
    chain = t.Compose([*steps, t.RandomFlipLeftRight(), t.ToTensor(), t.Normalize(MEAN, STD)])
    images = vision.ImageRecordDataset(str(folder / ("small.rec" if recipe == "small" else "photos.rec")))
    batches = mx.gluon.data.DataLoader(images.transform_first(chain), BATCH, True, num_workers=workers)
    return lambda: _one_pass(mx, batches)


def csv(mx: Any, folder: Path, workers: int) -> Step:
    options = dict(data_csv=str(folder / "table.csv"), data_shape=(COLUMNS,), batch_size=256)
    return lambda: _one_pass(mx, mx.io.CSVIter(**options))


def libsvm(mx: Any, folder: Path, workers: int) -> Step:
    options = dict(data_libsvm=str(folder / "table.libsvm"), data_shape=(SPARSE_COLUMNS,), batch_size=256)
    return lambda: _one_pass(mx, mx.io.LibSVMIter(**options))


def arrays(mx: Any, folder: Path, workers: int) -> Step:
    data = numpy.random.rand(20_000, 784).astype("float32")
    batches = mx.io.NDArrayIter(data, numpy.zeros(len(data), "float32"), 128, shuffle=True)
    return lambda: (batches.reset(), _one_pass(mx, batches))


def metric(name: str, options: dict, shape: tuple[int, ...], mx: Any, folder: Path, workers: int) -> Step:
    scores = mx.nd.array(numpy.random.rand(*shape))
    classes = numpy.random.randint(shape[1], size=(shape[0], *shape[2:]))
    labels, total = scores * 2 if name == "mse" else mx.nd.array(classes), mx.metric.create(name, **options)
    return lambda: total.update([labels], [scores])


def parameters(action: str, mx: Any, folder: Path, workers: int) -> Step:
    net, path = mx.gluon.model_zoo.vision.resnet18_v1(), str(folder / f"{mx.__name__}.params")
    net.initialize()
    net(mx.nd.zeros((1, 3, 32, 32)))
    net.save_parameters(path)
    return lambda: (getattr(net, f"{action}_parameters")(path), mx.nd.waitall())


def sparse_model(kind: str, mx: Any, folder: Path, workers: int) -> Step:
    """A training step under `Module`, on 256 rows that each have 40 of a million features."""
    rows, sym = (256, 40), mx.sym
    columns = numpy.sort(numpy.random.default_rng(0).choice(SPARSE_COLUMNS, rows, replace=False))
    weight = sym.var("weight", shape=(SPARSE_COLUMNS, 2 if kind == "linear" else 16), stype="row_sparse")
    if kind == "embedding":
        x = mx.nd.array(columns, dtype="float32")
        y = sym.sum(sym.Embedding(sym.var("data"), weight, SPARSE_COLUMNS, 16, sparse_grad=True), axis=1)
    else:
        parts = numpy.ones(columns.size, "float32"), columns.ravel(), numpy.arange(rows[0] + 1) * rows[1]
        x = mx.nd.sparse.csr_matrix(parts, (rows[0], SPARSE_COLUMNS))
        y = sym.sparse.dot(sym.var("data", stype="csr"), weight)
    y = y if kind == "linear" else sym.FullyConnected(sym.relu(y), num_hidden=2)
    module = mx.mod.Module(sym.SoftmaxOutput(y, name="softmax"))
    module.bind([("data", x.shape)], [("softmax_label", rows[:1])])
    module.init_params(mx.init.Constant(0.01))
    module.init_optimizer(optimizer="sgd" if kind == "linear" else "adam")
    batch = mx.io.DataBatch([x], [mx.nd.arange(rows[0]) % 2])
    return lambda: (module.forward_backward(batch), module.update(), mx.nd.waitall())


IMAGE_CASES = {
    **{f"ImageRecordIter, {x}": functools.partial(record_iter, x) for x in RECIPES},
    **{f"DataLoader, {x}": functools.partial(loader, x) for x in (*RECIPES, "own block")},
}
OTHER_CASES = {
    "CSVIter, open and one pass": csv,
    "LibSVMIter, open and one pass": libsvm,
    "NDArrayIter, one pass": arrays,
    **{
        f"metric {name} of {shape}": functools.partial(metric, name, options, shape)
        for name, options, shape in [
            ("acc", {}, (32, 10)),
            ("acc", {}, (256, 1000)),
            ("acc", {}, (4, 21, 240, 240)),
            ("top_k_acc", {"top_k": 5}, (256, 1000)),
            ("f1", {}, (4096, 2)),
            ("ce", {}, (256, 1000)),
            ("perplexity", {"ignore_label": None}, (700, 10_000)),
            ("mse", {}, (256, 1000)),
        ]
    },
    **{f"{x} ResNet-18's parameters": functools.partial(parameters, x) for x in ("save", "load")},
    **{f"sparse Module, {x}": functools.partial(sparse_model, x) for x in ("linear", "deep", "embedding")},
}


def main() -> None:
    """Prepares one case, and then for each request repeats its step for that many seconds."""
    engine, folder, case, workers = sys.argv[1:]
    with reporter() as report:
        step = (IMAGE_CASES | OTHER_CASES)[case](importlib.import_module(engine), Path(folder), int(workers))
        step()
        report(status="ready")
        for request in sys.stdin:
            start, count = time.perf_counter(), 0
            while not count or time.perf_counter() - start < json.loads(request):
                step()
                count += 1
            report(seconds=(time.perf_counter() - start) / count)


if __name__ == "__main__":
    main()
