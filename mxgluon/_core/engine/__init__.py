"""Traces Python functions, compiles them, and caches the programs."""

from .array import Array, empty, from_numpy, to_numpy
from .cached import CachedFunction
from .context import Context, current_context
from .memory_plan import MemoryPlan
from .op import REGISTRY, Op, op
from .state import RehearsedFunction, StatefulFunction, closed, opened, trace, undoing
from .tape import connect_tape
from .tracer import Pending, Tracer, register_flavour
from .tracing import Traced, Tracing, current_tracing, untraced
from .tree import leaves, map_leaves

connect_tape()

__all__ = [
    "REGISTRY",
    "Array",
    "CachedFunction",
    "Context",
    "MemoryPlan",
    "Op",
    "Pending",
    "RehearsedFunction",
    "StatefulFunction",
    "Traced",
    "Tracer",
    "Tracing",
    "closed",
    "current_context",
    "current_tracing",
    "empty",
    "from_numpy",
    "leaves",
    "map_leaves",
    "op",
    "opened",
    "register_flavour",
    "to_numpy",
    "trace",
    "undoing",
    "untraced",
]
