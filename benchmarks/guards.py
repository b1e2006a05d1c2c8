"""What following Python's state costs a hybridized call: `python -m benchmarks.guards`."""

from __future__ import annotations

import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import mxgluon as mx
from mxgluon import gluon, np


class Around(gluon.HybridBlock):
    """Traces `net` and drops its result, so that a call has all of its guards and none of its kernels."""

    def __init__(self, net: gluon.HybridBlock | None) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Any, image: Any) -> Any:
        if self.net is not None:
            self.net(image)
        return x + 1


class Carrying(gluon.HybridBlock):
    def __init__(self) -> None:
        super().__init__()
        self.state = np.zeros(4)

    def forward(self, x: Any, image: Any) -> Any:
        self.state = self.state + x
        return self.state


class Counting(gluon.HybridBlock):
    steps = 0

    def forward(self, x: Any, image: Any) -> Any:
        self.steps += 1
        return x + self.steps


def microseconds(call: Callable[[], object]) -> float:
    """The median of 51 bursts, in this thread's processor time."""
    times = []
    for _ in range(51):
        start = time.thread_time()
        for _ in range(200):
            call()
        times.append((time.thread_time() - start) / 200)
    return statistics.median(times) * 1e6


def main() -> None:
    warnings.filterwarnings("ignore", ".*runs as Python")
    x, image = np.ones(4), np.ones((1, 3, 32, 32))
    nets = {
        "x + 1": Around(None),
        "the same, with the guards and parameters of ResNet-50": Around(gluon.model_zoo.vision.resnet50_v1()),
        "a carried state": Carrying(),
        "a counter, which runs as Python": Counting(),
    }
    for name, net in nets.items():
        net.initialize(mx.init.Zero())
        net.hybridize()
        net(x, image)
        print(f"{name}: {microseconds(lambda net=net: net(x, image)):.1f} µs")


if __name__ == "__main__":
    main()
