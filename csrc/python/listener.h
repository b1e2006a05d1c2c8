// Tells a watch (mxgluon/_core/engine/state/watch.py) which Python code runs.
#pragma once

#include "python/interpreter.h"

namespace mxgluon::python {

// The watch on this thread's present trace, or null.
nb::handle current_watch();

void bind_listener(nb::module_& module);

}  // namespace mxgluon::python
