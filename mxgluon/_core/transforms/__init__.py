"""Passes: functions from graph to graph."""

from ..primitives.reverse import decompose
from .differentiate import differentiate
from .draw_dropout import draw_dropout
from .fuse_attention import fuse_attention, raise_attention
from .fuse_elementwise import fuse_elementwise
from .fuse_epilogues import fuse_epilogues
from .groups import Chain, Instruction, fused
from .hoist_constants import hoist_constants
from .keep_weights_narrow import keep_weights_narrow
from .loops import prune_scans, unroll_scans
from .merge_products import merge_products
from .mix_precision import NARROW_OPERATORS, Precision, mix_precision, narrow_dtypes, precision_of
from .pipeline import Pass, run_passes
from .recognize import SMOOTH, recognize
from .recompute import recompute
from .seed_gradients import NO_SEED, TOTAL, seed_gradients
from .simplify import simplify
from .skip_unread_pixels import skip_unread_pixels
from .split_row_gradients import split_row_gradients
from .widen import widen
