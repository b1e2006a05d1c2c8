// Reads the numbers of a table in text, for `_core/formats/files/plain_tables.py`.
#pragma once

#include <nanobind/nanobind.h>

namespace mxgluon::python {

void bind_tables(nanobind::module_& module);

}  // namespace mxgluon::python
