import numpy as np
import pytest

import mxgluon as mx

contrib = mx.nd.contrib
LARGE = [[0, 0, 300, 300], [0, 0, 300, 270]]


def two_anchors():
    return contrib.MultiBoxPrior(mx.nd.ones((1, 1, 1, 2)), sizes=(0.5,))


def test_float16_boxes_overlap_though_their_areas_overflow():
    boxes = mx.nd.array(LARGE, dtype="float16")
    shared = contrib.box_iou(boxes, boxes).asnumpy()
    assert shared.dtype == np.float16
    np.testing.assert_array_equal(shared, np.float16([[1, 0.9], [0.9, 1]]))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: contrib.box_iou(x, x),
        lambda x: contrib.box_nms(x, coord_start=0, score_index=2),
        lambda x: contrib.bipartite_matching(x, threshold=1),
    ],
)
def test_integer_boxes_and_scores_are_refused(call):
    with pytest.raises(mx.MXNetError, match="expected floating-point data, but got int32"):
        call(mx.nd.array(LARGE, dtype="int32"))


@pytest.mark.parametrize(("background_id", "classes"), [(-1, [0, 2]), (0, [1, 0]), (1, [0, 1])])
def test_detected_classes_are_counted_without_the_background(background_id, classes):
    scores = mx.nd.array([[[0.7, 0.1], [0.2, 0.3], [0.1, 0.6]]])
    found = contrib.MultiBoxDetection(scores, mx.nd.zeros((1, 8)), two_anchors(), background_id=background_id)
    assert found[0, :, 0].asnumpy().tolist() == classes


def test_a_batch_with_no_boxes_has_the_targets_of_one_with_only_padding():
    empty, padded = (
        contrib.MultiBoxTarget(two_anchors(), -mx.nd.ones((2, boxes, 5)), mx.nd.ones((2, 3, 2)))
        for boxes in (0, 3)
    )
    for result, expected in zip(empty, padded, strict=True):
        np.testing.assert_array_equal(result.asnumpy(), expected.asnumpy())
