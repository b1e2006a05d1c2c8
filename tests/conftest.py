"""One seed for every random test: MXNET_TEST_SEED, by default 0. A failure prints it.

Python's, NumPy's and mxgluon's global generators restart before each file, fixture and test, from that seed
and its name, and so does Hypothesis. A test therefore draws the same alone as in any order or process.
"""

import contextlib
import os
import random
import socket
import sys
import urllib.parse
import zlib

import numpy
import pytest

# Tests of which kernel runs, and of how much scratch it takes, must not depend on the caches of the machine.
os.environ.setdefault("MXGLUON_CACHES", "32,512,4096")

with contextlib.suppress(ImportError):  # The checks that record MXNet's results run without it.
    import mxgluon  # noqa: F401

try:
    import hypothesis
except ImportError:  # The checks of the ecosystem and the GPU need none.
    hypothesis = None

SEED = os.environ.get("MXNET_TEST_SEED") or "0"


def _restart(name):
    seed = zlib.crc32(f"{int(SEED)} {name}".encode())
    random.seed(seed)
    numpy.random.seed(seed)
    if "mxgluon" in sys.modules:
        sys.modules["mxgluon"].random.seed(seed)
    return seed


def _keep_off_the_publishers(config):
    """Gives their hosts, and MXNet's, a proxy that refuses. Child processes inherit it."""
    from mxgluon.gluon._download import _REPOSITORY
    from mxgluon.gluon.data.vision._sources import PUBLISHERS

    refusing = socket.socket()
    refusing.bind(("127.0.0.1", 0))  # It never listens.
    config.add_cleanup(refusing.close)
    if "*" in (os.environ.get("no_proxy"), os.environ.get("NO_PROXY")):  # That would turn this proxy off too.
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            del os.environ[name]
    for url in _REPOSITORY, *(url for urls in PUBLISHERS.values() for url in urls):
        address = urllib.parse.urlsplit(url)
        os.environ[f"{address.scheme}://{address.hostname}_proxy"] = "http://{}:{}".format(
            *refusing.getsockname()
        )


def pytest_configure(config):
    if "mxgluon" in sys.modules:
        _keep_off_the_publishers(config)
    if not SEED.isdecimal():
        raise pytest.UsageError(f"expected a whole number in MXNET_TEST_SEED, but got {SEED!r}")
    if hypothesis:
        from hypothesis.internal.conjecture import providers

        # It would also draw the constants in our source, and so depend on which modules are loaded.
        providers._get_local_constants = lambda: providers._local_constants
        hypothesis.settings.register_profile(
            "seeded", database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
        )
        hypothesis.settings.load_profile("seeded")


def pytest_collectstart(collector):
    _restart(collector.nodeid)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef):
    _restart(fixturedef.argname)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    seed = _restart(item.nodeid)
    if hypothesis and hypothesis.is_hypothesis_test(function := getattr(item, "function", None)):
        hypothesis.seed(seed)(function)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection("to repeat", f"MXNET_TEST_SEED={SEED} pytest '{item.nodeid}'")
    return report
