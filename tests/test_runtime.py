import pytest

import mxgluon as mx


def test_features_answer_to_mxnets_names_in_any_case():
    features = mx.runtime.Features()
    assert features.is_enabled("openmp") and features["INT64_TENSOR_SIZE"].enabled
    assert not features.is_enabled("TensorRT")
    assert list(features.values()) == mx.runtime.feature_list()


def test_an_unknown_feature_is_an_error_that_lists_the_known():
    with pytest.raises(RuntimeError, match=r"CUDA.*'teleport'"):
        mx.runtime.Features().is_enabled("teleport")


def test_flags_agree_with_the_details():
    features = mx.runtime.Features()
    assert features.is_enabled("MKLDNN") == features.is_enabled("ONEDNN") == bool(features.onednn_version)
    assert features.is_enabled("CPU_AVX2") == features.instruction_set.startswith("avx")
    assert features.is_enabled("CUDA") == (mx.context.num_gpus() > 0)


def test_printing_shows_flags_and_details():
    features = mx.runtime.Features()
    for part in (
        "✔ OPENMP",
        "✖ NCCL",
        features.instruction_set,
        f"threads: {features.threads}",
        features.cuda,
    ):
        assert part in repr(features)


def test_the_thread_count_can_change_between_calls_of_one_block():
    net, x = mx.gluon.nn.Dense(300), mx.nd.random.normal(shape=(200, 300))
    net.initialize()
    net.hybridize(static_alloc=True, static_shape=True)
    before, expected = mx.get_num_threads(), net(x).asnumpy()
    try:
        for count in (3, 1, mx.np.arange(3).asnumpy().astype(int)[2]):
            mx.set_num_threads(count)
            assert mx.get_num_threads() == mx.runtime.Features().threads == count
            assert abs(net(x).asnumpy() - expected).max() < 1e-5
    finally:
        mx.set_num_threads(before)


@pytest.mark.parametrize(
    ("count", "error"),
    [
        (0, ValueError),
        (-2, ValueError),
        (2**70, ValueError),
        (2.0, TypeError),
        (True, TypeError),
        ("2", TypeError),
    ],
)
def test_a_bad_thread_count_is_an_error_and_changes_nothing(count, error):
    before = mx.get_num_threads()
    with pytest.raises(error, match=r"expected .* threads, but got"):
        mx.set_num_threads(count)
    assert mx.get_num_threads() == before
