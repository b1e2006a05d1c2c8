"""The op table: sample inputs and a NumPy reference for every operator.

Each module in this package lists the rows of one family in `CASES`. The tests of values, gradients,
hybridization, ONNX and devices all run these rows.
"""

import collections
import functools
import importlib
import pkgutil

from .case import Case, floats, integers, positive

__all__ = ["Case", "all_cases", "floats", "integers", "positive"]


@functools.cache
def all_cases():
    """Every row, by an id that is unique and names its operator."""
    counts, found = collections.Counter(), {}
    for module in pkgutil.iter_modules(__path__):
        for case in getattr(importlib.import_module(f"{__name__}.{module.name}"), "CASES", ()):
            found[f"{case.op}-{counts[case.op]}"] = case
            counts[case.op] += 1
    return found
