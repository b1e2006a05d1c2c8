"""The base classes of layers and models."""

from __future__ import annotations

from typing import Any

from .._core.engine import leaves
from ._blocks.block import Block
from ._hybridizing.cache import nesting
from ._hybridizing.hybrid import HybridBlock
from ._hybridizing.symbol_block import SymbolBlock

__all__ = ["Block", "HybridBlock", "SymbolBlock"]


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Any]:
    """The leaves of nested lists, and their structure: 0 for an array and -1 for None."""
    return leaves(args), nesting(args)
