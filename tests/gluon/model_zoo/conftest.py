import shutil
import zipfile

import pytest

from tests.support.record_transformers import RECORDED


@pytest.fixture(scope="session")
def _unpacked(tmp_path_factory):
    with zipfile.ZipFile(RECORDED) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("transformers"))
    return folder


@pytest.fixture
def checkpoint(_unpacked, tmp_path):
    """Gives a copy of the folder of a tiny model that `transformers` made."""
    return lambda name: shutil.copytree(_unpacked / name, tmp_path / name, dirs_exist_ok=True)
