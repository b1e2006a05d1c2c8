"""The CUDA back end: kernels generated as CUDA C, with cuBLASLt and cuDNN for the products."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, ClassVar

from ... import primitives as p
from ...graph import Graph, Node, Value
from ...transforms import (
    Chain,
    decompose,
    fuse_attention,
    fuse_elementwise,
    fuse_epilogues,
    hoist_constants,
    merge_products,
    prune_scans,
    simplify,
    unroll_scans,
    widen,
)
from ..lowering import Lowering, Rule
from ..operand import Operand
from ..rules import COMMON_RULES
from . import loops
from .arrays import ARRAY_RULES, emit_scatter
from .attention import ATTENTION_RULES, suits_kernel
from .devices import describe, device, load_kernels, memory_info, num_gpus
from .expansions import EXPANSIONS, expand, repeat_casts
from .fold_weights import fold_scales, narrow_batch_norms
from .fuse_rows import fuse_rows
from .interop import array_interface, borrow, dlpack_stream, hand_over
from .linear import LINEAR_RULES
from .merge_loops import merge_loops
from .pooling import POOLING_RULES

__all__ = [
    "Backend",
    "array_interface",
    "borrow",
    "describe",
    "device",
    "dlpack_stream",
    "hand_over",
    "memory_info",
    "num_gpus",
]

# The composites that a later pass looks for.
_RECOGNIZED = {p.gelu, p.clip, p.softmax_p, p.batch_norm_inference, *EXPANSIONS}


def _until_epilogues(node: Node) -> bool:
    return node.op in (p.gelu, p.clip, *ATTENTION_RULES) or node.op in EXPANSIONS


class Backend(Lowering):
    rules: ClassVar[dict[p.Primitive, Rule]] = {
        **{op: rule for op, rule in COMMON_RULES.items() if op is not p.argreduce_p},
        **ARRAY_RULES,
        **ATTENTION_RULES,
        **LINEAR_RULES,
        **POOLING_RULES,
    }

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self.sources: dict[str, str] = {}

    def optimize(self, graph: Graph, parameters: Collection[Value]) -> Graph:
        graph = decompose(graph, keep=lambda node: node.op in _RECOGNIZED)
        # A jump waits for the device, and cannot be captured.
        graph = decompose(unroll_scans(prune_scans(graph)), keep=lambda node: node.op in _RECOGNIZED)
        graph = widen(graph, {p.cumsum_p, p.scatter_p})
        graph = fuse_attention(simplify(graph), suits_kernel)
        graph = narrow_batch_norms(graph, parameters)
        graph = simplify(decompose(graph, keep=_until_epilogues))
        graph = fold_scales(fuse_epilogues(graph, parameters))
        graph = merge_products(graph, parameters)
        graph = decompose(expand(graph), keep=lambda node: node.op in ATTENTION_RULES)
        graph = hoist_constants(repeat_casts(graph), parameters)
        return merge_loops(fuse_elementwise(fuse_rows(graph)))

    def emit_loop(self, chain: Chain, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
        loops.emit_loop(self, chain, inputs, outputs)

    def emit_scatter(self, table: Operand, indices: Operand, updates: Operand) -> None:
        emit_scatter(self, table, {"indices": indices, "updates": updates}, "a.y[at] = a.updates[n];")

    def finish(self) -> None:
        load_kernels(self.device, self.sources)
