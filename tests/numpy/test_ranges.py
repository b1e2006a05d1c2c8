import pytest

from mxgluon import gluon, np


@pytest.mark.parametrize("hybridize", [False, True])
def test_the_bounds_of_a_range_may_be_arrays_of_one_float(hybridize):
    class Range(gluon.HybridBlock):
        def forward(self, x):
            return np.arange(x.min(), x.max(), 0.5)

    block = Range()
    block.hybridize(hybridize)
    for bounds, expected in ([1, 2], [1, 1.5]), ([0.25, -1], [-1, -0.5, 0]), ([3, 3], []):
        assert block(np.array(bounds)).tolist() == expected
    assert np.arange(np.array([3.0]), 0, np.array(-2.0), dtype="int32").tolist() == [3, 1]
    with pytest.raises(Exception, match="cannot be zero"):
        np.arange(0, 1, np.array(0.0))
