// Solves, determinants and Cholesky factors of many small matrices, on NumPy arrays.
#pragma once

#include <nanobind/nanobind.h>

namespace mxgluon::python {

void bind_factorizations(nanobind::module_& module);

}  // namespace mxgluon::python
