"""Writes operators.md, beside this file, from the operator registry."""

import inspect
from pathlib import Path

import mxgluon as mx
from mxgluon._core.engine import Op

PAGE = Path(__file__).with_name("operators.md")
INTRODUCTION = """\
# Operators

`python docs/list_operators.py` writes this page from the registry. `help()` on a function says more.

- Whatever is under `nd` is also under `sym`, which is `F` in a hybridized block.
- `npx` has each operator of `nd` and `nd.contrib` in snake case (`FullyConnected` is `npx.fully_connected`),
  and returns `np` arrays. Its table lists only what differs.
- Every operator also takes the keywords `out`, `ctx` or `device`, and `name`.

| | `nd` | `np` |
|---|---|---|
| a result with no axes | shape `(1,)` | shape `()` |
| comparisons | 0 and 1, in the operands' dtype | bool |
| operands of two dtypes | an error | promoted; a float array keeps its width against integers |
| integers divided | truncated | float32 |
| `x.reshape` | a view | a copy |
| `take` out of range | clips | raises |
"""
NAMESPACES = "nd nd.random nd.linalg nd.contrib nd.image np np.random np.linalg npx npx.random".split()


def call_form(function):
    signature = function.signature if isinstance(function, Op) else inspect.signature(function)
    shown = [
        x.replace(annotation=x.empty)
        for x in signature.parameters.values()
        if x.name not in ("num_args", "common")
    ]
    return str(signature.replace(parameters=shown, return_annotation=signature.empty))


def functions_of(namespace):
    """The names of each function that the library itself defines there."""
    module, names = mx, {}
    for part in namespace.split("."):
        module = getattr(module, part)
    for name in sorted(module.__all__, key=lambda name: (name.lower(), name)):
        member = getattr(module, name)
        source = member.body if isinstance(member, Op) else member
        built_in = ("mxgluon._core.", "mxgluon.ndarray", "mxgluon.numpy", "mxgluon.context", "mxgluon.util")
        if inspect.isfunction(source) and source.__module__.startswith(built_in):
            names.setdefault(source, (member, []))[1].append(name)
    return names


def page():
    lines, classic = [INTRODUCTION], {}
    for namespace in NAMESPACES:
        functions = functions_of(namespace)
        if namespace == "nd":  # `linalg_gemm` is listed as `linalg.gemm`.
            functions = {key: row for key, row in functions.items() if not row[1][0].startswith("linalg_")}
        rows = [row for source, row in functions.items() if namespace != "npx" or source not in classic]
        classic |= functions if namespace.startswith("nd") else {}
        lines += [f"## `{namespace}`", "", "| function | what it does |", "|---|---|"]
        for function, (name, *aliases) in rows:
            if namespace == "npx" and name.startswith(("linalg_", "random_")):
                continue
            summary = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
            summary += f" Also {', '.join(f'`{alias}`' for alias in aliases)}." if aliases else ""
            lines.append(f"| `{name}{call_form(function)}` | {summary.replace('|', '&#124;')} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
