import numpy as np
import pytest

import mxgluon as mx
from mxgluon import nd
from mxgluon.gluon import utils
from tests.support.gluon_nets import close, floats, value


def test_an_uneven_split_must_be_asked_for():
    x = floats(2, 8)
    parts = utils.split_data(x, 3, batch_axis=-1, even_split=False)
    assert [part.shape[1] for part in parts] == [3, 3, 2]
    close(nd.concat(*parts), x)
    with pytest.raises(ValueError, match="even_split"):
        utils.split_data(x, 3, batch_axis=1)


@pytest.mark.parametrize("limit, factor", [(6.5, 0.5), (20, 1)])
def test_clipping_scales_arrays_of_any_device_and_dtype_together(limit, factor):
    arrays = [nd.array([300, 400], dtype="float16"), nd.array([[1200]], ctx=mx.cpu(1))]
    assert utils.clip_global_norm(arrays, limit * 100) == pytest.approx(1300)
    close(np.concatenate([value(x).ravel() for x in arrays]), np.array([300, 400, 1200]) * factor)


def test_clipping_warns_of_a_norm_that_is_not_finite():
    with pytest.warns(UserWarning, match="nan"):
        utils.clip_global_norm([nd.array([np.nan])], 1)


def test_clipping_survives_gradients_whose_squares_overflow():
    arrays = [nd.array([3e20]), nd.array([4e20], ctx=mx.cpu(1))]
    assert utils.clip_global_norm(arrays, 5) == pytest.approx(5e20)
    close(np.concatenate([value(x) for x in arrays]), [3, 4])
    assert utils._norm_of(nd.array([3e20, 4e20]), branching=False).asscalar() == pytest.approx(5e20)
