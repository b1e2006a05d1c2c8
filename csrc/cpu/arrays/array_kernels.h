// What the kernels for indexing, scans and sequences share.
#pragma once

#include "cpu/kernels.h"

namespace mxgluon::cpu {

// A dense array seen around the axis that a kernel works along.
struct AxisView {
  explicit AxisView(const TensorDesc& array) {
    if (array.rank() != 3)
      throw Error("expected an operand of 3 axes, but it has " + std::to_string(array.rank()));
    outer = array.shape[0];
    length = array.shape[1];
    inner = array.shape[2];
  }

  int64_t size() const { return outer * length * inner; }

  int64_t outer, length, inner;
};

}  // namespace mxgluon::cpu
