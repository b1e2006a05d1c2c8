"""Helpers for tests of code that uses mxgluon, under the names that MXNet gave them."""

# Tests written for MXNet get these too from `from mxnet.test_utils import *`, and use them.
import logging
import numbers
import os
import platform
import sys
import time
from collections import OrderedDict
from contextlib import contextmanager

import numpy as np
import numpy.random as rnd
import numpy.testing as npt

import mxgluon as mx

from ..context import Context, current_context
from ..ndarray import array
from ..runtime import Features
from ..symbol import Symbol
from ..util import use_np
from ._blocks import *
from ._comparing import *
from ._data import *
from ._distributions import *
from ._harness import *
from ._samples import *
from ._sparse import *
from ._symbols import *
