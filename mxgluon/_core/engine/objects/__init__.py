"""Reads Python's own objects: nested arguments, what an object holds, and which names a function uses."""
