import numpy

from .case import Case, floats

fft = numpy.fft


def parts(z):
    return z.real, z.imag


def in_turn(z):
    return numpy.stack(parts(z), -1).reshape(*z.shape[:-1], -1)


def pair(*shape):
    return [floats(*shape), floats(*shape, seed=1)]


CASES = [
    Case("_fft", pair(2, 6), {}, lambda a, b: parts(fft.fft(a + 1j * b))),
    Case(
        "_fft",
        pair(5, 2),
        {"n": 7, "axis": 0, "norm": "ortho", "inverse": True},
        lambda a, b: parts(fft.ifft(a + 1j * b, 7, 0, "ortho")),
    ),
    Case("_rfft", [floats(2, 6)], {}, lambda x: parts(fft.rfft(x))),
    Case("_rfft", [floats(7, 2)], {"n": 5, "axis": 0}, lambda x: parts(fft.rfft(x, 5, 0))),
    Case("_irfft", pair(2, 4), {}, lambda a, b: fft.irfft(a + 1j * b)),
    Case("_irfft", pair(2, 4), {"n": 5}, lambda a, b: fft.irfft(a + 1j * b, 5)),
    Case("_contrib_fft", [floats(2, 5)], {}, lambda x: in_turn(fft.fft(x))),
    Case("_contrib_ifft", [floats(2, 6)], {}, lambda x: 3 * fft.ifft(x[:, ::2] + 1j * x[:, 1::2]).real),
]
