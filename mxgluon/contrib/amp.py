"""`mx.amp`, under the name that MXNet 1.x has for it."""

from .. import amp
from ..amp import LossScaler, init, init_trainer, scale_loss, unscale

__all__ = ["LossScaler", "amp", "init", "init_trainer", "scale_loss", "unscale"]
