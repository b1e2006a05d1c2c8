"""Symbolic sizes compute as ints do, and leave a guard whenever Python learns something of one."""

import math
import operator
import random
import types

import pytest

import mxgluon as mx
from mxgluon._core import primitives as p
from mxgluon._core.graph import Graph, Trace, Value, known, larger, same, smaller
from mxgluon._core.graph.dtype import float32
from tests.support.engine import counted, hybridized


@pytest.fixture
def dims():
    trace = Trace()
    return trace.dim((0, 0), 6), trace.dim((0, 1), 4), trace.symbols.guards


def test_sizes_that_are_always_equal_are_one_object_with_no_guard(dims):
    n, m, guards = dims
    assert n * m is m * n and (n + m) - m is n and (2 * n * m) // m is n + n and (n + 2 - 3) // 1 + 1 is n
    assert (n * m) % n == 0 and not same(n, m + 2) and smaller(n, n + 1) is n
    assert not guards


@pytest.mark.parametrize("read", [int, float, hash, range, bool, lambda n: n > 2, lambda n: [0] * n])
def test_reading_a_size_records_a_guard_that_names_the_line(dims, read):
    n, _, guards = dims
    assert not isinstance(n, int) and read(n) == read(6)
    assert [__file__ in guard.line for guard in guards.values()] == [True]


def test_an_equality_is_remembered(dims):
    n, m, _ = dims
    assert m == 4
    assert known(n * m) is 4 * n


def formula(draw, depth):
    """A random function of three sizes, which takes the functions to use for min and max."""
    if depth == 0:
        choice = draw.choice([0, 1, 2, None])
        constant = draw.randint(-3, 6)
        return lambda sizes, extremes: constant if choice is None else sizes[choice]
    left, right = formula(draw, depth - 1), formula(draw, draw.randrange(depth))
    kind = draw.choice(
        [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, 0, 1, "if"]
    )

    def evaluate(sizes, extremes):
        a, b = left(sizes, extremes), right(sizes, extremes)
        if kind == "if":
            return a + 1 if a == b else b if a < b else a * 2
        if kind in (operator.floordiv, operator.mod):
            return kind(a, b or 5)
        return extremes[kind](a, b) if kind in (0, 1) else kind(a, b)

    return evaluate


@pytest.mark.parametrize("seed", range(40))
def test_a_random_formula_gives_what_python_does_on_later_sizes(seed):
    draw = random.Random(seed)
    function = formula(draw, 4)
    net = hybridized(lambda x: function(x.shape, (smaller, larger)))
    for _ in range(30):
        shape = tuple(draw.randrange(6) for _ in range(3))
        assert net(mx.np.zeros(shape)) == function(shape, (min, max))


@pytest.mark.parametrize(
    "function",
    [
        lambda n, rate: (divmod(n, 4), divmod(30, n), divmod(rate, 2)),
        lambda n, rate: (n >> 1, 1 << n, n & (n - 1), n | 8, n ^ 1, n.bit_length()),
        lambda n, rate: (math.trunc(rate), math.ceil(n / 4), round(rate * n), math.sqrt(n), n**-0.5),
    ],
)
def test_sizes_and_floats_serve_wherever_pythons_numbers_do(function):
    net = hybridized(lambda x, rate: function(x.shape[0], rate))
    for size, rate in (6, 2.5), (9, -3.25):
        assert net(mx.np.zeros(size), rate) == function(size, rate)


@pytest.mark.parametrize("as_text", [str, "{:}".format, "%s".__mod__])
def test_the_text_of_a_size_or_a_float_follows_each_call(as_text):
    net = hybridized(lambda x, rate: as_text(x.shape[0]) + " " + as_text(rate))
    texts = [net(mx.np.zeros(size), rate) for size, rate in [(2, 0.5), (3, 0.5), (3, 1.5)]]
    assert texts == ["2 0.5", "3 0.5", "3 1.5"]


@pytest.mark.parametrize("file", ["model.py", mx.__file__])
def test_whether_text_guards_does_not_depend_on_the_callers_file(file):
    net = hybridized(eval(compile("lambda x: str(x.shape[0])", file, "eval"), {"__name__": "model"}))
    assert [net(mx.np.zeros(size)) for size in (2, 3)] == ["2", "3"]


def test_text_guards_in_a_users_operator_but_not_in_the_messages_of_ours():
    @mx.op
    def times_digits(x):
        return x * len(str(x.shape[0]))

    assert [times_digits(mx.np.ones(size))[0].item() for size in (2, 12)] == [1, 2]
    net = hybridized(lambda x: mx.np.pad(x, 1))  # It prepares a message that has the shape.
    net(mx.np.zeros(2)), net(mx.np.zeros(3))
    assert counted(net, "compilations") == 1


def test_an_observer_hears_of_each_guard_and_whether_text_made_it(dims):
    rows, columns, _ = dims
    heard = []
    rows.symbols.observer = types.SimpleNamespace(on_guard=lambda key, is_for_text: heard.append(is_for_text))
    rows.symbols.in_model = True
    assert rows > 2 and rows > 2 and str(columns) == "4"
    assert heard == [False, True]


def test_printing_a_shape_guards_nothing():
    net = hybridized(lambda x: print(x.shape, f"{x.shape} {x.shape[0]!r}") or x)
    net(mx.np.zeros(2)), net(mx.np.zeros(3))
    assert counted(net, "compilations") == 1


@pytest.mark.parametrize("line", ["n = str(x.shape[0]); print(n)", "print(x.shape); n = str(x.shape[0])"])
def test_text_beside_a_print_still_guards(line):
    scope = {}
    exec(f"def forward(x):\n    {line}\n    return n", scope)
    net = hybridized(scope["forward"])
    assert [net(mx.np.zeros(size)) for size in (2, 3)] == ["2", "3"]


def test_a_graph_prints_its_typed_values_and_no_dead_code(dims):
    x = Value((dims[0], 2), float32, name="x")
    p.sin(x)
    assert repr(Graph([x], [p.exp(x)])).splitlines() == [
        "graph(%x: float32[6, 2])",
        "  %1: float32[6, 2] = exp(%x)",
        "  return %1",
    ]
