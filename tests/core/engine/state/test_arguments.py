"""Objects and ints among the arguments and the results of a hybridized block."""

import collections
import dataclasses
import fractions
import json
import math
import types

import numpy
import pytest

from mxgluon import autograd, np, npx
from tests.support.twins import Function, compare, like_eager, ones


@dataclasses.dataclass(frozen=True)
class Batch:
    data: object
    mask: object = None
    scale: float = 1.0


@dataclasses.dataclass(slots=True)
class Result:
    logits: object
    extras: object = None


class Output(collections.OrderedDict):
    """Its items are attributes too, and its constructor takes no items."""

    def __init__(self, logits):
        super().__init__()
        self["logits"] = self.logits = logits


class Stack(list):
    def top(self):
        return self[-1]


class Cache:
    def __init__(self):
        self.keys, self.length = [None, None], 0

    def update(self, layer, key):
        self.keys[layer] = key if self.keys[layer] is None else np.concatenate([self.keys[layer], key])
        self.length = self.keys[layer].shape[0]
        return self.keys[layer]


@like_eager(traces=2)
def test_fresh_objects_of_any_size_share_a_trace(ready):
    net = ready(
        Function(lambda block, batch: Result(batch.data * batch.mask * batch.scale, {"n": batch.data.size}))
    )
    for i in range(2, 12):
        yield net(Batch(ones(i, i), ones(2, i), i / 2))


@like_eager(traces=1)
def test_gradients_reach_the_arrays_of_an_object(ready):
    net = ready(Function(lambda block, batch: types.SimpleNamespace(y=batch.data**2)))
    for i in range(3):
        (x := ones(i)).attach_grad()
        with autograd.record():
            y = net(Batch(x)).y
        y.backward()
        yield x.grad


@like_eager(traces=1)
def test_subclasses_of_containers_keep_their_types_and_attributes(ready):
    def body(block, given, stack):
        return Output(given.logits + given["logits"]), Stack([stack.top() * 2])

    net = ready(Function(body))
    for i in range(3):
        output, stack = net(Output(ones(i)), Stack([ones(), ones(i)]))
        yield output, output.logits, stack


@like_eager(traces=1)
def test_each_call_gives_objects_of_its_own(ready):
    def body(block, x):
        result = types.SimpleNamespace(notes=[], table=numpy.zeros(2), y=x + 1)
        result.itself = [result]
        return result

    net = ready(Function(body))
    for _ in range(3):
        result = net(ones())
        yield result.notes, result.table, result.itself[0] is result
        result.notes.append(1)
        result.table += 1


@like_eager(traces=1)
def test_containers_among_the_arguments_are_changed_and_returned_themselves(ready):
    def body(block, x, cache, *, layers):
        cache["keys"] = np.concatenate([cache["keys"], x])
        layers[1][0], layers[0] = layers[1][0] + x, layers[1][0]
        cache["length"] += x.shape[0]
        return cache, layers[1]

    net, cache, layers = ready(Function(body)), {"keys": ones(), "length": 2}, [ones(5), [ones(6)]]
    for i in range(5):
        returned = net(ones(i), cache, layers=layers)
        yield cache, layers, returned[0] is cache, returned[1] is layers[1]


@like_eager(traces=1)
def test_an_argument_outlives_its_place_in_a_container(ready):
    def body(block, given):
        given[0], block.held = block.held, given[0]

    net, given = ready(Function(body, held=ones(1))), [ones(2)]
    for _ in range(4):
        yield net(given), given, net.held


@like_eager(traces=2)
def test_an_object_that_updates_itself(ready):
    net = ready(Function(lambda block, x, cache: cache.update(0, x).sum() + cache.update(1, -x).max()))
    for _ in range(2):
        cache = Cache()
        for i in range(6):
            yield net(ones(i), cache), cache


@like_eager()
def test_one_container_passed_twice_is_one(ready):
    def body(block, first, second):
        first[0] = first[0] + 1
        return second[0] * 1

    net = ready(Function(body))
    for is_same in False, True, False, True:
        items = [ones()]
        yield net(items, items if is_same else [ones(5)]), items


@like_eager()
def test_one_object_as_an_argument_and_an_attribute_is_one(ready):
    def body(block, given):
        given.value = given.value + 1
        return block.own.value * 1

    net = ready(Function(body, own=types.SimpleNamespace(value=ones())))
    for is_same in False, True, False, True:
        yield net(net.own if is_same else types.SimpleNamespace(value=ones(7))), net.own


@like_eager(as_python=True)
def test_one_container_as_an_argument_and_an_attribute_is_one(ready):
    def body(block, given):
        given[0] = given[0] + 1
        return block.own[0] * 1

    net = ready(Function(body, own=[ones()]))
    for is_same in False, True, False, True, True:
        yield net(net.own if is_same else [ones(7)]), net.own


@like_eager(traces=2)
def test_a_fresh_function_is_followed_into_its_closure(ready):
    net = ready(Function(lambda block, x, finish: finish(x)))
    for i in range(10):
        shift = ones(i)
        yield net(ones(), lambda x, shift=shift: x + shift)
    yield net(ones(), lambda x: x * 9)


@like_eager(traces=1)
def test_a_cache_that_is_written_at_a_position_takes_one_trace(ready):
    def body(block, keys, cache, pos):
        n = keys.shape[2]
        cache[:, :, pos : pos + n] = keys
        seen = cache[:, :, : pos + n]
        scores = npx.softmax(keys @ seen.swapaxes(2, 3) + np.arange(pos, pos + n)[:, None])
        return scores @ seen, pos + n

    net, cache, pos = ready(Function(body)), np.zeros((1, 2, 24, 4)), 0
    for i in range(24):
        y, pos = net(np.full((1, 2, 1, 4), i / 9), cache, pos)
        yield y, pos, cache


USES = {
    "arithmetic": lambda x, n: x * n + (n // 2) - n % 3 + n / 4 + abs(n) + n**2,
    "branch": lambda x, n: x + 1 if n > 1 else x,
    "range": lambda x, n: sum((x for _ in range(n)), x),
    "index": lambda x, n: x[n] * [1, 2, 3, 4][n],
    "axis": lambda x, n: np.ones((2, 3, 4, 5)).sum(axis=n),
    "reshape": lambda x, n: np.ones(6).reshape(n or 1, -1 if n > 0 else 6),
    "key": lambda x, n: x * {-1: 5, 0: 6, 1: 7, 2: 8, 3: 9}[n],
    "isinstance": lambda x, n: x * (2 if isinstance(n, int) else 3),
    "type": lambda x, n: x * (2 if type(n) is int else 3),
    "text": lambda x, n: (f"{n} {n!r} {(n,)} %d" % n, str(x[:n].shape)),
    "json": lambda x, n: json.dumps([n]),
    "math": lambda x, n: x * math.floor(n / 2) * math.gcd(n, 4) * float(fractions.Fraction(n, 2)),
    "methods": lambda x, n: (n.real, n.bit_length(), n.to_bytes(1, "big", signed=True), ~n),
    "numpy": lambda x, n: x * (numpy.arange(4, dtype="float32") * n + numpy.float32(2) * n),
    "overflow": lambda x, n: x * ((n * 6364136223846793005 + 1) * 2**40 % 7),
    "integers": lambda x, n: x.astype("int32") * n + np.array(n).astype("int32"),
    "power": lambda x, n: (x + 1) ** n * 2**n,
    "full": lambda x, n: np.full((2,), n),
}


@pytest.mark.parametrize("use", USES)
def test_an_int_means_what_it_does_eagerly(use):
    def scenario(ready):
        net = ready(Function(lambda block, x, n: USES[use](x, n)))
        for n in 2, 3, 0, 1, -1, 2:
            yield net(np.arange(4), n)

    compare(scenario)


@like_eager()
def test_an_array_is_an_instance_of_its_class_in_forward(ready):
    net = ready(Function(lambda block, x, mask: x * mask if isinstance(mask, np.ndarray) else x))
    yield net(ones(), ones(3)), net(ones(), None)


@like_eager()
def test_an_argument_may_be_a_long_chain_of_objects(ready):
    chain = None
    for i in range(3000):
        chain = types.SimpleNamespace(rest=chain, value=i)
    yield ready(Function(lambda block, x, chain: x * chain.rest.value))(ones(), chain)


@pytest.mark.parametrize("scale", [lambda k: 1 / k, lambda k: k**-0.5, lambda k: 2 / (k * 0.5)])
@pytest.mark.parametrize("kind", [int, float])
def test_arithmetic_on_a_number_fails_where_pythons_does(scale, kind):
    net = Function(lambda block, x, k: x * scale(k))
    net.hybridize()
    for k in 1, 4, 16:
        assert net(ones(), kind(k)).tolist() == [scale(k)] * 2
    assert net._trace_cache.statistics()["compilations"] == 1
    with pytest.raises(ZeroDivisionError):
        net(ones(), kind(0))
