"""Image classifiers, with the parameter names of MXNet's, so that its files load into them."""

from __future__ import annotations

from typing import Any

from ._catalogue import MODELS as _MODELS
from .mobilenet import *
from .resnet import *


def get_model(name: str, **kwargs: Any) -> Any:
    """The model of this name, such as "resnet18_v1". `classes` sets the number of outputs."""
    if name.lower() not in _MODELS:
        raise ValueError(f"expected one of the models {', '.join(sorted(_MODELS))}, but got {name!r}")
    return _MODELS[name.lower()](**kwargs)
