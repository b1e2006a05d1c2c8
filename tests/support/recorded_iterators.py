"""What MXNet 1.9's iterators over image records and MNIST give.

To record it again, run ``python -m tests.support.recorded_iterators`` with MXNet.
"""

import io
import struct
import tempfile
from pathlib import Path

import numpy as np

from tests.support.recorded_images import pixels

FILE = Path(__file__).with_suffix(".npz")
BOXES = [3, 6, 9, 1, 0.1, 0.2, 0.5, 0.7, 0, 2, 0.55, 0.4, 0.9, 0.95, 1, 3, 0.5, 0.5, 0.5, 0.6, 0]
NORMALIZED = dict(mean_r=100, mean_g=110, mean_b=90, std_r=0.5, std_g=0.8, std_b=2, scale=0.5)
SAMPLERS = dict(
    num_crop_sampler=2,
    min_crop_scales=[0.3, 0.5],
    min_crop_aspect_ratios=0.5,
    max_crop_aspect_ratios=2,
    min_crop_overlaps=(0.1, 0.4),
)

# Options that leave nothing to chance. "det" is for ImageDetRecordIter.
FIXED = {
    "normalized": dict(mirror=True, **NORMALIZED),
    "resized": dict(resize=14, inter_method=2),
    "enlarged": dict(data_shape=(3, 30, 18)),
    "padded": dict(data_shape=(3, 26, 12), pad=3, fill_value=7),
    **{f"rotated{n}": dict(rotate=37, inter_method=n, fill_value=100) for n in (1, 2, 4)},
    "rotate_list": dict(rotate_list="90"),
    "scaled": dict(min_random_scale=0.7, max_random_scale=0.7),
    "stretched": dict(min_aspect_ratio=1.5, max_aspect_ratio=1.5, rotate=10),
    "img_size": dict(min_img_size=26, max_img_size=27, data_shape=(3, 24, 24)),
    "crop_size": dict(min_crop_size=17, max_crop_size=17, inter_method=9),
    "mean_img": dict(mean_img="mean.nd", mirror=True, std_g=2),
    "det": dict(label_pad_width=25, label_pad_value=-2, rand_mirror_prob=1, **NORMALIZED),
    "det_fit": dict(resize_mode="fit", data_shape=(3, 12, 15), resize=16),
}
# Of these, the mean and deviation of each number over many draws are compared.
DRAWN = {
    "rand_crop": dict(rand_crop=True, rand_mirror=True),
    "warp": dict(max_rotate_angle=30, max_shear_ratio=0.4, min_random_scale=0.6, max_aspect_ratio=0.3),
    "crop_sizes": dict(min_crop_size=8, max_crop_size=20, rand_crop=True),
    "resized_crop": dict(random_resized_crop=True, min_random_area=0.3, max_aspect_ratio=0.3),
    "brightness": dict(brightness=0.5, pca_noise=0.5),
    "hls": dict(random_h=36, random_s=50, random_l=50),
    "light": dict(max_random_contrast=0.4, max_random_illumination=30, **NORMALIZED),
    "det_colours": dict(
        random_hue_prob=0.5,
        max_random_hue=18,
        random_saturation_prob=0.5,
        max_random_saturation=32,
        random_illumination_prob=0.5,
        max_random_illumination=32,
        random_contrast_prob=0.5,
        max_random_contrast=0.3,
    ),
    "det_pad": dict(rand_pad_prob=0.7, max_pad_scale=3),
    "det_crop": dict(rand_crop_prob=0.8, **SAMPLERS),
    "det_overlap": dict(rand_crop_prob=1, crop_emit_mode="overlap", **SAMPLERS),
}
COUNT = 500


def write_files(mx, folder):
    from PIL import Image

    Image.fromarray(pixels(24, 30)).save(file := io.BytesIO(), "PNG")
    for name, label in ("plain", 1.0), ("det", BOXES):
        writer = mx.recordio.MXRecordIO(str(folder / f"{name}.rec"), "w")
        for i in range(COUNT):
            writer.write(mx.recordio.pack((0, label, i, 0), file.getvalue()))
        writer.close()
    mx.nd.save(str(folder / "mean.nd"), {"mean_img": mx.nd.arange(3 * 12 * 16).reshape(3, 12, 16) % 77})
    for count in 11, 12, 70000:
        values = (np.arange(count) % 251).astype("uint8")
        (folder / f"images{count}").write_bytes(
            struct.pack(">4I", 2051, count, 1, 2) + values.repeat(2).tobytes()
        )
        (folder / f"labels{count}").write_bytes(struct.pack(">2I", 2049, count) + values.tobytes())


def result(mx, folder, name):
    """The images and the labels: one of each, or their means and deviations."""
    options = {"data_shape": (3, 12, 16), "verbose": False, **{**FIXED, **DRAWN}[name]}
    if "mean_img" in options:
        options["mean_img"] = str(folder / "mean.nd")
    det = name.startswith("det")
    batch = (mx.io.ImageDetRecordIter if det else mx.io.ImageRecordIter)(
        path_imgrec=str(folder / ("det.rec" if det else "plain.rec")),
        batch_size=COUNT if name in DRAWN else 1,
        **options,
    ).next()
    arrays = batch.data[0].asnumpy(), batch.label[0].asnumpy()
    return [np.stack([x.mean(0), x.std(0)]) if name in DRAWN else x for x in arrays]


def digits(mx, folder):
    """The first batches of MNISTIter."""
    for count, options in (
        (11, {}),
        (12, dict(seed=5, flat=True)),
        (70000, {}),
        (12, dict(num_parts=2, part_index=1)),
    ):
        files = dict(image=str(folder / f"images{count}"), label=str(folder / f"labels{count}"))
        batch = mx.io.MNISTIter(batch_size=5, silent=True, **files, **options).next()
        yield from (batch.data[0].asnumpy(), batch.label[0].asnumpy())


if __name__ == "__main__":
    import mxnet

    with tempfile.TemporaryDirectory() as scratch:
        write_files(mxnet, Path(scratch))
        found = {f"digits{i}": x for i, x in enumerate(digits(mxnet, Path(scratch)))}
        for case in FIXED | DRAWN:
            found[case], found[f"{case}:labels"] = result(mxnet, Path(scratch), case)
    np.savez_compressed(
        FILE, **{name: x.astype("float16" if x.size > 99 else "float32") for name, x in found.items()}
    )
