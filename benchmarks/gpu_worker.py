"""One engine on one workload on the GPU: ``gpu_worker ENGINE WORKLOAD PRECISION FILE [--emulated]``.

It answers requests. "start" compiles, saves the first outputs in the file, and warms up. A number times a
burst of so many seconds, and "profile" describes the kernels of one step.
"""

from __future__ import annotations

import itertools
import json
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks import gpu_profile, torch_decoder, torch_models
from benchmarks.pipes import reporter
from benchmarks.timing import burst
from benchmarks.worker import WARM_UP_SECONDS
from benchmarks.workloads import CHECKED_STEPS, DECODERS, GPU_WORKLOADS, MOMENTUM, REHEARSALS, Workload

Step = Callable[[], Any]  # It waits for the device, and gives the model's output.


class Case(NamedTuple):
    """The same in every process. A decoder's `x` has a token for each place of its cache."""

    workload: Workload
    twin: torch.nn.Module
    x: torch.Tensor
    target: torch.Tensor | None
    dtype: str

    @property
    def decodes(self) -> bool:
        return self.workload.model in DECODERS

    def tokens_and_positions(self) -> Any:
        """Without end. They go through the second half of the cache, whose first half stands for a prompt."""
        length = self.x.shape[1]
        return itertools.cycle([(int(self.x[0, i]), i) for i in range(length // 2, length)])


@torch.no_grad()
def make_case(workload: Workload, dtype: str) -> Case:
    if config := DECODERS.get(workload.model):
        twin = torch_decoder.randomized(config, capacity=workload.shape[1])
        return Case(workload, twin, torch.randint(config["vocab_size"], workload.shape), None, dtype)
    twin, x = torch_models.randomized(workload.model).eval(), torch.randn(workload.shape)
    return Case(workload, twin, x, torch.randn(len(x), *twin(x[:1]).shape[1:]), dtype)


def gluon_decoder(case: Case) -> Step:
    import mxgluon as mx
    from mxgluon.gluon.model_zoo.transformers import Llama

    def on_gpu(tensor: torch.Tensor) -> Any:
        return mx.np.array(tensor.detach().numpy(), ctx=mx.gpu()).astype(case.dtype)

    net = Llama(DECODERS[case.workload.model])
    net.initialize(mx.init.Zero(), ctx=mx.gpu())
    for parameter, weight in zip(net.collect_params().values(), case.twin.parameters(), strict=True):
        parameter.set_data(mx.np.array(weight.detach().numpy()))
    net.cast(case.dtype)
    net.hybridize(static_alloc=True, static_shape=True)
    cache = [[on_gpu(layer.keys), on_gpu(layer.values)] for layer in case.twin.layers]
    ids, positions = (mx.np.zeros(shape, "int64", ctx=mx.gpu()) for shape in [(1, 1), 1])
    inputs = case.tokens_and_positions()

    def step() -> Any:
        ids[:], positions[:] = next(inputs)
        logits = net(ids, None, positions, cache)
        logits.wait_to_read()
        return logits

    return step


def gluon(case: Case) -> Step:
    import mxgluon as mx
    from benchmarks import gluon_models

    weights = (weight.numpy() for weight in torch_models.weights_of(case.twin))
    net = gluon_models.build(case.workload.model, weights, mx.gpu())
    net.cast(case.dtype)
    x, target = (mx.nd.array(data.numpy(), ctx=mx.gpu()).astype(case.dtype) for data in (case.x, case.target))
    mean_square = mx.gluon.loss.L2Loss(weight=2)
    mean_square.hybridize(static_alloc=True, static_shape=True)
    settings = {"learning_rate": case.workload.learning_rate or 0, "momentum": MOMENTUM}
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", settings)

    def infer() -> Any:
        output = net(x)
        output.wait_to_read()
        return output

    def train() -> Any:
        with mx.autograd.record():
            output = net(x)
            loss = mean_square(output, target)
        loss.backward()
        trainer.step(x.shape[0])
        mx.nd.waitall()
        return output

    return train if case.workload.trains else infer


def pytorch_decoder(case: Case, device: str, compile_: Callable[[Any], Any]) -> Step:
    net, inputs = compile_(case.twin.to(device, getattr(torch, case.dtype))), case.tokens_and_positions()
    ids, positions = (torch.zeros(shape, dtype=torch.int64, device=device) for shape in [(1, 1), 1])

    def step() -> Any:
        token, position = next(inputs)
        logits = net(ids.fill_(token), positions.fill_(position))
        torch.get_device_module(device).synchronize()
        return logits

    return step


def pytorch(case: Case, device: str, compile_: Callable[[Any], Any]) -> Step:
    workload, dtype = case.workload, getattr(torch, case.dtype)
    net = case.twin.to(device, dtype).train(workload.trains)
    x, target = case.x.to(device, dtype), case.target.to(device, dtype)
    if x.ndim == 4:
        net, x = net.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)
    # On the CPU, PyTorch 2.13's fused step leaves most bfloat16 weights unchanged.
    optimizer = torch.optim.SGD(
        net.parameters(), workload.learning_rate or 0, MOMENTUM, fused=device == "cuda"
    )
    synchronize = torch.get_device_module(device).synchronize

    @compile_
    def forward(x: Any) -> Any:
        output = net(x)
        return output, torch.nn.functional.mse_loss(output, target) if workload.trains else None

    def step() -> Any:
        if workload.trains:
            optimizer.zero_grad()
        output, loss = forward(x)
        if workload.trains:
            loss.backward()
            optimizer.step()
        synchronize()
        return output

    return step


def load(engine: str, case: Case, device: str) -> tuple[Step, Callable[[Any], np.ndarray]]:
    """The step, and what brings its output to NumPy."""
    if engine == "mxgluon":
        return (gluon_decoder if case.decodes else gluon)(case), lambda y: y.astype("float32").asnumpy()

    def compile_(function: Any) -> Any:
        if engine == "eager":
            return function
        from torch._inductor import config

        config.freezing = not (case.workload.trains or case.decodes)  # A decoder's buffers are written.
        return torch.compile(function, mode="reduce-overhead")

    torch.set_grad_enabled(case.workload.trains)
    step = (pytorch_decoder if case.decodes else pytorch)(case, device, compile_)
    return step, lambda y: y.detach().float().cpu().numpy().copy()


def serve(
    report: Callable[..., None], engine: str, name: str, precision: str, file: str, *flags: str
) -> None:
    emulated, tf32 = "--emulated" in flags, precision == "tf32"
    os.environ["MXGLUON_TF32"] = str(int(tf32))
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    if emulated and engine == "mxgluon":
        from tests.support import cuda_emulation

        cuda_emulation.install()
        os.environ["MXGLUON_CUDA_LIBRARIES"] = "1"  # their stand-ins
    case = make_case((REHEARSALS if emulated else GPU_WORKLOADS)[name], "float32" if tf32 else precision)
    for request in map(json.loads, sys.stdin):
        if request == "start":
            step, to_numpy = load(engine, case, "cpu" if emulated else "cuda")
            np.save(file, [to_numpy(step()) for _ in range(CHECKED_STEPS if case.workload.trains else 1)])
            for _ in range(3):  # The second and third calls capture graphs.
                burst(step, WARM_UP_SECONDS / 6, 1)
            device = "an emulated GPU" if emulated else torch.cuda.get_device_name()
            report(device=device, torch=torch.__version__)
        elif request == "profile":
            report(profile=gpu_profile.describe(step))
        else:
            report(samples=burst(step, request, 1))


if __name__ == "__main__":
    with reporter() as report:
        serve(report, *sys.argv[1:])
