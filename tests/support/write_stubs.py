"""Writes the stubs that show editors the names which modules make at run time: `make api`.

A module of nothing but such names and imports gets a stub in its own place. One that also defines functions
imports a stub of the rest from `mxgluon/_stubs`, and so does each class that has operators as methods.
"""

import inspect
import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import numpy

import mxgluon
from mxgluon.ndarray._methods import Methods
from mxgluon.numpy._methods import NumpyMethods
from tests.support.public_api import bare, members, operator_of, public_modules

ROOT = Path(mxgluon.__file__).parents[1]
HEADER = """# Written by `make api`. Do not edit.
# ruff: noqa
# fmt: off
# mypy: ignore-errors
from typing import Any as _Any
"""
# Besides the front ends: the packages that import modules on first use, or have no plain `__all__`.
_PACKAGES = "contrib gluon gluon.contrib gluon.model_zoo gluon.nn image test_utils"
GATHERING = ["mxgluon", *(f"mxgluon.{name}" for name in _PACKAGES.split())]
RESULTS = {
    "mxgluon.ndarray": "from mxgluon.ndarray.ndarray import NDArray as _A",
    "mxgluon.numpy": "from mxgluon.numpy.multiarray import ndarray as _A",
    "mxgluon.symbol": "from mxgluon.symbol._symbol import Symbol as _A",
}


def wrapped(words):
    """Fills lines with words, each of which may hold spaces."""
    text = " ".join(word.replace(" ", "\0") for word in words)
    return [line.replace("\0", " ") for line in textwrap.wrap(text, 200, break_long_words=False)]


def definition(name, value, result="_A", optional=False, method=False):
    operator = operator_of(value)
    signature = operator.signature if operator else inspect.signature(value)
    parameters = list(signature.parameters.values())
    if operator and not any(x.kind is x.VAR_KEYWORD for x in parameters):
        parameters.append(inspect.Parameter("kw", inspect.Parameter.VAR_KEYWORD))  # `out`, `name`, synonyms
    if method:
        parameters[0] = parameters[0].replace(name="self")
    if optional:  # A symbol makes variables for the inputs that are left out.
        parameters = [
            x.replace(default=...) if str(x)[0] != "*" and x.default is x.empty else x for x in parameters
        ]
    plain = bool, int, float, str, tuple, type(None)
    text = bare(
        inspect.Signature(parameters),
        lambda x: repr(x) if isinstance(x, plain) and "inf" not in repr(x) else "...",
    )
    is_single = operator and signature.return_annotation in ("Value", signature.empty)
    return f"def {name}{text.replace(', ', ',')}->{result if is_single or optional else '_Any'}:..."


def home_of(value):
    """The module and name under which source code defines a function or class."""
    module, name = sys.modules.get(getattr(value, "__module__", None)), getattr(value, "__name__", None)
    is_there = module and not operator_of(value) and vars(module).get(name) is value
    return (module.__name__, name) if is_there else None


def lines_of(path, values, defined):
    """Declares `values`, by name. `defined` tells which module has a function's definition already."""
    result = next((line for prefix, line in RESULTS.items() if path.startswith(prefix)), "")
    imports, statements, definitions, here = {}, [], [], {}
    for name, value in values.items():
        key = id(inspect.unwrap(value, stop=lambda x: operator_of(x) is x)), result
        home = value.__name__.rpartition(".")[::2] if isinstance(value, ModuleType) else home_of(value)
        if not home and (key, name) in defined:
            home = defined[key, name], name
        # Old NumPy also has `os` and `sys` as attributes.
        if vars(numpy).get(name, ...) is value and not isinstance(value, ModuleType):
            home = "numpy", name
        if name == "bool":  # Whether NumPy has this name depends on its version, as with the constants.
            statements.append("bool = bool_;")
        elif isinstance(value, float):
            statements.append(f"{name}: float;")
        elif home and not home[0]:
            statements.append(f"import {home[1]} as _{name}; {name} = _{name};")
        elif home and home[1] == name:
            imports.setdefault(home[0], []).append(f"{name} as {name},")
        elif home:
            statements.append(f"from {home[0]} import {home[1]} as _{name}; {name} = _{name};")
        elif not callable(value) or path.startswith("mxgluon.symbol.np"):  # The latter are seldom written.
            statements.append(f"{name}: _Any;")
        elif key in here:
            statements.append(f"{name} = {here[key]};")
        else:
            definitions.append(definition(name, value, optional=path.startswith("mxgluon.symbol")))
            here[key], defined[key, name] = name, path
    lines = [result] if definitions else []
    for module, names in sorted(imports.items()):
        lines += wrapped([f"from {module} import (", *names, ")"])
    return lines + definitions + wrapped(statements)


def methods_of(kind, base):
    """A base class for `kind`, with the operators that it gains after its definition."""
    found = [(name, x) for name, x in sorted(vars(kind).items()) if name[0] != "_" and operator_of(x)]
    lines = [
        f" {definition(name, value, '_S', method=True).replace('(self', '(self:_S')}" for name, value in found
    ]
    return [f"class {kind.__name__}Base({base}):", *lines]


def stubs():
    """Each stub's text, by its path."""
    files, defined, modules = {}, {}, public_modules()
    for path, module in modules.items():
        if path not in GATHERING and (not path.startswith(tuple(RESULTS)) or "__all__" in vars(module)):
            continue
        values, place = members(module), Path(*path.split("."))
        own = [name for name, x in values.items() if home_of(x) == (path, name)]
        if own:
            place = Path("mxgluon/_stubs", "_".join(place.parts[1:]))
            own += re.findall(r"(?m)^(\w+) = ", inspect.getsource(module))
            values = {name: x for name, x in values.items() if name not in own}
        else:
            values |= {name: x for name, x in sorted(vars(module).items()) if name[0] != "_"}
            if hasattr(module, "__path__") or any(other.startswith(f"{path}.") for other in modules):
                place /= "__init__"
        private = [f"{name}: _Any" for name in ("__version__", "_internal") if name in vars(module)]
        files[place] = lines_of(path, values, defined) + private
    files[Path("mxgluon/_stubs/__init__")] = []
    files[Path("mxgluon/_stubs/methods")] = [
        "from typing import TypeVar",
        '_S = TypeVar("_S")',
        "from mxgluon.ndarray._methods import Methods",
        *methods_of(Methods, "object"),
        *methods_of(NumpyMethods, "Methods"),
    ]
    return {
        ROOT / f"{place}.pyi": HEADER + "".join(f"{x}\n" for x in lines) for place, lines in files.items()
    }


def written():
    """The stubs that this script has written."""
    texts = {path: path.read_text() for path in (ROOT / "mxgluon").rglob("*.pyi")}
    return {path: text for path, text in texts.items() if text.startswith(HEADER.splitlines()[0])}


if __name__ == "__main__":
    current = stubs()
    for path in written().keys() - current.keys():
        path.unlink()
    for path, text in current.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
