"""What `help()` shows."""

import doctest
import inspect
import re

import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, np, npx
from mxgluon._core.engine import REGISTRY
from mxgluon.gluon import nn

MODULES = nn, gluon.rnn, gluon.loss, gluon.contrib.nn, mx.optimizer
OWNERS = gluon.Block, gluon.HybridBlock, gluon.SymbolBlock, gluon.Parameter, gluon.Trainer
CLASSES = {
    x
    for module in MODULES
    for name, x in vars(module).items()
    if inspect.isclass(x) and name[0] != "_" and issubclass(x, (gluon.Block, mx.optimizer.Optimizer))
} | {*OWNERS}
METHODS = {
    getattr(kind, name)
    for kind in OWNERS
    for name in dir(kind)
    if name[0] != "_" and "forward" not in name.split("_")[-1] and inspect.isfunction(getattr(kind, name))
}
WITH_EXAMPLES = [
    x for x in CLASSES | METHODS | {x.body for x in REGISTRY.values()} if ">>>" in (x.__doc__ or "")
]


def by_name(members):
    return [pytest.param(x, id=x.__qualname__) for x in sorted(members, key=lambda x: x.__qualname__)]


def test_every_argument_of_a_layer_loss_optimizer_or_method_is_described():
    missing = []
    for member in CLASSES | METHODS:
        text = inspect.getdoc(member)
        if "the arguments of `Optimizer`" in text and "__init__" not in vars(member):
            continue
        named = (x.name for x in inspect.signature(member).parameters.values() if x.kind is not x.VAR_KEYWORD)
        missing += [
            f"{member.__qualname__}: {x}" for x in named if x != "self" and not re.search(rf"\b{x}:", text)
        ]
    assert sorted(missing) == []


@pytest.mark.parametrize("member", by_name(WITH_EXAMPLES))
def test_the_example_gives_what_it_shows(member):
    names = {"mx": mx, "autograd": autograd, "gluon": gluon, "np": np, "npx": npx, "nn": nn}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(member), names, member.__name__, None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried > 0 and failed == 0
