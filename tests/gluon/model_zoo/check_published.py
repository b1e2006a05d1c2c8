"""Compares published models with `transformers`. It downloads 2.5 GB, so it runs only on request:

    PEERS_PYTHON=path/to/python python -m pytest tests/gluon/model_zoo/check_published.py

That Python needs `transformers` and `torch`.
"""

import io
import os
import subprocess
import zipfile

import numpy
import pytest

from mxgluon import np
from mxgluon.gluon.model_zoo import from_pretrained
from tests.support.record_transformers import PUBLISHED


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("published") / "recorded.zip"
    command = os.environ["PEERS_PYTHON"], "-m", "tests.support.record_transformers", "--published", path
    subprocess.run(command, check=True)
    with zipfile.ZipFile(path) as opened:
        yield opened


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_model_gives_what_transformers_does(archive, name):
    recorded, net = numpy.load(io.BytesIO(archive.read(f"{name}/recorded.npz"))), from_pretrained(name)
    inputs = [recorded[key] for key in recorded if key.startswith("input")]
    error = abs(net(*(np.array(x, x.dtype) for x in inputs)).asnumpy() - recorded["output"]).max()
    print(f"{name}: off by {error:.1e}, among values up to {abs(recorded['output']).max():.0f}")
    assert error < 2e-4
    if "generated" in recorded:
        ids, mask = (x[:, ::-1] for x in inputs)
        assert net.generate(ids, 10, stop=(), mask=mask).tolist() == recorded["generated"].tolist()
