"""The programs in docs/examples run, and learn."""

import gzip
import re
import runpy
import struct
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from sklearn.datasets import load_digits

from tests.support.pages import ROOT

EXAMPLES = ROOT / "docs" / "examples"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def run(script, *arguments):
    done = subprocess.run([sys.executable, EXAMPLES / script, *arguments], capture_output=True, text=True)
    if done.returncode and "LocalEntryNotFoundError" in done.stderr:
        pytest.skip("the weights are not cached, and Hugging Face cannot be reached")
    assert done.returncode == 0, done.stderr
    return done.stdout


def figure(label, printed):
    return float(re.search(rf"{label}: ([\d.]+)", printed)[1])


@pytest.fixture(params=["fashion-mnist", "digits"])
def data(request, tmp_path):
    """Fashion-MNIST is not on every machine, so the digits in files of its format are tested too."""
    if request.param == "fashion-mnist":
        if not FASHION_MNIST.exists():
            pytest.skip("Debian's package dataset-fashion-mnist is not installed")
        return FASHION_MNIST
    digits = load_digits()
    images = np.pad(15 * digits.images.repeat(3, 1).repeat(3, 2), [(0, 0), (2, 2), (2, 2)])
    for part, rows in ("train", slice(1500)), ("t10k", slice(1500, None)):
        for name, x in ("images", images[rows]), ("labels", digits.target[rows]):
            header = struct.pack(f">{1 + x.ndim}I", 0x800 + x.ndim, *x.shape)
            path = tmp_path / f"{part}-{name}-idx{x.ndim}-ubyte.gz"
            path.write_bytes(gzip.compress(header + x.astype("uint8").tobytes()))
    return tmp_path


def test_the_demo_trains_plans_and_exports(tmp_path):
    printed = run("digits.py", "--seed", "1", "--output", tmp_path)
    assert figure("held-out digits", printed) >= 98
    for part in "eager", "hybridized", "arena", "ONNX Runtime agrees":
        assert part in printed
    assert (tmp_path / "digits.onnx").exists()


def test_the_cnn_learns_and_loads_from_its_files(data):
    printed = run("fashion_mnist.py", "--quick", "--data", data)
    assert figure("Test accuracy", printed) > 70
    assert figure("its files", printed) == pytest.approx(figure("Test accuracy", printed), abs=0.5)


def test_pretrained_features_serve_a_new_task_and_improve_with_training(data):
    printed = run("fine_tune.py", "--quick", "--data", data)
    assert 35 < figure("last layer trained", printed) < figure("all layers trained", printed)


def test_the_transformer_predicts_unseen_text_better_than_bigrams():
    printed = run("char_transformer.py", "--quick")
    # A model that could see the next character would need next to no bits.
    assert 1.5 < figure("Transformer", printed) < figure("bigram counts", printed) - 0.1
    assert len(printed.rpartition(" bits\n")[2]) > 100


def test_a_published_decoder_answers_a_question():
    assert "Paris" in run("generate_text.py", "--max-new-tokens", "12")


def test_a_published_encoder_learns_topics_and_exports(tmp_path):
    printed = run("classify_text.py", "--output", tmp_path)
    assert figure("Held-out accuracy", printed) > 80 and figure("differs by", printed) < 1e-4


def test_the_script_makes_both_pictures():
    matplotlib.use("Agg")
    script = runpy.run_path(str(EXAMPLES / "pictures.py"))
    assert "cluster_1" in script["network"]().source and script["plan"]().axes[0].patches
