"""Seeded random programs that run on NumPy and on mxgluon alike.

A program is a list of steps over a growing pool of arrays. A step is drawn blindly, and kept if NumPy can run
it at every size that the program will be called with, so the generator needs no shape rules of its own.
"""

import contextlib
import random
from typing import NamedTuple

import numpy as np

import mxgluon as mx

CHANNELS = 3
WRITABLE_FROM = 6  # the pool opens with three inputs and three weights, which have gradients


class Step(NamedTuple):
    name: str
    operands: tuple  # positions in the pool
    choice: int  # decides axes, slices and the like
    bodies: tuple = ()

    def __repr__(self):
        return f"{self.name}{self.operands}#{self.choice}{list(self.bodies) or ''}"


class Ours:
    """What the steps need beyond NumPy's own names."""

    xp = mx.np

    def __init__(self, rate):
        self.rate = rate

    def index(self, x, key):
        return x[key]

    def flat_view(self, x):
        return x.as_nd_ndarray().reshape((-1,)).as_np_ndarray()

    def constant(self, compute):
        with mx.autograd.pause(mx.autograd.is_training()):
            return compute()

    def training(self):
        return mx.autograd.is_training()

    def noise(self, like):
        return mx.np.random.uniform(size=like.shape, dtype=like.dtype)

    def softmax(self, x, axis):
        return mx.npx.softmax(x, axis=axis)

    def convolve(self, x, weight, bias):
        return mx.npx.convolution(x, weight, bias, kernel=(3,), pad=(1,), num_filter=CHANNELS)

    def batch_norm(self, x, gamma, mean, variance):
        return mx.npx.batch_norm(x, gamma, gamma, mean, variance, eps=0.1, momentum=0.5, fix_gamma=False)

    cond, foreach, while_loop = map(staticmethod, (mx.npx.cond, mx.npx.foreach, mx.npx.while_loop))


class Reference:
    """The same on NumPy.

    Given the `constants` of an earlier run, it can be differenced as ours is differentiated.
    """

    xp = np

    def __init__(self, rate, training, dtype, constants=None, probing=False):
        self.rate, self._training, self._dtype, self.probing = rate, training, dtype, probing
        self.constants, self._replayed = [], constants and iter(constants)

    def index(self, x, key):
        part = x[(*key, ...)]
        return part if part.flags.c_contiguous else part.copy()

    def flat_view(self, x):
        return x.reshape(-1)

    def constant(self, compute):
        self.constants.append(next(self._replayed) if self._replayed else np.array(compute()))
        return self.constants[-1].copy()

    def training(self):
        return self._training

    def noise(self, like):
        return self.constant(lambda: mx.np.random.uniform(size=like.shape, dtype=self._dtype).asnumpy())

    def softmax(self, x, axis):
        powers = np.exp(x)
        return powers / powers.sum(axis, keepdims=True)

    def convolve(self, x, weight, bias):
        if x.ndim != 3 or x.shape[1] != CHANNELS or x.shape[2] == 0:
            raise ValueError
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1)]), 3, 2)
        return np.einsum("ncwk,fck->nfw", windows, weight) + bias[:, None]

    def batch_norm(self, x, gamma, mean, variance):
        if x.ndim != 3 or x.shape[1] != CHANNELS or x.size == 0:
            raise ValueError
        centre, spread = (x.mean((0, 2)), x.var((0, 2))) if self._training else (mean, variance)
        y = (x - centre[:, None]) / np.sqrt(spread[:, None] + 0.1) * gamma[:, None] + gamma[:, None]
        mean[...] = self.constant(lambda: (mean + centre) / 2)
        variance[...] = self.constant(lambda: (variance + spread) / 2)
        return y

    def cond(self, flag, if_true, if_false):
        if self.probing:
            return [if_true(), if_false()][0]
        return if_true() if flag else if_false()

    def foreach(self, body, data, state):
        if self.probing:
            body(np.zeros(data.shape[1:]), state)
        outputs = []
        for row in data:
            output, state = body(np.array(row), state)
            outputs.append(output)
        return np.array(outputs), state

    def while_loop(self, goes_on, body, states, max_iterations):
        if self.probing:
            body(*states)
        for _ in range(max_iterations):
            if goes_on(*states):
                states = body(*states)[1]
        return None, states


def _axis(x, choice):
    return choice // 7 % x.ndim


def _key(x, choice):
    parts = [slice(None), slice(1, None), slice(None, -1), slice(None, 2), slice(None, None, 2), 0, -1]
    parts.append(slice(None, None, -1))
    return (*[slice(None)] * _axis(x, choice // 8), parts[choice % 8])


def _transposed(x, choice):
    return x.transpose(random.Random(choice).sample(range(x.ndim), x.ndim))


def _regrouped(x, choice):
    axis = _axis(x, choice)
    merged = x.shape[:axis] + (x.shape[axis] * x.shape[axis + 1],) + x.shape[axis + 2 :]
    return x.reshape(merged if choice % 2 else x.shape[::-1])


def _add_to(on, k, a, b):
    a += b


def _scale(on, k, a, b):
    a *= b


def _assign(on, k, a, b):
    if b.ndim > a[_key(a, k)].ndim:
        raise ValueError
    a[_key(a, k)] = b


def _fill(on, k, a):
    a[_key(a, k)] = on.rate


def _nonempty(x):
    if x.size == 0:
        raise ValueError
    return x


# Each takes the back end, the step's choice, and its arrays.
PURE = {
    "add": lambda on, k, a, b: a + b,
    "subtract": lambda on, k, a, b: a - b,
    "multiply": lambda on, k, a, b: a * b,
    "divide": lambda on, k, a, b: a / (b * b + 1),
    "where": lambda on, k, a, b: on.xp.where(a > 0.123, a, b),
    "tanh": lambda on, k, a: on.xp.tanh(a),
    "sin": lambda on, k, a: on.xp.sin(a),
    "relu": lambda on, k, a: on.xp.maximum(a, 0.0123),
    "rate": lambda on, k, a: a * (on.rate / 2) + (1 if on.rate > 0 and k % 2 else 0.5),
    "by_size": lambda on, k, a: a / (a.shape[_axis(a, k)] + 1),
    "by_mode": lambda on, k, a: -a if on.training() else a * 1,
    "copy": lambda on, k, a: a.copy(),
    "zeros": lambda on, k, a: on.xp.zeros(a.shape, dtype=a.dtype),
    "noise": lambda on, k, a: a * on.noise(a),
    "peak": lambda on, k, a: on.constant(lambda: _nonempty(a).max(axis=_axis(a, k), keepdims=bool(k % 2))),
    "sum": lambda on, k, a: a.sum(axis=_axis(a, k), keepdims=bool(k % 2)),
    "total": lambda on, k, a: a.sum() / 4,
    "mean": lambda on, k, a: _nonempty(a).mean(axis=_axis(a, k), keepdims=bool(k % 2)),
    "cumsum": lambda on, k, a: on.xp.cumsum(a, axis=_axis(a, k)),
    "softmax": lambda on, k, a: on.softmax(a, _axis(a, k)),
    "transpose": lambda on, k, a: _transposed(a, k),
    "reshape": lambda on, k, a: _regrouped(a, k),
    "expand": lambda on, k, a: on.xp.expand_dims(a, k % (a.ndim + 1)).copy(),
    "broadcast": lambda on, k, a, b: on.xp.broadcast_to(a, b.shape).copy(),
    "concatenate": lambda on, k, a, b: on.xp.concatenate([a, b], axis=_axis(a, k)),
    "matmul": lambda on, k, a, b: a @ b,
    "gram": lambda on, k, a, b: a.swapaxes(-1, -2).copy() @ b,
    "matmul_add": lambda on, k, a, b, c: on.xp.tanh(a @ b + c),
}
VIEWS = {"index": lambda on, k, a: on.index(a, _key(a, k)), "flat_view": lambda on, k, a: on.flat_view(a)}
WRITES = {"add_to": _add_to, "scale": _scale, "assign": _assign, "fill": _fill}
SIMPLE = PURE | VIEWS | WRITES
CONTROL = {"cond": 2, "foreach": 1, "while_loop": 1}  # with their numbers of bodies


def _like(x, model, on):
    return x.copy() if x.shape == model.shape else model + on.xp.sin(x.sum() / (x.size + 1))


def _control(on, step, pool, statistics):
    a, b = (pool[i] for i in step.operands)

    def result(body, model, *given):
        given = [np.array(x) for x in given] if on.xp is np else given  # NumPy's scalars cannot be written.
        return _like(run(on, body, [*pool, *given], statistics)[-1], model, on)

    if step.name == "cond":
        return [on.cond(a.sum() > 0.123, *(lambda body=body: result(body, b) for body in step.bodies))]
    (body,) = step.bodies
    if step.name == "foreach":

        def per_row(row, state):
            return on.xp.sin(row) + state.sum() / (state.size + 1), on.xp.tanh(
                result(body, state, row, state.copy())
            )

        outputs, last = on.foreach(per_row, a.copy(), b.copy())
        return [outputs if a.shape[0] else a.copy(), last]

    def advance(count, state):
        return [], [count + 1, on.xp.tanh(result(body, state, count.copy(), state.copy()))]

    start = on.constant(lambda: on.xp.sin(a.sum()) * 2)
    return [on.while_loop(lambda count, state: count < 1.1, advance, [start, b.copy()], 3)[1][1]]


def run(on, steps, pool, statistics):
    """The pool after the steps. `statistics` are those of BatchNorm."""
    pool = list(pool)
    for step in steps:
        operands = [pool[i] for i in step.operands]
        if step.name in CONTROL:
            results = _control(on, step, pool, statistics)
        elif step.name == "convolve":
            results = [on.convolve(operands[0], pool[4], pool[5])]
        elif step.name == "batch_norm":
            results = [on.batch_norm(operands[0], pool[5], *statistics)]
        else:
            if (
                on.xp is np
                and step.name in WRITES
                and any(_root(operands[0]) is x for x in pool[:WRITABLE_FROM])
            ):
                raise ValueError
            results = [SIMPLE[step.name](on, step.choice, *operands)]
        if step.name not in WRITES:
            # NumPy has views, and scalars, where we have neither.
            pool += [np.array(y, order="C") if on.xp is np and step.name not in VIEWS else y for y in results]
        if on.xp is np and not all(y.size < 3000 and y.ndim < 6 and (abs(y) < 50).all() for y in pool[-2:]):
            raise ValueError
    return pool


def _root(x):
    return x if x.base is None else x.base


class Call(NamedTuple):
    arrays: list  # three inputs, three weights, a written input and a written weight
    statistics: list
    rate: float
    training: bool

    def reference(self, steps, dtype, shift=None, **options):
        """The back end, the pool and the statistics after a run on copies, perhaps shifted."""
        pool, statistics = [x.copy() for x in self.arrays], [x.copy() for x in self.statistics]
        for x, delta in zip(pool, shift or ()):
            x += delta
        on = Reference(self.rate, self.training, dtype, **options)
        return on, run(on, steps, pool, statistics), statistics


class Program(NamedTuple):
    steps: list
    results: list  # positions in the pool
    calls: list
    dtype: str


def _draw_name(draw, depth):
    names = [
        *SIMPLE,
        *WRITES,
        "index",
        "index",
        "add",
        "add",
        "relu",
        "matmul",
        "batch_norm",
        *["convolve"] * 3,
    ]
    # Hybridized, a branch that is not taken still uses up its random streams.
    return draw.choice([n for n in names if n != "noise" or not depth] + [*CONTROL] * (depth < 2))


def _draw(draw, name, count):
    arity = SIMPLE[name].__code__.co_argcount - 2 if name in SIMPLE else 2
    recent = range(max(0, count - 3), count)
    operands = tuple(draw.choice(recent if draw.random() < 0.6 else range(count)) for _ in range(arity))
    return Step(name, operands, draw.randrange(10000), ((),) * CONTROL.get(name, 0))


def _grow(draw, length, count, is_valid, depth=0):
    """Steps that extend a pool of `count` arrays, and its new size."""
    steps = ()
    for _ in range(length):
        name = _draw_name(draw, depth)
        tries = (_draw(draw, name, count) for _ in range(20))
        if (step := next((step for step in tries if is_valid((*steps, step))), None)) is None:
            continue
        for i in range(len(step.bodies)):

            def with_body(body, step=step, i=i):
                return step._replace(bodies=(*step.bodies[:i], body, *step.bodies[i + 1 :]))

            def body_is_valid(body, steps=steps, with_body=with_body):
                return is_valid((*steps, with_body(body)))

            inner = count + 2 * (step.name != "cond")
            step = with_body(_grow(draw, draw.randint(1, 3), inner, body_is_valid, depth + 1)[0])
        steps += (step,)
        count += (step.name not in WRITES) + (step.name == "foreach")
    return steps, count


def generate(seed):
    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    sizes = draw.choice([[0, 1, 2, 3, 5], [1, 2, 3, 4], [2, 3, 4, 7], [3, 3, 17]])
    dtype, calls = draw.choice(["float32", "float64"]), []
    for _ in range(4):
        n, m, c = draw.choice(sizes), draw.choice(sizes), CHANNELS
        shapes = [(n, m), (m,), (n, c, m), (c, c), (c, c, 3), (c,), (n, m), (c,), (c,), (c,)]
        *arrays, mean, variance = (numbers.uniform(-1, 1, s).astype(dtype).astype(float) for s in shapes)
        calls.append(Call(arrays, [mean, abs(variance)], draw.choice([0.5, -1.25, 2.0]), draw.random() < 0.5))

    def is_valid(steps):
        with (
            contextlib.suppress(ValueError, TypeError, IndexError, ZeroDivisionError),
            np.errstate(all="ignore"),
        ):
            return all(
                call.reference(steps, dtype, probing=probing) for probing in (True, False) for call in calls
            )
        return False

    steps, count = _grow(draw, draw.randint(2, 16), len(calls[0].arrays), is_valid)
    read = {i for step in steps for i in step.operands}
    loose_ends = [i for i in range(len(calls[0].arrays), count) if i not in read]
    return Program(
        steps, loose_ends + draw.choices(range(count), k=draw.randint(not loose_ends, 2)), calls, dtype
    )


class Block(mx.gluon.HybridBlock):
    def __init__(self, program):
        super().__init__()
        self.program, first = program, program.calls[0]
        held = [*first.arrays[3:6], first.arrays[7], *first.statistics]
        self.held = [mx.np.array(x, dtype=program.dtype) for x in held]

    def forward(self, x, y, z, state, rate):
        pool = [x, y, z, *self.held[:3], state, self.held[3]]
        pool = run(Ours(rate), self.program.steps, pool, self.held[4:])
        return [pool[i] for i in self.program.results]

    def load(self, call):
        """Resets the weights, and gives the arguments of a call."""
        for array, value in zip(self.held, [*call.arrays[3:6], call.arrays[7], *call.statistics]):
            array._attach_grad(None, False)
            array[...] = value
        inputs = [mx.np.array(call.arrays[i], dtype=self.program.dtype) for i in (0, 1, 2, 6)]
        for x in inputs[:3] + self.held[:3]:
            x.attach_grad()
        return [*inputs, call.rate]
