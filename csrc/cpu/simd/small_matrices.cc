// The loop of `cpu/product/small_matrices.h`. A row of B is one vector, or a few, and all of B stays in
// registers while the rows of A pass over it. Each depth has its own unrolled loop.
#include "cpu/product/small_matrices.h"

#include "cpu/simd/doubles.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

// For one vector of columns, of which `width` exist.
template <class T, int Depth = kSmallSide>
void multiply_columns(const SmallProducts& given, int64_t column, int64_t width) {
  if constexpr (Depth > 1) {
    if (given.depth < Depth) return multiply_columns<T, Depth - 1>(given, column, width);
  }
  using V = FloatsOf<T>;
  const SmallProducts of = given;  // For all the compiler knows, a store could change the original.
  const T* a = static_cast<const T*>(of.a.first);
  const T* b = static_cast<const T*>(of.b.first) + column * of.b.column_stride;
  T* out = static_cast<T*>(of.out) + column;
  T turned[Depth][kLanesOf<V>] = {};
  const bool turns = of.b.column_stride != 1;
  for (int64_t left = of.count; left > 0; --left, a += of.a.matrix_stride, b += of.b.matrix_stride) {
    for (int64_t j = 0; turns && j < width; ++j) {
#pragma GCC unroll 16
      for (int k = 0; k < Depth; ++k) turned[k][j] = b[k * of.b.row_stride + j * of.b.column_stride];
    }
    V terms[Depth];
#pragma GCC unroll 16
    for (int k = 0; k < Depth; ++k)
      terms[k] = turns ? load(turned[k]) : load_first(b + k * of.b.row_stride, width);
    for (int64_t row = 0; row < of.rows; ++row, out += of.columns) {
      V sum{};
#pragma GCC unroll 16
      for (int k = 0; k < Depth; ++k) sum += terms[k] * a[row * of.a.row_stride + k * of.a.column_stride];
      store_first(out, sum, width);
    }
  }
}

// One row of A meets each element of B once, so it is the sums that stay in registers.
template <class T>
void multiply_one_row(SmallProducts of) {
  constexpr int64_t kWidth = kLanesOf<FloatsOf<T>>, kVectors = 4;
  const T *a = static_cast<const T*>(of.a.first), *b = static_cast<const T*>(of.b.first);
  T* out = static_cast<T*>(of.out);
  for (; of.count > 0; --of.count, a += of.a.matrix_stride, b += of.b.matrix_stride, out += of.columns) {
    for (int64_t column = 0; column < of.columns; column += kVectors * kWidth) {
      // A vector that would pass the end of the row moves back, and overlaps the one before it.
      int64_t starts[kVectors];
      for (int64_t v = 0, at = column; v < kVectors; ++v, at += kWidth)
        starts[v] = at + kWidth <= of.columns ? at : of.columns - kWidth;
      FloatsOf<T> sums[kVectors] = {};
      for (int64_t k = 0; k < of.depth; ++k) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v)
          sums[v] += load(b + k * of.b.row_stride + starts[v]) * a[k * of.a.column_stride];
      }
      for (int v = 0; v < kVectors; ++v) store(out + starts[v], sums[v]);
    }
  }
}

template <class T>
void multiply(SmallProducts of) {
  constexpr int64_t kWidth = kLanesOf<FloatsOf<T>>;
  if (of.depth > kSmallSide || of.columns > kSmallSide) return multiply_one_row<T>(of);
  for (int64_t column = 0; column < of.columns; column += kWidth)
    multiply_columns<T>(of, column, of.columns - column < kWidth ? of.columns - column : kWidth);
}

}  // namespace

constinit const SmallMatrixLoops small_matrix_loops = {multiply<float>, multiply<double>};

}  // namespace mxgluon::cpu::MXGLUON_ISA
