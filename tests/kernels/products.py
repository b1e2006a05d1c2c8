"""Cases of matmul, attention and recurrent layers."""

import numpy as np

from mxgluon._core import primitives as p
from mxgluon._core.graph import Origin, emitting
from mxgluon._core.graph.dtype import bfloat16
from mxgluon._core.ops.attention import attention as attention_op
from mxgluon._core.ops.shapes import repeat
from mxgluon._core.transforms import Precision
from tests.kernels.case import Case, Expected
from tests.kernels.epilogue import with_epilogue
from tests.support import references


def _extent(draw):
    large = draw.pick(255, 256, 513, draw.between(100, 700))
    return draw.pick(
        1, draw.channels(), draw.channels(), draw.channels(), *[large] * (4 if draw.is_large else 1)
    )


def _stored(draw, shape, spread=1.0):
    """An operand, a function that gives it as it is stored, and one in primitives that undoes that."""
    order = list(range(len(shape)))
    if draw.chance(0.4):
        order[-2:] = order[-1], order[-2]
    if len(shape) > 2 and draw.chance(0.3):  # as heads are
        order[-3:-1] = order[-2], order[-3]
    margin, length = draw.pick(0, 0, 0, 3), shape[order[-1]]

    def store(x):
        return np.pad(x.transpose(order), [(0, 0)] * (len(shape) - 1) + [(margin, 0)])

    def view(x):
        return p.transpose(p.narrow(x, -1, margin, length), np.argsort(order).tolist())

    return draw.normal(shape, spread), store, view


def _sum_to(gradient, shape):
    gradient = gradient.sum(tuple(range(gradient.ndim - len(shape))))
    return gradient.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


def matmul(draw):
    draw.choose_precision("mixed", "mixed", "mixed", "bfloat16")
    while True:
        batch = [draw.between(1, 4) for _ in range(draw.pick(0, 0, 1, 2))]
        rows, depth, columns = (_extent(draw) for _ in range(3))
        if np.prod(batch) * (rows + 8) * (depth + 8) * (columns + 8) < (1e8 if draw.is_large else 1e7):
            break
    of_a, of_b = ([draw.pick(size, size, size, 1) for size in batch] for _ in "ab")
    a, store_a, view_a = _stored(draw, (*of_a, rows, depth))
    b, store_b, view_b = _stored(draw, (*draw.pick(of_b, []), depth, columns), depth**-0.5)
    description = f"{a.shape} stored as {store_a(a).shape} @ {b.shape} stored as {store_b(b).shape}"

    def body(a, b):
        return draw.multiply(p.matmul, view_a(a), view_b(b))

    case = Case(description, body, [store_a(a)], [store_b(b)], [Expected(a @ b, 1.0)])
    case.operator = draw.pick("dot", "FullyConnected", "FullyConnected")
    if not draw.trains:
        return with_epilogue(draw, case, axis=-1)
    head = draw.normal(case.outputs[0].values.shape)
    # A gradient is rounded before it is summed over the batch.
    case.heads, roundings = [head], 4 if batch else 1
    case.gradients = [
        Expected(store_a(_sum_to(head @ b.swapaxes(-1, -2), a.shape)), (columns / depth) ** 0.5, roundings),
        Expected(store_b(_sum_to(a.swapaxes(-1, -2) @ head, b.shape)), rows**0.5, roundings),
    ]
    return case


def integer_matmul(draw):
    draw.trains, dtype = False, draw.pick("int32", "int64")
    rows, depth, columns = (draw.channels() for _ in range(3))
    a, b = (draw.random.integers(-100, 100, shape, dtype) for shape in ((rows, depth), (depth, columns)))
    expected = Expected(a.astype(float) @ b, roundings=0)
    return Case(f"{a.shape} @ {b.shape} in {dtype}", p.matmul, [a], [b], [expected])


def _under_amp(draw, operator, body):
    """`body` as `mx.amp` treats that operator, if the precision is mixed."""

    def marked(*arrays):
        with emitting(Origin(operator, precision=Precision(bfloat16) if draw.precision == "mixed" else None)):
            return body(*arrays)

    return marked


def _visible(draw, batch, queries, keys):
    """A mask with holes, or with a stretch of keys for each row, and a key that all rows see."""
    shape = draw.pick((queries, keys), (*batch, 1, keys), (batch[-1], queries, keys), (keys,))
    if draw.chance(0.4):
        is_seen = draw.random.random(shape) < 0.7
    else:
        begins, ends = np.sort(draw.random.integers(0, keys + 1, (2, *shape[:-1], 1)), axis=0)
        if shape[-2:] == (queries, keys) and draw.chance(0.5):  # a sliding window
            ends = np.broadcast_to(np.arange(queries)[:, None] + 1, ends.shape)
            begins = ends - draw.between(1, 100)
        is_seen = (begins <= np.arange(keys)) & (np.arange(keys) < ends)
    return is_seen


def attention(draw):
    draw.choose_precision("mixed", "mixed")
    by_hand, group = draw.chance(0.5), draw.pick(1, 1, 2, 3)
    batch = [draw.between(1, 3), draw.between(1, 4 if draw.is_large else 3)][by_hand and draw.chance(0.3) :]
    heads = [*batch[:-1], batch[-1] * group]
    queries, keys = draw.pick(1, min(_extent(draw), 260), min(_extent(draw), 260)), _extent(draw)
    depth, width = (min(draw.channels(), 80) for _ in "kv")
    shapes = (*heads, queries, depth), (*batch, keys, depth), (*batch, keys, width)
    (q, k, v), stores, views = zip(*(_stored(draw, shape) for shape in shapes))
    scale, masking = 2.0 ** -round(np.log2(depth) / 2), draw.pick("none", "sum", "where")
    causal, fill = not by_hand and draw.chance(0.5), -np.inf
    is_seen = _visible(draw, heads, queries, keys) | (masking == "none")
    if by_hand:  # A row that sees nothing would be NaN.
        is_seen[..., 0] |= ~is_seen.any(-1)
        fill = draw.pick(-np.inf, -np.inf if draw.is_narrow else -1e9)
    bias = np.where(is_seen, draw.normal(is_seen.shape, draw.pick(0, 1) * (masking == "sum")), fill)

    def body(*arrays):
        q, k, v = (view(x) for view, x in zip(views, arrays))
        if not by_hand:
            mask = {"none": None, "sum": arrays[3], "where": arrays[4]}[masking]
            return attention_op.body(q, k, v, mask, causal=causal, scale=scale)
        k, v = (repeat.body(x, group, -3) for x in (k, v))
        scores = p.matmul(q, p.swap(k)) * scale
        if masking != "none":
            scores = scores + arrays[3] if masking == "sum" else p.where(arrays[4], scores, fill)
        return p.matmul(p.softmax(scores), v)

    sees = is_seen & (np.tri(queries, keys, keys - queries, bool) | (not causal))
    head, is_blind = draw.normal((*heads, queries, width)), ~sees.any(-1, keepdims=True)
    repeated, mask = (np.repeat(x, group, -3) for x in (k, v)), np.where(sees, bias, -np.inf)
    y, *gradients = references.attention(q, *repeated, head * ~is_blind, scale, np.where(is_blind, 0, mask))
    gradients[1:] = (g.reshape(*batch, group, keys, -1).sum(-3) for g in gradients[1:])
    inputs = [store(x) for store, x in zip(stores, (q, k, v))]
    description = (
        f"{list(shapes)} stored as {[x.shape for x in inputs]}, {by_hand=}, {causal=}, "
        f"mask {is_seen.shape} by {masking} of {fill}"
    )
    outputs = [Expected(y * ~is_blind, 1.0, roundings=8)]
    case = Case(
        description, _under_amp(draw, "attention", body), [*inputs, bias, is_seen], [], outputs, [head]
    )
    if draw.trains:
        case.gradients = [
            Expected(store(g), 1.0 + width**0.5 * scale, 8) for store, g in zip(stores, gradients)
        ]
    return case


def recurrence(draw):
    draw.choose_precision("mixed")
    # Rounding to a narrow type would move sums across ReLU's kink.
    mode = draw.pick("lstm", "lstm", "gru", "gru", "rnn_tanh", *["rnn_relu"] * (not draw.is_narrow))
    steps, batch, reverse = (
        draw.between(1, 7),
        draw.pick(1, 2, draw.between(1, 40), draw.between(1, 130)),
        draw.chance(0.5),
    )
    features, units = draw.channels(), draw.between(100, 300) if draw.is_large else draw.channels()
    width, states = p.GATES[mode] * units, 1 + (mode == "lstm")
    lengths = [draw.random.integers(0, steps + 1, batch)] if draw.chance(0.4) else []
    x, first = (
        draw.normal((steps, batch, features)),
        [*draw.normal((states, batch, units), draw.pick(0, 0.5))],
    )
    weights = [draw.normal((width, size), 0.7 * size**-0.5) for size in (features, units)]
    weights += [*draw.normal((2, width), 0.3)]
    heads = [draw.normal((steps, batch, units)), *draw.normal((states, batch, units))]
    outputs, gradients, nearest = references.recurrence(
        x, weights, first, heads, mode, reverse, lengths[0] if lengths else np.full(batch, steps)
    )

    def body(x, *rest):
        return p.recurrence(x, *rest, mode=mode, reverse=reverse)

    description = f"{mode} of {units} on {x.shape}, reverse {reverse}, lengths {lengths}"
    case = Case(
        description,
        _under_amp(draw, "RNN", body),
        [x],
        [*weights, *first, *lengths],
        [Expected(y, 1.0, 8) for y in outputs],
        heads,
    )
    if draw.trains and (mode != "rnn_relu" or nearest > 1e-5):
        case.gradients = [Expected(g, (steps * max(batch, units / features)) ** 0.5, 8) for g in gradients]
    return case
