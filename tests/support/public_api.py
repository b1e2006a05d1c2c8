"""What is public: each module with no underscore in its path, and the names that it lists."""

import importlib
import inspect
import pkgutil
import sys
from types import ModuleType

import mxgluon
from mxgluon._core import borrowed
from mxgluon._core.engine import Op


def public_names(module):
    """The module's `__all__`, or else its names with no underscore; and its submodules, loaded or not."""
    listed = getattr(module, "__all__", None)
    names = {name for name in vars(module) if name[0] != "_"} if listed is None else set(listed)
    names -= set(borrowed.names(module.__name__))
    names |= {x.name for x in pkgutil.iter_modules(getattr(module, "__path__", ())) if x.name[0] != "_"}
    # Some namespaces of operators have no file.
    made = (path.rpartition(".") for path in list(sys.modules))
    names |= {name for parent, _, name in made if parent == module.__name__ and name[0] != "_"}
    if module is mxgluon:
        names |= mxgluon._SHORT_NAMES.keys()
    return sorted(names)


def members(module):
    return {name: getattr(module, name) for name in public_names(module)}


def public_modules(module=mxgluon):
    """By their own names, each before those inside it."""
    found = {module.__name__: module}
    for name, value in members(module).items():
        if isinstance(value, ModuleType) and value.__name__ == f"{module.__name__}.{name}":
            found |= public_modules(importlib.import_module(value.__name__))
    return found


def operator_of(value):
    """The operator that `value` is, or that it calls on symbols."""
    found = inspect.unwrap(value, stop=lambda x: isinstance(x, Op)) if inspect.isfunction(value) else value
    return found if isinstance(found, Op) else None


def bare(signature, default=repr):
    """The parameters as Python text, without annotations."""

    class Text(str):
        __repr__ = str.__str__

    parameters = [
        x.replace(annotation=x.empty, default=x.empty if x.default is x.empty else Text(default(x.default)))
        for x in signature.parameters.values()
    ]
    return str(inspect.Signature(parameters))
