"""The operators that MXNet keeps under `contrib`."""

from .._core.ops.namespaces import expose

expose(globals(), "contrib")
