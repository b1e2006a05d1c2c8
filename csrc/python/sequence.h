// See runtime/programs/sequence.h.
#pragma once

#include <nanobind/nanobind.h>

namespace mxgluon::python {

void bind_sequence(nanobind::module_& module);

}  // namespace mxgluon::python
