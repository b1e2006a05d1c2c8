import json

import numpy as np
import pytest

import mxgluon as mx
from tests.support import recorded_images
from tests.support.recorded_images import pixels

RECORDED = dict(np.load(recorded_images.FILE))
CALLS = recorded_images.calls(mx, RECORDED)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("numpy_mode", [False, True])
def test_results_are_mxnets(name, numpy_mode):
    run = mx.use_np(recorded_images.run) if numpy_mode else recorded_images.run
    result, expected = run(mx, CALLS[name]), RECORDED[name]
    assert isinstance(result, mx.np.ndarray) == numpy_mode
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    # OpenCV interpolates and makes grey in fixed point, so it may round to the next level.
    tolerance = 1 if expected.dtype == np.uint8 else 2e-3
    np.testing.assert_allclose(result.asnumpy().astype(float), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("data", [b"", b"plain text", RECORDED["file:png"].tobytes()[:90]])
def test_what_is_no_image_is_refused_by_name(tmp_path, data):
    (tmp_path / "bad.png").write_bytes(data)
    with pytest.raises(mx.MXNetError, match="bad.png"):
        mx.image.imread(tmp_path / "bad.png")


def test_bad_arguments_are_explained(tmp_path):
    x = mx.nd.array(pixels())
    with pytest.raises(mx.MXNetError, match="No such file"):
        mx.image.imread(tmp_path / "none.png")
    with pytest.raises(ValueError, match="interpolation"):
        mx.image.imresize(x, 4, 4, 7)
    with pytest.raises(ValueError, match="height, width, channels"):
        mx.image.center_crop(x[0], (2, 2))
    with pytest.raises(ValueError, match="do not lie within"):
        mx.image.fixed_crop(x, -1, 0, 4, 4)


def test_out_receives_the_result():
    out = mx.nd.zeros((12, 16, 3), dtype="uint8")
    assert mx.image.imdecode(RECORDED["file:png"], out=out) is out
    np.testing.assert_array_equal(out.asnumpy(), pixels())


def test_augmenters_leave_their_input_and_describe_themselves():
    x = mx.nd.array(pixels(), dtype="float32")
    mx.image.ColorJitterAug(0.5, 0.5, 0.5)(x)
    normalize = mx.image.ColorNormalizeAug(mx.nd.array([1, 2, 3]), np.array([2.0]))
    np.testing.assert_allclose(normalize(x).asnumpy(), (pixels() - np.array([1.0, 2, 3])) / 2)
    assert json.loads(normalize.dumps()) == ["colornormalizeaug", {"mean": [1, 2, 3], "std": [2]}]


def test_interpolation_9_depends_on_the_direction():
    sizes = (), (2, 2, 4, 4), (4, 4, 2, 2), (2, 4, 4, 2)
    assert [mx.image.image._get_interp_method(9, x) for x in sizes] == [2, 2, 3, 1]
