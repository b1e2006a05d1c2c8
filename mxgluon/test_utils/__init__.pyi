# Written by `make api`. Do not edit.
# ruff: noqa
# fmt: off
# mypy: ignore-errors
from typing import Any as _Any
from collections import ( OrderedDict as OrderedDict, )
from contextlib import ( contextmanager as contextmanager, )
from mxgluon._core.engine.context import ( current_context as current_context, )
from mxgluon.context import ( Context as Context, )
from mxgluon.ndarray.ndarray import ( array as array, )
from mxgluon.runtime import ( Features as Features, )
from mxgluon.symbol._symbol import ( Symbol as Symbol, )
from mxgluon.test_utils._blocks import ( check_gluon_hybridize_consistency as check_gluon_hybridize_consistency, compare_optimizer as compare_optimizer, )
from mxgluon.test_utils._comparing import ( almost_equal as almost_equal, assert_allclose as assert_allclose, assert_almost_equal as assert_almost_equal,
assert_almost_equal_ignore_nan as assert_almost_equal_ignore_nan, assert_almost_equal_with_err as assert_almost_equal_with_err, collapse_sum_like as collapse_sum_like,
compare_ndarray_tuple as compare_ndarray_tuple, default_atols as default_atols, default_rtols as default_rtols, effective_dtype as effective_dtype, get_atol as get_atol, get_rtol as get_rtol,
get_tols as get_tols, np_reduce as np_reduce, same as same, same_array as same_array, )
from mxgluon.test_utils._data import ( DummyIter as DummyIter, get_bz2_data as get_bz2_data, get_cifar10 as get_cifar10, get_mnist as get_mnist, get_mnist_iterator as get_mnist_iterator,
get_mnist_ubyte as get_mnist_ubyte, get_zip_data as get_zip_data, )
from mxgluon.test_utils._distributions import ( chi_square_check as chi_square_check, gen_buckets_probs_with_ppf as gen_buckets_probs_with_ppf, mean_check as mean_check, var_check as var_check,
verify_generator as verify_generator, )
from mxgluon.test_utils._harness import ( assert_exception as assert_exception, default_context as default_context, default_dtype as default_dtype, discard_stderr as discard_stderr,
download as download, environment as environment, has_tvm_ops as has_tvm_ops, is_aarch64_run as is_aarch64_run, is_cd_run as is_cd_run, is_op_runnable as is_op_runnable, list_gpus as list_gpus,
retry as retry, set_default_context as set_default_context, )
from mxgluon.test_utils._samples import ( assign_each as assign_each, assign_each2 as assign_each2, new_matrix_with_real_eigvals_nd as new_matrix_with_real_eigvals_nd,
new_sym_matrix_with_real_eigvals_nd as new_sym_matrix_with_real_eigvals_nd, rand_coord_2d as rand_coord_2d, rand_ndarray as rand_ndarray, rand_shape_2d as rand_shape_2d,
rand_shape_3d as rand_shape_3d, rand_shape_nd as rand_shape_nd, random_arrays as random_arrays, random_sample as random_sample, random_uniform_arrays as random_uniform_arrays, )
from mxgluon.test_utils._sparse import ( create_sparse_array as create_sparse_array, create_sparse_array_zd as create_sparse_array_zd, rand_sparse_ndarray as rand_sparse_ndarray,
shuffle_csr_column_indices as shuffle_csr_column_indices, )
from mxgluon.test_utils._symbols import ( check_consistency as check_consistency, check_numeric_gradient as check_numeric_gradient, check_symbolic_backward as check_symbolic_backward,
check_symbolic_forward as check_symbolic_forward, default_numeric_eps as default_numeric_eps, numeric_grad as numeric_grad, simple_forward as simple_forward, )
from mxgluon.util import ( use_np as use_np, )
from mxgluon.test_utils._harness import default_context as _default_device; default_device = _default_device; import logging as _logging; logging = _logging; import mxgluon as _mx; mx = _mx;
import numpy as _np; np = _np; from numpy import testing as _npt; npt = _npt; import numbers as _numbers; numbers = _numbers; import os as _os; os = _os;
import platform as _platform; platform = _platform; from numpy import random as _rnd; rnd = _rnd;
from mxgluon.test_utils._harness import set_default_context as _set_default_device; set_default_device = _set_default_device; import sys as _sys; sys = _sys; import time as _time; time = _time;
