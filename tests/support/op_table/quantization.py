import numpy as np

from .case import Case, floats, integers


def _f(*values):
    return np.array(values, "float32")


def _codes(whole, dtype):
    return np.clip(np.rint(whole), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def _signed(x, extent):
    return _codes(x * (127 / extent), "int8"), _f(-extent), _f(extent)


def _unsigned(x, low, high):
    return _codes((x - low) * (255 / (high - low)), "uint8"), _f(low), _f(high)


X = floats(3, 4, low=-3, high=5)
SCALES, ZEROS = _f(0.01, 0.02, 0.05), np.array([-3, 0, 9], "int8")
BYTES = integers(3, 4, high=256, dtype="uint8")
SIGNED = integers(3, 4, low=-128, high=128, dtype="int8")
SUMS = integers(3, 4, low=-(2**24), high=2**24)
CALIBRATED = {"min_calib_range": 0.0, "max_calib_range": 4.0, "out_type": "auto"}


def _case(name, inputs, attrs, reference):
    return Case(f"_contrib_{name}", inputs, attrs, reference, wrt=[])


def _unpacked(codes, scales):
    if codes.dtype == "uint8":
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1)[:, :35] - 8.0
    return codes * scales.repeat(32, 1)[:, :35]


CASES = [
    _case(
        "unpack_weight", [integers(2, 18, high=256, dtype="uint8"), floats(2, 2)], {"depth": 35}, _unpacked
    ),
    _case(
        "unpack_weight",
        [integers(2, 35, low=-127, high=128, dtype="int8"), floats(2, 2)],
        {"depth": 35},
        _unpacked,
    ),
    Case("_int8_weight", [SIGNED, SCALES], {}, lambda q, s: q * s[:, None], wrt=[]),
    _case("quantize_linear", [X, _f(0.015)], {}, lambda x, s: _codes(x / s, "uint8")),
    _case(
        "quantize_linear",
        [X, SCALES, ZEROS],
        {"axis": 0},
        lambda x, s, z: _codes(np.rint(x / s[:, None]) + z[:, None], "int8"),
    ),
    _case("dequantize_linear", [BYTES, _f(0.5), np.array([7], "uint8")], {}, lambda q, s, z: (q - 7.0) * s),
    _case("dequantize_linear", [SIGNED, SCALES], {"axis": 0}, lambda q, s: q * s[:, None]),
    _case(
        "quantization_grid",
        [_f(-1, 4.1, 0, 0, 1, 2.55).reshape(3, 2)],
        {"per_sample": True},
        lambda x: (_f(0.02, 1, 0.01), np.array([50, 0, 0], "uint8")),
    ),
    _case("quantization_grid", [_f(-1, 0.5, 4.1)], {}, lambda x: (_f(0.02), np.array([50], "uint8"))),
    _case("quantize", [X, _f(-1), _f(4)], {}, lambda x, low, high: _unsigned(x, -1, 4)),
    _case("quantize", [X, _f(-1), _f(2)], {"out_type": "int8"}, lambda x, low, high: _signed(x, 2)),
    _case("quantize_v2", [X], {}, lambda x: _signed(x, abs(x).max())),
    _case("quantize_v2", [X], CALIBRATED, lambda x: _unsigned(x, 0, 4)),
    _case("dequantize", [BYTES, _f(-1), _f(4)], {}, lambda q, low, high: q * (5 / 255) - 1),
    _case("dequantize", [SIGNED, _f(-1), _f(4)], {}, lambda q, low, high: q * (4 / 127)),
    _case(
        "requantize", [SUMS, _f(-512), _f(512)], CALIBRATED, lambda q, low, high: _unsigned(q / 2**22, 0, 4)
    ),
]
