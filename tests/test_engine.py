import pytest

import mxgluon as mx


def test_bulk_restores_the_size_even_after_an_error():
    with pytest.raises(KeyError), mx.engine.bulk(7):
        assert mx.engine.set_bulk_size(9) == 7
        raise KeyError
    assert mx.engine.set_bulk_size(0) == 0
