// The direct microkernel of each type, and the loops that copy operands into panels.
#include "cpu/simd/activation.h"
#include "cpu/simd/storage.h"
#include "cpu/simd/tiles.h"

namespace mxgluon::cpu::MXGLUON_ISA {

template void multiply_in_tiles<PlainStep<float>>(const Product<float>&, bool);
template SumTile<float> find_tile<PlainStep<float>>(int64_t, int64_t, bool);

namespace {

// Copies in pieces of a fixed size, the last overlapping the one before it, so that no row has a slow tail.
template <int Piece, class T>
void copy_rows(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to, int64_t to_stride) {
  if constexpr (Piece > 1) {
    if (columns < Piece) return copy_rows<Piece / 2>(from, from_stride, rows, columns, to, to_stride);
  }
  typedef T Unaligned __attribute__((vector_size(Piece * sizeof(T)), aligned(sizeof(T))));
  for (int64_t row = 0; row < rows; ++row) {
    const auto copy = [=](int64_t column) {
      *reinterpret_cast<Unaligned*>(to + row * to_stride + column) =
          *reinterpret_cast<const Unaligned*>(from + row * from_stride + column);
    };
    for (int64_t column = 0; column < columns - Piece; column += Piece) copy(column);
    copy(columns - Piece);
  }
}

// Four floats from each of `Count` places, side by side.
template <int Count>
inline auto load_fours(const float* from, int64_t stride) {
  if constexpr (Count == 1) {
    typedef float Four __attribute__((vector_size(16)));
    Four four;
    memcpy(&four, from, sizeof four);
    return four;
  } else {
    const auto low = load_fours<Count / 2>(from, stride),
               high = load_fours<Count / 2>(from + Count / 2 * stride, stride);
    return [&]<int... I>(std::integer_sequence<int, I...>) {
      return __builtin_shufflevector(low, high, I...);
    }(std::make_integer_sequence<int, 4 * Count>{});
  }
}

// Gives four rows of a vector each. The loads do the part that would cross a vector's 128-bit lanes, where
// shuffles are slow, and what is left is a 4x4 transposition within each.
inline void transpose_strip(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  Vec in[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) in[i] = load_fours<kLanes / 4>(from + i * from_stride, 4 * from_stride);
  [&]<int... I>(std::integer_sequence<int, I...>) {
    const auto singles = []<int Start>(Vec a, Vec b) {
      return __builtin_shufflevector(a, b, (I / 4 * 4 + Start + I % 4 / 2 + I % 2 * kLanes)...);
    };
    const auto pairs = []<int Start>(Vec a, Vec b) {
      return __builtin_shufflevector(a, b, (I / 4 * 4 + Start + I % 2 + I % 4 / 2 * kLanes)...);
    };
    const Vec a = singles.template operator()<0>(in[0], in[1]),
              b = singles.template operator()<0>(in[2], in[3]);
    const Vec c = singles.template operator()<2>(in[0], in[1]),
              d = singles.template operator()<2>(in[2], in[3]);
    store(to, pairs.template operator()<0>(a, b));
    store(to + to_stride, pairs.template operator()<2>(a, b));
    store(to + 2 * to_stride, pairs.template operator()<0>(c, d));
    store(to + 3 * to_stride, pairs.template operator()<2>(c, d));
  }(std::make_integer_sequence<int, kLanes>{});
}

// Strips overlap in the same way at the edges.
void transpose_matrix(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                      int64_t to_stride) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t left = column < columns - kLanes ? column : columns - kLanes;
    for (int64_t row = 0; row < rows; row += 4) {
      const int64_t top = row < rows - 4 ? row : rows - 4;
      transpose_strip(from + top + left * from_stride, from_stride, to + top * to_stride + left, to_stride);
    }
  }
}

template <class T>
void copy_matrix(const T* from, int64_t row_stride, int64_t column_stride, int64_t rows, int64_t columns,
                 T* to, int64_t to_stride) {
  if (columns == 0) return;
  if (column_stride == 1) return copy_rows<kWidth<T>>(from, row_stride, rows, columns, to, to_stride);
  if constexpr (kIsFloat<T>) {
    if (row_stride == 1 && rows >= 4 && columns >= kLanes) {
      return transpose_matrix(from, column_stride, rows, columns, to, to_stride);
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      to[row * to_stride + column] = from[row * row_stride + column * column_stride];
    }
  }
}

// Padding is mostly a few elements wide, for which a call of `memset` for each row would cost more.
template <class T>
void clear_matrix(int64_t rows, int64_t columns, T* to, int64_t to_stride) {
  static constexpr T kZeros[kWidth<T>] = {};
  if (columns <= kWidth<T>) return copy_rows<kWidth<T>>(kZeros, 0, rows, columns, to, to_stride);
  for (int64_t row = 0; row < rows; ++row) memset(to + row * to_stride, 0, columns * sizeof(T));
}

// Positive floats are ordered as their bits are, and NaN has a larger magnitude than infinity.
void clamp_bfloat16(int16_t* data, int64_t count, Activation activation) {
  constexpr int16_t kInfinite = 0x7f80, kSix = 0x40c0;
  const int16_t most = has_ceiling(activation) ? kSix : kInfinite;
  for (int64_t i = 0; i < count; ++i) {
    const int16_t bits = data[i], magnitude = bits & 0x7fff, positive = bits < 0 ? 0 : bits;
    data[i] = magnitude > kInfinite ? bits : positive < most ? positive : most;
  }
}

template <class From, class To>
void convert(const From* from, int64_t count, To* to) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store_as(to + i, load_as(from + i));
  if (i < count) store_as(to + i, load_as(from + i, count - i), count - i);
}

void finish(const Product<float>& product, float* sums, int64_t stride) {
  Finisher<float> finisher(product, false);
  finisher.take_rows(0, product.rows);
  for (int64_t column = 0; column < product.columns; column += kPanel<float>)
    finisher.finish(sums + column, column, stride);
}

void pair_rows(const uint16_t* from, int64_t stride, int64_t rows, int64_t columns, float* to,
               int64_t to_stride) {
  for (int64_t row = 0; row < rows; row += 2, from += 2 * stride, to += to_stride) {
    const uint16_t* const __restrict even = from;
    const uint16_t* const __restrict odd = row + 1 < rows ? from + stride : from;
    const uint32_t kept = row + 1 < rows ? ~0u : 0xffffu;
    for (int64_t i = 0; i < columns; ++i) write(to + i, (even[i] | uint32_t{odd[i]} << 16) & kept);
  }
}

template <class T>
constexpr GemmLoops<T> kLoops = {describe<PlainStep<T>>("gemm", "panels", 0.5), copy_matrix<T>,
                                 clear_matrix<T>, activate<T>};

}  // namespace

extern constinit const LinearLoops linear_loops = {
    kLoops<float>,  kLoops<double>,           kLoops<int32_t>,          kLoops<int64_t>,
    clamp_bfloat16, convert<uint16_t, float>, convert<float, uint16_t>, finish,
    pair_rows};

}  // namespace mxgluon::cpu::MXGLUON_ISA
