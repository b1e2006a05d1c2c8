import numpy

from .case import Case, floats, integers
from .recorded import recorded


def boxes(*shape, seed=0):
    corner = floats(*shape, 2, low=0, high=0.4, seed=seed)
    return numpy.concatenate([corner, corner + floats(*shape, 2, low=0.3, high=0.6, seed=seed + 1)], -1)


DETECTIONS = numpy.concatenate(
    [integers(2, 7, 1, low=-1, high=2, dtype="float32"), floats(2, 7, 1, low=-0.2), boxes(2, 7)], -1
)
LABELS = numpy.concatenate([integers(3, 2, 1, high=2, dtype="float32"), boxes(3, 2)], -1)
LABELS[1, 1:] = LABELS[2] = -1
REGIONS = numpy.float32([[0, 1.2, 0.6, 7.7, 5.1], [1, -3.3, 2.1, 2.4, 11.9], [1, 4.2, 4.3, 4.6, 4.4]])
SCORES = numpy.float32([[0.5, 0.6, 0.1], [0.1, 0.2, 0.7]])
RPN = dict(scales=(2, 3.5), ratios=(0.5, 1, 2), feature_stride=8, rpn_min_size=6, output_score=True)


def proposal_inputs(*images):
    return [floats(len(images), 12, 3, 4, low=0), floats(len(images), 24, 3, 4), numpy.float32(images)]


CASES = [
    recorded("_contrib_box_iou", [boxes(2, 2), boxes(3)], wrt=[]),
    recorded("_contrib_box_iou", [boxes(2), boxes(3)], dict(format="center"), wrt=[]),
    recorded(
        "_contrib_box_encode",
        [
            numpy.float32([[1, 0, 1]]),
            numpy.float32([[1, -1, 0]]),
            boxes(1, 3),
            boxes(1, 2),
            floats(4),
            floats(4, low=0.5),
        ],
        wrt=[],
    ),
    recorded(
        "_contrib_box_decode", [floats(2, 2, 4), boxes(1, 2)], dict(std0=0.1, std3=2.0, clip=0.3), wrt=[]
    ),
    recorded("_contrib_box_decode", [floats(1, 2, 4), boxes(1, 2)], dict(format="corner"), wrt=[]),
    recorded("_contrib_box_nms", [DETECTIONS], dict(overlap_thresh=0.3, id_index=0), gradient=True),
    recorded(
        "_contrib_box_nms",
        [DETECTIONS],
        dict(topk=3, id_index=0, background_id=0, force_suppress=True),
        wrt=[],
    ),
    recorded("_contrib_box_nms", [DETECTIONS[0]], dict(valid_thresh=0.3, out_format="center"), wrt=[]),
    recorded("_contrib_bipartite_matching", [floats(2, 3, 4)], dict(threshold=0.3), wrt=[]),
    recorded("_contrib_bipartite_matching", [floats(3, 2)], dict(threshold=2.0, is_ascend=True), wrt=[]),
    Case(
        "_contrib_bipartite_matching",
        [SCORES],
        dict(topk=1),
        lambda x: [numpy.float32([-1, 2]), numpy.float32([-1, -1, 1])],
        wrt=[],
    ),
    recorded("_contrib_MultiBoxPrior", [floats(1, 1, 1, 2)], dict(sizes=(0.5, 0.25), ratios=(2, 3)), wrt=[]),
    recorded(
        "_contrib_MultiBoxPrior",
        [floats(1, 1, 2, 2)],
        dict(clip=True, steps=(0.3, 0.4), offsets=(0.2, 0.7)),
        wrt=[],
    ),
    recorded("_contrib_MultiBoxTarget", [boxes(1, 6), LABELS, floats(3, 3, 6)], wrt=[]),
    recorded(
        "_contrib_MultiBoxTarget",
        [boxes(1, 6), LABELS, floats(3, 3, 6)],
        dict(negative_mining_ratio=1.0, overlap_threshold=0.7),
        wrt=[],
    ),
    recorded(
        "_contrib_MultiBoxDetection",
        [floats(2, 3, 5, low=0), floats(2, 20), boxes(1, 5)],
        dict(threshold=0.4, nms_threshold=0.2),
        wrt=[],
    ),
    recorded(
        "_contrib_ROIAlign",
        [floats(2, 2, 4, 5), REGIONS],
        dict(pooled_size=(2, 2), spatial_scale=0.5),
        wrt=[0],
    ),
    recorded(
        "_contrib_ROIAlign",
        [floats(2, 2, 4, 5), REGIONS],
        dict(pooled_size=(1, 2), spatial_scale=0.5, sample_ratio=2, aligned=True, position_sensitive=True),
        wrt=[0],
    ),
    recorded(
        "ROIPooling", [floats(2, 2, 4, 5), REGIONS], dict(pooled_size=(2, 3), spatial_scale=0.5), wrt=[0]
    ),
    recorded("_contrib_Proposal", proposal_inputs([24, 32, 1]), dict(RPN, rpn_post_nms_top_n=9), wrt=[]),
    recorded(
        "_contrib_MultiProposal",
        proposal_inputs([24, 32, 1], [17, 26, 1.5]),
        dict(RPN, rpn_pre_nms_top_n=50, rpn_post_nms_top_n=12, threshold=0.1),
        wrt=[],
    ),
    recorded(
        "_contrib_MultiProposal",
        proposal_inputs([9, 17, 2]),
        dict(RPN, rpn_pre_nms_top_n=-1, rpn_post_nms_top_n=20, iou_loss=True, output_score=False),
        wrt=[],
    ),
    recorded(
        "_contrib_PSROIPooling",
        [floats(2, 8, 4, 5), REGIONS],
        dict(spatial_scale=0.5, output_dim=2, pooled_size=2),
        gradient=True,
        wrt=[0],
    ),
    recorded(
        "_contrib_PSROIPooling",
        [floats(2, 4, 4, 5), REGIONS],
        dict(spatial_scale=0.7, output_dim=1, pooled_size=3, group_size=2),
        wrt=[0],
    ),
    recorded(
        "_contrib_DeformablePSROIPooling",
        [floats(2, 16, 3, 4), REGIONS, floats(3, 4, 2, 2)],
        dict(
            spatial_scale=0.4,
            output_dim=4,
            group_size=2,
            pooled_size=3,
            part_size=2,
            sample_per_part=2,
            trans_std=0.3,
        ),
        gradient=True,
        wrt=[0, 2],
    ),
    recorded(
        "_contrib_DeformablePSROIPooling",
        [floats(2, 2, 4, 5), REGIONS],
        dict(spatial_scale=0.5, output_dim=2, group_size=1, pooled_size=2, no_trans=True),
        wrt=[0],
    ),
    recorded(
        "Correlation",
        [floats(2, 2, 4, 5), floats(2, 2, 4, 5, seed=1)],
        dict(max_displacement=2, stride2=2, pad_size=1),
    ),
    recorded(
        "Correlation",
        [floats(1, 2, 4, 5).round(), floats(1, 2, 4, 5, seed=1).round()],
        dict(kernel_size=3, stride1=2, pad_size=2, is_multiply=False),
        gradient=True,
    ),
]
