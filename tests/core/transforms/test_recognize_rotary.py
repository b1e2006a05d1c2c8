import pytest

from mxgluon import autograd, np
from mxgluon._core.transforms.pipeline import watching
from tests.support.engine import assert_close, hybridized, sample


def swapped(x, cos, sin):
    a, b = np.split(x, 2, axis=-1)
    return x * cos + np.concatenate([-b, a], axis=-1) * sin


def by_halves(x, cos, sin):
    a, b = x[..., :4], x[..., 4:]
    return np.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)


def by_neighbours(x, cos, sin):
    a, b = x[..., 0::2], x[..., 1::2]
    return np.stack([a * cos - b * sin, a * sin + b * cos], axis=-1).reshape(x.shape)


def mirrored(x, cos, sin):
    return x * cos + np.concatenate([-x[..., :4], x[..., 4:]], axis=-1) * sin


@pytest.mark.parametrize(
    ("spelling", "width"), [(swapped, 8), (by_halves, 4), (by_neighbours, 4), (mirrored, 8)]
)
def test_rotations_are_recognized_and_keep_their_values_and_gradients(spelling, width):
    results, graphs = [], []
    for function in spelling, hybridized(spelling):
        inputs = sample(2, 3, 5, 8), sample(5, width, seed=1), sample(5, width, seed=2)
        for x in inputs:
            x.attach_grad()
        with autograd.record(), watching(graphs):
            y = function(*inputs)
        y.backward(sample(*y.shape, seed=3))
        results.append([y, *(x.grad for x in inputs)])
    for eager, compiled in zip(*results):
        assert_close(compiled, eager)
    assert any("rotate_pairs" in repr(graph) for _, graph in graphs) == (spelling is not mirrored)
