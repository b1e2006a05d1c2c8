"""How each engine runs a `Call`. As a program, it is the worker of the peer that its argument names.

It needs only NumPy and that engine, since peers have environments of their own.
"""

from __future__ import annotations

import functools
import io
import json
import math
import operator
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy

from benchmarks.pipes import reporter

SAMPLES = 500
LONGEST_SECONDS = 20
# The system counts a running thread's time at each of its ticks, which may be this far apart.
SETTLING_SECONDS = 0.005


@dataclass
class Call:
    """`name(*args, **kwargs)`, on NumPy arrays. A layer has a dot in its name, and is made from `kwargs`."""

    name: str
    args: Sequence[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)
    numpy_style: bool = True
    training: bool = False
    random: bool = False
    # The arrays to differentiate by, counted as they appear. With any, the backward pass is timed too.
    wrt: Sequence[int] = ()
    hybridized: bool = False
    # Whether our results have memory of their own. A twin that gives views must then copy them.
    copies: bool = True

    @property
    def is_layer(self) -> bool:
        return "." in self.name


def map_arrays(function: Callable[[Any], Any], tree: Any, kind: type = numpy.ndarray) -> Any:
    if isinstance(tree, (list, tuple)):
        return type(tree)(map_arrays(function, x, kind) for x in tree)
    return function(tree) if isinstance(tree, kind) else tree


def flatten(tree: Any) -> list[Any]:
    if isinstance(tree, (list, tuple)):
        return [leaf for x in tree for leaf in flatten(x)]
    return [] if tree is None else [tree]


def arrays_of(call: Call) -> list[numpy.ndarray]:
    return [x for x in flatten(call.args) if isinstance(x, numpy.ndarray)]


def pattern(shape: Sequence[int], scale: float = 1.0) -> numpy.ndarray:
    """Uneven numbers that every engine can make for itself: gradients of outputs, and weights."""
    period, size = (scale * numpy.cos(2.4 * numpy.arange(61))).astype("float32"), math.prod(shape)
    return numpy.tile(period, size // 61 + 1)[:size].reshape(shape)


def weight(shape: Sequence[int]) -> numpy.ndarray:
    return pattern(shape, math.prod(shape[1:]) ** -0.5)


def save(call: Call, path: Path) -> None:
    """Arrays travel in NumPy's format, since one release of NumPy cannot read another's pickles."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, x: Any) -> bytes | None:
            if not isinstance(x, numpy.ndarray):
                return None
            numpy.save(stored := io.BytesIO(), x)
            return stored.getvalue()

    with path.open("wb") as file:
        Pickler(file).dump(vars(call))


def load(path: Path) -> Call:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, stored: bytes) -> numpy.ndarray:
            return numpy.load(io.BytesIO(stored))

    with path.open("rb") as file:
        return Call(**Unpickler(file).load())


class _Gap:
    """Where an array stands among the arguments."""


class Gluon:
    """mxgluon or MXNet. `find` gives the operator of a name."""

    def __init__(self, mx: Any, find: Callable[[str], Callable[..., Any]], asynchronous: bool) -> None:
        self.mx, self.find, self.asynchronous = mx, find, asynchronous

    def to_numpy(self, x: Any) -> numpy.ndarray:
        return x.asnumpy()

    def _layer(self, call: Call, args: Sequence[Any]) -> Any:
        block = operator.attrgetter(call.name)(self.mx.gluon)(**call.kwargs)
        block.initialize()
        block(*args)
        for parameter in block.collect_params().values():
            if parameter.grad_req != "null":
                parameter.set_data(self.mx.nd.array(weight(parameter.shape)))
        block.hybridize(call.hybridized)
        return functools.partial(block, *args)

    def _hybridized(self, call: Call, arrays: Sequence[Any]) -> Callable[[], Any]:
        # A block would check on every call that a NumPy array which it can reach is unchanged.
        function, kwargs = self.find(call.name), call.kwargs
        outline = map_arrays(lambda _: _Gap(), call.args)

        class Block(self.mx.gluon.HybridBlock):
            def forward(self, *given: Any) -> Any:
                rest = iter(given)
                return function(*map_arrays(lambda _: next(rest), outline, _Gap), **kwargs)

        block = Block()
        block.hybridize()
        return functools.partial(block, *arrays)

    def step(self, call: Call) -> Callable[[], Any]:
        mx = self.mx
        module = mx.np if call.numpy_style and not self.asynchronous else mx.nd
        arrays = [module.array(x, dtype=x.dtype) for x in arrays_of(call)]
        rest = iter(arrays)
        args = map_arrays(lambda _: next(rest), call.args)
        mx.autograd.set_training(False)
        if call.is_layer:
            forward = self._layer(call, args)
        elif call.hybridized and not self.asynchronous:
            forward = self._hybridized(call, arrays)
        else:
            forward = functools.partial(self.find(call.name), *args, **call.kwargs)
        mx.autograd.set_training(call.training)
        step = self._with_backward(forward, call, [arrays[i] for i in call.wrt]) if call.wrt else forward
        return (lambda: (step(), mx.nd.waitall())[0]) if self.asynchronous else step

    def _with_backward(self, forward: Callable[[], Any], call: Call, variables: list) -> Callable[[], Any]:
        autograd = self.mx.autograd
        for x in variables:
            x.attach_grad()
        first = flatten(forward())[0]
        head = self.mx.nd.array(pattern(first.shape), dtype=first.dtype)
        gradients = [x.grad for x in variables]

        def step() -> Any:
            with autograd.record(call.training):
                y = forward()
            (y[0] if isinstance(y, (list, tuple)) else y).backward(head, train_mode=call.training)
            return gradients

        return step


class PyTorch:
    def __init__(self) -> None:
        import torch

        from benchmarks import operators_twins

        self.torch, self.twins = torch, operators_twins

    def to_numpy(self, x: Any) -> numpy.ndarray:
        return x.detach().numpy()

    def _copied(self, forward: Callable[[], Any]) -> list:
        return [y.clone(memory_format=self.torch.contiguous_format) for y in flatten(forward())]

    def step(self, call: Call) -> Callable[[], Any]:
        torch = self.torch
        args = map_arrays(torch.from_numpy, call.args)
        tensors = [x for x in flatten(args) if isinstance(x, torch.Tensor)]
        variables = [tensors[i].requires_grad_() for i in call.wrt]
        torch.set_grad_enabled(bool(call.wrt))
        forward = self.twins.bound(call, args)
        weights = list(forward.func.parameters()) if isinstance(forward.func, torch.nn.Module) else []
        first = flatten(forward())[0]
        if call.copies and first.untyped_storage().data_ptr() in [x.data_ptr() for x in tensors]:
            forward = functools.partial(self._copied, forward)
        if not call.wrt:
            return forward
        head = torch.from_numpy(pattern(first.shape)).to(first.dtype)

        def step() -> Any:
            y = forward()
            y = y[0] if isinstance(y, (list, tuple)) else y
            return torch.autograd.grad(y, variables + weights, head, allow_unused=True)[: len(variables)]

        return step


class NumPy:
    to_numpy = staticmethod(numpy.asarray)

    def step(self, call: Call) -> Callable[[], Any]:
        if call.wrt or not call.name.startswith(("_np_", "_npi_")):
            raise LookupError("no twin")
        name = call.name.split("_", 2)[2].replace("linalg_", "linalg.").replace("random_", "random.")
        function = operator.attrgetter(name)(numpy.linalg if hasattr(numpy.linalg, name) else numpy)
        step = functools.partial(function, *call.args, **call.kwargs)
        first = flatten(step())[0]
        if call.copies and any(numpy.may_share_memory(first, x) for x in arrays_of(call)):
            return lambda: [y.copy() for y in flatten(step())]
        return step


def mxnet() -> Gluon:
    import mxnet as mx

    def find(name: str) -> Callable[..., Any]:
        if name.startswith(("_np_", "_npi_", "_npx_")):
            raise LookupError("no twin")
        family, _, rest = name[1:].partition("_")
        if family in ("contrib", "linalg", "image", "sparse"):
            return getattr(getattr(mx.nd, family), rest)
        return getattr(mx.nd._internal if name[0] == "_" else mx.nd.op, name)

    return Gluon(mx, find, asynchronous=True)


def digest(engine: Any, outputs: Any) -> list[tuple[int, list[float]]]:
    """Of each output, the size and some elements from all over it."""
    arrays = [engine.to_numpy(y) for y in flatten(outputs)]
    places = [numpy.linspace(0, y.size - 1, min(y.size, SAMPLES)).astype("int64") for y in arrays]
    return [(y.size, y.flat[at].astype("float64").tolist()) for y, at in zip(arrays, places)]


def agree(ours: Sequence, theirs: Sequence, call: Call) -> bool:
    """Whether two digests agree, as far as both go. Random outputs need only be of one size."""
    tolerance = 2e-2 if any(x.dtype == "float16" for x in arrays_of(call)) else 2e-3
    for (size, a), (other_size, b) in zip(ours, theirs):
        if size != other_size:
            return False
        scale = numpy.abs(numpy.nan_to_num(b, posinf=0, neginf=0)).max(initial=1e-6)
        close = numpy.isclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True)
        # Rounding may tip an element over a step, as of a comparison or a remainder.
        if not call.random and (~close).sum() > len(close) // 100:
            return False
    return bool(theirs)


def best_seconds(step: Callable[[], Any], budget: float) -> float:
    """The least time of a call, over at least three groups of calls. A slow step runs only once."""
    best, group, groups = math.inf, 1, 0
    begin = start = time.perf_counter()
    while start - begin < (budget if groups >= 3 else 20 * budget):
        for _ in range(group):
            step()
        now = time.perf_counter()
        best, groups = min(best, (now - start) / group), groups + 1
        group, start = max(1, int(5e-5 / best)), now
    return best


def settle() -> None:
    """Waits for this process's idle threads to stop spinning, which would slow the next engine."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(SETTLING_SECONDS)
        if time.process_time() - before < SETTLING_SECONDS / 4:
            return


def serve(engine: Any) -> None:
    """Each request names a call's file. The call is timed if its outputs agree with those in the request.

    A request of None ends this engine's turn.
    """
    warnings.simplefilter("ignore")
    with reporter() as report:
        for request in map(json.loads, sys.stdin):
            if request is None:
                settle()
                report(status="settled")
                continue
            signal.alarm(LONGEST_SECONDS)
            try:
                call = load(Path(request["path"]))
                step = engine.step(call)
                if agree(request["digest"], digest(engine, step()), call):
                    report(status="timed", seconds=best_seconds(step, request["budget"]))
                else:
                    report(status="differs")
            except Exception as error:  # Peers raise all kinds for what they lack.
                report(status="lacks", reason=repr(error)[:200])
            signal.alarm(0)


if __name__ == "__main__":
    serve({"PyTorch": PyTorch, "NumPy": NumPy, "MXNet": mxnet}[sys.argv[1]]())
