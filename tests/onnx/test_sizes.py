"""A model is right at every size that was declared, or is refused."""

import ast
import os
import re
import subprocess
import sys

import numpy
import onnx
import pytest

import mxgluon as mx
from mxgluon import np, npx
from mxgluon._core.formats.onnx.exporter import RULES
from mxgluon.gluon._saving.onnx import export_block
from tests.support.onnx_runtime import run_imported, run_onnx
from tests.support.op_table import floats

AXES = [{0: "n", 1: "t"}]


def assert_agrees(function, path, *inputs):
    (got,) = run_onnx(path, *inputs)
    want = function(*(np.array(x, dtype=x.dtype) for x in inputs)).asnumpy()
    assert got.shape == want.shape
    numpy.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)


def writing_a_view_of_one_row(x):
    y = x * 2
    first = y[:, 0]
    first += 1
    return y


def refusing_some_of_a_branch(x):
    return x.reshape(7, -1) if x.shape[1] > 7 else x


def reading_data_in_a_branch(x):
    return x * float(x.sum()) if x.shape[1] > 9 else x


BRANCHES = {
    "above": (lambda x: x * 2 if x.shape[0] > 3 else x, ("n", 1, 3)),
    "below": (lambda x: x * max(x.shape[1], 3), ("t", 3, None)),
    "equal at the edge": (lambda x: x * (x.shape[1] if x.shape[1] < 8 else 8), ("t", 1, 7)),
    "far away": (lambda x: x * 2 if x.shape[1] == 77777 else x, ("t", 1, 77776)),
    "a remainder": (lambda x: x * 2 if x.shape[1] % 5 else x, ("t", 5, None, 5)),
    "a large remainder": (lambda x: x * 2 if x.shape[1] % 3000 == 2999 else x, ("t", 1, 2998)),
    "a float": (lambda x: x * 2 if x.shape[1] ** 0.5 > 40 else x, ("t", 1, 1600)),
    "empty": (lambda x: x.sum(1) if x.shape[1] else x.sum(1) + 1, ("t", 1, None)),
    "hard to see": (lambda x: x.clip(-1e9, 1e9) if x.shape[1] > 6 else x, ("t", 1, 6)),
    "a view": (writing_a_view_of_one_row, ("n", 2, None)),
    "partly refused": (refusing_some_of_a_branch, ("t", 1, 7)),
    "untraceable": (reading_data_in_a_branch, ("t", 1, 9)),
    "squeeze": (lambda x: x.sum(1).squeeze(), ("n", 2, None)),
}


@pytest.mark.parametrize(("function", "suggested"), BRANCHES.values(), ids=BRANCHES)
def test_a_branch_on_a_size_is_refused_with_a_range_that_works(function, suggested, path):
    x = np.array(floats(2, 5, 3))
    with pytest.raises(mx.MXNetError, match=r"test_sizes.py:\d+ depends on .* declare a range") as error:
        export_block(function, path, [x], AXES)
    assert ast.literal_eval(re.search(r"write (\(.*\))", str(error.value))[1]) == suggested
    assert not os.listdir(path.parent)
    name, least, most, *step = suggested
    axis = "nt".index(name)
    export_block(function, path, [x], [{axis: suggested}], verify=True)
    for size in least, most or least + 30:
        assert_agrees(function, path, floats(*numpy.where(numpy.arange(3) == axis, size, x.shape)))
    outside = floats(*numpy.where(numpy.arange(3) == axis, most + 1 if most else least - 1, x.shape))
    with pytest.raises(Exception, match=f"{name} must be"):
        run_onnx(path, outside)
    with pytest.raises(mx.MXNetError, match="out of range"):
        run_imported(mx.onnx.import_to_gluon(path), outside)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.shape[0] > x.shape[1] else x,
        lambda x: x * 2 if x.size > 10**7 else x,
        lambda x: x * 2 if x.shape[0] > 40 and x.shape[1] > 900 else x,
    ],
)
def test_a_branch_on_several_sizes_is_refused(function, path):
    with pytest.raises(mx.MXNetError, match="declare a range"):
        export_block(function, path, [floats(2, 5, 3)], AXES)


def test_a_branch_on_a_size_that_depends_on_data_is_refused(path):
    with pytest.raises(mx.MXNetError, match="compares a size that depends on data"):
        export_block(lambda x: x * 2 if x[x > 0].size > 3 else x, path, [np.ones(9)])


def padding_if_need_be(x):
    if extra := -x.shape[1] % 4:
        x = np.pad(x, ((0, 0), (0, extra), (0, 0)))
    return x.reshape(x.shape[0], -1, 4, 3).sum(2)


def checking(x):
    if x.shape[1] > 512:
        raise ValueError(f"{x.shape[1]} is too long")
    return x * 2


def adding_in_place(x):
    y = x * 2
    y[:, 0] += 1
    return y


HARMLESS = {
    "padding": padding_if_need_be,
    "a check": checking,
    "in place": adding_in_place,
    "a shift": lambda x: npx.softmax(x[:, 1:]).reshape(-1, 3),
    "a mean of nothing": lambda x: x[:, 1:].mean(1),
    "a mean of no selection": lambda x: x[x > -0.5].mean(),
    "a tail": lambda x: x[:, -3:] * 2,
    "differences that cancel": lambda x: (x[:, 1:] - x[:, :-1]).sum(1),
    "a product that wraps": lambda x: (x * 0 + 12345).astype("int32").prod(1, dtype="int32"),
}


@pytest.mark.parametrize("function", HARMLESS.values(), ids=HARMLESS)
def test_a_comparison_that_changes_nothing_needs_no_range(function, path):
    export_block(function, path, [np.array(floats(2, 5, 3))], AXES, verify=True)
    for x in floats(1, 1, 3), -numpy.ones((3, 2, 3), "float32"), floats(1, 8, 3):
        assert_agrees(function, path, x)


@pytest.mark.parametrize("length", [1, 2, 3, 4])
@pytest.mark.parametrize("shift", [-2, 1, 2])
def test_an_example_with_a_special_size_gives_a_general_model(shift, length, path):
    def function(x):
        return np.roll(x, shift, axis=1)

    export_block(function, path, [np.array(floats(2, length))], AXES)
    for size in range(1, 7):
        assert_agrees(function, path, floats(2, size))


def test_axes_that_the_trace_equates_need_one_name_unless_they_have_none(path):
    def function(F, x, y):
        return F.broadcast_add(x, y).reshape((0, 1, -1)).tile((1, 2, 1)).flip(0)

    shapes = [(3, 2), (3, 2)]
    with pytest.raises(mx.MXNetError, match="give the axes one name"):
        export_block(
            lambda x, y: function(mx.nd, x, y), path, [floats(*x) for x in shapes], [{0: "n"}, {0: "m"}]
        )
    graph = function(mx.sym, mx.sym.var("x"), mx.sym.var("y"))
    mx.onnx.export_model(
        graph, {}, shapes, "float32", path, dynamic=True, dynamic_input_shapes=[(None, 2)] * 2
    )
    assert [x.type.tensor_type.shape.dim[0].dim_param for x in onnx.load(path).graph.input] == ["x_0"] * 2


def test_a_symbol_file_remembers_its_branch(path):
    net = mx.gluon.nn.HybridLambda(lambda F, x: x[:, 0] * 2 if x.shape[0] < 9 else x[:, 0])
    net.hybridize()
    net(mx.nd.ones((3, 2)))
    files = net.export(path.with_name("net"))

    def convert(axis):
        return mx.onnx.export_model(
            *files, [(3, 2)], "float32", path, dynamic=True, dynamic_input_shapes=[(axis, 2)]
        )

    with pytest.raises(mx.MXNetError, match=r"write \('data_0', 1, 8\)"):
        convert(None)
    assert run_onnx(convert(("n", 1, 8)), numpy.ones((1, 2), "float32"))[0].tolist() == [2]


def test_verify_runs_at_other_sizes(path, monkeypatch):
    monkeypatch.setitem(RULES, "mean", lambda t, y, x, axes: RULES["reduce"](t, y, x, "sum", axes) / 5)
    export_block(lambda x: x.mean(1), path, [np.array(floats(2, 5))], [{0: "n"}], verify=True)
    with pytest.raises(mx.MXNetError, match="at n=1, t=1: in ONNX Runtime, output 0 is off"):
        export_block(lambda x: x.mean(1), path, [np.array(floats(2, 5))], AXES, verify=True)


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({0: ("n", 3, 9)}, "n must be from 3 to 9, but axis 0 of 'data' has the size 2"),
        ({0: ("n", 1)}, r"or \(name, least, most\)"),
        ({0: ("n", 1, 4.5)}, r"or \(name, least, most\)"),
        ({0: ("n", 2, 4, 0)}, r"or \(name, least, most\)"),
        ({0: ("n", 1, 4), 1: ("n", 2, None)}, "expected one range"),
    ],
)
def test_a_bad_range_is_explained(axes, message, path):
    with pytest.raises(ValueError, match=message):
        export_block(lambda x: x, path, [floats(2, 2)], axes)


def test_a_range_is_given_on_the_command_line(path):
    from mxgluon.__main__ import main

    mx.sym.squeeze(mx.sym.var("data")).save(graph := str(path.with_name("graph.json")))
    mx.nd.save(weights := str(path.with_name("weights.params")), {})
    main(["convert", graph, weights, "--input", "data:N=3..,1,4", "-o", str(path)])
    assert run_onnx(path, floats(6, 1, 4))[0].shape == (6, 4)


def test_onnx_runtime_starts_without_its_telemetry(path):
    code = f"""if True:
        import os, sys, mxgluon as mx
        class Watch:
            def find_spec(self, name, *rest):
                if name == "onnxruntime":
                    sys.exit(os.environ.get("ORT_DISABLE_TELEMETRY", "unset"))
        sys.meta_path.insert(0, Watch())
        mx.gluon.nn.Activation("relu").export_onnx({str(path)!r}, mx.nd.ones(2), verify=True)"""
    env = {key: x for key, x in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.run([sys.executable, "-c", code], env=env, capture_output=True).stderr.strip() == b"1"
