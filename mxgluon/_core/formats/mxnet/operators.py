"""Which of our operators MXNet 1.9 has too, and under what name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...engine import Op, leaves
from ...named import Output
from ...ops.namespaces import find

# The stems of the operators on an array and a number, where they differ from those of `broadcast_*`.
_STEMS = {"add": "plus", "sub": "minus"}
_MIRRORED = {
    "lesser": "greater",
    "lesser_equal": "greater_equal",
    "greater": "lesser",
    "greater_equal": "lesser_equal",
}


def _unusual_window(given: Mapping[str, Any]) -> bool:
    """Channels last, which MXNet has only on a GPU, or one number for several axes."""
    lone = any(isinstance(given.get(key), int) for key in ("kernel", "stride", "pad", "dilate", "adj"))
    return lone or str(given.get("layout")).endswith("C")


# The calls, as their bodies get them, that our operators take and MXNet's of the same name do not.
_EXTENSIONS: dict[str, Callable[[Mapping[str, Any]], Any]] = {
    **dict.fromkeys(["Convolution", "Deconvolution", "Pooling"], _unusual_window),
    **dict.fromkeys(
        ["_image_flip_left_right", "_image_flip_top_bottom"], lambda given: given["data"].ndim != 3
    ),
    "Activation": lambda given: given["act_type"] not in ("relu", "sigmoid", "softrelu", "softsign", "tanh"),
    "GroupNorm": lambda given: given["gamma"].size != given.get("num_groups", 1),
    "transpose": lambda given: (
        isinstance(axes := given.get("axes"), (tuple, list)) and min(axes, default=0) < 0
    ),
    "_contrib_BatchNormWithReLU": lambda given: True,
}


def is_extension(stored: Stored, arguments: Mapping[str, Any]) -> bool:
    return stored.name in _EXTENSIONS and bool(_EXTENSIONS[stored.name](arguments))


class Stored(NamedTuple):
    name: str
    attributes: frozenset[str]
    required: frozenset[str]


@functools.cache
def _table() -> dict[Any, Stored]:
    """By name, and by the function behind the operator."""
    table: dict[Any, Stored] = {}
    for line in Path(__file__).with_suffix(".txt").read_text().splitlines()[1:]:
        name, *attributes = line.split()
        required = frozenset(key[:-1] for key in attributes if key.endswith("!"))
        table[name] = Stored(name, frozenset(key.rstrip("!") for key in attributes), required)
        if (op := find(name)) and (op.body not in table or op.name == name):
            table[op.body] = table[name]
    return table


def stored_form(op: Op, name: str = "") -> Stored | None:
    """How MXNet knows an operator, by `name` if it has that; None if it does not."""
    return _table().get(name) or _table().get(op.body)


def operator(name: str) -> Op:
    """One of our operators, which must exist."""
    op = find(name)
    assert op is not None, name
    return op


def stem_of(op: Op) -> str | None:
    """For `broadcast_add` it is "plus", and so on; None for any other kind of operator."""
    stem = op.name.removeprefix("broadcast_")
    return _STEMS.get(stem, stem) if stem != op.name and find(f"_{_STEMS.get(stem, stem)}_scalar") else None


def as_mxnet_takes_it(op: Op, arguments: Mapping[str, Any]) -> tuple[Op, dict[str, Any]]:
    """Our arithmetic takes a number for either operand, where MXNet has further operators."""
    arguments = dict(arguments)
    numbers = [key for key in ("lhs", "rhs") if key in arguments and not isinstance(arguments[key], Output)]
    if len(numbers) == 1 and len(arguments) == 2 and (stem := stem_of(op)):
        if numbers == ["lhs"]:
            stem = f"r{stem}" if find(f"_r{stem}_scalar") else _MIRRORED.get(stem, stem)
        number = arguments.pop(numbers[0])
        return operator(f"_{stem}_scalar"), {"data": arguments.popitem()[1], "scalar": number}
    # `a + b`, as `b.__radd__(a)`
    if op.name.endswith("_scalar") and isinstance(arguments.get("scalar"), Output):
        stem = op.name.removeprefix("_").removesuffix("_scalar")
        full = {short: long for long, short in _STEMS.items()}
        if twin := find(f"broadcast_{full.get(stem, stem)}"):
            return twin, {"lhs": arguments["data"], "rhs": arguments["scalar"]}
        if twin := find(f"broadcast_{full.get(stem[1:], stem[1:])}"):
            return twin, {"lhs": arguments["scalar"], "rhs": arguments["data"]}
    return op, arguments


def count_of_inputs(stored: Stored | None, arguments: Mapping[str, Any]) -> dict[str, int]:
    """The attribute that tells MXNet how many inputs an operator has, if it needs one."""
    count = sum(isinstance(leaf, Output) for leaf in leaves(arguments))
    return dict.fromkeys(stored.required & {"num_args", "num_arrays"}, count) if stored else {}
