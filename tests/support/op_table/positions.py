import numpy as np

from .case import Case, floats


def rotary(x, positions=None, base=10000.0, interleaved=False, width=None, factor=1.0, ramp=None):
    """By complex multiplication."""
    width = width or x.shape[3]
    plain = base ** -(np.arange(0, width, 2) / width)
    frequencies = plain / factor
    if ramp:
        frequencies = frequencies + np.interp(plain, ramp, [0, 1]) * (plain - frequencies)
    positions = np.arange(x.shape[2]) if positions is None else positions
    real, imaginary = (slice(0, width, 2), slice(1, width, 2))
    if not interleaved:
        real, imaginary = slice(width // 2), slice(width // 2, width)
    turned = (x[..., real] + 1j * x[..., imaginary]) * np.exp(
        1j * positions[..., None, :, None] * frequencies
    )
    y = x.copy()
    y[..., real], y[..., imaginary] = turned.real, turned.imag
    return y


def _rotary(*positions, **attrs):
    inputs = [floats(2, 2, 3, 8), *(np.array(x, "int32") for x in positions)]
    return Case("rotary_embedding", inputs, attrs, lambda *arrays: rotary(*arrays, **attrs))


def _written(cache, data, positions):
    y = cache.copy()
    for row, places in enumerate(np.broadcast_to(positions, (len(y), data.shape[2]))):
        y[row][:, places] = data[row]
    return y


def _write(positions):
    return Case(
        "write_cache", [floats(2, 3, 5, 2), floats(2, 3, 2, 2), np.array(positions, "int32")], {}, _written
    )


CASES = [
    _rotary(),
    _rotary([4, 0, 9], base=100.0, interleaved=True),
    _rotary([[1, 2, 3], [7, 8, 20]], width=4, factor=4.0),
    _rotary([5, 6, 7], factor=8.0, ramp=(0.005, 0.2)),
    _write([3, 4]),
    _write([[0, 1], [4, 2]]),
]
