"""A Hypothesis strategy for random programs, which run on NumPy and on mxgluon alike.

Hypothesis draws and shrinks a list of sketches: a step's name and a number. The number picks operands and
settings, again and again until NumPy can run the step at every size that the program will be called with. So
the generator needs no shape rules of its own, and any list of sketches is a program.
"""

import contextlib
import math
import os
import random
import zlib
from typing import NamedTuple

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import mxgluon as mx

from .layers import weight_shape
from .libraries import Ours, Reference
from .steps import CONTROL, INPUTS, LAYERS, POOL, SIMPLE, VIEWS, WRITES, Step, dead_end, run

ARGUMENTS = [*INPUTS, "state"]
STATE = ["state", "counter", "mean", "variance"]  # what a program may write; all else has a gradient
_NUMBERS = np.random.default_rng(0).uniform(-1, 1, 2**17)


class Values(dict):
    """The arguments and weights of one call, by name. Each is made when it is first asked for."""

    def __init__(self, seed, sizes, channels):
        self.seed, self.sizes, self.channels = seed, sizes, channels

    def __missing__(self, name):
        (n, m, h), c = self.sizes, self.channels
        shapes = dict(zip(ARGUMENTS, [(n, m), (m,), (n, c, m), (n, c, h, m), (n, m, c), (n, m)], strict=True))
        shape = shapes.get(name) or weight_shape(name, c)
        start = zlib.crc32(f"{self.seed} {name}".encode()) % 2**16
        x = _NUMBERS[start : start + math.prod(shape)].reshape(shape)
        x = x if name in shapes else x / math.prod(shape[1:]) ** 0.5
        self[name] = (abs(x) if name == "variance" else x).astype("float32").astype(float)
        return self[name]


class Program(NamedTuple):
    steps: tuple
    results: list  # positions in the pool
    used: list  # for each result, whether the loss reads it
    dtype: str
    channels: int
    seed: int
    sizes: list  # of each call
    weights: list  # names

    def values(self, call):
        made = Values((self.seed, call), self.sizes[call], self.channels)
        return {name: made[name] for name in [*ARGUMENTS, *self.weights]}

    def rate(self, call):
        return [0.5, 2.0, -1.25, 0.75][(self.seed + call) % 4]

    def outputs(self, on, values):
        pool = run(on, self.steps, [values[name] for name in POOL])
        return [pool[i] if used else dead_end(on, pool[i]) for i, used in zip(self.results, self.used)]

    def has(self, name):
        return f"{name}(" in repr(self.steps)


def _attempt(step, probes):
    """The probes after the step, if all can run it."""
    with contextlib.suppress(ValueError, TypeError, IndexError, ZeroDivisionError):
        return [(on, run(on, [step], pool)) for on, pool in probes]


def _with_bodies(step, bodies, probes):
    def inside(pool):
        a, b = (pool[i] for i in step.operands)
        given = {"cond": [], "foreach": [np.zeros(a.shape[1:]), b.copy()]}
        return [*pool, *given.get(step.name, [np.zeros(()), b.copy()])]

    inner = [(on, inside(pool)) for on, pool in probes]
    return step._replace(bodies=tuple(_grow(body, inner)[0] for body in bodies[: CONTROL[step.name]]))


def _grow(sketches, probes):
    """The steps for some sketches. A probe is a library and a pool, one for each call."""
    steps = ()
    for name, number, *bodies in sketches:
        if bodies and any(step.name == "index_unrecorded" for step in steps):
            continue  # Such a program may run as Python, and would then have no plan and no export.
        pick, count = random.Random(number), len(probes[0][1])
        arity = SIMPLE[name].__code__.co_argcount - 2 if name in SIMPLE else 2
        for _ in range(2 if bodies else 16):
            operands = [pick.randrange(count - 3 if pick.random() < 0.5 else 0, count) for _ in range(arity)]
            if name in LAYERS and pick.random() < 0.5:
                operands = operands[:1] * arity
            step = Step(name, tuple(operands), pick.randrange(10000))
            step = _with_bodies(step, bodies, probes) if bodies else step
            if after := _attempt(step, probes):
                steps, probes = (*steps, step), after
                break
    return steps, len(probes[0][1])


def _program(sketches, seed, extents, channels, dtype):
    pick = random.Random(seed)
    sizes = [(pick.choice(extents), pick.choice(extents), pick.choice([1, 2, 5])) for _ in range(2)]
    calls = [Values((seed, i), each, channels) for i, each in enumerate(sizes)]
    probes = [(Reference(x, 2.0, False, dtype, probing=True), [x[name] for name in POOL]) for x in calls]
    with np.errstate(all="ignore"):
        steps, count = _grow(sketches, probes)
    read = {i for step in steps for i in step.operands}
    results = [i for i in range(len(POOL), count) if i not in read]
    results += pick.choices(range(count), k=pick.randint(not results, 2))
    used = [True] * len(results) + [False] * (pick.random() < 0.3)
    results += pick.choices(range(count), k=len(used) - len(results))
    weights = sorted({*calls[0], *calls[1]}.difference(ARGUMENTS))
    return Program(steps, results, used, dtype, channels, seed, sizes, weights)


def _sketches(names, depth, fewest, most):
    numbers = st.integers(0, 2**20)
    sketch = st.tuples(st.sampled_from(names), numbers)
    if depth:
        # A shape that depends on data is an error inside a body.
        body = _sketches([name for name in names if name != "select"], depth - 1, 1, 3)
        control, simple = st.tuples(st.sampled_from([*CONTROL]), numbers, body, body), sketch
        sketch = st.sampled_from(range(12)).flatmap(lambda i: control if i == 11 else simple)
    return st.lists(sketch, min_size=fewest, max_size=most)


def programs(repeatable=False):
    """With `repeatable`, only what another runtime can repeat: float32, no noise and no empty argument."""
    everything = [*SIMPLE, *LAYERS, "add_to", "assign", "index", "index", "add", "add", "noise"]
    # Faults lie where steps of one kind meet, which an even mix would seldom bring about.
    themes = [everything, everything, [*VIEWS, *VIEWS, *WRITES, "add", "sin", "copy", "reshape", "noise"]]
    themes.append([*LAYERS, "dense", "convolution", "attention", "add", "multiply", "index", "transpose"])
    themes = [[name for name in names if name != "noise" or not repeatable] for names in themes]
    extents = [[2, 3, 4, 7], [1, 2, 3, 4], [3, 3, 17]] + [[0, 1, 2, 3, 5]] * (not repeatable)
    return st.builds(
        _program,
        st.one_of([_sketches(names, 2, 3, 16) for names in themes]),
        st.integers(0, 2**20),
        st.sampled_from(extents),
        st.sampled_from([3, 4, 16, 20]),
        st.sampled_from(["float32"] if repeatable else ["float32", "float32", "float64"]),
    )


def examples(count):
    """Settings for a test of `count` programs, or of as many as MXGLUON_TEST_PROGRAMS says."""
    return settings(max_examples=int(os.environ.get("MXGLUON_TEST_PROGRAMS", count)))


class Block(mx.gluon.HybridBlock):
    def __init__(self, program):
        super().__init__()
        self.program, first = program, program.values(0)
        self.held = {name: mx.np.array(first[name], dtype=program.dtype) for name in program.weights}

    def forward(self, arguments, rate):
        values = self.held | dict(zip(ARGUMENTS, arguments, strict=True))
        return self.program.outputs(Ours(values, rate), values)

    def load(self, values):
        """Resets the weights. Gives them and the arguments by name, with gradients."""
        for name, array in self.held.items():
            array._attach_grad(None, False)
            array[...] = values[name]
        arrays = {name: mx.np.array(values[name], dtype=self.program.dtype) for name in ARGUMENTS} | self.held
        for name in arrays.keys() - STATE:
            arrays[name].attach_grad()
        return arrays

    def call(self, arrays, rate):
        return self([arrays[name] for name in ARGUMENTS], rate)
