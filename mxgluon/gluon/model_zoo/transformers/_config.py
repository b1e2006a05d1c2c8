"""The settings of a `config.json`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ...._core.errors import MXNetError
from ... import nn


class UnsupportedModelError(MXNetError, NotImplementedError, ValueError):
    """A checkpoint has a setting or an architecture that is not implemented."""


_TANH_GELUS = "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_accurate"
_ACTIVATIONS: dict[str, Callable[[], nn.HybridBlock]] = {
    **dict.fromkeys(["gelu", "gelu_python"], nn.GELU),
    **dict.fromkeys(_TANH_GELUS, lambda: nn.GELU("tanh")),
    **dict.fromkeys(["silu", "swish"], nn.SiLU),
    "quick_gelu": lambda: nn.Swish(1.702),
    "relu": lambda: nn.Activation("relu"),
    "tanh": lambda: nn.Activation("tanh"),
}


class Config:
    """Settings as attributes. A file leaves out those that have the family's `defaults`."""

    def __init__(self, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        vars(self).update({**defaults, **given})
        for key, default in defaults.items():
            value, is_size = vars(self)[key], type(default) is int and not key.endswith("_id")
            if is_size and (type(value) is not int or value < 1):
                raise ValueError(f"expected a positive integer for the setting {key}, but got {value!r}")
            if type(default) is float and type(value) not in (int, float):
                raise ValueError(f"expected a number for the setting {key}, but got {value!r}")

    def __getattr__(self, key: str) -> Any:
        """A setting that is neither given nor has a default is None."""
        if key.startswith("_"):
            raise AttributeError(key)
        return None

    def only(self, **implemented: Any) -> None:
        """Refuses each of these settings that has another value than this, or than one in this list."""
        for key, values in implemented.items():
            values = values if isinstance(values, list) else [values]
            if (given := getattr(self, key)) is not None and given not in values:
                raise unsupported(key, given, values)

    def new_activation(self, key: str) -> nn.HybridBlock:
        """A new block for the activation that the setting `key` names."""
        if (name := getattr(self, key)) not in list(_ACTIVATIONS):
            raise unsupported(key, name, list(_ACTIVATIONS))
        return _ACTIVATIONS[name]()


def unsupported(key: str, given: Any, implemented: Any) -> UnsupportedModelError:
    options = ", ".join(map(repr, implemented))
    return UnsupportedModelError(f"{key}={given!r} is not implemented; expected one of: {options}")
