"""Runs a test's function on arrays both eagerly and as one traced program."""

import pytest

from mxgluon._core.engine import CachedFunction

both_ways = pytest.mark.parametrize("compiled", [lambda f: f, CachedFunction], ids=["eager", "hybridized"])
