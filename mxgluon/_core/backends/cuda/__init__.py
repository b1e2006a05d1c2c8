"""The CUDA back end: kernels generated as CUDA C, with cuBLASLt and cuDNN for the products."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, ClassVar

from .... import _native
from ... import primitives as p
from ... import transforms as t
from ...graph import Graph, Value
from ...transforms.fuse_epilogues import EPILOGUE_OPS
from ...transforms.fusion import fuse
from ..lowering import Lowering, Rule
from ..operand import Operand
from ..rules import COMMON_RULES
from ..selection import select_first
from . import loops
from .arrays import ARRAY_RULES, emit_scatter
from .attention import ATTENTION_RULES
from .choose_attention import narrow_attention, raise_attention, suits_kernel
from .devices import describe, device, load_kernels, memory_info, num_gpus
from .expansions import EXPANSIONS, expand, repeat_casts
from .fold_weights import fold_scales, narrow_batch_norms
from .fuse_rows import fuse_rows
from .interop import array_interface, borrow, dlpack_stream, hand_over
from .linear import LINEAR_RULES
from .merge_loops import merge_loops
from .pooling import POOLING_RULES
from .scans import SCAN_RULES

_WITH_KERNELS = {*ATTENTION_RULES, *LINEAR_RULES, *SCAN_RULES}
# Those, and the composites that a later pass looks for.
_UNTIL_EPILOGUES = {*_WITH_KERNELS, *EPILOGUE_OPS, *EXPANSIONS, p.unpack_weight}
_UNTIL_ATTENTION = {*_UNTIL_EPILOGUES, p.softmax_p, p.batch_norm_inference}


def early_passes(sources: Collection[Value]) -> list[t.Pass]:
    """Those that come before differentiation by `sources`, and before mixed precision."""
    return [partial(raise_attention, sources=sources)]


class Backend(Lowering):
    device: _native.Gpu
    rules: ClassVar[dict[p.Primitive, Rule]] = {
        **COMMON_RULES,
        **ARRAY_RULES,
        **ATTENTION_RULES,
        **LINEAR_RULES,
        **POOLING_RULES,
        **SCAN_RULES,
    }

    def optimize(self, graph: Graph, parameters: Collection[Value]) -> Graph:
        passes: list[t.Pass] = [
            t.recognize,
            partial(t.decompose, keep=lambda node: node.op in _UNTIL_ATTENTION),
            t.prune_scans,
            t.unroll_scans,  # A jump waits for the device, and cannot be captured.
            partial(t.decompose, keep=lambda node: node.op in _UNTIL_ATTENTION),
            partial(t.widen, ops={p.cumsum_p, p.scatter_p}),
            narrow_attention,
            t.simplify,
            partial(fuse, fusions=[select_first]),
            partial(t.fuse_attention, fits=suits_kernel),
            partial(narrow_batch_norms, parameters=parameters),
            partial(t.decompose, keep=lambda node: node.op in _UNTIL_EPILOGUES),
            t.simplify,
            partial(t.fuse_epilogues, parameters=parameters),
            fold_scales,
            partial(t.merge_products, parameters=parameters),
            t.keep_weights_narrow,
            expand,
            partial(t.decompose, keep=lambda node: node.op in _WITH_KERNELS),
            repeat_casts,
            partial(t.hoist_constants, parameters=parameters),
            t.draw_dropout,
            fuse_rows,
            t.fuse_elementwise,
            merge_loops,
        ]
        return t.run_passes(graph, passes)

    def emit_loop(self, chain: t.Chain, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
        loops.emit_loop(self, chain, inputs, outputs)

    def emit_scatter(self, table: Operand, indices: Operand, updates: Operand) -> None:
        emit_scatter(self, table, {"indices": indices, "updates": updates}, "a.y[at] = update;")

    def finish(self) -> None:
        load_kernels(self.device, self.sources)
