// Microkernels whose words hold two bfloat16 numbers, four bytes or two shorts.
#include "cpu/simd/word_steps.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

#if defined(__AVX512F__)
constexpr Microkernel<float> kBytes = describe<Bytes>("int8 gemm", "bytes", 0.5);
#elif defined(__aarch64__)
constexpr Microkernel<float> kBytes = [] {
  Microkernel<float> kernel = describe<Bytes>("int8 gemm", "bytes and sums", 0.5);
  kernel.extra_rows = 1, kernel.seal = Bytes::seal;
  return kernel;
}();
#else
constexpr Microkernel<float> kBytes = {};
#endif

#if defined(__AVX2__)
// Any weights at nearly the speed of small ones. Few pairs of trained weights are large enough to saturate 16
// bits, so `SmallBytes` sums them all, and what it lost is added afterwards. Two rows after each panel mark
// where that can be: each vector of columns has a run of bits, and a bit stands for a step of the depth.
struct Mended {
  using Lanes = SmallBytes::Lanes;
  static constexpr int kMarkWords = kLanes;  // of 64 bits, for each vector

  static int64_t steps_per_mark(int64_t depth) { return pieces(depth, 64 * kMarkWords); }

  static uint64_t marks_at(const float* marks, int64_t vector, int64_t word) {
    return read<uint64_t>(marks + 2 * (vector * kMarkWords + word));
  }

  // The two products of each pair are exact alone. What their sum loses fits 16 bits.
  static Lanes lost(Lanes a, Lanes b) {
    const auto even = VecShortBits(SmallBytes::pairs(a, b & 0x00ff00ffu)),
               odd = VecShortBits(SmallBytes::pairs(a, b & 0xff00ff00u));
    return Lanes(even + odd - VecShortBits(SmallBytes::pairs(a, b)));
  }

  static void seal(float* panel, int64_t depth, int64_t width, bool) {
    const int64_t span = steps_per_mark(depth);
    for (int64_t column = 0; column < width; column += kLanes) {
      uint64_t marks[kMarkWords] = {};
      for (int64_t k = 0; k < depth; ++k) {
        const Lanes most = lost(~Lanes{}, read<Lanes>(panel + k * width + column));
        uint32_t any = 0;
        for (int lane = 0; lane < kLanes; ++lane) any |= most[lane];
        if (any) marks[k / span / 64] |= uint64_t{1} << (k / span % 64);
      }
      __builtin_memcpy(panel + depth * width + 2 * column, marks, sizeof marks);
    }
  }

  static void mend(const Tiles<float>& tiles, const float* b, int64_t vector, int64_t span, float* sums) {
    const float* const marks = b + tiles.depth * tiles.b_stride;
    Lanes totals[kTileRows];
    for (int row = 0; row < kTileRows; ++row) totals[row] = read<Lanes>(sums + row * kPanel<float>);
    for (int64_t word = 0; word < kMarkWords; ++word) {
      for (uint64_t bits = marks_at(marks, vector, word); bits; bits &= bits - 1) {
        const int64_t first = (64 * word + __builtin_ctzll(bits)) * span;
        for (int64_t k = first; k < first + span && k < tiles.depth; ++k) {
          const Lanes weights = read<Lanes>(b + k * tiles.b_stride + vector * kLanes);
          const int64_t at = tiles.a_columns_end ? tiles.a_columns_end[k - tiles.depth] : k - tiles.depth;
#pragma GCC unroll 6
          for (int row = 0; row < kTileRows; ++row)
            SmallBytes::add_pairs(totals[row], lost(read<uint32_t>(tiles.a[row] + at) - Lanes{}, weights));
        }
      }
    }
    for (int row = 0; row < kTileRows; ++row) write(sums + row * kPanel<float>, totals[row]);
  }

  static void sum(Tiles<float>& tiles, const float* b, int64_t rows, int64_t vectors, int64_t span,
                  float* sums) {
    const bool is_indexed = tiles.a_columns_end;
    int64_t marked = 0;
    for (int64_t word = 0; word < vectors * kMarkWords; ++word)
      marked += __builtin_popcountll(marks_at(b + tiles.depth * tiles.b_stride, 0, word));
    // With so many marks it is quicker to widen every byte.
    if (3 * marked * span > vectors * tiles.depth)
      return find_tile<WidenedBytes>(rows, vectors, is_indexed)(tiles, b, sums);
    find_tile<SmallBytes>(rows, vectors, is_indexed)(tiles, b, sums);
    for (int64_t v = 0; marked && v < vectors; ++v) mend(tiles, b, v, span, sums + v * kLanes);
  }

  static void multiply(const Product<float>& product) {
    constexpr int64_t kColumns = kPanel<float>;
    const int64_t panels = pieces(product.columns, kColumns), span = steps_per_mark(product.depth);
    Finisher<float> finisher(product, true);
    alignas(64) float sums[kTileRows * kColumns] = {};
    const auto multiply_row = [&](Tiles<float>& tiles, int64_t, int64_t first, int64_t rows) {
      for (int i = 0; i < kTileRows; ++i) tiles.a[i] = row_of_a(product, first + (i < rows ? i : rows - 1));
      finisher.take_rows(first, rows);
      const float* b = product.b;
      for (int64_t column = 0; column < product.columns; column += kColumns, b += tiles.panel_stride) {
        const int64_t left = product.columns - column,
                      vectors = pieces(left < kColumns ? left : kColumns, kLanes);
        tiles.b_stride = vectors * kLanes;
        sum(tiles, b, rows, vectors, span, sums);
        finisher.finish(sums, column);
      }
    };
    for_each_tile_row(product, kTileRows, panels * (product.depth / 2),
                      panels * pieces(product.depth, kStretch), multiply_row);
  }
};

constexpr Microkernel<float> kAnyBytes = {"mended gemm", "bytes and marks", kLanes, kPanel<float>, kTileRows,
                                          1.1,           Mended::multiply,  2,      Mended::seal};
#else
constexpr Microkernel<float> kAnyBytes = describe<WidenedBytes>("16-bit gemm", "bytes", 1.6);
#endif

}  // namespace

extern constinit const NarrowMicrokernels narrow_microkernels = {
#if defined(__AVX512F__)
    .bfloat16 = describe<Bfloat16>("bfloat16 gemm", "bfloat16", 0.5),
#else
    .bfloat16 = {},
#endif
    .widened_bfloat16 = describe<WidenedBfloat16>("widened bfloat16 gemm", "bfloat16", 1.2),
    .bytes = kBytes,
#if defined(__AVX2__)
    .small_bytes = describe<SmallBytes>("7-bit gemm", "bytes", 1),
#else
    .small_bytes = {},
#endif
    .widened_bytes = kAnyBytes,
    .shorts = describe<Shorts>("16-bit gemm", "shorts", 0.6)};

}  // namespace mxgluon::cpu::MXGLUON_ISA
