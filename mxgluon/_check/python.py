"""Follows MXNet's names through a program's imports, assignments and scopes."""

from __future__ import annotations

import ast
import builtins
import collections
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from . import advice, names
from .findings import Finding, Place, Report
from .names import Known
from .parsing import Source

Scope = collections.ChainMap[str, Known | None]  # None for whatever is not MXNet's
Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_PACKAGES = "mxnet", "mxgluon"
_IMPORTERS = "import_module", "__import__", "importorskip", "try_import"
_HANDLED = {"ImportError", "ModuleNotFoundError", "AttributeError", "Exception", "BaseException"}
_BUILT_IN = {
    *dir(builtins),
    *"basestring cmp execfile file long raw_input reduce reload unichr unicode xrange".split(),
}
_STORE_KEYWORDS = "kvstore", "kv_store", "default"


def _text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _recovers(handler: ast.ExceptHandler) -> bool:
    """Whether the program goes on after a name that is missing."""
    caught = {_last_name(x) for x in ast.walk(handler.type)} if handler.type else _HANDLED
    return not caught.isdisjoint(_HANDLED) and not isinstance(handler.body[-1], ast.Raise)


def _asks_what_is_there(test: ast.AST) -> bool:
    return any(_last_name(x) in ("hasattr", "__dict__", "__version__") for x in ast.walk(test))


class _Reader(ast.NodeVisitor):
    """Goes through statements in order, and through a function's body after the scope around it.

    Visiting an expression gives what it stands for, if that is one of MXNet's names.
    """

    def __init__(self, path: str, report: Report) -> None:
        self.path, self.report, self.cell = path, report, 0
        self.scope: Scope = collections.ChainMap()
        self.outside_class: Scope | None = None  # what a method sees
        self.is_optional = self.uses_mxnet = self.loads_library = False
        self.functions: collections.deque[tuple[Function, Scope, int, bool]] = collections.deque()
        self.stars: list[Known | None] = []  # what `import *` has drawn on
        self.defined: set[str] = set()  # any name or attribute, in any scope
        self.doubts: list[tuple[str, Finding]] = []  # each holds unless the file defines that name

    def read(self, sources: Sequence[Source]) -> None:
        for source in sources:
            self.cell = source.cell
            self.visit(source.tree)
        while self.functions:
            function, outer, self.cell, self.is_optional = self.functions.popleft()
            self.read_function(function, outer)
        if self.uses_mxnet:
            self.report.users += 1
            self.report.findings.update(x for name, x in self.doubts if name not in self.defined)
            for source in [x for x in sources if x.python_2_line][:1]:
                place = Place(self.path, source.cell, source.python_2_line)
                self.report.findings.add(Finding(place, "Python 2", advice.PYTHON_2))

    def finding(self, node: Any, what: str, remedy: str, optional: bool = False) -> Finding:
        line = (isinstance(node, ast.Attribute) and node.end_lineno) or node.lineno
        return Finding(Place(self.path, self.cell, line), what, remedy, optional or self.is_optional)

    def noted(self, node: ast.AST, found: Known | None) -> Known | None:
        """Reports a missing name, and so nothing that is done with it later."""
        self.uses_mxnet |= found is not None
        if found is None or not found.is_missing:
            return found
        may_be_loaded = self.loads_library and found.full_name.startswith(("ndarray.", "symbol."))
        self.report.findings.add(self.finding(node, found.name, advice.for_name(found), may_be_loaded))
        return None

    def bind(self, name: str, value: Known | None) -> None:
        self.scope[name] = value
        self.defined.add(name)

    @contextlib.contextmanager
    def optionally(self, condition: bool) -> Iterator[None]:
        outer, self.is_optional = self.is_optional, self.is_optional or condition
        yield
        self.is_optional = outer

    def visit_all(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in filter(None, nodes):
            self.visit(node)

    # Imports

    def imported(self, node: ast.AST, module: str) -> Known | None:
        package, _, rest = module.partition(".")
        if package in advice.PACKAGES and rest.partition(".")[0] == "mxnet":
            self.report.findings.add(self.finding(node, f"{package}.mxnet", advice.PACKAGES[package]))
        return names.find(rest, imported=True) if package in _PACKAGES else None

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            found, package = self.noted(alias, self.imported(alias, alias.name)), alias.name.partition(".")[0]
            self.bind(
                alias.asname or package, found if alias.asname or package not in _PACKAGES else names.ROOT
            )

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = None if node.level else self.imported(node, node.module or "")
        for alias in node.names:
            if alias.name == "*":
                self.stars.append(self.noted(alias, module))
            elif module is not None:
                self.bind(alias.asname or alias.name, self.noted(alias, names.member(module, alias.name)))
            else:  # A project's own module may pass the package on.
                self.bind(alias.asname or alias.name, names.ROOT if alias.name == "mx" else None)

    # Names

    def visit_Name(self, node: ast.Name) -> Known | None:
        if not isinstance(node.ctx, ast.Load):
            self.bind(node.id, None)
            return None
        if node.id in self.scope or not self.stars or node.id in _BUILT_IN or node.id.startswith("_"):
            return self.scope.get(node.id)
        for star in reversed(self.stars):
            if star is None:
                return names.ROOT if node.id == "mx" else None
            if (found := names.starred(star, node.id)) is None or not found.is_missing:
                return found
        self.doubts.append((node.id, self.finding(node, found.name, advice.for_name(found))))  # type: ignore[union-attr, arg-type]
        return None

    def resolved(self, node: ast.AST) -> Known | None:
        """A chain of attributes, whose missing end has not been reported yet."""
        if not isinstance(node, ast.Attribute):
            return self.visit(node)
        if (owner := self.resolved(node.value)) is not None:
            return names.member(owner, node.attr)
        if not isinstance(node.ctx, ast.Load):
            self.defined.add(node.attr)
        elif method := advice.missing_methods().get(node.attr):
            self.doubts.append((node.attr, self.finding(node, method.name, advice.for_name(method))))
        return None

    def visit_Attribute(self, node: ast.Attribute) -> Known | None:
        if isinstance(node.ctx, ast.Load):
            return self.noted(node, self.resolved(node))
        self.supply(self.visit(node.value), node.attr)
        return None

    def supply(self, owner: Known | None, name: str) -> None:
        self.defined.add(name)
        if owner is not None:
            self.report.supplied.add(f"{owner.name}.{name}")

    def assign(self, target: ast.AST, value: Known | None) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, value)
        else:
            self.visit(target)

    def visit_Assign(self, node: ast.Assign) -> None:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                pairs = list(zip(targets, map(self.visit, values)))
            case _:
                pairs = list(zip(node.targets, [self.visit(node.value)] * len(node.targets)))
        for target, value in pairs:
            self.assign(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign | ast.NamedExpr) -> None:
        self.assign(node.target, self.visit(node.value) if node.value else None)

    visit_NamedExpr = visit_AnnAssign

    def visit_IfExp(self, node: ast.IfExp) -> Known | None:
        self.visit(node.test)
        with self.optionally(_asks_what_is_there(node.test)):
            first, second = self.visit(node.body), self.visit(node.orelse)
        return first and second and Known(first.name, first.objects + second.objects)

    # Calls

    def visit_Call(self, node: ast.Call) -> Known | None:
        function, called = self.visit(node.func), _last_name(node.func)
        first, *_ = [*map(self.visit, node.args), None]
        self.visit_all(node.keywords)
        texts = [*map(_text, node.args), None, None]
        if called in _IMPORTERS and texts[0]:
            return self.noted(node, self.imported(node, texts[0]))
        if called == "getattr" and first and texts[1] and len(node.args) == 2:
            return self.noted(node, names.member(first, texts[1]))
        if called == "setattr" and texts[1]:
            self.supply(first, texts[1])
        if function and function.full_name == "operator.register" and texts[0]:
            self.report.supplied.add(advice.custom_operator(texts[0]))
        if function and function.full_name == "library.load":
            self.loads_library = True
        if function and function.full_name == "kvstore.create":
            self.check_store(node, texts[0])
        for keyword in node.keywords:
            self.check_keyword(keyword, function)
        return None

    def check_store(self, node: ast.AST, name: str | None) -> None:
        if name and name.lower() in advice.STORES:
            self.doubts.append(("", self.finding(node, f'the store "{name}"', advice.DISTRIBUTED)))

    def check_keyword(self, node: ast.keyword, function: Known | None) -> None:
        if node.arg in _STORE_KEYWORDS:
            self.check_store(node, _text(node.value))
        if function and node.arg and not names.takes(function, node.arg):
            what = f"{function.name}({node.arg}=)"
            self.report.findings.add(self.finding(node, what, advice.for_keyword(function, node.arg)))
        elif remedy := advice.for_refused_option(node.arg):
            is_given = isinstance(node.value, (ast.Dict, ast.Call))  # A variable may hold None.
            if is_given or not isinstance(node.value, ast.Constant):
                self.doubts.append(("", self.finding(node, f"{node.arg}=", remedy, not is_given)))

    # Scopes and branches

    def visit_FunctionDef(self, node: Function) -> None:
        self.visit_all([*getattr(node, "decorator_list", ()), *node.args.defaults, *node.args.kw_defaults])
        if not isinstance(node, ast.Lambda):
            self.bind(node.name, None)
        self.functions.append((node, self.outside_class or self.scope, self.cell, self.is_optional))

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def read_function(self, node: Function, outer: Scope) -> None:
        self.scope = outer.new_child()
        parameters = [x.arg for x in ast.iter_child_nodes(node.args) if isinstance(x, ast.arg)]
        is_hybrid = getattr(node, "name", "") == "hybrid_forward"
        for i, name in enumerate(parameters):
            # Helpers of `hybrid_forward` take its `F` too, unless that name is another library's here.
            is_f = i == 1 if is_hybrid else name == "F" and self.uses_mxnet and outer.get("F", True)
            self.bind(name, names.F if is_f else None)
        self.uses_mxnet |= is_hybrid
        self.visit_all(node.body if isinstance(node.body, list) else [node.body])

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self.visit_all([*node.decorator_list, *node.bases, *node.keywords])
        before = self.scope, self.outside_class
        self.scope, self.outside_class = self.scope.new_child(), self.outside_class or self.scope
        self.visit_all(node.body)
        self.scope, self.outside_class = before
        self.bind(node.name, None)

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> None:
        outer, self.scope = self.scope, self.scope.new_child()
        for loop in node.generators:
            self.visit_all([loop.iter, loop.target, *loop.ifs])
        self.visit_all([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt])
        self.scope = outer

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_For(self, node: ast.For) -> None:
        self.visit_all([node.iter, node.target, *node.body, *node.orelse])

    def visit_If(self, node: ast.If) -> None:
        self.visit(node.test)
        with self.optionally(_asks_what_is_there(node.test)):
            self.visit_all([*node.body, *node.orelse])

    def visit_Try(self, node: ast.Try) -> None:
        # A `try` around a whole program is no plan for doing without a name.
        is_attempt = len(node.body) <= 3 or all(
            isinstance(x, (ast.Import, ast.ImportFrom)) for x in node.body
        )
        before = len(self.report.findings)
        with self.optionally(is_attempt and any(map(_recovers, node.handlers))):
            self.visit_all(node.body)
        has_failed = len(self.report.findings) > before
        working = {name: x for name, x in self.scope.maps[0].items() if x is not None}
        with self.optionally(not has_failed):
            for handler in node.handlers:
                self.visit(handler)
                self.defined.add(handler.name or "_")
        self.scope.update(working)
        self.visit_all([*node.orelse, *node.finalbody])


def check_python(path: str, sources: Sequence[Source], report: Report) -> None:
    """Adds what a file, or the cells of a notebook, use and mxgluon lacks."""
    _Reader(path, report).read(sources)
