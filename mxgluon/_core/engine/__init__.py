"""Traces Python functions, compiles them, and caches the programs."""

from .array import Array, empty, from_numpy, to_numpy
from .caching.function import CachedFunction
from .context import Context, current_context
from .objects.tree import leaves, map_leaves
from .op import REGISTRY, Complex, Op, op
from .reports.memory_plan import MemoryPlan
from .state import RehearsedFunction, StatefulFunction, closed, opened, trace, undoing
from .tape import connect_tape
from .tracing.tracer import Pending, Tracer, register_flavour
from .tracing.tracing import Traced, Tracing, current_tracing, untraced

connect_tape()
