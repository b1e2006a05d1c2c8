# Written by `make api`. Do not edit.
# ruff: noqa
# fmt: off
# mypy: ignore-errors
from typing import Any as _Any
from mxgluon._core.errors import ( DeferredInitializationError as DeferredInitializationError, )
from mxgluon.gluon import ( block as block, contrib as contrib, data as data, loss as loss, metric as metric, model_zoo as model_zoo, nn as nn, parameter as parameter, rnn as rnn, trainer as trainer,
utils as utils, )
from mxgluon.gluon._blocks.block import ( Block as Block, )
from mxgluon.gluon._hybridizing.hybrid import ( HybridBlock as HybridBlock, )
from mxgluon.gluon._hybridizing.symbol_block import ( SymbolBlock as SymbolBlock, )
from mxgluon.gluon._parameters.parameter import ( Constant as Constant, Parameter as Parameter, )
from mxgluon.gluon._parameters.parameter_dict import ( ParameterDict as ParameterDict, )
from mxgluon.gluon.trainer import ( Trainer as Trainer, )
tensor_types: _Any;
