// The check of a gather's or a scatter's indices.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "runtime/errors.h"

namespace mxgluon {

inline IndexError out_of_range(int64_t index, int64_t length) {
  return IndexError("index " + std::to_string(index) + " is out of range for an axis of size " +
                    std::to_string(length));
}

inline void check_indices(std::span<const int64_t> indices, int64_t length) {
  // The sign bit tells of any that is out of range. With no branch, this loop vectorizes.
  uint64_t signs = 0;
  for (uint64_t index : indices) signs |= index | (length - 1 - index);
  if (signs >> 63 == 0) return;
  for (int64_t index : indices) {
    if (index < 0 || index >= length) throw out_of_range(index, length);
  }
}

}  // namespace mxgluon
