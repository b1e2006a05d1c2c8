"""Names that MXNet's modules only import, and the files inside its packages."""

import importlib
import math
import random
import subprocess
import sys

import numpy
import pytest

import mxgluon as mx
from mxgluon._core import borrowed


def star(module):
    names = {}
    exec(f"from mxgluon.{module} import *", names)
    return names


@pytest.mark.parametrize("module", borrowed._NAMES)
def test_every_borrowed_name_is_there(module):
    found = importlib.import_module(f"mxgluon.{module}")
    assert [name for name in borrowed.names(found.__name__) if not hasattr(found, name)] == []


def test_a_star_import_brings_what_mxnets_module_imports():
    names = star("initializer")
    assert (names["random"], names["np"], names["sqrt"]) == (mx.random, numpy, math.sqrt)
    assert star("autograd")["NDArray"] is mx.nd.NDArray
    assert star("image")["random"] is random and star("image")["io"] is mx.io
    assert star("contrib.quantization")["Module"] is mx.mod.Module
    assert star("metric")["np"] is mx.metric.np


def test_a_file_of_mxnets_has_the_names_of_its_package():
    assert mx.symbol.symbol.Symbol is mx.sym.Symbol and mx.io.io.DataBatch is mx.io.DataBatch
    assert mx.nd.ndarray.zeros is mx.nd.zeros and mx.optimizer.optimizer.SGD is mx.optimizer.SGD
    with pytest.raises(AttributeError, match="migration"):
        _ = mx.nd.ndarray.no_such_name


def test_those_files_can_be_imported_from_mxnet():
    code = """
import mxgluon.compat; mxgluon.compat.install()
from mxnet.gluon.contrib.nn.basic_layers import Identity
from mxnet.contrib.onnx.onnx2mx.import_model import import_model
from mxnet.io.io import DataBatch
from mxnet.optimizer.optimizer import Adam
import mxnet.symbol.symbol as symbols
print(*(x.__name__ for x in (Identity, import_model, DataBatch, Adam, symbols.Symbol)))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", code]).split()
        == b"Identity import_model DataBatch Adam Symbol".split()
    )


def test_a_star_import_of_a_package_brings_the_modules_that_load_on_first_use():
    code = """
import mxgluon.compat; mxgluon.compat.install()
from mxnet.gluon import *
print(rnn.GRU.__name__, data.Dataset.__name__, Trainer.__name__)
from mxnet import *
print(init.Xavier.__name__, optimizer.SGD.__name__, nd.NDArray.__name__)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == "GRU Dataset Trainer Xavier SGD NDArray".split()
