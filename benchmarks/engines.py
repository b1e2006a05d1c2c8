"""How each engine runs a workload. A process loads only one of them."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import MOMENTUM, Workload


@dataclass(frozen=True)
class Case:
    """A workload and the folder of its weights, data, expected outputs and ONNX model."""

    workload: Workload
    folder: Path
    threads: int

    def array(self, name: str) -> np.ndarray:
        return np.load(self.folder / f"{name}.npy")

    def weights(self) -> Iterator[np.ndarray]:
        # One at a time, so that they do not count twice in the peak memory.
        with np.load(self.folder / "weights.npz") as archive:
            yield from (archive[name] for name in archive.files)

    def require(self, *precisions: str) -> None:
        """Declines a workload of any other precision, and bfloat16 on a CPU that lacks it."""
        if self.workload.precision not in precisions:
            raise NotImplementedError(f"it is not raced in {self.workload.precision}")
        if self.workload.precision == "bfloat16":
            facts = Path("/proc/cpuinfo")
            if not (facts.exists() and re.search(r"\b(avx512|amx)_bf16\b", facts.read_text())):
                raise NotImplementedError("this CPU has neither AVX512-BF16 nor AMX")

    def onnx(self, int8: str = "static") -> str:
        """The path of the model, which for int8 is quantized in the given way."""
        if self.workload.trains:
            raise NotImplementedError("it does not train")
        return str(self.folder / f"{int8 if self.workload.precision == 'int8' else 'model'}.onnx")


@dataclass(frozen=True)
class Runner:
    version: str
    started: float  # when the model was in hand, before the engine's own preparation
    step: Callable[[], Any]  # one inference or training step, run to its end; returns the model's output
    to_numpy: Callable[[Any], np.ndarray]


def gluon(case: Case) -> Runner:
    case.require("float32", "int8", "bfloat16")
    import mxgluon as mx
    from benchmarks import gluon_models

    net = gluon_models.build(case.workload.model, case.weights())
    x = mx.nd.array(case.array("input"))
    if case.workload.precision == "int8":
        net = mx.contrib.quantization.quantize_net(net, calib_data=[x], calib_mode="naive")
        net.hybridize(static_alloc=True, static_shape=True)
    if case.workload.precision == "bfloat16":
        if not mx._native.has_bfloat16():
            raise NotImplementedError("this build, or MXGLUON_MAX_ISA, rules out bfloat16 arithmetic")
        mx.amp.init("bfloat16")
    mx.nd.waitall()

    def infer():
        output = net(x)
        output.wait_to_read()
        return output

    if not case.workload.trains:
        return Runner(mx.__version__, time.perf_counter(), infer, mx.nd.NDArray.asnumpy)

    target = mx.nd.array(case.array("target"))
    mean_square = mx.gluon.loss.L2Loss(weight=2)
    mean_square.hybridize(static_alloc=True, static_shape=True)
    settings = {"learning_rate": case.workload.learning_rate, "momentum": MOMENTUM}
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", settings)
    batch = x.shape[0]

    def train():
        with mx.autograd.record():
            output = net(x)
            loss = mean_square(output, target)
        loss.backward()
        trainer.step(batch)
        mx.nd.waitall()
        return output

    return Runner(mx.__version__, time.perf_counter(), train, mx.nd.NDArray.asnumpy)


def gluon_float32(case: Case) -> Runner:
    return gluon(replace(case, workload=replace(case.workload, precision="float32")))


def mxnet(case: Case) -> Runner:
    case.require("float32")
    import mxnet

    # So that MXNet runs the very code that we do.
    sys.modules["mxgluon"] = mxnet
    return gluon(case)


def pytorch(case: Case, *, compiled: bool = False) -> Runner:
    case.require("float32", "bfloat16")
    import torch

    from benchmarks import torch_models

    torch.set_num_threads(case.threads)
    torch.set_grad_enabled(case.workload.trains)
    net = torch_models.build(case.workload.model, case.weights()).train(case.workload.trains)
    x = torch.from_numpy(case.array("input"))
    if x.ndim == 4:
        net = net.to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
    if case.workload.precision == "bfloat16":
        # For the rest of the process, so that it casts each weight once.
        torch.autocast("cpu", torch.bfloat16).__enter__()
    started = time.perf_counter()
    if compiled:
        net = torch.compile(net, options={"freezing": not case.workload.trains})
    if not case.workload.trains:
        return Runner(torch.__version__, started, partial(net, x), lambda output: output.float().numpy())

    target = torch.from_numpy(case.array("target"))
    optimizer = torch.optim.SGD(net.parameters(), case.workload.learning_rate, MOMENTUM, fused=True)

    def train():
        optimizer.zero_grad()
        output = net(x)
        torch.nn.functional.mse_loss(output, target).backward()
        optimizer.step()
        return output

    return Runner(torch.__version__, started, train, lambda output: output.detach().numpy())


def onnxruntime(case: Case) -> Runner:
    case.require("float32", "int8")
    # As its makers advise: static quantization for images, and dynamic for Transformers.
    path = case.onnx(int8="static" if len(case.workload.shape) == 4 else "dynamic")
    import onnxruntime

    feed = {"input": case.array("input")}
    started = time.perf_counter()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = case.threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return Runner(onnxruntime.__version__, started, partial(session.run, None, feed), lambda found: found[0])


def openvino(case: Case) -> Runner:
    case.require("float32", "int8", "bfloat16")
    path = case.onnx()
    # Importing OpenVINO reports to its makers, unless it finds this package missing.
    sys.modules["openvino_telemetry"] = None
    import openvino

    x = case.array("input")
    started = time.perf_counter()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "bf16" if case.workload.precision == "bfloat16" else "f32",
        "INFERENCE_NUM_THREADS": case.threads,
        # Otherwise it takes only one thread of each core, and so fewer than the others.
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    step = partial(request.infer, x, share_inputs=True, share_outputs=True)
    return Runner(openvino.__version__.partition("-")[0], started, step, lambda found: found[0])


OURS, BASELINE = "mxgluon", "float32"
ENGINES = {
    OURS: gluon,
    "mxnet": mxnet,
    "pytorch": pytorch,
    "compiled": partial(pytorch, compiled=True),
    "onnxruntime": onnxruntime,
    "openvino": openvino,
}
LOADERS = {**ENGINES, BASELINE: gluon_float32}
