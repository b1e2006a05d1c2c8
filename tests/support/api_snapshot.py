"""The promised names and signatures, in tests/public_api.txt. `make api` adds what is new.

The file has a section for each module and class. `[a] like b` starts from the entries of `b`, and `-name`
takes one of those away.
"""

import ast
import inspect
import sys
from pathlib import Path
from types import ModuleType

from tests.support.public_api import bare, members, operator_of, public_modules

SNAPSHOT = Path(__file__).parents[1] / "public_api.txt"
_NUMERIC = "add sub mul truediv floordiv mod pow matmul and or xor".split()
_OTHERS = "neg abs invert lt le gt ge bool int float index len iter next contains getitem setitem".split()
_OTHERS += "call enter exit array dlpack".split()
_SPECIAL = {f"__{x}__" for x in _OTHERS + [side + x for x in _NUMERIC for side in ("", "r", "i")]}


def _is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("mxgluon")


def _default(value):
    if hasattr(value, "__name__") and (isinstance(value, (type, ModuleType)) or inspect.isroutine(value)):
        return value.__name__
    return f"{type(value).__name__}()" if "<" in repr(value) and not isinstance(value, str) else repr(value)


def _signature(value):
    """Empty for what is not callable, is native, or is another library's."""
    if operator := operator_of(value):
        return bare(operator.signature, _default)
    try:
        return bare(inspect.signature(value), _default) if _is_ours(value) and callable(value) else ""
    except ValueError:
        return ""


def _attributes(kind):
    names = {name for base in kind.__mro__ if _is_ours(base) for name in vars(base)}
    special = dict.fromkeys(names & _SPECIAL, "")  # Nobody passes keywords to these.
    return special | {name: _signature(getattr(kind, name)) for name in names if name[0] != "_"}


def current():
    """The signature of each name, by its module or class."""
    sections, classes = {}, {}
    for path, module in public_modules().items():
        values = members(module)
        sections[path] = {name: _signature(value) for name, value in values.items()}
        for name, value in values.items():
            if isinstance(value, type) and _is_ours(value):
                classes[f"{path}.{name}"] = value
    return sections | {path: _attributes(kind) for path, kind in classes.items()}


def _changes(start, entries):
    changed = [name + entry for name, entry in sorted(entries.items()) if start.get(name) != entry]
    return changed + [f"-{name}" for name in sorted(start.keys() - entries.keys())]


def to_text(sections):
    lines, earlier = [], {"": {}}
    for path, entries in sections.items():
        like = min(earlier, key=lambda other: len(earlier[other].items() ^ entries.items()))
        lines += [f"[{path}]" + (like and f" like {like}"), *_changes(earlier[like], entries)]
        earlier[path] = entries
    return "\n".join(lines) + "\n"


def from_text(text):
    sections = {}
    for line in text.splitlines():
        if line.startswith("["):
            path, _, like = line[1:].partition("]")
            entries = sections[path] = dict(sections[like.removeprefix(" like ")] if like else {})
        elif line.startswith("-"):
            del entries[line[1:]]
        else:
            name, bracket, rest = line.partition("(")
            entries[name] = bracket + rest
    return sections


def _parts(signature):
    """The names by position, those that may be keywords, each default, and whether it has * and **."""
    found = ast.parse(f"def f{signature}: ...").body[0].args
    positions, keywords = found.posonlyargs + found.args, found.args + found.kwonlyargs
    defaults = [None] * (len(positions) - len(found.defaults)) + found.defaults + found.kw_defaults
    by_name = {
        x.arg: default and ast.unparse(default) for x, default in zip(positions + found.kwonlyargs, defaults)
    }
    return (
        [x.arg for x in positions],
        {x.arg for x in keywords},
        by_name,
        bool(found.vararg),
        bool(found.kwarg),
    )


def is_compatible(old, new):
    """Whether each call that fits the old signature means the same under the new one."""
    if old in ("", new) or not new:
        return old in ("", new)
    (positions, keywords, defaults, *stars), (positions_now, keywords_now, defaults_now, *stars_now) = map(
        _parts, (old, new)
    )
    return (
        positions == (positions_now if stars[0] else positions_now[: len(positions)])
        and keywords <= keywords_now
        and all(default in (None, defaults_now[name]) for name, default in defaults.items())
        and all(default for name, default in defaults_now.items() if name not in defaults)
        and all(now or not before for before, now in zip(stars, stars_now))
    )


def breaks(old, new):
    found = []
    for path, entries in old.items():
        for name, signature in entries.items():
            now = new.get(path, {}).get(name)
            if now is None:
                found.append(f"{path}.{name} is gone")
            elif not is_compatible(signature, now):
                found.append(f"{path}.{name}{signature} is now {now or 'not callable'}")
    return found


if __name__ == "__main__":
    sections = current()
    if "--allow-breaks" not in sys.argv and (found := breaks(from_text(SNAPSHOT.read_text()), sections)):
        sys.exit("\n".join([*found, "These would break users' code. To accept that, pass --allow-breaks."]))
    SNAPSHOT.write_text(to_text(sections))
