# Written by `make api`. Do not edit.
# ruff: noqa
# fmt: off
# mypy: ignore-errors
from typing import Any as _Any
from mxgluon.gluon._blocks.block import ( Block as Block, )
from mxgluon.gluon._hybridizing.hybrid import ( HybridBlock as HybridBlock, )
from mxgluon.gluon._hybridizing.symbol_block import ( SymbolBlock as SymbolBlock, )
from mxgluon.gluon.nn import ( activations as activations, basic_layers as basic_layers, conv_layers as conv_layers, )
from mxgluon.gluon.nn._attention import ( MultiHeadAttention as MultiHeadAttention, TransformerEncoderLayer as TransformerEncoderLayer, )
from mxgluon.gluon.nn._containers import ( Concatenate as Concatenate, HybridConcatenate as HybridConcatenate, HybridLambda as HybridLambda, HybridSequential as HybridSequential, Identity as Identity,
Lambda as Lambda, Sequential as Sequential, )
from mxgluon.gluon.nn._deformable import ( DeformableConvolution as DeformableConvolution, ModulatedDeformableConvolution as ModulatedDeformableConvolution, )
from mxgluon.gluon.nn._lora import ( LoRA as LoRA, )
from mxgluon.gluon.nn._normalization import ( BatchNorm as BatchNorm, BatchNormReLU as BatchNormReLU, GroupNorm as GroupNorm, InstanceNorm as InstanceNorm, LayerNorm as LayerNorm, RMSNorm as RMSNorm,
SyncBatchNorm as SyncBatchNorm, )
from mxgluon.gluon.nn._pooling import ( AvgPool1D as AvgPool1D, AvgPool2D as AvgPool2D, AvgPool3D as AvgPool3D, GlobalAvgPool1D as GlobalAvgPool1D, GlobalAvgPool2D as GlobalAvgPool2D,
GlobalAvgPool3D as GlobalAvgPool3D, GlobalMaxPool1D as GlobalMaxPool1D, GlobalMaxPool2D as GlobalMaxPool2D, GlobalMaxPool3D as GlobalMaxPool3D, MaxPool1D as MaxPool1D, MaxPool2D as MaxPool2D,
MaxPool3D as MaxPool3D, )
from mxgluon.gluon.nn.activations import ( Activation as Activation, ELU as ELU, GELU as GELU, LeakyReLU as LeakyReLU, PReLU as PReLU, SELU as SELU, SiLU as SiLU, Swish as Swish, )
from mxgluon.gluon.nn.basic_layers import ( Dense as Dense, Dropout as Dropout, Embedding as Embedding, Flatten as Flatten, )
from mxgluon.gluon.nn.conv_layers import ( Conv1D as Conv1D, Conv1DTranspose as Conv1DTranspose, Conv2D as Conv2D, Conv2DTranspose as Conv2DTranspose, Conv3D as Conv3D,
Conv3DTranspose as Conv3DTranspose, PixelShuffle1D as PixelShuffle1D, PixelShuffle2D as PixelShuffle2D, PixelShuffle3D as PixelShuffle3D, ReflectionPad2D as ReflectionPad2D, )
