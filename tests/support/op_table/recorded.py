"""Rows whose reference is what MXNet 1.9.1 gave. `tests/support/record_mxnet.py` writes the record."""

import functools
import json
from pathlib import Path

import numpy

from .case import Case

PATH = Path(__file__).with_suffix(".json")
ROWS = {}


@functools.cache
def _answers():
    return json.loads(PATH.read_text())


def _arrays(key, kind):
    return [numpy.array(x["values"], x["dtype"]).reshape(x["shape"]) for x in _answers()[key][kind]]


def recorded(op, inputs, attrs=None, gradient=False, **options):
    """A row that must match MXNet's outputs and, with `gradient`, its gradients."""
    attrs = attrs or {}
    arguments = [f"{x.dtype}{list(x.shape)}" for x in inputs] + [f"{name}={x!r}" for name, x in attrs.items()]
    key = f"{op}({', '.join(arguments)}){' in training' * options.get('training', False)}"
    assert key not in ROWS, f"two rows are both {key}"
    if gradient:
        options["gradient"] = lambda heads, *inputs: _arrays(key, "gradients")
    ROWS[key] = Case(op, inputs, attrs, reference=lambda *inputs: _arrays(key, "outputs"), **options)
    return ROWS[key]
