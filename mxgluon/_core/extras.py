"""Imports of optional dependencies."""

from __future__ import annotations

import importlib
from typing import Any

# As in pyproject.toml. The advice names these, and not mxgluon's extra, so that it works from any index.
REQUIREMENTS = {
    "onnx": "onnx>=1.16 onnxruntime>=1.18",
    "safetensors": "safetensors>=0.4",
    "image": "pillow>=11",
    "hub": "huggingface_hub>=0.20 safetensors>=0.4",
    "tqdm": "tqdm",
    "viz": "graphviz>=0.19 matplotlib>=3.6",
    "scipy": "scipy>=1.9",
    "mpi": "mpi4py>=4.1 mpich>=4.2",
    "bfloat16": "ml_dtypes>=0.3",
    "cuda12": "cupy-cuda12x>=14 nvidia-cuda-nvrtc-cu12 nvidia-cublas-cu12 nvidia-cudnn-cu12>=9,<9.11",
    "cuda13": "cupy-cuda13x>=14 nvidia-cuda-nvrtc>=13,<14 nvidia-cublas>=13,<14 nvidia-cudnn-cu13>=9",
}
# Where the extra that installs a package is not named after it.
_EXTRAS = {
    "PIL": "image",
    "google": "onnx",
    "graphviz": "viz",
    "huggingface_hub": "hub",
    "matplotlib": "viz",
    "ml_dtypes": "bfloat16",
    "onnxruntime": "onnx",
    "mpi4py": "mpi",
}


def install_command(extra: str) -> str:
    return "pip install " + " ".join(f'"{requirement}"' for requirement in REQUIREMENTS[extra].split())


def require(module: str) -> Any:
    """Imports `module`, or says how to install it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):  # It is there, but something that it needs is not.
            raise
        extra = _EXTRAS.get(package, package)
        raise ImportError(
            f"this needs {error.name}, which is optional: run `{install_command(extra)}`, "
            f"or install mxgluon with its `{extra}` extra"
        ) from error
