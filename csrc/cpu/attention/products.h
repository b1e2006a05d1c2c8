// The products of blocks in attention, on the tiles of our matrix product.
#pragma once

#include <array>

#include "cpu/attention/loops.h"
#include "cpu/attention/problem.h"

namespace mxgluon::cpu::attention {

inline constexpr int64_t kMostKeys = 256;  // in a block

// The offsets of evenly spaced rows.
using Offsets = std::array<int64_t, kMostKeys>;
inline Offsets multiples_of(int64_t stride) {
  Offsets offsets;
  for (int64_t i = 0; i < kMostKeys; ++i) offsets[i] = i * stride;
  return offsets;
}

// How many keys make a block, so that their packed forms stay in the second cache.
template <class T>
int64_t keys_at_once(const Problem& problem, int64_t share_of_cache) {
  const int64_t bytes = std::max<int64_t>(problem.depth + problem.width, 1) * sizeof(T);
  const int64_t most = machine().second_cache / share_of_cache / bytes / kWidestPanel * kWidestPanel;
  return std::min(std::clamp<int64_t>(most, kWidestPanel, kMostKeys),
                  round_up(std::max<int64_t>(problem.keys, 1), kWidestPanel));
}

// A right-hand factor. A row is a word of the depth.
template <class T>
struct Panels {
  const T* data;
  int64_t row_stride, panel_stride;
};

// Packs and multiplies blocks of T. If it is narrow, it rounds both factors to bfloat16 on the way.
//
// Sizes are counted in numbers. `scratch` is a worker's own.
template <class T>
class Products {
 public:
  Products(const KernelSpec& spec, const Problem& problem, int64_t keys, Carving& own)
      : is_narrow_(narrows(spec, problem)), tiles_(tiles_for(is_narrow_)) {
    const int64_t most = std::max({problem.depth, problem.width, kMostScoreRows}) + 1;
    const int64_t numbers = is_narrow_ * Gemm<uint16_t>::buffer_stride(std::max(keys, kMostScoreRows)) *
                            Gemm<uint16_t>::buffer_stride(most);
    rounded_ = own.take<uint16_t>(numbers), paired_ = own.take<float>(numbers / 2);
  }

  bool is_narrow() const { return is_narrow_; }
  int64_t panel() const { return tiles_.panel; }
  std::string name() const { return std::string(tiles_.name) + " " + std::string(instruction_set()); }
  int64_t packed_size(int64_t rows, int64_t columns) const {
    return words(rows) * round_up(columns, panel());
  }

  // Some keys or values, with a row for each.
  Panels<T> pack_rows(const Matrix<const T>& x, Range keys, int64_t width, T* to, void* scratch) const {
    const T* const from = x.data + keys.begin * x.row_stride;
    if (!is_narrow_) return pack(Lines<T>{from, x.column_stride, x.row_stride, width, keys.size()}, to);
    const Rows<uint16_t> rows = round({from, keys.size(), width, x.row_stride}, scratch);
    return pack(Lines<uint16_t>{rows.data, 1, rows.stride, width, keys.size()}, to);
  }
  // The same, with a column for each.
  Panels<T> pack_columns(const Matrix<const T>& x, Range keys, int64_t width, T* to, void* scratch) const {
    const T* const from = x.data + keys.begin * x.row_stride;
    if (!is_narrow_) return pack(Lines<T>{from, x.row_stride, x.column_stride, keys.size(), width}, to);
    const Rows<uint16_t> rows = round({from, keys.size(), width, x.row_stride}, scratch);
    return pack(Lines<uint16_t>{rows.data, rows.stride, 1, keys.size(), round_up(width, 2)}, to);
  }
  // Rows that may be read up to a whole number of vectors. It must not be narrow.
  Panels<T> in_place(const T* data, int64_t stride) const { return {data, stride, panel()}; }
  // Both must begin a panel.
  Panels<T> part(const Panels<T>& b, int64_t row, int64_t column) const {
    return {b.data + words(row) * b.row_stride + column / panel() * b.panel_stride, b.row_stride,
            b.panel_stride};
  }

  // `result` has its size, its place and the epilogue.
  void multiply(const Rows<T>& a, const Panels<T>& b, Product<T> result, void* scratch) const {
    result.depth = words(a.width), result.a = a.data, result.a_stride = a.stride;
    if (is_narrow_) {
      const Rows<uint16_t> rows = round(a, scratch);
      result.a = reinterpret_cast<const T*>(rows.data), result.a_stride = rows.stride / 2;
    }
    run(result, b);
  }
  // The same for the transpose of `a`, whose rows lie at `offsets`.
  void multiply_transposed(const Rows<T>& a, const Offsets& offsets, const Panels<T>& b, Product<T> result,
                           void* scratch) const {
    result.depth = words(a.count), result.a = a.data;
    result.a_rows = adjacent_.data(), result.a_columns = offsets.data();
    if (is_narrow_) {
      const Rows<uint16_t> rows = round(a, scratch);
      linear_loops().pair_rows(rows.data, rows.stride, a.count, a.width, paired_.in(scratch), a.stride);
      result.a = reinterpret_cast<const T*>(paired_.in(scratch));
    }
    run(result, b);
  }

 private:
  // One tile of rows waits for memory, and would gain nothing.
  static bool narrows(const KernelSpec& spec, const Problem& problem) {
    return std::is_same_v<T, float> && spec[kMayNarrow] && machine().sums_bfloat16 &&
           prefers(Tile::bfloat16) && problem.rows > kTileRows &&
           std::min(problem.depth, problem.width) >= 8 && spec.inputs[kKeys].strides.back() == 1 &&
           spec.inputs[kValues].strides.back() == 1;
  }
  static const Microkernel<T>& tiles_for(bool is_narrow) {
    if constexpr (std::is_same_v<T, float>) {
      if (is_narrow) return choose_for_bfloat16();
    }
    return gemm_loops<T>();
  }

  int64_t words(int64_t numbers) const { return is_narrow_ ? words_in<uint16_t>(numbers) : numbers; }

  Rows<uint16_t> round(const Rows<T>& x, void* scratch) const {
    const Rows<uint16_t> rounded = {rounded_.in(scratch), x.count, x.width,
                                    Gemm<uint16_t>::buffer_stride(x.width)};
    if constexpr (std::is_same_v<T, float>)
      all_attention_loops().round(x, rounded_.in(scratch), rounded.stride);
    return rounded;
  }

  // Every panel has the full stride, so that a product may take any part of the depth.
  template <class Number>
  Panels<T> pack(const Lines<Number>& all, T* to) const {
    const int64_t height = words_in<Number>(all.depth);
    if constexpr (std::is_same_v<WordOf<Number>, T>) {
      for (int64_t column = 0; column < all.count; column += panel()) {
        const int64_t count = std::min(panel(), all.count - column), padding = -count & (tiles_.lanes - 1);
        T* const place = to + column * height;
        Lines<Number>{all.data + column * all.line_stride, all.line_stride, all.depth_stride, count,
                      all.depth}
            .copy(place, 1, panel());
        if (padding) gemm_loops<T>().clear_matrix(height, padding, place + count, panel());
      }
    }
    return {to, panel(), panel() * height};
  }

  void run(Product<T>& product, const Panels<T>& b) const {
    product.b = b.data, product.b_stride = b.row_stride, product.panel_stride = b.panel_stride;
    if (product.columns > 0) tiles_.multiply(product);
  }

  const bool is_narrow_;
  const Microkernel<T>& tiles_;
  const Offsets adjacent_ = multiples_of(1);
  Carving::Part<uint16_t> rounded_;
  Carving::Part<float> paired_;
};

}  // namespace mxgluon::cpu::attention
