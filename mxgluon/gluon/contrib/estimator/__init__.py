"""A ready training loop, `Estimator`, and the handlers that extend it."""

from . import batch_processor, estimator, event_handler
from .batch_processor import *
from .estimator import *
from .event_handler import *
