"""Writes the API reference with pdoc, into the folder that is given.

Operators are objects, and most public classes are defined in private modules. So pdoc is given a copy of each
public module, in which operators are functions and nothing is listed that an outer module has already.
"""

import importlib
import inspect
import pkgutil
import re
import sys
import types
import warnings
from pathlib import Path

from pdoc import doc, render

import mxgluon
from mxgluon._core import borrowed
from mxgluon._core.engine import Op


def members(module):
    names = getattr(module, "__all__", None)
    if names is None:  # Such a package gathers its files' names, whereas such a file only imports them.
        names = [x for x in vars(module) if not x.startswith("_")] if hasattr(module, "__path__") else []
    own = set(names) - set(borrowed.names(module.__name__))
    return {name: getattr(module, name) for name in sorted(own, key=lambda name: (name.lower(), name))}


def public_modules():
    """The outermost come first."""
    found = [mxgluon]
    for module in found:
        files = [x.name for x in pkgutil.iter_modules(getattr(module, "__path__", [])) if x.name[0] != "_"]
        inner = [importlib.import_module(f"{module.__name__}.{name}") for name in files]
        for x in inner + list(filter(inspect.ismodule, members(module).values())):
            if x not in found and re.fullmatch(r"mxgluon(\.[a-z]\w*)+", x.__name__):
                found.append(x)
    return found


def as_function(op):
    def function(): ...

    plain = [x.replace(annotation=x.empty) for x in op.signature.parameters.values()]
    function.__signature__, function.__doc__ = inspect.Signature(plain), inspect.getdoc(op.body)
    return function


def pages():
    described, found = set(), {}
    for module in public_modules():
        new = {
            name: x
            for name, x in members(module).items()
            if callable(x) and x not in described and str(x.__module__).startswith("mxgluon")
        }
        if "symbol" in module.__name__:  # Its operators wrap those of `nd`, `np` and `npx`.
            new = {name: x for name, x in new.items() if not hasattr(x, "__wrapped__")}
        described.update(new.values())
        if new:
            copy = types.ModuleType(module.__name__, module.__doc__)
            vars(copy).update({name: as_function(x) if isinstance(x, Op) else x for name, x in new.items()})
            copy.__all__ = list(new)
            found[module.__name__] = doc.Module(copy)
    for page in found.values():
        for kind in page.classes:
            # A class shows what it inherits from private bases, and leaves the rest to its public ones.
            bases = [x for x in kind.obj.__mro__[1:] if x in described or x is object]
            kind.own_members = [
                member
                for name, member in kind.members.items()
                if name == "__init__"
                or (member.docstring and (name in vars(kind.obj) or not any(hasattr(x, name) for x in bases)))
            ]
    return dict(sorted(found.items()))


def main(folder):
    warnings.filterwarnings("ignore", ".*type annotation")  # pdoc then shows the annotation as it is written.
    doc.doc_pyi.find_stub_file = lambda name: None  # The stubs have neither docstrings nor defaults.
    render.configure(docformat="google", show_source=False)
    modules = pages()
    files = {f"{name.replace('.', '/')}.html": render.html_module(x, modules) for name, x in modules.items()}
    files |= {"index.html": render.html_index(modules), "search.js": render.search_index(modules)}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
