"""Graphs of named operators: what a Symbol is, and what symbol files hold. They need no shapes or dtypes."""

from .graph import (
    NamedNode,
    Output,
    arguments_and_states,
    flattened,
    from_outputs,
    substitute,
    users_of,
    variable,
    walk,
)
from .inference import infer
from .interface import apply
from .replay import replay
