// Failures that the runtime and its kernels report. The bindings give each its Python type.
#pragma once

#include <stdexcept>

namespace mxgluon {

// MXNetError.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// An index that came as data lies outside its array: both an MXNetError and an IndexError.
struct IndexError : Error {
  using Error::Error;
};

// Both an MXNetError and a MemoryError.
struct OutOfMemory : Error {
  using Error::Error;
};

}  // namespace mxgluon
