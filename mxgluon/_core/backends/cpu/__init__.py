"""The CPU back end."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import Any, ClassVar

from .... import _native
from ... import primitives as p
from ... import transforms as t
from ...graph import Graph, Node, Value
from ...transforms.fuse_epilogues import EPILOGUE_OPS
from ..lowering import Rule
from ..rules import COMMON_RULES
from .arrays import ARRAY_RULES, OF_FLOATS, awaits_array_kernel, choose_array_kernels, has_array_kernel
from .attention import ATTENTION_RULES, fuse_attention, raise_attention
from .bfloat16 import narrow_results, widen_sums
from .channel_moves import CHANNEL_RULES, move_channels
from .channelwise_layers import fuse_layer_scales, norm_along_rows
from .convolution_chains import CHAIN_RULES, chain_convolutions
from .fourier import call_pocketfft
from .fuse_norms import fuse_norms
from .fuse_quantized import fuse_quantized
from .kernels import KernelLowering
from .linear import LINEAR_RULES
from .narrow_weights import NARROW_RULES
from .network import NETWORK_RULES, has_kernel
from .quantized import QUANTIZED_RULES
from .recurrent import RECURRENT_RULES, has_time_loop
from .thin_layers import THIN_RULES, fuse_thin_layers

_OF_SEQUENCES = {*ATTENTION_RULES, *RECURRENT_RULES}
_WIDE_ONLY = {*_OF_SEQUENCES, *LINEAR_RULES, *NETWORK_RULES, *OF_FLOATS, p.cumsum_p}


def _until_epilogues(node: Node) -> bool:
    is_awaited = node.op in EPILOGUE_OPS or node.op in ATTENTION_RULES or node.op is p.unpack_weight
    return is_awaited or has_kernel(node) or has_time_loop(node) or awaits_array_kernel(node)


def _to_the_end(node: Node) -> bool:
    return has_kernel(node) or has_array_kernel(node) or node.op in _OF_SEQUENCES or node.op in NARROW_RULES


def early_passes(sources: Collection[Value]) -> list[t.Pass]:
    """Those that come before differentiation by `sources`, and before mixed precision."""
    return [partial(raise_attention, sources=sources)]


def device(context_type: str, index: int) -> _native.Device:
    """All CPU contexts are host memory; they differ in name only."""
    return _native.cpu_device(context_type, index)


class Backend(KernelLowering):
    rules: ClassVar[dict[p.Primitive, Rule]] = {
        **COMMON_RULES,
        **ARRAY_RULES,
        **ATTENTION_RULES,
        **CHAIN_RULES,
        **CHANNEL_RULES,
        **LINEAR_RULES,
        **NARROW_RULES,
        **NETWORK_RULES,
        **QUANTIZED_RULES,
        **RECURRENT_RULES,
        **THIN_RULES,
    }

    def optimize(self, graph: Graph, parameters: Collection[Value]) -> Graph:
        passes: list[t.Pass] = [
            t.recognize,
            t.skip_unread_pixels,
            partial(fuse_quantized, parameters=parameters),
            call_pocketfft,
            norm_along_rows,
            partial(t.decompose, keep=_until_epilogues),
            t.prune_scans,
            widen_sums,
            partial(t.widen, ops=_WIDE_ONLY),
            t.simplify,
            choose_array_kernels,
            fuse_attention,
            partial(t.fuse_epilogues, parameters=parameters),
            narrow_results,
            fuse_norms,
            partial(t.merge_products, parameters=parameters),
            t.keep_weights_narrow,
            partial(fuse_layer_scales, parameters=parameters),
            move_channels,
            partial(fuse_thin_layers, parameters=parameters),
            partial(chain_convolutions, parameters=parameters),
            partial(t.decompose, keep=_to_the_end),
            partial(t.hoist_constants, parameters=parameters),
            t.draw_dropout,
            t.fuse_elementwise,
        ]
        return t.run_passes(graph, passes)
