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
