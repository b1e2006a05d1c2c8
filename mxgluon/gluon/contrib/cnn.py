"""MXNet 1.x's place for these layers of `gluon.nn`."""

from ..nn import DeformableConvolution, ModulatedDeformableConvolution

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]
