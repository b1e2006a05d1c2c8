"""Private functions of MXNet's `model` and `base_module`, which projects' own copies of `Module` import.

Arrays come as lists by parameter, and then by device. A parameter that is not trained has None for gradients.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from ..kvstore import KVStore, _as_store
from .module import _described


def _create_kvstore(kvstore: Any, num_device: int, arg_params: Any) -> tuple[KVStore | None, bool]:
    """The store, if one is needed, and whether it is to run the optimizer."""
    store = None if kvstore is None else _as_store(kvstore)
    if store is None or (isinstance(kvstore, str) and num_device == store.num_workers == 1):
        return None, False
    return store, True


def _initialize_kvstore(
    kvstore: KVStore, param_arrays: Any, arg_params: Any, param_names: Any, update_on_kvstore: bool
) -> None:
    for name, copies in zip(param_names, param_arrays):
        kvstore.init(name, arg_params[name])
        if update_on_kvstore:
            kvstore.pull(name, copies)


def _trained(param_arrays: Any, grad_arrays: Any) -> Iterator[tuple[int, Any, Any]]:
    pairs = enumerate(zip(param_arrays, grad_arrays))
    return ((i, copies, gradients) for i, (copies, gradients) in pairs if gradients[0] is not None)


def _update_params_on_kvstore(
    param_arrays: Any, grad_arrays: Any, kvstore: KVStore, param_names: Any
) -> None:
    for i, copies, gradients in _trained(param_arrays, grad_arrays):
        kvstore.pushpull(param_names[i], gradients, copies)


def _update_params(
    param_arrays: Any,
    grad_arrays: Any,
    updater: Any,
    num_device: int,
    kvstore: KVStore | None = None,
    param_names: Any = None,
) -> None:
    """Updates every copy, under an index of its own. A store first sums the gradients."""
    for i, copies, gradients in _trained(param_arrays, grad_arrays):
        if kvstore is not None:
            kvstore.pushpull(param_names[i], gradients)
        for index, (weight, gradient) in enumerate(zip(copies, gradients), i * num_device):
            updater(index, gradient, weight)


def _complain(message: str, throw: bool) -> None:
    if throw:
        raise ValueError(message)
    warnings.warn(message, stacklevel=3)


def _check_input_names(symbol: Any, names: Sequence[str], typename: str, throw: bool) -> None:
    if unknown := sorted({*names} - {*symbol.list_arguments()}):
        _complain(f"the {typename} names {unknown} are not among the symbol's arguments", throw)


def _parse_data_desc(data_names: Any, label_names: Any, data_shapes: Any, label_shapes: Any) -> Any:
    """The shapes as `DataDesc`s. Data under other names is an error, and labels a warning."""
    data, labels = _described(data_shapes), _described(label_shapes)
    for names, given, throw in (data_names, data, True), (label_names, labels, False):
        if sorted(names) != sorted(x.name for x in given):
            _complain(f"expected shapes for {names}, but got {given}", throw)
    return data, None if label_shapes is None else labels
