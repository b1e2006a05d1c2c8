"""`np.fft` and complex arrays, against NumPy's."""

import numpy
import pytest
from numpy.testing import assert_allclose

import mxgluon as mx
from mxgluon import np
from tests.support.onnx_runtime import op_types, run_onnx


def real(*shape, dtype="float32"):
    return numpy.random.normal(size=shape).astype(dtype)


def spectrum(*shape):
    return real(*shape) + 1j * real(*shape)


def ours(x):
    return np.complexarray(x) if numpy.iscomplexobj(x) else np.array(x, dtype=x.dtype)


def assert_same(got, want, tolerance=1e-5):
    assert got.shape == want.shape and numpy.dtype(got.dtype).kind == want.dtype.kind
    assert_allclose(got.asnumpy(), want, rtol=0, atol=tolerance * abs(want).max())


@pytest.mark.parametrize("name", "fft ifft rfft irfft hfft ihfft".split())
@pytest.mark.parametrize("settings", [{}, dict(n=9, norm="ortho"), dict(n=2, axis=0, norm="forward")])
def test_transforms_along_one_axis(name, settings):
    for x in [real(3, 6)] + [spectrum(3, 6)] * (name not in ("rfft", "ihfft")):
        assert_same(getattr(np.fft, name)(ours(x), **settings), getattr(numpy.fft, name)(x, **settings))


@pytest.mark.parametrize("name", "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn".split())
@pytest.mark.parametrize("settings", [{}, dict(s=(5, 3), axes=(2, 0), norm="ortho")])
def test_transforms_along_several_axes(name, settings):
    x = real(2, 3, 4) if name.startswith("r") else spectrum(2, 3, 4)
    assert_same(getattr(np.fft, name)(ours(x), **settings), getattr(numpy.fft, name)(x, **settings))


def test_frequencies_and_shifts():
    for n in 5, 6:
        assert_same(np.fft.fftfreq(n, 0.1), numpy.fft.fftfreq(n, 0.1))
        assert_same(np.fft.rfftfreq(n, 0.1), numpy.fft.rfftfreq(n, 0.1))
    for x in real(3, 4), spectrum(3, 5):
        assert_same(np.fft.fftshift(ours(x)), numpy.fft.fftshift(x))
        assert_same(np.fft.ifftshift(ours(x), 1), numpy.fft.ifftshift(x, 1))


def test_dtypes_follow_the_signal():
    x = real(7, dtype="float64")
    assert_same(np.fft.fft(ours(x)), numpy.fft.fft(x), 1e-14)
    assert np.fft.fft(ours(x)).dtype == "complex128"
    assert np.fft.rfft(np.arange(4, dtype="int32")).dtype == "complex64"
    assert_same(np.fft.fft([1, 2j, 3]), numpy.fft.fft([1, 2j, 3]))
    assert np.fft.rfft(np.ones((0, 4))).shape == (0, 3)


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, z, w, x: z * w - w / z + 2j * x - (1 - z) / 3 + x / z,
        lambda m, z, w, x: x * z + (x + w) - (x - z) + (1j - x) * (x + 2j) + 3j / x - x / 1j,
        lambda m, z, w, x: z @ w.T + x @ z.T,
        lambda m, z, w, x: m.abs(z) ** 2 + m.angle(z) + m.real(w) * m.imag(m.conj(w)),
        lambda m, z, w, x: m.exp(1j * x) * m.log(z) + z**2 + m.sqrt(w),
        lambda m, z, w, x: m.concatenate([z, x], axis=1)[1:, ::2].reshape(-1).sum(),
        lambda m, z, w, x: m.where(x > 0, z, 0).mean(axis=0) + m.stack([z, w]).sum(axis=(0, 1)),
        lambda m, z, w, x: m.pad(m.flip(z, 0), ((1, 0), (0, 2))) + m.zeros_like(z)[0, 0],
        lambda m, z, w, x: m.split(z, 2, axis=1)[1],
    ],
)
def test_complex_arithmetic(formula):
    arrays = spectrum(3, 4), spectrum(3, 4), real(3, 4)
    assert_same(formula(np, *map(ours, arrays)), numpy.asarray(formula(numpy, *arrays)))


def test_wrong_arguments_are_named():
    z = ours(spectrum(4))
    with pytest.raises(mx.MXNetError, match="takes no complex array"):
        np.sort(z)
    with pytest.raises(mx.MXNetError, match="expected a real signal"):
        np.fft.rfft(z)
    with pytest.raises(mx.MXNetError, match="at least one point"):
        np.fft.fft(z, 0)
    with pytest.raises(mx.MXNetError, match="norm"):
        np.fft.fft(z, norm="unit")


class Filter(mx.gluon.HybridBlock):
    def forward(self, x):
        z = np.fft.rfft(x)
        return np.fft.irfft(z * abs(z), x.shape[-1])


def filtered(x):
    z = numpy.fft.rfft(x)
    return numpy.fft.irfft(z * abs(z), x.shape[-1])


def test_a_hybridized_filter_serves_any_length_and_has_a_gradient():
    net = Filter()
    net.hybridize()
    for length in 8, 11:
        x, change = real(2, length, dtype="float64"), real(2, length, dtype="float64") * 1e-6
        (given := ours(x)).attach_grad()
        with mx.autograd.record():
            y = net(given)
            loss = (y * y).sum()
        loss.backward()
        assert_same(y, filtered(x))
        rise = ((filtered(x + change) ** 2).sum() - (filtered(x - change) ** 2).sum()) / 2
        assert (given.grad.asnumpy() * change).sum() == pytest.approx(rise, rel=1e-5)


@pytest.mark.filterwarnings("error")  # A block that cannot stay compiled warns.
def test_a_hybridized_block_takes_and_gives_complex_arrays():
    class Twice(mx.gluon.HybridBlock):
        def forward(self, z):
            return np.fft.fft(z * 2)

    net = Twice()
    net.hybridize()
    for z in spectrum(5), spectrum(5), spectrum(6):
        assert_same(net(ours(z)), numpy.fft.fft(z * 2))


def test_the_length_stays_free_in_onnx(tmp_path):
    path = Filter().export_onnx(tmp_path / "m.onnx", ours(real(2, 8)), dynamic_axes=[{0: "n", 1: "length"}])
    assert "DFT" in op_types(path)
    x = real(3, 11)
    assert_allclose(run_onnx(path, x)[0], filtered(x), atol=1e-4)


@pytest.mark.parametrize("length", [6, 200, 67])
def test_formats_without_a_transform_get_products(length, tmp_path):
    x = real(2, length)
    path = Filter().export_onnx(tmp_path / "m.onnx", ours(x), opset=13)
    assert_allclose(run_onnx(path, x)[0], filtered(x), atol=1e-3)
