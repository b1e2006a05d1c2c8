// The check of a gather's or a scatter's indices.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "runtime/errors.h"

namespace mxgluon {

inline void check_indices(std::span<const int64_t> indices, int64_t length) {
  for (int64_t index : indices) {
    if (index < 0 || index >= length) {
      throw IndexError("index " + std::to_string(index) + " is out of range for an axis of size " +
                       std::to_string(length));
    }
  }
}

}  // namespace mxgluon
