"""Layers."""

from ..block import Block, HybridBlock, SymbolBlock
from . import activations, basic_layers, conv_layers
from ._attention import *
from ._containers import *
from ._deformable import *
from ._lora import *
from ._normalization import *
from ._pooling import *
from .activations import *
from .basic_layers import *
from .conv_layers import *
