// The products of blocks in attention, on the tiles of our matrix product.
#pragma once

#include <array>

#include "cpu/attention/loops.h"
#include "cpu/attention/problem.h"

namespace mxgluon::cpu::attention {

inline constexpr int64_t kMostKeys = 256;  // in a block

// A right-hand factor.
template <class T>
struct Panels {
  const T* data;
  int64_t row_stride, panel_stride;

  // `column` begins a panel.
  Panels from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column / gemm_loops<T>().panel * panel_stride, row_stride,
            panel_stride};
  }
  // Rows that may be read up to a whole number of vectors.
  static Panels in_place(const T* data, int64_t stride) { return {data, stride, gemm_loops<T>().panel}; }

  static int64_t packed_size(int64_t rows, int64_t columns) {
    return rows * round_up(columns, gemm_loops<T>().panel);
  }
  static Panels pack(const T* from, int64_t row_stride, int64_t column_stride, int64_t rows, int64_t columns,
                     T* to) {
    const GemmLoops<T>& loops = gemm_loops<T>();
    for (int64_t column = 0; column < columns; column += loops.panel) {
      const int64_t count = std::min(loops.panel, columns - column), padding = -count & (loops.lanes - 1);
      T* const panel = to + column * rows;
      loops.copy_matrix(from + column * column_stride, row_stride, column_stride, rows, count, panel,
                        loops.panel);
      if (padding) loops.clear_matrix(rows, padding, panel + count, loops.panel);
    }
    return {to, loops.panel, loops.panel * rows};
  }
  // Of some keys or values, with a row for each, or else a column.
  static Panels pack_rows(const Matrix<const T>& x, Range keys, int64_t width, T* to) {
    return pack(x.data + keys.begin * x.row_stride, x.row_stride, x.column_stride, keys.size(), width, to);
  }
  static Panels pack_columns(const Matrix<const T>& x, Range keys, int64_t width, T* to) {
    return pack(x.data + keys.begin * x.row_stride, x.column_stride, x.row_stride, width, keys.size(), to);
  }
};

// The offsets of evenly spaced rows.
using Offsets = std::array<int64_t, kMostKeys>;
inline Offsets multiples_of(int64_t stride) {
  Offsets offsets;
  for (int64_t i = 0; i < kMostKeys; ++i) offsets[i] = i * stride;
  return offsets;
}

template <class T>
void multiply(Product<T> product, const Panels<T>& b) {
  product.b = b.data, product.b_stride = b.row_stride, product.panel_stride = b.panel_stride;
  if (product.columns > 0) gemm_loops<T>().multiply(product);
}

// How many keys make a block, so that their packed forms stay in the second cache.
template <class T>
int64_t keys_at_once(const Problem& problem, int64_t share_of_cache) {
  const int64_t bytes = std::max<int64_t>(problem.depth + problem.width, 1) * sizeof(T);
  const int64_t most = machine().second_cache / share_of_cache / bytes / kWidestPanel * kWidestPanel;
  return std::min(std::clamp<int64_t>(most, kWidestPanel, kMostKeys),
                  round_up(std::max<int64_t>(problem.keys, 1), kWidestPanel));
}

}  // namespace mxgluon::cpu::attention
