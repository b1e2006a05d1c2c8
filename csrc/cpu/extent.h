#pragma once

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "runtime/programs/kernel.h"

namespace mxgluon::cpu {

// Where an operand's distinct elements lie.
class Extent {
 public:
  // A reduction's output has its loop's shape, so it has elements even if a reduced axis has none.
  Extent(const TensorDesc& x, bool is_output) {
    for (int64_t i = 0; i < x.rank(); ++i) {
      if (x.shape[i] == 1 || (x.strides[i] == 0 && (is_output || x.shape[i] > 0))) continue;
      axes_.push_back({x.shape[i], x.strides[i]});
      count *= x.shape[i];
      (x.strides[i] < 0 ? begin : end) += (x.shape[i] - 1) * x.strides[i];
    }
    if (count == 0) begin = end = 0;
    std::ranges::sort(axes_, std::greater(), [](const Axis& axis) { return std::abs(axis.stride); });
    if (count == end - begin) axes_ = {{count, 1}}, start_ = begin;
  }

  template <class Visit>
  void each(Visit&& visit) const {
    if (count > 0) walk(0, start_, visit);
  }

  int64_t count = 1, begin = 0, end = 1;

 private:
  struct Axis {
    int64_t size, stride;
  };

  template <class Visit>
  void walk(size_t depth, int64_t offset, Visit& visit) const {
    const auto [size, stride] = axes_[depth];
    if (depth + 1 == axes_.size()) {
      for (int64_t i = 0; i < size; ++i) visit(offset + i * stride);
    } else {
      for (int64_t i = 0; i < size; ++i) walk(depth + 1, offset + i * stride, visit);
    }
  }

  std::vector<Axis> axes_;
  int64_t start_ = 0;
};

}  // namespace mxgluon::cpu
