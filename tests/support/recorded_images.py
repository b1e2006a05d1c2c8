"""What MXNet 1.9 gives for seeded calls of `mx.image` and `mx.recordio`.

To record it again, run ``python -m tests.support.recorded_images`` with MXNet. The file also holds the
encoded images that the calls read, which come from `make_files` and need Pillow only the first time.
"""

import io
import random
from pathlib import Path

import numpy as np

FILE = Path(__file__).with_suffix(".npz")
MARKER = bytes.fromhex("0a23d7ce")
RECORDS = [b"", b"a", b"abcd", MARKER, b"abcd" + MARKER + b"x" + MARKER + b"yyy" + MARKER * 2 + b"z"]


def pixels(height=12, width=16):
    y, x = np.mgrid[:height, :width]
    return np.stack([128 + 100 * np.sin(x / 3 + y / (2 + c) + c) for c in range(3)], -1).astype(np.uint8)


def make_files():
    from PIL import Image

    colour = Image.fromarray(pixels())
    turned = Image.Exif()
    turned[0x0112] = 6
    kinds = {
        "jpeg": (colour, "JPEG", {}),
        "turned_jpeg": (colour, "JPEG", {"exif": turned}),
        "png": (colour, "PNG", {}),
        "grey_png": (colour.convert("L"), "PNG", {}),
        "palette_png": (colour.convert("P"), "PNG", {}),
        "clear_png": (Image.fromarray(np.dstack([pixels(), pixels()[..., 0]])), "PNG", {}),
        "deep_png": (Image.fromarray(pixels()[..., 0].astype(np.uint16) * 257), "PNG", {}),
    }
    for name, (image, kind, settings) in kinds.items():
        image.save(file := io.BytesIO(), kind, **settings)
        yield f"file:{name}", np.frombuffer(file.getvalue(), np.uint8)


def calls(mx, files):
    """By name, functions of a uint8 image."""
    im = mx.image

    def chained(augmenters):
        return lambda x: im.SequentialAug(augmenters)(x)

    def tensor(x):
        return x.astype("float32").transpose((2, 0, 1))

    jitters = dict(brightness=0.3, contrast=0.3, saturation=0.3, hue=0.3, pca_noise=0.1, rand_gray=0.5)
    table = {
        "resize_short": lambda x: im.resize_short(x, 7),
        "fixed_crop": lambda x: im.fixed_crop(x, 2, 3, 20, 5),
        "center_crop": lambda x: im.center_crop(x, (20, 9))[0],
        "random_crop": lambda x: im.random_crop(x, (5, 7))[0],
        "random_size_crop": lambda x: im.random_size_crop(x, (6, 5), 0.3, (0.5, 2))[0],
        "coloured_border": lambda x: im.copyMakeBorder(x, 1, 0, 2, 0, values=(5, 6)),
        "rotate": lambda x: im.imrotate(tensor(x), 30.0),
        "rotate_in": lambda x: im.imrotate(tensor(x), -110.0, zoom_in=True),
        "rotate_out": lambda x: im.imrotate(tensor(x), 30.0, zoom_out=True),
        "grey": lambda x: im.RandomGrayAug(1)(x.astype("float32")),
        "augmenter": chained(im.CreateAugmenter((3, 8, 9), 0, True, False, True, True, True, **jitters)),
    }
    for n in range(5):
        table[f"border{n}"] = lambda x, n=n: im.copyMakeBorder(x, 1, 2, 3, 4, type=n, value=7)
        table[f"shrink{n}"] = lambda x, n=n: im.imresize(x, 7, 5, n)
        table[f"enlarge{n}"] = lambda x, n=n: im.imresize(x, 19, 17, n)
    for name in (x for x in files if x.startswith("file:")):
        for flag, rgb in (1, 1), (1, 0), (0, 1):
            data = files[name].tobytes()
            table[f"decode_{name[5:]}{flag}{rgb}"] = lambda x, a=(data, flag, rgb): im.imdecode(*a)
    return table


def run(mx, call):
    random.seed(1)
    np.random.seed(1)
    make = mx.np.array if mx.is_np_array() else mx.nd.array
    return call(make(pixels(), dtype="uint8"))


def write_records(mx, folder):
    """The bytes of a .rec and an .idx file."""
    paths = Path(folder, "a.rec"), Path(folder, "a.idx")
    writer = mx.recordio.MXIndexedRecordIO(str(paths[1]), str(paths[0]), "w")
    packed = [mx.recordio.pack((0, label, 7, 8), b"xy") for label in (2.5, [1, 2, 3])]
    for key, record in enumerate(RECORDS + packed):
        writer.write_idx(10 - key, record)
    writer.close()
    return [path.read_bytes() for path in paths]


def record():
    import tempfile

    import mxnet as mx

    files = (
        {k: v for k, v in np.load(FILE).items() if k.startswith("file:")}
        if FILE.exists()
        else dict(make_files())
    )
    results = {name: run(mx, call).asnumpy() for name, call in calls(mx, files).items()}
    with tempfile.TemporaryDirectory() as folder:
        rec, idx = (np.frombuffer(x, np.uint8) for x in write_records(mx, folder))
    np.savez_compressed(FILE, rec=rec, idx=idx, **files, **results)


if __name__ == "__main__":
    record()
