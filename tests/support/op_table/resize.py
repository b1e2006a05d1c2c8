from .case import floats, positive
from .recorded import recorded

IMAGE = floats(1, 2, 3, 4)
DEFORMED = dict(kernel=(2, 2), num_filter=2, pad=(1, 0), stride=(2, 1), num_group=2, num_deformable_group=2)

CASES = [
    recorded("UpSampling", [floats(1, 2, 2, 2)], dict(scale=2, sample_type="nearest")),
    recorded(
        "UpSampling",
        [floats(1, 1, 2, 2), floats(1, 1, 1, 1)],
        dict(scale=2, sample_type="nearest", multi_input_mode="sum"),
    ),
    recorded(
        "UpSampling",
        [floats(1, 2, 1, 2), floats(2, 1, 5, 5)],
        dict(scale=3, sample_type="bilinear", num_filter=2, num_args=2),
    ),
    recorded("_contrib_BilinearResize2D", [IMAGE], dict(height=5, width=3)),
    recorded(
        "_contrib_BilinearResize2D", [IMAGE], dict(scale_height=2.0, scale_width=0.6, align_corners=False)
    ),
    recorded(
        "_contrib_BilinearResize2D",
        [floats(1, 1, 3, 2)],
        dict(scale_height=2.0, scale_width=2.0, mode="odd_scale"),
    ),
    recorded("_contrib_BilinearResize2D", [IMAGE], dict(mode="to_odd_down")),
    recorded("_contrib_BilinearResize2D", [IMAGE, floats(1, 1, 1, 5)], dict(mode="like"), wrt=[0]),
    recorded("_contrib_AdaptiveAvgPooling2D", [IMAGE], dict(output_size=(2, 3))),
    recorded("_contrib_AdaptiveAvgPooling2D", [IMAGE], dict(output_size=1)),
    recorded("Crop", [IMAGE], dict(h_w=(2, 2), offset=(1, 2))),
    recorded("Crop", [IMAGE, floats(1, 1, 1, 2)], dict(center_crop=True), wrt=[0]),
    recorded("BilinearSampler", [floats(2, 2, 3, 4), floats(2, 2, 2, 3) * 1.5]),
    recorded("GridGenerator", [floats(2, 6)], dict(transform_type="affine", target_shape=(2, 3))),
    recorded("GridGenerator", [IMAGE], dict(transform_type="warp")),
    recorded(
        "SpatialTransformer",
        [IMAGE, floats(1, 6)],
        dict(target_shape=(2, 3), transform_type="affine", sampler_type="bilinear"),
    ),
    recorded(
        "_contrib_DeformableConvolution",
        [floats(2, 4, 2, 3), floats(2, 16, 2, 2), floats(2, 2, 2, 2), floats(2)],
        DEFORMED,
    ),
    recorded(
        "_contrib_ModulatedDeformableConvolution",
        [floats(1, 4, 2, 3), floats(1, 16, 2, 2), positive(1, 8, 2, 2), floats(2, 2, 2, 2), floats(2)],
        DEFORMED,
    ),
    recorded("im2col", [IMAGE], dict(kernel=(2, 2), stride=(2, 2), dilate=(1, 2), pad=(1, 0))),
    recorded("col2im", [floats(1, 6, 6)], dict(output_size=(2, 5), kernel=(1, 3), stride=(1, 2), pad=(0, 1))),
]
