"""What docs/migration.md lists as absent."""

import fnmatch
import operator
import re

import mxgluon as mx
from tests.support.pages import ROOT


def test_the_single_names_listed_as_absent_are():
    page = (ROOT / "docs" / "migration.md").read_text(encoding="utf-8")
    rows = re.findall(r"(?m)^\| (`.*?) \| (.*?) \|", page.partition("These single names")[2])
    assert len(rows) > 5
    present = []
    for owners, names in ([re.findall(r"`(.*?)`", cell) for cell in row] for row in rows):
        for owner in owners:
            found = mx if owner == "mxnet" else operator.attrgetter(owner)(mx)
            listed = [x for name in names for x in fnmatch.filter(dir(found), name)]
            loaded_on_use = [name for name in names if hasattr(found, name)]
            present += [f"{owner}.{name}" for name in listed + loaded_on_use]
    assert present == []
