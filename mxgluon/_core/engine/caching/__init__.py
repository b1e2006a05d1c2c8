"""Keeps a function's programs, and traces and compiles it when none fits a call."""
