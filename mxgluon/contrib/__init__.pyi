# Written by `make api`. Do not edit.
# ruff: noqa
# fmt: off
# mypy: ignore-errors
from typing import Any as _Any
from mxgluon.contrib import ( amp as amp, io as io, onnx as onnx, quantization as quantization, svrg_optimization as svrg_optimization, text as text, )
from mxgluon.ndarray import contrib as _nd; nd = _nd; from mxgluon.ndarray import contrib as _ndarray; ndarray = _ndarray; from mxgluon.symbol import contrib as _sym; sym = _sym;
from mxgluon.symbol import contrib as _symbol; symbol = _symbol;
