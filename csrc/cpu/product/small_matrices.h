// Products of many small matrices, for which packing and tiling cost more than the arithmetic.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mxgluon::cpu {

// The most rows, columns and terms.
inline constexpr int64_t kSmallSide = 16;
// The most columns and terms where A has one row, and B has contiguous rows of `kSmallSide` or more.
inline constexpr int64_t kSmallSideOfOneRow = 256;

// `count` products, whose results are dense. Strides are in elements.
struct SmallProducts {
  struct Operand {
    const void* first;
    int64_t matrix_stride, row_stride, column_stride;
  };
  int64_t count, rows, columns, depth;
  Operand a, b;
  void* out;
};

struct SmallMatrixLoops {
  void (*of_singles)(SmallProducts);
  void (*of_doubles)(SmallProducts);
};
MXGLUON_PER_ISA(SmallMatrixLoops, small_matrix_loops)

}  // namespace mxgluon::cpu
