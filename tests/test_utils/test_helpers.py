import os
import statistics

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import test_utils as tu


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


def test_the_default_tolerance_is_that_of_the_less_precise_array():
    assert tu.almost_equal(mx.nd.array([1.005], dtype="float16"), np.ones(1))
    assert not tu.almost_equal(mx.nd.array([1.005]), np.ones(1))
    assert tu.almost_equal(mx.nd.array([1.005]), np.ones(1), rtol={np.float32: 0.01})
    assert not tu.almost_equal(np.array([2**60]), np.array([2**60 + 1]))


def test_a_failed_comparison_names_the_arrays_and_the_places():
    with pytest.raises(
        AssertionError, match=r"(?s)got and want differ in 1 of 4.*at \(1, 0\): 5.0 against 1"
    ):
        tu.assert_almost_equal(mx.nd.array([[1, 1], [5, 1]]), np.ones(2), names=("got", "want"))
    with pytest.raises(AssertionError, match="shapes differ"):
        tu.assert_almost_equal(np.ones((2, 2)), np.ones(2), use_broadcast=False)


def test_nan_and_outliers_pass_only_when_asked():
    holed, ones = np.array([np.nan, 1]), np.ones(2)
    assert not tu.almost_equal(holed, holed) and tu.almost_equal(holed, holed, equal_nan=True)
    tu.assert_almost_equal_ignore_nan(holed, ones)
    tu.assert_almost_equal_with_err(holed, ones, etol=0.5)
    with pytest.raises(AssertionError):
        tu.assert_almost_equal_with_err(holed, ones, etol=0.4)


def test_same_array_tells_a_view_from_a_copy_and_restores_it():
    x = mx.nd.arange(4)
    assert tu.same_array(x, x.reshape(4)) and not tu.same_array(x, x.copy())
    assert tu.same(x, [0, 1, 2, 3]) and not tu.same(x, [[0, 1, 2, 3]])


def test_numpy_references_reduce_the_right_axes():
    x = np.random.rand(2, 3, 4)
    np.testing.assert_array_equal(tu.np_reduce(x, (0, -1), True, np.max), x.max((0, 2), keepdims=True))
    np.testing.assert_allclose(tu.collapse_sum_like(x, (3, 1)), x.sum((0, 2))[:, None])


def test_samples_have_the_shapes_and_dtypes_asked_for():
    assert {tu.rand_shape_nd(1, 2, allow_zero_size=True) for _ in range(50)} == {(0,), (1,), (2,)}
    assert {tu.rand_shape_2d(1, 2) for _ in range(50)} == {(1, 1), (1, 2)}
    x = tu.rand_ndarray((2, 3), dtype="float64", ctx=mx.cpu(1))
    assert (x.shape, x.dtype, x.context) == ((2, 3), np.float64, mx.cpu(1))
    assert [a.shape for a in tu.random_arrays((2,), ())] == [(2,), ()]
    assert np.isreal(np.linalg.eigvals(tu.new_matrix_with_real_eigvals_nd((3, 4, 4)))).all()


def test_environment_is_restored_after_an_error(monkeypatch):
    monkeypatch.setenv("MXGLUON_TEST_A", "old")
    with pytest.raises(KeyError), tu.environment({"MXGLUON_TEST_A": None, "MXGLUON_TEST_B": "new"}):
        assert "MXGLUON_TEST_A" not in os.environ and os.environ["MXGLUON_TEST_B"] == "new"
        raise KeyError
    assert os.environ["MXGLUON_TEST_A"] == "old" and "MXGLUON_TEST_B" not in os.environ


def test_assert_exception_fails_when_nothing_is_raised():
    tu.assert_exception(int, ValueError, "x")
    with pytest.raises(AssertionError, match="returned"):
        tu.assert_exception(int, ValueError, "1")


def test_retry_gives_up_after_the_last_run():
    runs = []

    @tu.retry(3)
    def failing():
        runs.append(1)
        raise AssertionError

    with pytest.raises(AssertionError):
        failing()
    assert len(runs) == 3


@pytest.mark.parametrize(("counts", "p"), [((60, 40), 0.0455003), ((30, 20, 25, 25), 0.5724067)])
def test_chi_square_gives_the_tabulated_p_value(counts, p):
    values = list(range(len(counts)))
    found, *_ = tu.chi_square_check(
        lambda _: np.repeat(values, counts), values, [1 / len(counts)] * len(counts)
    )
    assert found == pytest.approx(p, rel=1e-5)


def test_verify_generator_rejects_another_distribution():
    def quantile(q):
        return statistics.NormalDist().inv_cdf(min(max(q, 1e-12), 1 - 1e-12))

    buckets, probs = tu.gen_buckets_probs_with_ppf(quantile, 5)
    assert len(tu.verify_generator(np.random.standard_normal, buckets, probs, nsamples=5000)) == 5
    with pytest.raises(AssertionError):
        tu.verify_generator(lambda n: np.random.normal(0.3, 1, n), buckets, probs, nsamples=5000)


def test_hybridize_consistency_compares_with_the_reference():
    x = mx.np.array([[-1.0, 2.0]])
    tu.check_gluon_hybridize_consistency(lambda: mx.gluon.nn.Activation("tanh"), [x], np.tanh)
    with pytest.raises(AssertionError, match="NumPy"):
        tu.check_gluon_hybridize_consistency(lambda: mx.gluon.nn.Activation("tanh"), [x], np.sin)


@pytest.mark.parametrize("ntensors", [1, 3])
def test_compare_optimizer_tells_two_rates_apart(ntensors):
    def sgd(rate):
        return mx.optimizer.SGD(learning_rate=rate, momentum=0.9)

    tu.compare_optimizer(sgd(0.1), sgd(0.1), (3, 4), "float32", ntensors=ntensors)
    with pytest.raises(AssertionError):
        tu.compare_optimizer(sgd(0.1), sgd(0.2), (3, 4), "float32", ntensors=ntensors)
