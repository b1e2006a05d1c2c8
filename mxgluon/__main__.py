"""The command line: `python -m mxgluon`."""

from __future__ import annotations

import argparse
import contextlib
import platform
import re
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy

import mxgluon
from mxgluon import compat
from mxgluon._core.named import walk
from mxgluon._core.named.replay import optional_labels
from mxgluon.runtime import Features


def _info() -> None:
    features = Features()
    rows = {
        "mxgluon": f"{mxgluon.__version__} in {Path(mxgluon.__file__).parent}",
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": numpy.__version__,
        "oneDNN": features.onednn_version or "not in this build, which runs on the plain kernels",
        "instruction set": features.instruction_set,
        "threads": features.threads if features.is_enabled("OPENMP") else "1, since this build has no OpenMP",
        "CUDA": features.cuda,
    }
    for name, value in rows.items():
        print(f"{name:<17}{value}")


def _size(text: str) -> Any:
    if found := re.fullmatch(r"(\w+)=(\d+)\.\.(\d*)", text):
        return found[1], int(found[2]), int(found[3]) if found[3] else None
    if text in ("-1", "?", "None"):
        return None
    if text.isidentifier():
        return text
    if (size := int(text)) < 0:
        raise ValueError
    return size


def _example_size(size: Any, usual: int) -> int:
    if isinstance(size, tuple):
        return max(size[1], usual if size[2] is None else min(usual, size[2]))
    return size if isinstance(size, int) else usual


def _input(text: str) -> tuple[str, list[Any], str]:
    """`name:N,3,224,224` or `name:N,T=1..512:int32`. A size that is a name, -1 or ? may be anything."""
    name, _, rest = text.partition(":")
    sizes, _, dtype = rest.partition(":")
    with contextlib.suppress(ValueError):
        if name.strip():
            shape = [_size(size.strip()) for size in sizes.strip(" ()[]").removesuffix(",").split(",")]
            return name.strip(), shape, dtype.strip() or "float32"
    raise argparse.ArgumentTypeError(f"expected something like data:N,3,224,224, but got {text!r}")


def _convert(
    symbol: str, params: str, inputs: list[Any], output: str, opset: int | None, verify: bool
) -> None:
    if Path(output).exists() and any(Path(output).samefile(source) for source in (symbol, params)):
        raise ValueError(f"the output would overwrite {output}, which is one of the model's files")
    graph, stored = mxgluon.sym.load(symbol), mxgluon.nd.load(params) or {}
    known = (
        {name.removeprefix("arg:").removeprefix("aux:") for name in stored}
        if isinstance(stored, dict)
        else ()
    )
    free = [name for name in graph.list_inputs() if name not in known]
    if unknown := [name for name, _, _ in inputs if name not in free]:
        raise ValueError(
            f"the model has no input named {', '.join(unknown)}; its inputs are {', '.join(free)}"
        )
    names = [name for name, _, _ in inputs]
    # The shapes are passed on by position, so an input that is left out or repeated would take another's.
    labels = optional_labels(walk(graph._outputs))
    needed = [name for name in free if name in names or name not in labels]
    if sorted(names) != sorted(set(needed)):
        raise ValueError(f"expected one --input for each of {', '.join(needed)}, but got {', '.join(names)}")
    _, shapes, dtypes = zip(*sorted(inputs, key=lambda given: free.index(given[0])))
    # Free image sizes are traced at one that any network takes, and other free sizes at 2.
    examples = [
        [_example_size(n, 224 if i > 1 and len(x) == 4 else 2) for i, n in enumerate(x)] for x in shapes
    ]
    options: dict[str, Any] = {"dynamic_input_shapes": shapes, "opset_version": opset, "verify": verify}
    print(mxgluon.onnx.export_model(graph, params, examples, dtypes, output, dynamic=True, **options))


def _existing(path: str) -> str:
    if not Path(path).exists():
        raise argparse.ArgumentTypeError(f"expected a file or a folder that exists, but got {path!r}")
    return path


def _check(paths: list[str]) -> None:
    from mxgluon._check import check  # Only this command needs it.

    print(report := check(paths))
    if not report.passes:
        sys.exit(1)


def _run(module: bool, command: list[str]) -> None:
    compat.install()
    sys.argv = command
    if module:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        return
    # As under `python script.py`, the script's folder takes the place of the current one.
    sys.path[: 0 if getattr(sys.flags, "safe_path", False) else 1] = [str(Path(command[0]).resolve().parent)]
    runpy.run_path(command[0], run_name="__main__")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command that `arguments` name, by default those of the process."""
    parser = argparse.ArgumentParser(prog="python -m mxgluon")
    commands = parser.add_subparsers(required=True, metavar="command")
    commands.add_parser("info", help="describe this build and what it runs on").set_defaults(run=_info)
    convert = commands.add_parser("convert", help="write a pair of MXNet model files as ONNX")
    convert.add_argument("symbol", help="such as model-symbol.json")
    convert.add_argument("params", help="such as model-0000.params")
    convert.add_argument(
        "--input",
        dest="inputs",
        type=_input,
        action="append",
        required=True,
        metavar="NAME:SIZES[:DTYPE]",
        help="such as data:N,3,224,224, where N may be any size, or N=1..8 a range; once for each input",
    )
    convert.add_argument("-o", "--output", required=True)
    convert.add_argument("--opset", type=int)
    convert.add_argument("--verify", action="store_true", help="compare the result in ONNX Runtime")
    convert.set_defaults(run=_convert)
    check = commands.add_parser("check", help="list what a project uses of MXNet and mxgluon lacks")
    check.add_argument("paths", nargs="+", type=_existing, metavar="PATH", help="a folder or a file")
    check.set_defaults(run=_check)
    script = commands.add_parser(
        "run", help="run a script that imports mxnet", usage="%(prog)s [-m] script [arguments ...]"
    )
    script.add_argument("-m", dest="module", action="store_true", help="the script is a module's name")
    script.add_argument("command", nargs=argparse.REMAINDER, help="the script, and its own arguments")
    script.set_defaults(run=_run)
    options = vars(parser.parse_args(arguments))
    run = options.pop("run")
    if run is _run and not (
        options["command"] and (options["module"] or Path(options["command"][0]).exists())
    ):
        script.error(f"expected a script that exists, but got {' '.join(options['command'][:1]) or 'none'}")
    try:
        run(**options)
    except (mxgluon.MXNetError, OSError, ValueError, ImportError) as error:
        if run is not _convert:
            raise
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
