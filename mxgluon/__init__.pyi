# Written by `make api`. Do not edit.
# ruff: noqa
# fmt: off
# mypy: ignore-errors
from typing import Any as _Any
from mxgluon import ( amp as amp, attribute as attribute, autograd as autograd, base as base, callback as callback, compat as compat, context as context, contrib as contrib, device as device,
engine as engine, executor as executor, executor_manager as executor_manager, gluon as gluon, image as image, initializer as initializer, io as io, kvstore as kvstore, library as library,
lr_scheduler as lr_scheduler, metric as metric, model as model, module as module, monitor as monitor, name as name, ndarray as ndarray, numpy as numpy, numpy_extension as numpy_extension,
onnx as onnx, operator as operator, optimizer as optimizer, profiler as profiler, random as random, recordio as recordio, registry as registry, rnn as rnn, runtime as runtime, subgraph as subgraph,
symbol as symbol, test_utils as test_utils, util as util, visualization as visualization, )
from mxgluon._core.engine.context import ( current_context as current_context, )
from mxgluon._core.errors import ( MXNetError as MXNetError, )
from mxgluon.attribute import ( AttrScope as AttrScope, )
from mxgluon.context import ( Context as Context, cpu as cpu, cpu_pinned as cpu_pinned, gpu as gpu, num_gpus as num_gpus, )
from mxgluon.operator._functions import ( op as op, )
from mxgluon.runtime import ( get_num_threads as get_num_threads, set_num_threads as set_num_threads, )
from mxgluon.util import ( is_np_array as is_np_array, is_np_shape as is_np_shape, np_array as np_array, np_shape as np_shape, set_np_shape as set_np_shape, use_np as use_np,
use_np_array as use_np_array, use_np_shape as use_np_shape, )
from mxgluon.context import Context as _Device; Device = _Device; from mxgluon._core.engine.context import current_context as _current_device; current_device = _current_device;
from mxgluon import image as _img; img = _img; from mxgluon import initializer as _init; init = _init; from mxgluon import kvstore as _kv; kv = _kv; from mxgluon import module as _mod; mod = _mod;
from mxgluon import monitor as _mon; mon = _mon; from mxgluon import ndarray as _nd; nd = _nd; from mxgluon import numpy as _np; np = _np; from mxgluon import numpy_extension as _npx; npx = _npx;
from mxgluon import random as _rnd; rnd = _rnd; from mxgluon import symbol as _sym; sym = _sym; from mxgluon import visualization as _viz; viz = _viz;
__version__: _Any
