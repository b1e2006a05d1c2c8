"""Checks that two ways to run a block, or two optimizers, agree."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import autograd
from ._comparing import assert_almost_equal, compare_ndarray_tuple, on_host
from ._samples import rand_ndarray

__all__ = ["check_gluon_hybridize_consistency", "compare_optimizer"]


def check_gluon_hybridize_consistency(
    net_builder: Callable[[], Any],
    data_l: Sequence[Any],
    numpy_func: Callable[..., Any] | None = None,
    test_grad: bool = True,
    rtol: float = 1e-4,
    atol: float = 1e-4,
) -> None:
    """Asserts that a block gives the same output and input gradients, hybridized or not.

    `net_builder` makes the block, which must not draw random numbers. `numpy_func` gives the right output.
    """
    net = net_builder()
    net.initialize()
    results = []
    for active in (False, True):
        net.hybridize(active)
        inputs = [data.copy() for data in data_l]
        for data in inputs if test_grad else ():
            data.attach_grad()
        with autograd.record():
            output = net(*inputs)
        if test_grad:
            output.backward()
        results.append([output, *(data.grad for data in inputs if test_grad)])
    for eager, hybridized in zip(*results):
        assert_almost_equal(eager, hybridized, rtol, atol, ("eager", "hybridized"))
    if numpy_func is not None:
        assert_almost_equal(results[0][0], numpy_func(*map(on_host, data_l)), rtol, atol, ("block", "NumPy"))


def compare_optimizer(
    opt1: Any,
    opt2: Any,
    shape: Any,
    dtype: Any,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
    ntensors: int = 1,
) -> None:
    """Asserts that one step of two optimizers leaves the same weights and states.

    `shape` is a weight's, repeated `ntensors` times, or a list of shapes. The first optimizer gets dense
    arrays one by one; the second gets the storage types asked for, and several weights in one call.
    """
    shapes = shape if isinstance(shape, list) else [shape] * ntensors
    weights2 = [rand_ndarray(one, w_stype, dtype=dtype) for one in shapes]
    grads2 = [rand_ndarray(one, g_stype, dtype=dtype) for one in shapes]
    weights1, grads1 = ([a.tostype("default").copy() for a in arrays] for arrays in (weights2, grads2))
    indices = list(range(len(shapes)))
    states1 = list(map(opt1.create_state_multi_precision, indices, weights1))
    states2 = list(map(opt2.create_state_multi_precision, indices, weights2))
    for arguments in zip(indices, weights1, grads1, states1):
        opt1.update_multi_precision(*arguments)
    columns = indices, weights2, grads2, states2
    opt2.update_multi_precision(*(column if len(shapes) > 1 else column[0] for column in columns))
    if compare_states:
        compare_ndarray_tuple(states1, states2, rtol, atol)
    compare_ndarray_tuple(weights1, weights2, rtol, atol)
