import subprocess
import sys

import pytest

import mxgluon as mx
from mxgluon._core.engine import REGISTRY
from mxgluon._core.ops.namespaces import find


def test_an_operator_registered_later_appears_in_every_front_end():
    code = """if True:
        import mxgluon as mx
        from mxgluon._core.engine import op
        op(name="TwiceOver", aliases=["_contrib_twice", "_np_twice"])(lambda x: x * 2)
        found = [mx.nd.TwiceOver, mx.nd.op.TwiceOver, mx.nd.contrib.twice, mx.npx.twice_over, mx.np.twice]
        print(*(f"{type(y).__name__}{y.item():.0f}" for y in (f(mx.nd.ones(1)) for f in found)))
        print("TwiceOver" in dir(mx.sym))
    """
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert output.split() == ["NDArray2"] * 3 + ["ndarray2"] * 2 + ["True"]


@pytest.mark.parametrize(
    ("stored", "name", "numpy"),
    [
        ("_RMinusScalar", "_rminus_scalar", False),
        ("_Plus", "elemwise_add", False),
        ("linalg_gemm2", "_linalg_gemm2", False),
        ("_npx_fully_connected", "FullyConnected", True),
        ("_npx_leaky_relu", "LeakyReLU", True),
        ("_npx_softmax", "softmax", True),
        ("_npx__image_to_tensor", "_image_to_tensor", True),
        ("_npi_slice", "slice", True),
    ],
)
def test_the_names_in_files_find_their_operators(stored, name, numpy):
    assert (find(stored).name, find(stored).numpy) == (name, numpy)


def test_unknown_names_are_not_found():
    assert find("_npx_nothing") is find("nothing") is None
    assert not hasattr(mx.np, "add_scalar")
    with pytest.raises(AttributeError, match=r"has no ndarray\.nothing"):
        _ = mx.nd.nothing


def test_contrib_lists_its_operators_in_its_dict():
    assert vars(mx.nd.contrib)["arange_like"] is REGISTRY["_contrib_arange_like"]
