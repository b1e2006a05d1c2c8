# Written by `make api`. Do not edit.
# ruff: noqa
# fmt: off
# mypy: ignore-errors
from typing import Any as _Any
from mxgluon.numpy._complex import ( complexarray as complexarray, )
from mxgluon.symbol.np import ( fft as fft, linalg as linalg, random as random, )
from numpy import ( bool_ as bool_, dtype as dtype, finfo as finfo, float16 as float16, float32 as float32, float64 as float64, iinfo as iinfo, int32 as int32, int64 as int64, int8 as int8,
newaxis as newaxis, uint8 as uint8, )
NAN: float; NINF: float; NZERO: float; NaN: float; PINF: float; PZERO: float; abs: _Any; absolute: _Any; acos: _Any; acosh: _Any; add: _Any; all: _Any; allclose: _Any; alltrue: _Any; amax: _Any;
amin: _Any; angle: _Any; any: _Any; append: _Any; arange: _Any; arccos: _Any; arccosh: _Any; arcsin: _Any; arcsinh: _Any; arctan: _Any; arctan2: _Any; arctanh: _Any; argmax: _Any; argmin: _Any;
argsort: _Any; argwhere: _Any; around: _Any; array: _Any; array_equal: _Any; array_split: _Any; asarray: _Any; asin: _Any; asinh: _Any; atan: _Any; atan2: _Any; atanh: _Any; atleast_1d: _Any;
atleast_2d: _Any; atleast_3d: _Any; average: _Any; bincount: _Any; bitwise_and: _Any; bitwise_invert: _Any; bitwise_not: _Any; bitwise_or: _Any; bitwise_xor: _Any; blackman: _Any;
broadcast_arrays: _Any; broadcast_to: _Any; can_cast: _Any; cbrt: _Any; ceil: _Any; clip: _Any; column_stack: _Any; concat: _Any; concatenate: _Any; conj: _Any; conjugate: _Any; copy: _Any;
copysign: _Any; corrcoef: _Any; cos: _Any; cosh: _Any; count_nonzero: _Any; cov: _Any; cross: _Any; cumprod: _Any; cumsum: _Any; deg2rad: _Any; degrees: _Any; delete: _Any; diag: _Any;
diag_indices_from: _Any; diagflat: _Any; diagonal: _Any; diff: _Any; divide: _Any; dot: _Any; dsplit: _Any; dstack: _Any; e: float; ediff1d: _Any; einsum: _Any; empty: _Any; empty_like: _Any;
equal: _Any; euler_gamma: float; exp: _Any; exp2: _Any; expand_dims: _Any; expm1: _Any; eye: _Any; fabs: _Any; fix: _Any; flatnonzero: _Any; flip: _Any; fliplr: _Any; flipud: _Any; floor: _Any;
floor_divide: _Any; fmax: _Any; fmin: _Any; fmod: _Any; from_dlpack: _Any; full: _Any; full_like: _Any; gcd: _Any; genfromtxt: _Any; greater: _Any; greater_equal: _Any; hamming: _Any; hanning: _Any;
histogram: _Any; hsplit: _Any; hstack: _Any; hypot: _Any; identity: _Any; imag: _Any; indices: _Any; inf: float; inner: _Any; insert: _Any; interp: _Any; invert: _Any; isclose: _Any; isfinite: _Any;
isin: _Any; isinf: _Any; isnan: _Any; isneginf: _Any; isposinf: _Any; kron: _Any; lcm: _Any; ldexp: _Any; less: _Any; less_equal: _Any; linspace: _Any; log: _Any; log10: _Any; log1p: _Any; log2: _Any;
logaddexp: _Any; logical_and: _Any; logical_not: _Any; logical_or: _Any; logical_xor: _Any; logspace: _Any; matmul: _Any; max: _Any; maximum: _Any; may_share_memory: _Any; mean: _Any; median: _Any;
meshgrid: _Any; min: _Any; minimum: _Any; mod: _Any; moveaxis: _Any; multiply: _Any; nan: float; nan_to_num: _Any; nanmax: _Any; nanmean: _Any; nanmin: _Any; nanprod: _Any; nansum: _Any; ndim: _Any;
negative: _Any; nonzero: _Any; not_equal: _Any; ones: _Any; ones_like: _Any; outer: _Any; pad: _Any; percentile: _Any; permute_dims: _Any; pi: float; polyval: _Any; positive: _Any; power: _Any;
prod: _Any; product: _Any; promote_types: _Any; ptp: _Any; quantile: _Any; rad2deg: _Any; radians: _Any; ravel: _Any; real: _Any; reciprocal: _Any; remainder: _Any; repeat: _Any; reshape: _Any;
resize: _Any; result_type: _Any; rint: _Any; roll: _Any; rollaxis: _Any; rot90: _Any; round: _Any; round_: _Any; row_stack: _Any; searchsorted: _Any; set_printoptions: _Any; shape: _Any;
shares_memory: _Any; sign: _Any; signbit: _Any; sin: _Any; sinh: _Any; size: _Any; sometrue: _Any; sort: _Any; split: _Any; sqrt: _Any; square: _Any; squeeze: _Any; stack: _Any; std: _Any;
subtract: _Any; sum: _Any; swapaxes: _Any; take: _Any; take_along_axis: _Any; tan: _Any; tanh: _Any; tensordot: _Any; tile: _Any; trace: _Any; transpose: _Any; tri: _Any; tril: _Any;
tril_indices: _Any; triu: _Any; triu_indices: _Any; true_divide: _Any; trunc: _Any; unique: _Any; unravel_index: _Any; var: _Any; vdot: _Any; vsplit: _Any; vstack: _Any; where: _Any; zeros: _Any;
zeros_like: _Any;
