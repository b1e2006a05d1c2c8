"""Sparse arrays, which extend the classic array, and what operators do with them. `nd.sparse` shows them."""
