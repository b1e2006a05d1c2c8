"""The operations that everything is written in. Use as `from .. import primitives as p`."""

from .activation import *
from .attention import *
from .base import *
from .borders import *
from .boxes import *
from .coded_weight import *
from .control import *
from .cross_entropy import *
from .dynamic import *
from .elementwise import *
from .factorizations import *
from .gradients import *
from .indexing import *
from .layout import *
from .local_response import *
from .narrow_weights import *
from .normalization import *
from .pooling import *
from .products import *
from .quantization import *
from .recurrence import *
from .reduction import *
from .regions import *
from .resampling import *
from .rotary import *
from .sources import *
