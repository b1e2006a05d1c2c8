"""Python's state in a trace: what it read becomes guards, and what it changed is done again on each call."""

from ..objects.facets import Singular
from .function import StatefulFunction
from .rehearsal import RehearsedFunction, closed, opened, trace, undoing
