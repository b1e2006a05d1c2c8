"""The public API keeps its promises, and editors can see it.

Other tests add operators, so the API is read in a process of its own.
"""

from types import ModuleType

import pytest

from mxgluon._core import absent
from tests.support import api_snapshot, write_stubs
from tests.support.isolation import run_alone
from tests.support.public_api import members, public_modules


def compare_with_the_snapshot():
    found = api_snapshot.breaks(
        api_snapshot.from_text(api_snapshot.SNAPSHOT.read_text()), api_snapshot.current()
    )
    assert not found, "\n".join(found)


def compare_the_stubs():
    stale = {path for path, _ in write_stubs.stubs().items() ^ write_stubs.written().items()}
    assert not stale, f"run `make api`, for {sorted(map(str, stale))}"


def test_nothing_that_was_promised_is_gone_or_changed():
    run_alone(compare_with_the_snapshot)


def test_the_stubs_are_current():
    run_alone(compare_the_stubs)


def shows_everything(module):
    if not hasattr(module, "__all__"):
        return True
    return hasattr(module, "__path__") and set(module.__all__) >= set(absent.starred(module.__name__))


def look_for_leaks():
    modules = public_modules()
    del modules["mxgluon.test_utils"]  # MXNet's does, and tests written for it rely on that.
    leaks = [
        f"{path}.{name}"
        for path, module in modules.items()
        for name, value in members(module).items()
        if shows_everything(module)
        if (value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "mxgluon"))[:7]
        != "mxgluon"
    ]
    assert leaks == []


def test_no_module_shows_what_it_imports_for_itself():
    run_alone(look_for_leaks)


@pytest.mark.parametrize(
    ("old", "new", "compatible"),
    [
        ("(a, b=1)", "(a, b=1, c=None, *more, d=2, **options)", True),
        ("(a, *, b=1, c=2)", "(a=0, c=2, b=1)", True),
        ("(a, b)", "(b, a)", False),
        ("(a, b)", "(a, c)", False),
        ("(a, b=1)", "(a)", False),
        ("(a, b=1)", "(a, b=2)", False),
        ("(a, b=None)", "(a, b)", False),
        ("(a, b=1)", "(a, *, b=1)", False),
        ("(a, b=1)", "(a, c=0, b=1)", False),
        ("(a)", "(a, /)", False),
        ("(a)", "(a, *, b)", False),
        ("(*rest)", "(a=0, *rest)", False),
        ("(**options)", "()", False),
        ("(a)", "", False),
        ("", None, False),
    ],
)
def test_the_snapshot_allows_only_additions(old, new, compatible):
    before = {"m": {"f": old, "g": "(x)"}, "m.K": {"g": "(x)"}}
    assert api_snapshot.from_text(api_snapshot.to_text(before)) == before
    after = {"m": {"f": new, "g": "(x)", "added": ""}, "m.K": {"g": "(x)"}}
    assert len(api_snapshot.breaks(before, after)) == (not compatible)
