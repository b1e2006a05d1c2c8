// What the kernels for indexing, scans and sequences share.
#pragma once

#include "cpu/kernels.h"
#include "cpu/work_split.h"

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

// Calls `visitor.operator()<T>()` with an unsigned type of the dtype's size, for a kernel that only moves.
template <class Visitor>
KernelPtr visit_bits(DType dtype, Visitor visitor) {
  if (size_of(dtype) == 1) return visitor.template operator()<uint8_t>();
  if (size_of(dtype) == 2) return visitor.template operator()<uint16_t>();
  if (size_of(dtype) == 4) return visitor.template operator()<uint32_t>();
  return visitor.template operator()<uint64_t>();
}

template <class Visitor>
KernelPtr visit_floating(DType dtype, Visitor visitor) {
  if (dtype == DType::f32) return visitor.template operator()<float>();
  if (dtype == DType::f64) return visitor.template operator()<double>();
  throw Error("expected float32 or float64, but received " + std::string(name_of(dtype)));
}

// Zeroes as many elements as `split` has items.
template <class T>
void clear(T* elements, const WorkSplit& split) {
  split.run([=](int64_t begin, int64_t end, int) { std::fill(elements + begin, elements + end, T{}); });
}

}  // namespace mxgluon::cpu
