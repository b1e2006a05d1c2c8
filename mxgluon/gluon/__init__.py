"""Models as Python classes: blocks, their parameters, and the trainer that updates them."""

from .._core import absent as _absent
from . import block, loss, nn, parameter, trainer, utils
from .block import Block, HybridBlock, SymbolBlock
from .parameter import Constant, DeferredInitializationError, Parameter, ParameterDict, tensor_types
from .trainer import Trainer

_ON_FIRST_USE = ("contrib", "data", "metric", "model_zoo", "rnn")
_absent.add_getattr()


def __dir__() -> list[str]:
    return sorted({*globals(), *_ON_FIRST_USE})
