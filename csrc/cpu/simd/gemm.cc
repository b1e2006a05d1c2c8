// The product of two blocks, as tiles held in registers.
//
// A tile is six rows by two vectors, or by four where there are 32 registers: enough sums in flight to keep
// two FMA units busy, with registers left for one row of B. A is read in place, an element at a time, so it
// needs no packing. Tiles run along the rows of the output, which is then written, and a residual read, in
// the order that hardware prefetchers follow.
#include <type_traits>

#include "cpu/linear_loops.h"
#include "cpu/simd/activation.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

constexpr int kVectorBytes = sizeof(Vec);
constexpr int kCacheLine = 64;

template <class T>
constexpr bool kIsFloat = std::is_same_v<T, float>;
template <class T>
constexpr int kWidth = kVectorBytes / sizeof(T);
// Only float32 earns the compile time of a tile for every shape.
template <class T>
constexpr int kMostVectors = kIsFloat<T> && kVectorRegisters == 32 ? 4 : 2;
template <class T>
constexpr int kPanel = kWidth<T> * kMostVectors<T>;

// Integers are summed unsigned, so that overflow wraps.
template <class T>
using Summed = std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

template <class T>
struct Tile {
  int64_t depth;
  const T* a_ends[kTileRows];
  const T* b;
  int64_t b_stride;
  T* out;
  const T* addend;
  int64_t row_offsets[kTileRows];
  int64_t rows_ahead;  // the distance to the next row of tiles, which is prefetched
  const T* bias;
  Activation activation;
  uintptr_t upcoming, upcoming_step;  // as integers, since they may run past the end
};

template <class T, int Rows, int Vectors>
__attribute__((noinline)) void multiply_tile(Tile<T>& tile) {
  using Scalar = Summed<T>;
  typedef Scalar Lanes __attribute__((vector_size(kVectorBytes)));
  typedef Scalar Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  const auto read = [](const T* from, int vector) -> Lanes {
    return *reinterpret_cast<const Unaligned*>(from + vector * kWidth<T>);
  };

  Lanes sums[Rows][Vectors];
  const T* a[Rows];
  const T* const ahead = (tile.addend ? tile.addend : tile.out) + tile.rows_ahead;
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    a[row] = tile.a_ends[row];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      sums[row][v] = Lanes{};
      if (v * kVectorBytes % kCacheLine == 0)
        __builtin_prefetch(ahead + tile.row_offsets[row] + v * kWidth<T>);
    }
  }

  const T* b = tile.b;
  const int64_t b_stride = tile.b_stride;
  const auto step = [&](int64_t k) __attribute__((always_inline)) {
    Lanes weights[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) weights[v] = read(b, v);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const auto element = static_cast<Scalar>(a[row][k]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[row][v] += element * weights[v];
    }
    b += b_stride;
  };
  uintptr_t upcoming = tile.upcoming;
  const uintptr_t upcoming_step = tile.upcoming_step;
  int64_t k = -tile.depth;
  for (; k < -1; k += 2) {
    __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, 2);
    if (Vectors * kVectorBytes > 2 * kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(upcoming + kCacheLine), 0, 2);
    }
    upcoming += upcoming_step;
    step(k);
    step(k + 1);
  }
  if (k < 0) step(k);
  tile.upcoming = upcoming;
  // Makes the compiler read the offsets again, rather than spill copies of them around the loop.
  asm volatile("" ::: "memory");

  const auto for_each_sum = [&](auto update) __attribute__((always_inline)) {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const int64_t offset = tile.row_offsets[row];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) update(sums[row][v], offset, v);
    }
  };

  if (tile.bias) for_each_sum([&](Lanes& sum, int64_t, int v) { sum += read(tile.bias, v); });
  if (tile.addend) for_each_sum([&](Lanes& sum, int64_t at, int v) { sum += read(tile.addend + at, v); });
  if constexpr (kIsFloat<T>) {
    if (tile.activation == Activation::relu || tile.activation == Activation::relu6) {
      for_each_sum([](Vec& sum, int64_t, int) { sum = relu(sum); });
    }
    if (tile.activation == Activation::relu6) {
      for_each_sum([](Vec& sum, int64_t, int) { sum = at_most(sum, splat(6.0f)); });
    }
  }
  T* const out = tile.out;
  for_each_sum([out](Lanes& sum, int64_t at, int v) {
    *reinterpret_cast<Unaligned*>(out + at + v * kWidth<T>) = sum;
  });
}

// A tile of other types always has `kTileRows`, repeating its last row as needed.
template <class T, int Rows = kTileRows, int Vectors = kMostVectors<T>>
inline void dispatch_tile(Tile<T>& tile, int64_t rows, int64_t vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return dispatch_tile<T, Rows, Vectors - 1>(tile, rows, vectors);
  }
  if constexpr (Rows > 1 && kIsFloat<T>) {
    if (rows < Rows) return dispatch_tile<T, Rows - 1, Vectors>(tile, rows, vectors);
  }
  multiply_tile<T, Rows, Vectors>(tile);
}

// A last vector that is partly outside the output goes through a copy of the tile.
template <class T>
__attribute__((noinline)) void multiply_ragged_tile(Tile<T> tile, int64_t rows, int64_t columns) {
  T copy[kTileRows * kPanel<T>] = {}, bias[kPanel<T>] = {};
  Tile<T> padded = tile;
  for (int row = 0; row < kTileRows; ++row) {
    padded.row_offsets[row] = row * kPanel<T>;
    if (tile.addend && row < rows) {
      memcpy(copy + row * kPanel<T>, tile.addend + tile.row_offsets[row], columns * sizeof(T));
    }
  }
  padded.out = copy;
  padded.rows_ahead = 0;
  if (tile.addend) padded.addend = copy;
  if (tile.bias) padded.bias = static_cast<const T*>(memcpy(bias, tile.bias, columns * sizeof(T)));
  dispatch_tile(padded, rows, columns / kWidth<T> + 1);
  for (int row = 0; row < rows; ++row) {
    memcpy(tile.out + tile.row_offsets[row], copy + row * kPanel<T>, columns * sizeof(T));
  }
}

template <class T>
void multiply(const Product<T>& product) {
  const int64_t tiles = (product.rows + kTileRows - 1) / kTileRows;
  const int64_t steps = tiles * ((product.columns + kPanel<T> - 1) / kPanel<T>)*(product.depth / 2);
  Tile<T> tile;
  tile.depth = product.depth;
  tile.activation = product.activation;
  tile.upcoming = reinterpret_cast<uintptr_t>(product.upcoming);
  tile.upcoming_step = steps ? (product.upcoming_size * sizeof(T) + steps - 1) / steps : 0;

  // Rows are shared out evenly, because a tile of one or two waits on the latency of its few sums.
  const int64_t fewest = product.rows / tiles, with_one_more = product.rows % tiles;
  for (int64_t index = 0, first = 0; index < tiles; ++index) {
    const int64_t rows = fewest + (index < with_one_more);
    for (int i = 0; i < kTileRows; ++i) {
      const int64_t row = first + (i < rows ? i : rows - 1);
      tile.a_ends[i] = product.a + row * product.a_stride + product.depth;
      tile.row_offsets[i] = product.row_offsets[row];
    }
    tile.rows_ahead = index + 1 < tiles ? product.row_offsets[first + rows] - tile.row_offsets[0] : 0;
    tile.b = product.b;
    for (int64_t column = 0; column < product.columns; column += kPanel<T>, tile.b += product.panel_stride) {
      const int64_t columns = product.columns - column < kPanel<T> ? product.columns - column : kPanel<T>;
      const int64_t vectors = (columns + kWidth<T> - 1) / kWidth<T>;
      tile.b_stride = product.b_stride ? product.b_stride : vectors * kWidth<T>;
      tile.out = product.out + column;
      tile.addend = product.addend ? product.addend + column : nullptr;
      tile.bias = product.bias ? product.bias + column : nullptr;
      if (columns % kWidth<T> == 0) {
        dispatch_tile(tile, rows, vectors);
      } else {
        multiply_ragged_tile(tile, rows, columns);
      }
    }
    if (!kIsFloat<T> || is_smooth(product.activation)) {
      for (int i = 0; i < rows; ++i) {
        activate(product.out + tile.row_offsets[i], product.columns, product.activation);
      }
    }
    first += rows;
  }
}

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

// Squares overlap in the same way at the edges.
void transpose_matrix(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                      int64_t to_stride) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    for (int64_t row = 0; row < rows; row += kLanes) {
      const int64_t top = row < rows - kLanes ? row : rows - kLanes;
      const int64_t left = column < columns - kLanes ? column : columns - kLanes;
      Vec square[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) square[i] = load(from + top + (left + i) * from_stride);
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) store(to + (top + i) * to_stride + left, square[i]);
    }
  }
}

template <class T>
void copy_matrix(const T* from, int64_t row_stride, int64_t column_stride, int64_t rows, int64_t columns,
                 T* to, int64_t to_stride) {
  if (columns == 0) return;
  if (column_stride == 1) return copy_rows<kWidth<T>>(from, row_stride, rows, columns, to, to_stride);
  if constexpr (kIsFloat<T>) {
    if (row_stride == 1 && rows >= kLanes && columns >= kLanes) {
      return transpose_matrix(from, column_stride, rows, columns, to, to_stride);
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      to[row * to_stride + column] = from[row * row_stride + column * column_stride];
    }
  }
}

template <class T>
constexpr GemmLoops<T> kLoops = {kWidth<T>, kPanel<T>, multiply<T>, copy_matrix<T>, activate};

}  // namespace

extern constinit const LinearLoops linear_loops = {kLoops<float>, kLoops<double>, kLoops<int32_t>,
                                                   kLoops<int64_t>};

}  // namespace mxgluon::cpu::MXGLUON_ISA
