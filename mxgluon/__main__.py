"""The command line: ``python -m mxgluon info``."""

from __future__ import annotations

import argparse
import platform
from collections.abc import Sequence
from pathlib import Path

import numpy

import mxgluon
from mxgluon.runtime import Features


def _info() -> None:
    features = Features()
    rows = {
        "mxgluon": f"{mxgluon.__version__} in {Path(mxgluon.__file__).parent}",
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": numpy.__version__,
        "oneDNN": features.onednn_version or "not in this build, which runs on the plain kernels",
        "instruction set": features.instruction_set,
        "threads": features.threads,
        "CUDA": features.cuda,
    }
    for name, value in rows.items():
        print(f"{name:<17}{value}")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command that `arguments` name, by default those of the process."""
    parser = argparse.ArgumentParser(prog="python -m mxgluon")
    commands = parser.add_subparsers(required=True, metavar="command")
    commands.add_parser("info", help="describe this build and what it runs on").set_defaults(run=_info)
    parser.parse_args(arguments).run()


if __name__ == "__main__":
    main()
