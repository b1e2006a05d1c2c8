// See cpu/image/edits.h and cpu/image/jpeg.h.
#pragma once

#include <nanobind/nanobind.h>

namespace mxgluon::python {

void bind_images(nanobind::module_& module);

}  // namespace mxgluon::python
