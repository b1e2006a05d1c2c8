"""Blocks as graphs: `HybridBlock` with its caches and its export, and `SymbolBlock`."""
