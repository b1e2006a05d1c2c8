"""Back ends, which enclose parts of a named graph in nodes of their own, and passes, which rewrite it."""

from .backend import Backend
from .registry import Step, from_environment, optimize, register, restore, step
from .replacement import OnHost
from .view import Graph, Node, types_of
