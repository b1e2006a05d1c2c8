"""MkDocs hooks that add the pages with no Markdown file: the README, the examples and the API reference.

The reference reads the imported package rather than its source, since operators and many methods exist only
then. Each object is described once, in the outermost module that offers it.
"""

import importlib
import inspect
import pkgutil
import re
import textwrap
from functools import cache
from pathlib import Path

from mkdocs.structure.files import File

import mxgluon
from mxgluon._core.engine import Op

DOCS = Path(__file__).parent


def members(module):
    """The public names of a module, with their values."""
    names = getattr(module, "__all__", None)
    if names is None:  # Such a package gathers its files' names, whereas such a file only imports them.
        names = [x for x in vars(module) if not x.startswith("_")] if hasattr(module, "__path__") else []
    return {name: getattr(module, name) for name in sorted(names, key=lambda x: (x.lower(), x))}


def modules():
    """The public modules, the outermost first."""
    found = [mxgluon]
    for module in found:
        files = [x.name for x in pkgutil.iter_modules(getattr(module, "__path__", [])) if x.name[0] != "_"]
        inner = [importlib.import_module(f"{module.__name__}.{name}") for name in files]
        for x in inner + list(filter(inspect.ismodule, members(module).values())):
            if x not in found and re.fullmatch(r"mxgluon(\.[a-z]\w*)+", x.__name__):
                found.append(x)
    return found


def definition(member):
    """`nd` and `npx` each have an operator of their own around one body, and `sym` wraps those again."""
    member = inspect.unwrap(member, stop=lambda x: not inspect.isfunction(x))
    return member.body if isinstance(member, Op) else getattr(member, "__func__", member)


def is_ours(member):
    return callable(member) and str(getattr(definition(member), "__module__", "")).startswith("mxgluon")


def short(module):
    return module.__name__.replace("mxgluon", "mx", 1)


def remoteness(module, name, member):
    """Orders the names of one definition. `nd.linalg_gemm` and `npx.convolution` are only second names."""
    flattened = isinstance(member, Op) and name.startswith(("linalg_", "random_"))
    renamed = name != getattr(member, "__name__", name)
    mirrors = (
        "symbol" in module.__name__ and hasattr(member, "__wrapped__"),
        "numpy_extension" in module.__name__,
    )
    return *mirrors, flattened, module.__name__.count("."), renamed


@cache
def homes():
    """For each definition: the module that describes it, and its name there."""
    places = [(module, *pair) for module in modules() for pair in members(module).items() if is_ours(pair[1])]
    found = {}
    for module, name, member in sorted(places, key=lambda place: remoteness(*place)):
        found.setdefault(definition(member), (module, name))
    return found


def link(text, member):
    module, name = homes()[definition(member)]
    return f"[`{text}`]({short(module)}.md#{name})"


def prose(member):
    text = re.sub(r"docs/([\w-]+)\.md", r"[\1](../\1.md)", inspect.getdoc(member) or "")
    return re.sub(r"(?m)^    (\w+): ", r"\n- `\1`: ", text)  # the entries under "Attributes:" or "Raises:"


def call_form(name, function):
    """A block of code that shows the parameters and their defaults."""
    try:
        signature = function.signature if isinstance(function, Op) else inspect.signature(function)
    except ValueError:  # Native methods and exceptions have none.
        return ""
    shown = [x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"]
    text = name + re.sub(
        r"<[\w ]+ '?([\w.]+)'?[^>]*>|<[^>]*>", lambda x: x[1] or "...", str(inspect.Signature(shown))
    )
    return f"```python\n{textwrap.fill(text, 100, subsequent_indent='    ')}\n```"


def attributes(cls):
    """The documented methods and properties of a class, but for those that a described base has."""
    described = {x for base in cls.__mro__[1:] if base in homes() for x in base.__mro__}
    owners = [x for x in cls.__mro__ if x not in described and x.__module__.startswith("mxgluon")]
    for name in sorted({name for x in owners for name in vars(x) if not name.startswith("_")}):
        raw = inspect.getattr_static(cls, name)
        if isinstance(raw, property):
            if raw.__doc__:
                yield name, raw
        elif callable(value := getattr(cls, name)) and not inspect.isclass(value) and value.__doc__:
            yield name, value


def entry(name, member, aliases):
    yield f"## `{name}` {{#{name}}}"
    yield call_form(name, member)
    yield prose(member)
    if aliases:
        yield f"Also named {', '.join(f'`{alias}`' for alias in aliases)}."
    if inspect.isclass(member):
        if base := next((x for x in member.__mro__[1:] if x in homes()), None):
            yield f"A kind of {link(base.__name__, base)}."
        if inspect.isfunction(member.__init__) and member.__init__.__doc__:
            yield prose(member.__init__)
        for attribute, value in attributes(member):
            yield f"### `{name}.{attribute}` {{#{name}.{attribute}}}"
            yield "" if isinstance(value, property) else call_form(attribute, value)
            yield prose(value)


def reference(module):
    ours = {name: member for name, member in members(module).items() if is_ours(member)}
    parts, elsewhere = [f"# {short(module)}", prose(module)], []
    for name, member in ours.items():
        home, first = homes()[definition(member)]
        if home is not module:
            elsewhere.append(link(name, member))
        elif name == first:
            aliases = [x for x in ours if x != name and definition(ours[x]) is definition(member)]
            parts += entry(name, member, aliases)
    if elsewhere:
        parts += ["## Also in this module", f"{', '.join(elsewhere)}."]
    return "\n\n".join(filter(None, parts))


def reference_pages():
    described = sorted({module for module, _ in homes().values()}, key=short)
    return {f"api/{short(module)}.md": module for module in described}


def on_config(config):
    config.nav[-1]["Reference"] += reference_pages()


def on_files(files, config):
    pages = {path: reference(module) for path, module in reference_pages().items()}
    pages["index.md"] = (DOCS.parent / "README.md").read_text(encoding="utf-8").replace("](docs/", "](")
    for script in DOCS.glob("examples/*.py"):
        source = script.read_text(encoding="utf-8")
        pages[f"examples/{script.stem}.md"] = f"# {script.name}\n\n```python\n{source}```\n"
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\((examples/\w+)\.py\)", r"](\1.md)", markdown)
