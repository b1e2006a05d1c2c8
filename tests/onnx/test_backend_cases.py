"""The `onnx` package's own node tests, which it generates locally, through the importer."""

import collections
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

import mxgluon as mx
from mxgluon._core.engine import leaves
from mxgluon._core.formats.onnx.importer import OPERATORS
from mxgluon._core.formats.onnx.importer.rules import DTYPES, MICROSOFT
from tests.support.onnx_runtime import run_imported

# These expect the draws of NumPy's generator. test_import.py checks the distributions.
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero_ratio))")


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def is_supported(model):
    nodes, graph = list(nodes_of(model.graph)), model.graph
    attributes = [attribute for node in nodes for attribute in node.attribute]
    ports = [x.type for x in (*graph.input, *graph.output)]
    types = [x.tensor_type.elem_type or x.sequence_type.elem_type.tensor_type.elem_type for x in ports]
    types += [x.t.data_type for x in attributes if x.HasField("t")] + [
        x.i for x in attributes if x.name == "to"
    ]
    return all(not node.domain and node.op_type in OPERATORS for node in nodes) and set(types) <= set(DTYPES)


@pytest.fixture(scope="module")
def cases():
    """The supported cases, under the operator of their last node."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    found = collections.defaultdict(list)
    for case in collected:
        if is_supported(case.model):
            found[case.model.graph.node[-1].op_type].append(case)
    return found


def as_array(x):
    if isinstance(x, list):
        return list(map(as_array, x))
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def check(case, path):
    onnx.save(case.model, path)
    net = mx.onnx.import_to_gluon(path)
    for inputs, expected in case.data_sets:
        results = run_imported(net, *map(as_array, inputs))
        expected = leaves(as_array(list(expected)))
        assert [(y.shape, y.dtype) for y in results] == [(y.shape, y.dtype) for y in expected]
        if not RANDOM.match(case.name):
            Runner.assert_similar_outputs(expected, results, case.rtol, case.atol)


# ONNX has no cases for these. Other files test them.
UNCOVERED = re.compile(
    f"Random|{MICROSOFT}|Simplified|ConcatFromSequence|Sequence(At|Construct|Empty|Erase|Length)"
)


@pytest.mark.parametrize("operator", sorted(x for x in OPERATORS if not UNCOVERED.match(x)))
def test_every_case_of_a_supported_operator_passes(operator, cases, tmp_path):
    if not onnx.defs.has(operator):
        pytest.skip(f"onnx {onnx.__version__} is older than {operator}")
    assert cases[operator]
    failures = {}
    for case in cases[operator]:
        try:
            check(case, tmp_path / "case.onnx")
        except (AssertionError, mx.MXNetError) as error:
            failures[case.name] = str(error)
    assert not failures


def test_the_manual_gives_the_count_and_the_names():
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
    assert len(OPERATORS) >= 120
    assert f"{len(OPERATORS)} operators" in page
    assert {x.removeprefix(MICROSOFT) for x in OPERATORS} <= set(
        re.findall(r"\w+", page.partition("### Operators")[2])
    )
