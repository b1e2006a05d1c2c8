import pytest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def save(path):
    """Writes a model, or the arguments of `parse`, and gives its path."""
    from tests.support.onnx_runtime import parse

    def write(model, *args, **kwargs):
        model = parse(model, *args, **kwargs) if isinstance(model, str) else model
        path.write_bytes(model.SerializeToString())
        return str(path)

    return write
