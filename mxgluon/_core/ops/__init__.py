"""MXNet's named operators, written in primitives. Importing this registers those of every file beside it."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
