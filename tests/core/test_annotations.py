"""mypy checks nothing that is done with an `Any`, so it cannot notice when a type is lost."""

import re

from tests.support.pages import ROOT


def test_the_engines_devices_programs_and_kernels_are_not_any():
    core = ROOT / "mxgluon" / "_core"
    files = [*(core / "engine").rglob("*.py"), *(core / "backends").rglob("*.py")]
    untyped = re.compile(r"\b(device|gpu|program|kernel): Any\b")
    assert len(files) > 20
    assert [file.name for file in files if untyped.search(file.read_text(encoding="utf-8"))] == []
