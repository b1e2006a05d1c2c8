// The product of two blocks, as tiles held in registers.
//
// A tile is six rows by two vectors, or by four where there are 32 registers: enough sums in flight to keep
// two FMA units busy, with registers left for one row of B. A is read in place, an element at a time, so it
// needs no packing, and with tables of offsets it may be the windows of an image. Tiles run along the rows of
// the output, which is then written, and a residual read, in the order that hardware prefetchers follow.
#include <type_traits>

#include "cpu/product/loops.h"
#include "cpu/simd/activation.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

constexpr int kVectorBytes = sizeof(Vec);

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

// Steps of the depth between two rounds of prefetching.
constexpr int kStretch = 16;

constexpr int64_t pieces(int64_t total, int64_t each) { return (total + each - 1) / each; }

// Cache lines to fetch during one row of tiles. They are asked for a few at a time, since a burst would fill
// the processor's queue of misses and stall the products.
class Prefetches {
 public:
  // Moves up to `rows` from the front of `region`, as far as there is room.
  void take(Region& region, int64_t rows) {
    if (rows > region.rows) rows = region.rows;
    const uintptr_t first = reinterpret_cast<uintptr_t>(region.data), stride = region.stride;
    const uintptr_t width = region.width;
    region.data = reinterpret_cast<const void*>(first + rows * stride), region.rows -= rows;
    const int64_t lines = pieces(width, kCacheLine), room = lines_ + kCapacity - end_;
    if (rows * lines > room) rows = room / lines;
    uintptr_t* to = end_;
    if (lines == 1) {
      for (int64_t row = 0; row < rows; ++row) *to++ = first + row * stride;
    } else {
      for (uintptr_t row = first; rows-- > 0; row += stride) {
        for (uintptr_t line = row; line < row + width; line += kCacheLine) *to++ = line;
      }
    }
    end_ = to;
  }

  // How many to ask for in each of so many rounds. The last round is filled up with repeats.
  int64_t divide(int64_t rounds) {
    const auto count = static_cast<uint32_t>(end_ - lines_);
    if (count <= rounds) return 1;
    const uint32_t each = (count - 1) / static_cast<uint32_t>(rounds) + 1;
    for (uint32_t extra = 0; extra < each; ++extra) end_[extra] = end_[-1];
    return each;
  }

  const uintptr_t* begin() const { return lines_; }
  const uintptr_t* end() const { return end_; }

 private:
  static constexpr int kCapacity = 2048;
  uintptr_t lines_[2 * kCapacity];
  uintptr_t* end_ = lines_;
};

template <class Lanes, class T>
[[gnu::always_inline]] inline Lanes load_part(const T* from, int count) {
  if constexpr (kIsFloat<T>) return load_first(from, count);
  Lanes part{};
  for (int lane = 0; lane < count; ++lane) part[lane] = from[lane];
  return part;
}

template <class Lanes, class T>
[[gnu::always_inline]] inline void store_part(T* to, Lanes part, int count) {
  if constexpr (kIsFloat<T>) return store_first(to, part, count);
  for (int lane = 0; lane < count; ++lane) to[lane] = part[lane];
}

// A row of tiles.
template <class T>
struct Tiles {
  int64_t depth;
  // Rows are read backwards from their ends, or else at the offsets in a table that ends here.
  const T* a[kTileRows];
  const int64_t* a_columns_end;
  const T* b;
  int64_t b_stride, panel_stride;
  T* out[kTileRows];
  Channelwise<T> channelwise;
  int last_lanes;  // of a tile's last vector, those that are inside the output
  // From `out`, in bytes: to the addend, and to what the next row of tiles will touch first.
  uintptr_t to_addend, to_next;
  bool has_addend;
  Activation activation;
  const uintptr_t *prefetch, *prefetch_end;
  int64_t prefetches_per_stretch;
  uintptr_t stream, stream_step;  // contiguous memory to prefetch; as integers, since it may run past the end
};

// More vectors than a panel has come from the panels that follow it.
template <class T, bool Indexed, int Rows, int Vectors>
__attribute__((noinline)) void multiply_tiles(Tiles<T>& tiles, int64_t column, const int64_t end) {
  constexpr int kMost = kMostVectors<T>, kPanels = pieces(Vectors, kMost);
  using Scalar = Summed<T>;
  typedef Scalar Lanes __attribute__((vector_size(kVectorBytes)));
  typedef Scalar Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  const auto read = [](const T* from, int vector) -> Lanes {
    return *reinterpret_cast<const Unaligned*>(from + vector * kWidth<T>);
  };
  // For operands that end where the output does.
  const auto read_within = [&](const T* from, int vector) __attribute__((always_inline)) -> Lanes {
    if (vector + 1 < Vectors || tiles.last_lanes == kWidth<T>) [[likely]]
      return read(from, vector);
    return load_part<Lanes>(from + vector * kWidth<T>, tiles.last_lanes);
  };
  const auto shifted = [](const T* from, uintptr_t bytes) {
    return reinterpret_cast<const T*>(reinterpret_cast<uintptr_t>(from) + bytes);
  };

  const T* a[Rows];
  for (int row = 0; row < Rows; ++row) a[row] = tiles.a[row];
  const int64_t* const a_columns = tiles.a_columns_end;
  const uintptr_t* line = tiles.prefetch;
  uintptr_t stream = tiles.stream;
  const auto prefetch = [&]() __attribute__((always_inline)) {
    if (line >= tiles.prefetch_end) return;
    const uintptr_t* const stop = line + tiles.prefetches_per_stretch;
    do {
      __builtin_prefetch(reinterpret_cast<const void*>(*line), 0, 2);
    } while (++line != stop);
  };

  for (; column < end; column += kPanels * kPanel<T>, tiles.b += kPanels * tiles.panel_stride) {
    Lanes sums[Rows][Vectors];
    const auto for_each_sum = [&](auto update) __attribute__((always_inline)) {
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
        T* const out = tiles.out[row] + column;
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; ++v) update(sums[row][v], out, v);
      }
    };
    const auto read_channels = [&](const T* from, Lanes(&to)[Vectors]) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) to[v] = from ? read_within(from + column, v) : Lanes{};
    };
    Lanes shift[Vectors];
    read_channels(tiles.channelwise.shift, shift);
    for_each_sum([&](Lanes& sum, T*, int v) { sum = shift[v]; });

    const T* b = tiles.b;
    int64_t k = -tiles.depth;
    const auto steps = [&]<int Count>(int64_t b_stride) __attribute__((always_inline)) {
#pragma GCC unroll 16
      for (int i = 0; i < Count; ++i) {
        if (i % 2 == 1) {
          __builtin_prefetch(reinterpret_cast<const void*>(stream), 0, 2);
          if (kPanel<T> * sizeof(T) > 2 * kCacheLine)
            __builtin_prefetch(reinterpret_cast<const void*>(stream + kCacheLine), 0, 2);
          stream += kPanels * tiles.stream_step;
          asm("" : "+r"(stream));
        }
        Lanes weights[Vectors];
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; ++v)
          weights[v] = read(b + v / kMost * tiles.panel_stride + i * b_stride, v % kMost);
        const int64_t at = Indexed ? a_columns[k + i] : k + i;
#pragma GCC unroll 6
        for (int row = 0; row < Rows; ++row) {
          const auto element = static_cast<Scalar>(a[row][at]);
#pragma GCC unroll 8
          for (int v = 0; v < Vectors; ++v) sums[row][v] += element * weights[v];
        }
      }
      b += Count * b_stride, k += Count;
      // One index serves all rows. The compiler would rather advance a pointer for each.
      asm("" : "+r"(k), "+r"(b));
    };
    // Beside a busy sibling thread the count of instructions sets the pace, so common tiles get a long loop.
    if constexpr (kIsFloat<T> && Rows >= 4 && Vectors == kMostVectors<T>) {
      if (tiles.b_stride == kPanel<T>) {
        while (k <= -kStretch) prefetch(), steps.template operator()<kStretch>(kPanel<T>);
      }
    }
    while (k < -1) {
      prefetch();
#pragma GCC unroll 1
      for (const int64_t stop = k < -kStretch ? k + kStretch - 1 : -1; k < stop;) {
        steps.template operator()<2>(tiles.b_stride);
      }
    }
    if (k < 0) steps.template operator()<1>(0);
    // Makes the compiler read `tiles` again, rather than spill copies of it around the loop.
    asm volatile("" ::: "memory");

    if (const Channelwise<T>& channelwise = tiles.channelwise; channelwise.scale || channelwise.bias) {
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        const Lanes scale = channelwise.scale ? read_within(channelwise.scale + column, v) : Lanes{} + 1;
        const Lanes bias = channelwise.bias ? read_within(channelwise.bias + column, v) : Lanes{};
#pragma GCC unroll 6
        for (int row = 0; row < Rows; ++row) sums[row][v] = sums[row][v] * scale + bias;
      }
    }
    if (tiles.has_addend) {
      for_each_sum([&](Lanes& sum, T* out, int v) { sum += read_within(shifted(out, tiles.to_addend), v); });
    }
    if constexpr (kIsFloat<T>) {
      if (is_clamp(tiles.activation)) {
        for_each_sum([](Vec& sum, T*, int) { sum = relu(sum); });
        if (has_ceiling(tiles.activation)) {
          for_each_sum([](Vec& sum, T*, int) { sum = at_most(sum, splat(kCeiling)); });
        }
      }
    }
    for_each_sum([&, to_next = tiles.to_next, last_lanes = tiles.last_lanes](Lanes& sum, T* out, int v) {
      if (v * kVectorBytes % kCacheLine == 0) __builtin_prefetch(shifted(out + v * kWidth<T>, to_next));
      if (v + 1 < Vectors || last_lanes == kWidth<T>) [[likely]] {
        *reinterpret_cast<Unaligned*>(out + v * kWidth<T>) = sum;
      } else {
        store_part(out + v * kWidth<T>, sum, last_lanes);
      }
    });
  }
  tiles.prefetch = line, tiles.stream = stream;
}

// A tile of other types always has `kTileRows`, repeating its last row as needed.
template <class T, int Rows = kTileRows, int Vectors = kMostVectors<T>>
inline void dispatch(Tiles<T>& tiles, int64_t rows, int64_t vectors, int64_t column, int64_t end) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return dispatch<T, Rows, Vectors - 1>(tiles, rows, vectors, column, end);
  }
  if constexpr (Rows > 1 && kIsFloat<T>) {
    if (rows < Rows) return dispatch<T, Rows - 1, Vectors>(tiles, rows, vectors, column, end);
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (tiles.a_columns_end) return multiply_tiles<T, true, Rows, Vectors>(tiles, column, end);
  }
  multiply_tiles<T, false, Rows, Vectors>(tiles, column, end);
}

template <class T>
void multiply(const Product<T>& product) {
  constexpr int64_t kSize = sizeof(T);
  const int64_t count = pieces(product.rows, kTileRows), whole = product.columns / kPanel<T> * kPanel<T>;
  const int64_t rest = product.columns - whole;
  const int64_t stretches = pieces(product.columns, kPanel<T>) * pieces(product.depth, kStretch);
  Tiles<T> tiles;
  tiles.depth = product.depth;
  tiles.panel_stride = product.panel_stride;
  tiles.a_columns_end = product.a_columns ? product.a_columns + product.depth : nullptr;
  tiles.channelwise = product.channelwise;
  tiles.activation = product.activation;
  tiles.has_addend = product.addend != nullptr;
  tiles.to_addend =
      product.addend ? reinterpret_cast<uintptr_t>(product.addend) - reinterpret_cast<uintptr_t>(product.out)
                     : 0;
  Region upcoming[2] = {product.upcoming[0], product.upcoming[1]};
  // Packed weights need no list of their lines.
  tiles.stream = reinterpret_cast<uintptr_t>(product.b), tiles.stream_step = 0;
  if (upcoming[0].stride == kCacheLine && product.depth >= 2) {
    tiles.stream = reinterpret_cast<uintptr_t>(upcoming[0].data);
    tiles.stream_step = pieces(upcoming[0].rows * kCacheLine,
                               count * pieces(product.columns, kPanel<T>) * (product.depth / 2));
    upcoming[0].rows = 0;
  }
  const bool lists_lines = product.a_is_far || upcoming[0].rows > 0 || upcoming[1].rows > 0;
  tiles.prefetch = tiles.prefetch_end = nullptr;
  const int64_t shares[2] = {pieces(upcoming[0].rows, count), pieces(upcoming[1].rows, count)};

  // Rows are shared out evenly, because a tile of one or two waits on the latency of its few sums.
  const int64_t fewest = product.rows / count, with_one_more = product.rows % count;
  for (int64_t index = 0, first = 0; index < count; ++index) {
    const int64_t rows = fewest + (index < with_one_more);
    const bool is_last = index + 1 == count;
    for (int i = 0; i < kTileRows; ++i) {
      const int64_t row = first + (i < rows ? i : rows - 1);
      tiles.a[i] =
          product.a + (product.a_rows ? product.a_rows[row] : row * product.a_stride + product.depth);
      tiles.out[i] = product.out + product.row_offsets[row];
    }
    tiles.to_next = tiles.to_addend;
    if (!is_last) tiles.to_next += (product.row_offsets[first + rows] - product.row_offsets[first]) * kSize;

    Prefetches prefetches;
    if (lists_lines) {
      if (product.a_is_far && !is_last) {
        Region next = {product.a + (first + rows) * product.a_stride, kTileRows, product.depth * kSize,
                       product.a_stride * kSize};
        prefetches.take(next, kTileRows);
      }
      for (int i = 0; i < 2; ++i) {
        if (upcoming[i].rows > 0) prefetches.take(upcoming[i], shares[i]);
      }
      tiles.prefetches_per_stretch = stretches ? prefetches.divide(stretches) : 0;
      tiles.prefetch = prefetches.begin(), tiles.prefetch_end = prefetches.end();
    }

    tiles.b = product.b;
    tiles.b_stride = product.b_stride ? product.b_stride : kPanel<T>;
    tiles.last_lanes = kWidth<T>;
    int64_t done = 0;
    if constexpr (kIsFloat<T>) {
      // So few rows need wider tiles to keep eight sums in flight.
      if (rows <= 2 && !product.a_columns) done = whole - whole % (8 / rows * kWidth<T>);
      if (rows == 1 && done > 0) multiply_tiles<T, false, 1, 8>(tiles, 0, done);
      if (rows == 2 && done > 0) multiply_tiles<T, false, 2, 4>(tiles, 0, done);
    }
    if (whole > done) dispatch(tiles, rows, kMostVectors<T>, done, whole);
    if (rest > 0) {
      if (!product.b_stride) tiles.b_stride = pieces(rest, kWidth<T>) * kWidth<T>;
      tiles.last_lanes = (rest - 1) % kWidth<T> + 1;
      dispatch(tiles, rows, pieces(rest, kWidth<T>), whole, product.columns);
    }
    if (!kIsFloat<T> || is_smooth(product.activation)) {
      for (int i = 0; i < rows; ++i) activate(tiles.out[i], product.columns, product.activation);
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

template <class T>
constexpr GemmLoops<T> kLoops = {kWidth<T>,      kPanel<T>,       multiply<T>,
                                 copy_matrix<T>, clear_matrix<T>, activate<T>};

}  // namespace

extern constinit const LinearLoops linear_loops = {kLoops<float>, kLoops<double>, kLoops<int32_t>,
                                                   kLoops<int64_t>, clamp_bfloat16};

}  // namespace mxgluon::cpu::MXGLUON_ISA
