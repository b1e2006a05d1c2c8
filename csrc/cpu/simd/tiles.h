// The product of two blocks, as tiles held in registers. Every microkernel is built from these parts.
//
// A usual tile is six rows by two vectors, or by four where there are 32 registers: enough sums in flight to
// keep two multipliers busy, with registers left for one row of B. A is read in place, a word at a time, so
// it needs no packing, and with tables of offsets it may be the windows of an image. A tile leaves its sums
// in a small buffer, from which `finish.h` takes them. Tiles run along the rows of the output, which is then
// written, and a residual read, in the order that hardware prefetchers follow.
#pragma once

#include "cpu/simd/finish.h"

namespace mxgluon::cpu::MXGLUON_ISA {

// Steps of the depth between two rounds of prefetching.
inline constexpr int kStretch = 16;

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

// A row of tiles.
template <class T>
struct Tiles {
  int64_t depth;
  // Rows are read backwards from their ends, or else at the offsets in a table that ends here.
  const T* a[kTileRows];
  const int64_t* a_columns_end;
  int64_t b_stride, panel_stride;
  bool has_scales;  // for its columns, two rows after B's last
  const uintptr_t *prefetch, *prefetch_end;
  int64_t prefetches_per_stretch;
  uintptr_t stream, stream_step;  // contiguous memory to prefetch; as integers, since it may run past the end

  [[gnu::always_inline]] void prefetch_lines(const uintptr_t*& line) const {
    if (line >= prefetch_end) return;
    const uintptr_t* const stop = line + prefetches_per_stretch;
    do {
      __builtin_prefetch(reinterpret_cast<const void*>(*line), 0, 2);
    } while (++line != stop);
  }
};

// What one word of the depth adds to a vector of sums. Other steps derive from this one. A step may take
// several phases, each with its own view of the two words.
template <class T>
struct PlainStep {
  using Word = T;
  using Lanes = Vector<T>;
  static constexpr int kPhases = 1;
  static constexpr bool kIsTuned = kIsFloat<T>;  // Others do not earn the compile time of every tile.
  static constexpr bool kSumsIntegers = false;   // in place of floats

  static Lanes of_a(Lanes word, int /*phase*/) { return word; }
  static Lanes of_b(Lanes words, int /*phase*/) { return words; }
  static void add(Lanes& sum, Lanes a, Lanes b) { sum += a * b; }
  // `extra` is the sum's place in the rows that follow its panel.
  static void conclude(Lanes& sum, const T* extra, const Tiles<T>& tiles) {
    if (tiles.has_scales) sum *= read<Lanes>(extra + 2 * tiles.b_stride);
  }
};

// Writes [panel][row][column]. More vectors than a panel has come from the panels that follow it.
template <class Step, bool Indexed, int Rows, int Vectors, class T = typename Step::Word>
[[gnu::noinline]] void sum_tile(Tiles<T>& tiles, const T* b, T* out) {
  using Lanes = typename Step::Lanes;
  using Scalar = std::remove_cvref_t<decltype(Lanes{}[0])>;
  constexpr int kMost = kMostVectors<T>;
  const auto place = [&](int v) { return v / kMost * tiles.panel_stride + v % kMost * kWidth<T>; };

  const T* a[Rows];
  for (int row = 0; row < Rows; ++row) a[row] = tiles.a[row];
  const int64_t* const a_columns = tiles.a_columns_end;
  const uintptr_t* line = tiles.prefetch;
  uintptr_t stream = tiles.stream;
  Lanes sums[Rows][Vectors];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = Lanes{};

  int64_t k = -tiles.depth;
  const auto steps = [&]<int Count>(int64_t b_stride) __attribute__((always_inline)) {
#pragma GCC unroll 16
    for (int i = 0; i < Count; ++i) {
      if (i % 2 == 1) {
        __builtin_prefetch(reinterpret_cast<const void*>(stream), 0, 2);
        if (kPanel<T> * sizeof(T) > 2 * kCacheLine)
          __builtin_prefetch(reinterpret_cast<const void*>(stream + kCacheLine), 0, 2);
        stream += pieces(Vectors, kMost) * tiles.stream_step;
        asm("" : "+r"(stream));
      }
      const int64_t at = Indexed ? a_columns[k + i] : k + i;
#pragma GCC unroll 2
      for (int phase = 0; phase < Step::kPhases; ++phase) {
        // Reading the words again takes fewer registers than keeping them.
        if (phase > 0) asm volatile("" ::: "memory");
        Lanes weights[Vectors];
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; ++v)
          weights[v] = Step::of_b(read<Lanes>(b + place(v) + i * b_stride), phase);
#pragma GCC unroll 6
        for (int row = 0; row < Rows; ++row) {
          const Lanes element = Step::of_a(read<Scalar>(a[row] + at) - Lanes{}, phase);
#pragma GCC unroll 8
          for (int v = 0; v < Vectors; ++v) Step::add(sums[row][v], element, weights[v]);
        }
      }
    }
    b += Count * b_stride, k += Count;
    // One index serves all rows. The compiler would rather advance a pointer for each.
    asm("" : "+r"(k), "+r"(b));
  };
  // Beside a busy sibling thread the count of instructions sets the pace, so common tiles get a long loop.
  if constexpr (Step::kIsTuned && Step::kPhases == 1 && Rows >= 5 && Vectors == kMost) {
    if (tiles.b_stride == kPanel<T>) {
      while (k <= -kStretch) tiles.prefetch_lines(line), steps.template operator()<kStretch>(kPanel<T>);
    }
  }
  while (k < -1) {
    tiles.prefetch_lines(line);
    const int64_t stop = k < -kStretch ? k + kStretch - 1 : -1;
#pragma GCC unroll 1
    while (k < stop) steps.template operator()<2>(tiles.b_stride);
  }
  if (k < 0) steps.template operator()<1>(tiles.b_stride);

#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i)
    Step::conclude(sums[i / Vectors][i % Vectors], b + place(i % Vectors), tiles);
  tiles.prefetch = line, tiles.stream = stream;
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    const int row = i / Vectors, v = i % Vectors;
    write(out + (v / kMost * Rows + row) * kPanel<T> + v % kMost * kWidth<T>, sums[row][v]);
  }
}

template <class T>
using SumTile = void (*)(Tiles<T>&, const T* b, T* sums);

// Unless it is tuned, a step has tiles of one row and of six, which repeat their last row as needed.
template <class Step, int Rows = kTileRows, int Vectors = kMostVectors<typename Step::Word>>
SumTile<typename Step::Word> find_tile(int64_t rows, int64_t vectors, bool is_indexed) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return find_tile<Step, Rows, Vectors - 1>(rows, vectors, is_indexed);
  }
  if constexpr (Rows > 1) {
    constexpr int kFewer = Step::kIsTuned ? Rows - 1 : 1;
    if (rows <= kFewer) return find_tile<Step, kFewer, Vectors>(rows, vectors, is_indexed);
  }
  if constexpr (std::is_floating_point_v<typename Step::Word>) {
    if (is_indexed) return sum_tile<Step, true, Rows, Vectors>;
  }
  return sum_tile<Step, false, Rows, Vectors>;
}

// Calls `body(tiles, index, first, rows)` for each row of tiles, with its prefetching set up. A row makes
// `rounds` steps along the contiguous stream, and has `stretches` chances to ask for listed lines.
template <class T, class Body>
[[gnu::always_inline]] inline void for_each_tile_row(const Product<T>& product, int64_t height,
                                                     int64_t rounds, int64_t stretches, Body body) {
  constexpr int64_t kSize = sizeof(T);
  const int64_t count = pieces(product.rows, height);
  Tiles<T> tiles;
  tiles.depth = product.depth;
  tiles.panel_stride = product.panel_stride;
  tiles.a_columns_end = product.a_columns ? product.a_columns + product.depth : nullptr;
  Region upcoming[2] = {product.upcoming[0], product.upcoming[1]};
  // Packed weights need no list of their lines.
  tiles.stream = reinterpret_cast<uintptr_t>(product.b), tiles.stream_step = 0;
  if (upcoming[0].stride == kCacheLine && rounds > 0) {
    tiles.stream = reinterpret_cast<uintptr_t>(upcoming[0].data);
    tiles.stream_step = pieces(upcoming[0].rows * kCacheLine, count * rounds);
    upcoming[0].rows = 0;
  }
  const bool lists_lines = product.a_is_far || upcoming[0].rows > 0 || upcoming[1].rows > 0;
  tiles.prefetch = tiles.prefetch_end = nullptr;
  const int64_t shares[2] = {pieces(upcoming[0].rows, count), pieces(upcoming[1].rows, count)};

  // Rows are shared out evenly, because a tile of one or two waits on the latency of its few sums.
  const int64_t fewest = product.rows / count, with_one_more = product.rows % count;
  for (int64_t index = 0, first = 0; index < count; ++index) {
    const int64_t rows = fewest + (index < with_one_more);
    Prefetches prefetches;
    if (lists_lines) {
      if (product.a_is_far && index + 1 < count) {
        Region next = {product.a + (first + rows) * product.a_stride, height, product.depth * kSize,
                       product.a_stride * kSize};
        prefetches.take(next, height);
      }
      for (int i = 0; i < 2; ++i) {
        if (upcoming[i].rows > 0) prefetches.take(upcoming[i], shares[i]);
      }
      tiles.prefetches_per_stretch = stretches ? prefetches.divide(stretches) : 0;
      tiles.prefetch = prefetches.begin(), tiles.prefetch_end = prefetches.end();
    }
    body(tiles, index, first, rows);
    first += rows;
  }
}

template <class T>
[[gnu::always_inline]] inline const T* row_of_a(const Product<T>& product, int64_t row) {
  return product.a + (product.a_rows ? product.a_rows[row] : row * product.a_stride + product.depth);
}

template <class Step, class T = typename Step::Word>
void multiply_in_tiles(const Product<T>& product, bool has_scales) {
  const int64_t whole = product.columns / kPanel<T> * kPanel<T>, panels = pieces(product.columns, kPanel<T>);
  const int64_t last_vectors = pieces(product.columns - whole, kWidth<T>);
  const bool is_indexed = product.a_columns;
  Finisher<T> finisher(product, Step::kSumsIntegers);
  alignas(64) T sums[kTileRows * kPanel<T> * 2];

  const auto multiply_row = [&](Tiles<T>& tiles, int64_t, int64_t first, int64_t rows) {
    for (int i = 0; i < kTileRows; ++i) tiles.a[i] = row_of_a(product, first + (i < rows ? i : rows - 1));
    tiles.has_scales = has_scales;
    tiles.b_stride = product.b_stride ? product.b_stride : kPanel<T>;
    finisher.take_rows(first, rows);
    const T* b = product.b;
    int64_t column = 0;
    // So few rows need wider tiles to keep eight sums in flight.
    if constexpr (Step::kIsTuned) {
      const SumTile<T> wide = rows == 1 ? sum_tile<Step, false, 1, 8> : sum_tile<Step, false, 2, 4>;
      const int64_t width = (rows == 1 ? 8 : 4) * kWidth<T>;
      while (rows <= 2 && !is_indexed && column + width <= whole) {
        wide(tiles, b, sums);
        for (int64_t i = 0; i < width; i += kPanel<T>, column += kPanel<T>, b += tiles.panel_stride)
          finisher.finish(sums + i * rows, column);
      }
    }
    const SumTile<T> usual = find_tile<Step>(rows, kMostVectors<T>, is_indexed);
    for (; column < whole; column += kPanel<T>, b += tiles.panel_stride) {
      usual(tiles, b, sums);
      finisher.finish(sums, column);
    }
    if (last_vectors == 0) return;
    if (!product.b_stride) tiles.b_stride = last_vectors * kWidth<T>;
    find_tile<Step>(rows, last_vectors, is_indexed)(tiles, b, sums);
    finisher.finish(sums, column);
  };
  for_each_tile_row(product, kTileRows, panels * (product.depth / 2),
                    panels * pieces(product.depth, kStretch), multiply_row);
}

// The direct float32 tiles are compiled once, in gemm.cc.
extern template void multiply_in_tiles<PlainStep<float>>(const Product<float>&, bool);
extern template SumTile<float> find_tile<PlainStep<float>>(int64_t, int64_t, bool);

template <class Step, class T = typename Step::Word>
constexpr Microkernel<T> describe(const char* name, const char* format, double cycles) {
  return {name, format, kWidth<T>, kPanel<T>, kTileRows, cycles, [](const Product<T>& product) {
            multiply_in_tiles<Step>(product, false);
          }};
}

}  // namespace mxgluon::cpu::MXGLUON_ISA
