"""A Hypothesis strategy for random blocks with Python state, and for what their caller does between calls.

A watch reads bytecode, so these programs are source text. `forward` works on the vectors `a`, `b` and `c`,
and each step takes its places from the tables below.
"""

import itertools
import random
import sys
import textwrap
import types
from typing import NamedTuple

from hypothesis import strategies as st

# Each holds `u` and `v` (vectors), `keys` (a vector that grows), `table` (None at first), `log` (a list),
# `rate` (a float), `count` (an int), `flag` (a bool) and `host` (a NumPy array).
HOLDERS = [
    "self.{}",
    "self.config.{}",
    "self.slotted.{}",
    "self.items['{}']",
    "self.nested[0]['inner'].{}",
    "self.through.{}",
    "self.child.{}",
    "vars(self.config)['{}']",
    "Net.shared_{}",
    "global_{}",
    "cell_{}",
    "settings.{}",
    "given['{}']",
    "batch.{}",
]
FIELDS = ["u", "v", "keys", "table", "log", "rate", "count", "flag", "host"]

# `{0}` and `{1}` are holders, and `{a}` and `{b}` vectors.
STEADY = {
    "mix": "{a} = np.tanh({a} * {b} + 0.5)",
    "layer": "{a} = self.layer({b}[None])[0]",
    "child": "{a} = self.child({b})",
    "noise": "{a} = {b} * np.random.uniform(size=3)",
    "read": "{a} = {b} + {0.u}",
    "take": "{a} = {0.v}",
    "carry": "{0.u} = np.tanh({0.u} + {a})",
    "keep": "{0.v} = {a}",
    "keep_computed": "{0.v} = {a} * 0.5",
    "keep_view": "{0.u} = (x * 0.5)[0]",
    "keep_detached": "{0.u} = {a}.detach()",
    "swap": "{0.u}, {1.v} = {1.v}, {0.u}",
    "add_in_place": "{0.v} += {a} * 0.25",
    "write_at": "{0.u}[position % 3] = {a}.sum() / 3",
    "grow": "{0.keys} = np.concatenate([{0.keys}, {a}])",
    "read_grown": "{a} = {b} + {0.keys}.sum() / len({0.keys})",
    "read_size": "{a} = {b} / {0.keys}.shape[0]",
    "append": "{0.log}.append({a} * 2)",
    "new_log": "{0.log} = [{a} * 2, (position, {{'b': {b} + 1}})]",
    "first_use": "if {0.table} is None: {0.table} = np.arange(3) / x.shape[0]\n{a} = {b} * {0.table}",
    "cached": "{a} = {b} + ramp(x.shape[0]).sum() / 9",
    "scale": "{a} = {b} * {0.rate}",
    "shift": "{a} = {b} + {0.count} / 8",
    "branch": "{a} = -{b} if {0.flag} else {b} * 0.5",
    "branch_on_number": "{a} = -{b} if {0.rate} > 0 and {1.count} % 2 else {b} * 0.5",
    "toggle": "{0.flag} = not {0.flag}",
    "set": "{0.rate} = 0.75",
    "note_size": "{0.count} = x.shape[0] + position",
    "advance": "{0.count} += x.shape[0]",
    "host": "{a} = {b} * {0.host}",
    "value": "{a} = {b} * float(self.gate[0])",
    "slice": "{a} = {b} + x[: position + 1].sum(0) / 4",
    "by_position": "{a} = {b} * 0.5 if position > 1 else {b} + position",
    "loop": "{a} = npx.foreach(lambda row, h: (row, np.tanh(h + row * {0.rate})), x, {b})[1]",
    "fail": "if position == 2: raise KeyError",
}
DIFFERING = {
    "count": "{0.count} += 1",
    "decay": "{0.rate} *= 0.5",
    "count_on_host": "{0.host}[0] += 0.25",
    "read_log": "{a} = {b} / (1 + len({0.log}))",
    "draw": "{a} = {b} * random.random()",
    "drop": "if numpy.random.rand() < 0.5: {0.u} = {a} * 0.5",
    "append_in_loop": "npx.foreach(lambda row, h: ({0.log}.append(row * 1) or row, h), x, {b})",
}
CHANGES = {
    "rate": "{0.rate} = k / 7 - 0.5",
    "count": "{0.count} = k",
    "flag": "{0.flag} = not {0.flag}",
    "replace": "{0.u} = np.full((3,), k / 9)",
    "alias": "{0.u} = {1.v}",
    "write": "{0.v}[:] = k / 9",
    "host": "{0.host}[k % 3] = k / 9",
    "reset": "{0.keys}, {0.table}, {0.log} = np.ones(1 + k % 2), None, []",
    "gate": "self.gate[0] = k / 9",
    "config": "self.config = filled(types.SimpleNamespace())",
    "setting": "self.layer.act._act_type = ['tanh', 'sigmoid'][k % 2]",
}
RESULTS = ["a + b + c", "[a * 1, {'c': c * 1}, position + 1]", "Result(a * 1, b + c)"]

_MODULE = """
import dataclasses, functools, random, types
import numpy
from mxgluon import gluon, np, npx

def fresh():
    return dict(u=np.ones(3) / 2, v=np.arange(3) / 4, keys=np.ones(2), table=None, log=[], rate=0.5, count=1,
                flag=False, host=numpy.ones(3, "float32"))

def filled(holder, prefix=""):
    for name, value in fresh().items():
        setattr(holder, prefix + name, value)
    return holder

@functools.lru_cache(maxsize=2)
def ramp(length):
    return np.arange(length)

@dataclasses.dataclass
class Result:
    first: object
    second: object

class Slotted:
    __slots__ = list(fresh())

class Child(gluon.HybridBlock):
    def forward(self, x):
        self.u = np.tanh(self.u * self.rate + x)
        return self.u * 2

settings, given, batch = filled(types.ModuleType("settings")), fresh(), filled(types.SimpleNamespace())
globals().update({{"global_" + name: value for name, value in fresh().items()}})

def build():
    {cells} = fresh().values()

    class Net(gluon.HybridBlock):
        through = property(lambda self: self._behind)

        def __init__(self):
            super().__init__()
            self.layer, self.child, self.gate = gluon.nn.Dense(3, "tanh"), filled(Child()), np.ones(1)
            self.config, self._behind = (filled(types.SimpleNamespace()) for _ in range(2))
            self.slotted, self.items = filled(Slotted()), fresh()
            self.nested = [dict(inner=filled(Slotted()))]
            filled(self)

{methods}

    return filled(Net, "shared_")()
"""


class _Places:
    """A holder, whose attributes are the source text of its places."""

    def __init__(self, template):
        self._template = template

    def __getattr__(self, field):
        return self._template.format(field)


class Turn(NamedTuple):
    change: int  # which of the program's changes comes first
    number: int
    rows: int
    position: int
    recording: bool


class StatefulProgram(NamedTuple):
    steps: list  # as source
    result: str
    changes: list
    holders: list
    turns: list

    def source(self):
        def method(header, lines):
            names = [", ".join(prefix + field for field in FIELDS) for prefix in ("global_", "cell_")]
            body = "\n".join([f"global {names[0]}", f"nonlocal {names[1]}", *lines])
            return textwrap.indent(f"def {header}:\n{textwrap.indent(body, '    ')}\n", " " * 8)

        start = "a, b, c = x.mean(0), x[0] * 1, np.sin(x[-1])"
        places = ", ".join(holder.format(field) for holder in self.holders for field in FIELDS)
        methods = [
            method("forward(self, x, given, batch, position)", [start, *self.steps, f"return {self.result}"]),
            method("state(self)", [f"return [{places}, self.child.u]"]),
            *(method(f"change{i}(self, k)", [line]) for i, line in enumerate(self.changes)),
        ]
        return _MODULE.format(cells=", ".join(f"cell_{x}" for x in FIELDS), methods="\n".join(methods))

    def load(self):
        """A module of its own, whose `build` makes the block."""
        module = sys.modules["stateful_program"] = types.ModuleType("stateful_program")
        exec(compile(self.source(), "stateful_program", "exec"), vars(module))
        return sys.modules.pop("stateful_program")


def _program(names, changes, seed):
    pick = random.Random(seed)
    # With few holders, steps meet in the same places.
    holders = pick.sample(HOLDERS, pick.choice([1, 2, 2, 3]))

    def written(template):
        places = [_Places(pick.choice(holders)) for _ in range(2)]
        return template.format(*places, a=pick.choice("abc"), b=pick.choice("abc"))

    steps = [written((STEADY | DIFFERING)[name]) for name in names]
    changes = ["pass", *(written(CHANGES[name]) for name in changes)]
    rows, modes = pick.choice([[2], [1, 2, 3]]), pick.choice([[False], [True], [False, True]])
    turns = [
        Turn(pick.randrange(len(changes)), pick.randrange(9), *map(pick.choice, (rows, range(4), modes)))
        for _ in range(pick.randint(4, 7))
    ]
    return StatefulProgram(steps, pick.choice(RESULTS), changes, holders, turns)


def stateful_programs():
    themes = [[*STEADY], [*itertools.chain(STEADY, STEADY, DIFFERING)]]
    return st.builds(
        _program,
        st.one_of([st.lists(st.sampled_from(names), min_size=2, max_size=8) for names in themes]),
        st.lists(st.sampled_from([*CHANGES]), max_size=3),
        st.integers(0, 2**30),
    )
