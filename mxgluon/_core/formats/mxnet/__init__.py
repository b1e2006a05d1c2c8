"""MXNet's files: arrays, symbol JSON, and traces written in its operators."""
