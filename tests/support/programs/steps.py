"""The steps of random programs, and running them over a growing pool of arrays."""

import random
from typing import NamedTuple

import numpy as np

from . import layers
from .libraries import require

# The arrays that a pool opens with. Those before `WRITABLE` have gradients.
INPUTS = ["table", "row", "signal", "image", "sequence"]
POOL = [*INPUTS, "matrix0", "vector0", "state", "counter"]
WRITABLE = POOL.index("state")


class Step(NamedTuple):
    name: str
    operands: tuple  # positions in the pool
    choice: int  # decides axes, slices and the like
    bodies: tuple = ()

    def __repr__(self):
        return f"{self.name}{self.operands}#{self.choice}{list(self.bodies) or ''}"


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
    require(b.ndim <= a[_key(a, k)].ndim)
    a[_key(a, k)] = b


def _fill(on, k, a):
    a[_key(a, k)] = on.rate


def _add_unrecorded(on, k, a, b):
    on.add_unrecorded(on.unrecorded(lambda: on.index(a, _key(a, k))) if k % 2 else a, b)


def _into(on, k, a, b, c):
    require(np.broadcast_shapes(b.shape, c.shape) == a.shape if on.xp is np else True)
    on.xp.subtract(b, c, out=a)


def _fill_where(on, k, a):
    require(a.ndim)
    a[a > 0.123] = on.rate


def _scatter(on, k, a, b):
    a[on.xp.array([-1], dtype="int64")] = b.sum() / (b.size + 1)


def _padded(on, k, a):
    widths = [(k % 3, 1) if axis == _axis(a, k) else (0, 0) for axis in range(a.ndim)]
    return on.xp.pad(_nonempty(a), tuple(widths), mode=["constant", "edge"][k % 2])


def _selected(on, k, a):
    require(a.ndim)
    return on.xp.sin(a[a > 0.123]).sum() / (a.size + 1)


def _nonempty(x):
    require(x.size)
    return x


# Each takes the library, the step's choice, and its arrays.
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
    "softmax": lambda on, k, a: on.softmax(a, axis=_axis(a, k)),
    "transpose": lambda on, k, a: _transposed(a, k),
    "reshape": lambda on, k, a: _regrouped(a, k),
    "expand": lambda on, k, a: on.xp.expand_dims(a, k % (a.ndim + 1)).copy(),
    "broadcast": lambda on, k, a, b: on.xp.broadcast_to(a, b.shape).copy(),
    "concatenate": lambda on, k, a, b: on.xp.concatenate([a, b], axis=_axis(a, k)),
    "stack": lambda on, k, a, b: on.xp.stack([a, b, a], axis=k % (a.ndim + 1)),
    "tile": lambda on, k, a: on.xp.tile(a, (2, 1) if k % 2 else 2),
    "repeat": lambda on, k, a: on.xp.repeat(a, 2, axis=_axis(a, k)),
    "roll": lambda on, k, a: on.xp.roll(a, k % 5 - 2, axis=_axis(a, k)),
    "pad": _padded,
    "take": lambda on, k, a: on.xp.take(_nonempty(a), on.xp.zeros(2, dtype="int64"), axis=_axis(a, k)),
    "variance": lambda on, k, a: _nonempty(a).var(axis=_axis(a, k), keepdims=bool(k % 2)),
    "two_sums": lambda on, k, a: a.sum(axis=(_axis(a, k), _axis(a, k) + 1), keepdims=bool(k % 2)) / 4,
    "centre": lambda on, k, a: a - _nonempty(a).mean(axis=_axis(a, k), keepdims=True),
    "count": lambda on, k, a: (a > 0.123).astype("int32").sum(axis=_axis(a, k)).astype(a.dtype),
    "select": _selected,
    "matmul": lambda on, k, a, b: a @ b,
    "gram": lambda on, k, a, b: a.swapaxes(-1, -2).copy() @ b,
    "matmul_add": lambda on, k, a, b, c: on.xp.tanh(a @ b + c),
}
VIEWS = {
    "index": lambda on, k, a: on.index(a, _key(a, k)),
    "flat_view": lambda on, k, a: on.flat_view(a),
    "detach": lambda on, k, a: on.detach(a),
    "index_unrecorded": lambda on, k, a: on.unrecorded(lambda: on.index(a, _key(a, k))),
}
WRITES = {
    "add_to": _add_to,
    "scale": _scale,
    "assign": _assign,
    "fill": _fill,
    "into": _into,
    "fill_where": _fill_where,
    "scatter": _scatter,
    "add_unrecorded": _add_unrecorded,
}
LAYERS = {layer.__name__: layer for layer in layers.LAYERS}
SIMPLE = PURE | VIEWS | WRITES | LAYERS
CONTROL = {"cond": 2, "foreach": 1, "while_loop": 1}  # with their numbers of bodies


def _like(x, model, on):
    return x if x.shape == model.shape else model + on.xp.sin(x.sum() / (x.size + 1))


def dead_end(on, x):
    """Zeros with an infinite slope, so that any gradient through them is NaN."""
    return on.xp.sqrt(abs(x) * 0)


def _control(on, step, pool):
    a, b = (pool[i] for i in step.operands)

    def result(body, model, *given):
        return _like(run(on, body, [*pool, *given])[-1], model, on)

    def bounded(state):
        return on.xp.tanh(state) if step.choice % 4 else state

    def for_body(runs):
        """Adds a value from outside the body, whose slope is infinite unless the body `runs`."""
        if not traps:
            return lambda x: x
        root = on.xp.sqrt(runs.astype(a.dtype) * (2 + on.xp.sin(a.sum())))
        return lambda x: x + root / 4

    traps = step.choice % 3 == 0
    if step.name == "cond":
        flag = a.sum() > 0.123
        shifted, (first, second) = for_body(flag), step.bodies

        def with_spare(y):
            return [y, dead_end(on, y)] if traps else [y]

        return on.cond(
            flag, lambda: with_spare(shifted(result(first, b))), lambda: with_spare(result(second, b))
        )[0]
    (body,) = step.bodies
    if step.name == "foreach":

        def per_row(row, states):
            state, *spare = states
            output = on.xp.sin(row) + state.sum() / (state.size + 1)
            return output, [bounded(result(body, state, row, state)), *(dead_end(on, state) for _ in spare)]

        outputs, states = on.foreach(per_row, a, [b, b] if traps else [b])
        return [outputs, states[0]]

    def goes_on(count, state):
        if step.choice % 5 == 0:
            state *= 0.75
            pool[POOL.index("counter")] += 0.25
        return count < 1.1

    def advance(count, state):
        return state, [count + 1, bounded(shifted(result(body, state, count, state)))]

    start = on.constant(lambda: on.xp.sin(a.sum()) * 2)
    shifted = for_body(start < 1.1)
    outputs, (_, last) = on.while_loop(goes_on, advance, [start, b], 3)
    return [outputs, last]


def _root(x):
    return x if x.base is None else x.base


def run(on, steps, pool):
    """The pool after the steps."""
    pool = list(pool)
    for step in steps:
        operands = [pool[i] for i in step.operands]
        if on.xp is np and step.name in WRITES:
            require(not any(_root(operands[0]) is x for x in pool[:WRITABLE]))
        if step.name in CONTROL:
            results = _control(on, step, pool)
        else:
            choice = random.Random(step.choice) if step.name in LAYERS else step.choice
            results = SIMPLE[step.name](on, choice, *operands)
        results = [] if results is None else results if isinstance(results, list) else [results]
        # NumPy has views, and scalars, where we have neither.
        pool += [np.array(y, order="C") if on.xp is np and step.name not in VIEWS else y for y in results]
        if on.xp is np and on.probing:
            require(all(y.size < 5000 and y.ndim < 6 and (abs(y) < 30).all() for y in results))
    return pool
