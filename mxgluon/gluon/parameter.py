"""The arrays that a block learns, alone and in collections."""

from .._core.engine import Array, Tracer
from .._core.errors import DeferredInitializationError
from ..symbol import Symbol
from ._parameters.parameter import Constant, Parameter
from ._parameters.parameter_dict import ParameterDict

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict", "tensor_types"]

tensor_types = (Symbol, Array, Tracer)
