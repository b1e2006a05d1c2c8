// Vector loops over chosen rows of a dense matrix, and over boxes.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mxgluon::cpu {

// A sparse matrix. Row `i` has the entries from `starts[i]` to `starts[i + 1]`; or with no `starts`, `count`
// entries from `i` on, `step` apart.
template <class T>
struct Terms {
  const int64_t* sources;
  const T* weights;
  const int64_t* starts = nullptr;
  int64_t count = 0, step = 1;
};

// Corner boxes by field, with their areas and classes.
template <class T>
struct BoxFields {
  T *left, *top, *right, *bottom, *area;
  int64_t* label;
};

template <class T>
struct RowLoops {
  // Rows `first` to `last` of the product of `terms` and `x`, which has `width` columns, as `out` has.
  void (*combine)(T* out, const T* x, int64_t width, const Terms<T>& terms, int64_t first, int64_t last);
  // Adds `width` elements of `x`, weighted, to the rows of `sums` that the `count` terms name.
  void (*spread)(T* sums, int64_t pitch, const T* x, int64_t width, const Terms<T>& terms);
  // For each of `width` columns, which row has the first maximum, of `rows` runs of `run` from `first` on.
  void (*peaks)(int64_t* out, const T* x, int64_t width, int64_t first, int64_t rows, int64_t pitch,
                int64_t run);
  // Whether box `count` overlaps one of its class before it by `threshold` or more.
  bool (*is_beaten)(const BoxFields<T>& boxes, int64_t count, T threshold);
};

struct AllRowLoops {
  RowLoops<float> singles;
  RowLoops<double> doubles;
};
MXGLUON_PER_ISA(AllRowLoops, all_row_loops)

template <class T>
static const RowLoops<T>& row_loops() {
  if constexpr (sizeof(T) == sizeof(float)) {
    return all_row_loops().singles;
  } else {
    return all_row_loops().doubles;
  }
}

}  // namespace mxgluon::cpu
