"""Writes the files of a workload, from its PyTorch twin: ``prepare WORKLOAD FOLDER JOB...``.

Each job reads the files of those before it in `JOBS`. The first needs no package but PyTorch and NumPy.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import torch

from benchmarks import torch_models
from benchmarks.workloads import CHECKED_STEPS, MOMENTUM, WORKLOADS, Workload


def export(workload: Workload, folder: Path) -> None:
    net, x = torch_models.randomized(workload.model).eval(), torch.from_numpy(np.load(folder / "input.npy"))
    torch.onnx.export(net, (x,), folder / "model.onnx", input_names=["input"], verbose=False)


def quantize(workload: Workload, folder: Path) -> None:
    """Writes ONNX Runtime's two int8 forms of the export. The static one is calibrated on the input."""
    import onnx
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"input": np.load(folder / "input.npy")}])

        def get_next(self):
            return next(self.batches, None)

    folded = folder / "folded.onnx"
    onnx.save(onnx.load(folder / "model.onnx"), folded)  # As one file, or the next step loses the weights.
    quantization.quant_pre_process(folded, folded, skip_symbolic_shape=True)
    # Unsigned data with signed weights is its fast path on x86. Without VNNI that needs the reduced range.
    weights = {"per_channel": True, "reduce_range": True}
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        folded, folder / "static.onnx", Reader(), activation_type=unsigned, **weights
    )
    quantization.quantize_dynamic(folded, folder / "dynamic.onnx", ["MatMul"], **weights)
    folded.unlink()


def arrays(workload: Workload, folder: Path) -> None:
    net = torch_models.randomized(workload.model).eval()
    x = torch.randn(workload.shape)
    np.savez(folder / "weights.npz", *(weight.numpy() for weight in torch_models.weights_of(net)))
    np.save(folder / "input.npy", x.numpy())
    with torch.no_grad():
        outputs = [net(x)]
    if workload.trains:
        target = torch.randn_like(outputs.pop())
        np.save(folder / "target.npy", target.numpy())
        optimizer = torch.optim.SGD(net.train().parameters(), workload.learning_rate, MOMENTUM)
        for _ in range(CHECKED_STEPS):
            optimizer.zero_grad()
            outputs.append(net(x))
            torch.nn.functional.mse_loss(outputs[-1], target).backward()
            optimizer.step()
    np.save(folder / "expected.npy", torch.stack(outputs).detach().numpy())


JOBS = {"arrays": arrays, "export": export, "quantize": quantize}

if __name__ == "__main__":
    name, folder, *jobs = sys.argv[1:]
    for job in jobs:
        JOBS[job](WORKLOADS[name], Path(folder))
        Path(folder, f"{job}.done").touch()
