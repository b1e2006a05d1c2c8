"""Our reader of protobuf's wire format, against the `onnx` package."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import mxgluon as mx
from mxgluon._core.formats.files.stored import Source
from mxgluon._core.formats.onnx.importer.messages import KINDS, DecodeError, parse
from tests.support.isolation import run_python

WEIGHT = np.arange(6, dtype="float32").reshape(2, 3) - 2


def test_every_field_is_as_onnx_declares_it():
    nested = {"Tensor": onnx.TypeProto.Tensor, "Dimension": onnx.TensorShapeProto.Dimension}
    nested["Sequence"] = onnx.TypeProto.Sequence
    for name, kind in KINDS.items():
        declared = (nested.get(name) or getattr(onnx, name)).DESCRIPTOR.fields_by_number
        assert all(declared[key >> 3].name == field for key, (field, _, _) in kind.fields.items()), name


def test_numbers_are_read_packed_or_not():
    ints, floats = [-1, 0, 300, 2**63 - 1, -(2**63)], [0.5, -2.0]
    data = onnx.AttributeProto(name="größe" * 5000, i=-5, ints=ints, floats=floats).SerializeToString()
    data += b"\x42\x03\x01\xac\x02" + b"\x3a\x04" + np.float32(7).tobytes()
    ours, theirs = parse("AttributeProto", Source.of(data)), onnx.AttributeProto.FromString(data)
    assert (ours.name, ours.i, ours.ints, ours.floats) == (theirs.name, -5, [*ints, 1, 300], [*floats, 7])


def test_endless_nesting_is_refused():
    data = b""
    for tag in [b"\x32", b"\x2a", b"\x0a"] * 400:  # a graph in an attribute in a node in a graph
        data = tag + bytes([len(data) & 127 | 128, len(data) >> 7]) + data
    with pytest.raises(DecodeError):
        parse("GraphProto", Source.of(data))


def saved(path, weight):
    x, y = (helper.make_tensor_value_info(name, weight.data_type, [2, 3]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "g", [x], [y], [weight])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64", "int8"])
def test_tensors_in_typed_fields_are_read(dtype, tmp_path):
    weight = helper.make_tensor(
        "w", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), [2, 3], WEIGHT.astype(dtype)
    )
    net = mx.onnx.import_to_gluon(saved(tmp_path / "a.onnx", weight))
    assert net(mx.nd.ones((2, 3), dtype=dtype)).asnumpy().tolist() == (WEIGHT + 1).tolist()


def field(number, data):
    return bytes([number << 3 | 2, len(data) & 127 | 128, len(data) >> 7]) + data


def test_a_message_may_come_in_parts_and_its_numbers_in_either_encoding(tmp_path):
    model = onnx.load(path := saved(tmp_path / "a.onnx", numpy_helper.from_array(WEIGHT, "w")))
    del model.graph.initializer[:]
    first, rest = np.split(WEIGHT.ravel(), [4])
    weight = onnx.TensorProto(name="w", dims=[2, 3], data_type=1, float_data=first).SerializeToString()
    weight += b"".join(b"\x25" + x.tobytes() for x in rest)
    path.write_bytes(model.SerializeToString() + field(7, field(5, weight)))
    onnx.checker.check_model(onnx.load(path))
    assert mx.onnx.import_to_gluon(path)(mx.nd.ones((2, 3))).asnumpy().tolist() == (WEIGHT + 1).tolist()


def test_a_usual_model_is_imported_without_the_onnx_package(tmp_path):
    path = saved(tmp_path / "a.onnx", numpy_helper.from_array(WEIGHT, "w"))
    done = run_python(
        f"import sys, mxgluon as mx; net = mx.onnx.import_to_gluon({str(path)!r})\n"
        "print(net(mx.nd.ones((2, 3))).sum().item(), 'onnx' in sys.modules)"
    )
    assert done.stdout.split() == ["9.0", "False"], done.stderr
