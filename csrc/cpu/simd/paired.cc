// A float32 product that runs above the peak of the multipliers, on processors whose adders stand apart.
//
// Winograd's inner product (1968) is a0*b0 + a1*b1 = (a0 + b1)*(a1 + b0) - a0*a1 - b0*b1. The last two terms
// belong to one row or one column alone, so their sums, the corrections, are made ahead. Of every three steps
// of the depth two are paired like that and one is direct: four instructions on four pipes multiply thrice.
//
// Its rounding follows the sizes of the whole row and column, and not of their products. So both are first
// scaled by a power of two to a norm near one. Then each row of a tile is checked: unless at least half of
// its sums stand well clear of the rounding, and one result clear of that of all its columns together, the
// direct tile computes it again. So it does for a row or a column that is not finite, whose correction is
// NaN.
#include "cpu/simd/tiles.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

constexpr int kRows = kLanes == 16 ? 10 : 4, kVectors = 2, kTileWidth = kVectors * kLanes;
// A is prepared in blocks of the depth.
constexpr int kBlock = 3 * kLanes;
// After a panel come two rows of zeros, to fill the last three steps, and then the scales and the
// corrections.
constexpr int kScales = 2, kCorrections = 3, kExtraRows = 4;
// A prepared tile of A is its rows' scales and corrections, and then [block][row][step].
constexpr int kHeader = 32;

// The largest relative error of a row that passes, and the unit of rounding.
constexpr float kTolerance = 7e-6f, kUnit = 0x1p-24f;
// A sum this far below the least that passes is all rounding, and stands for an exact zero.
constexpr float kNoise = 6 * kTolerance;

struct Scales {
  Vec scale, inverse;
};

// For rows or columns with these sums of squares. Where those overflow or vanish, the largest magnitude
// stands in. Zeros get a scale of zero, and what is not finite gets one.
Scales scales_of(Vec squares, VecInt largest, int64_t depth) {
  const Vec guess = Vec(largest) * (0.5f * __builtin_sqrtf(static_cast<float>(depth)));
  const Vec norm = ((squares > 0x1p-100f) & (squares < 0x1p100f)) ? sqrt(squares) : guess;
  const VecBits power =
      bits_of(at_most(at_least(norm * 1.41421f, splat(0x1p-126f)), splat(0x1p126f))) & 0x7f800000u;
  const VecInt is_finite = largest < 0x7f800000;
  return {largest == 0 ? Vec{}
          : is_finite  ? from_bits(power)
                       : splat(1),
          is_finite ? from_bits(0x7f000000u - power) : splat(1)};
}

// Magnitudes are compared as integers, among which NaN is the largest.
VecInt larger(VecInt largest, Vec x) {
  const auto size = VecInt(abs(x));
  return size > largest ? size : largest;
}

void seal(float* panel, int64_t depth, int64_t width, bool lossless) {
  for (float* column = panel; column < panel + width; column += kLanes) {
    float* const extra = column + depth * width;
    store(extra, Vec{}), store(extra + width, Vec{});
    Vec squares[3] = {};
    VecInt largest{};
    for (const float* from = column; from < extra; from += 3 * width) {
#pragma GCC unroll 3
      for (int i = 0; i < 3; ++i) {
        const Vec x = load(from + i * width);
        squares[i] += x * x, largest = larger(largest, x);
      }
    }
    auto [scale, inverse] = scales_of(squares[0] + squares[1] + squares[2], largest, depth);
    VecInt pairs_well = largest < 0x7f800000;
    if (lossless && any(inverse < 1)) {  // Scaling down may cost a tiny weight its last bits.
      for (const float* from = column; from < extra; from += width)
        pairs_well &= load(from) * inverse * scale == load(from);
    }
    scale = pairs_well ? scale : splat(1);
    Vec correction{};
    for (float* at = column; at < extra; at += 3 * width) {
      Vec x[3];
#pragma GCC unroll 3
      for (int i = 0; i < 3; ++i)
        x[i] = load(at + i * width), store(at + i * width, x[i] = pairs_well ? x[i] * inverse : x[i]);
      correction += x[0] * x[1];
    }
    store(extra + kScales * width, scale);
    store(extra + kCorrections * width, pairs_well ? correction : splat(kNaN));
  }
}

void unseal(const float* column, int64_t depth, int64_t width, float* to) {
  const float scale = column[(depth + kScales) * width];
  for (int64_t k = 0; k < depth; ++k) to[k] = scale == 1 ? column[k * width] : column[k * width] * scale;
}

int64_t prepared_size(int64_t rows, int64_t depth) {
  return pieces(rows, kRows) * (kHeader + pieces(depth, kBlock) * kRows * kBlock);
}

// Calls `visit(thirds, place)` for each block of a row, with its place among a prepared tile's.
[[gnu::always_inline]] inline void for_each_block(const float* row, int64_t depth, auto visit) {
  int64_t place = 0;
  for (; depth >= kBlock; depth -= kBlock, row += kBlock, place += kRows * kBlock) {
    const Vec thirds[] = {load(row), load(row + kLanes), load(row + 2 * kLanes)};
    visit(thirds, place);
  }
  if (depth == 0) return;
  const auto part = [&](int64_t from) {
    return depth <= from ? Vec{} : load_first(row + from, depth - from < kLanes ? depth - from : kLanes);
  };
  const Vec thirds[] = {part(0), part(kLanes), part(2 * kLanes)};
  visit(thirds, place);
}

// Every third element of a block, from `Start` on.
template <int Start>
Vec every_third(const Vec (&x)[3]) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    const Vec early = __builtin_shufflevector(x[0], x[1], (3 * I + Start) % (2 * kLanes)...);
    return __builtin_shufflevector(early, x[2], (3 * I + Start < 2 * kLanes ? I : 3 * I + Start - kLanes)...);
  }(std::make_integer_sequence<int, kLanes>{});
}

// Rows are shared among the tiles as `for_each_tile_row` shares them.
void prepare(const float* a, int64_t stride, int64_t all_rows, int64_t depth, float* to) {
  static_assert(kRows <= kLanes);
  const int64_t count = pieces(all_rows, kRows);
  for (int64_t tile = 0; tile < count; ++tile, to += prepared_size(1, depth)) {
    const int64_t rows = all_rows / count + (tile < all_rows % count);
    alignas(64) float squares[kLanes] = {};
    alignas(64) int32_t largest[kLanes] = {};
    for (int64_t row = 0; row < rows; ++row) {
      Vec sums[3] = {};
      for_each_block(a + row * stride, depth, [&](const Vec(&x)[3], int64_t) {
        for (int i = 0; i < 3; ++i) sums[i] += x[i] * x[i];
      });
      squares[row] = sum_lanes(sums[0] + sums[1] + sums[2]), largest[row] = 1;
      if (squares[row] > 0x1p-100f && squares[row] < 0x1p100f) [[likely]]
        continue;
      VecInt sizes{};
      for_each_block(a + row * stride, depth, [&](const Vec(&x)[3], int64_t) {
        sizes = larger(larger(larger(sizes, x[0]), x[1]), x[2]);
      });
      largest[row] =
          VecInt(splat(fold_lanes(Vec(sizes), [](Vec x, Vec y) { return Vec(larger(VecInt(x), y)); })))[0];
    }
    const auto [scale, inverse] = scales_of(load(squares), read<VecInt>(largest), depth);
    store(to, scale);
    for (int64_t row = 0; row < rows; ++row, a += stride) {
      Vec pairs{};
      for_each_block(a, depth, [&, factor = inverse[row]](const Vec(&x)[3], int64_t place) {
        const Vec scaled[] = {x[0] * factor, x[1] * factor, x[2] * factor};
        for (int i = 0; i < 3; ++i) store(to + kHeader + place + row * kBlock + i * kLanes, scaled[i]);
        pairs += every_third<0>(scaled) * every_third<1>(scaled);
      });
      to[kHeader / 2 + row] = largest[row] < 0x7f800000 ? sum_lanes(pairs) : kNaN;
    }
  }
}

// What the check of a tile knows of its columns.
struct Columns {
  int needed;                   // of the sums in a row that must pass: half of those whose column is not zero
  float per_correction, least;  // A sum passes above `least`, and this much more for its row's correction.
  float joint_scale;            // Times that bound, it is what the row's largest result must pass.
};

int count_above(Vec x, Vec bound) {
#if defined(__AVX512F__)
  return __builtin_popcount(__builtin_ia32_cmpps512_mask(x, bound, 0x1e, 0xffff, 4));
#else
  return static_cast<int>(sum_lanes(x > bound ? splat(1) : Vec{}));
#endif
}

// The running sum is as large as the corrections, and is rounded twice in every three steps.
Columns examine(const float* b, int64_t depth, int64_t width, int64_t vectors) {
  int alive = 0;
  Vec correction{}, scales[kVectors] = {};
  for (int64_t v = 0; v < vectors; ++v) {
    scales[v] = load(b + (depth + kScales) * width + v * kLanes);
    alive += count_above(scales[v], Vec{});
    correction = maximum(correction, abs(load(b + (depth + kCorrections) * width + v * kLanes)));
  }
  const float per_correction = 0.2f * __builtin_sqrtf(static_cast<float>(depth)) * (kUnit / kTolerance);
  // Half the norm of the scales, since the bound is about twice the typical error.
  const float largest = max_lanes(maximum(scales[0], scales[1]));
  const Vec shares[] = {scales[0] / largest, scales[1] / largest};
  return {(alive + 1) / 2, per_correction,
          0.5f * (kUnit / kTolerance) + per_correction * max_lanes(correction),
          0.5f * largest * __builtin_sqrtf(sum_lanes(shares[0] * shares[0] + shares[1] * shares[1]))};
}

// Where the epilogue will first touch a tile's rows. Each step of the depth fetches one of them.
struct Results {
  const float* const* rows;
  int64_t column;
};

// Gives a bit for each row that failed.
template <int Rows, int Vectors>
[[gnu::noinline]] unsigned sum_pairs(Tiles<float>& tiles, const float* header, const float* b,
                                     const Columns& columns, const Results results, float* out) {
  const int64_t width = tiles.b_stride;
  const float* const extra = b + tiles.depth * width;
  Vec sums[Rows][Vectors];
#pragma GCC unroll 20
  for (int i = 0; i < Rows * Vectors; ++i) {
    sums[i / Vectors][i % Vectors] =
        -load(extra + kCorrections * width + i % Vectors * kLanes) - header[kHeader / 2 + i / Vectors];
  }
  const uintptr_t* line = tiles.prefetch;
  uintptr_t stream = tiles.stream;
  const uintptr_t stream_step = tiles.stream_step;
  const float *block = header + kHeader, *const *result = results.rows;
  for (int64_t rest = tiles.depth; rest > 0; rest -= kBlock, block += kRows * kBlock) {
    tiles.prefetch_lines(line);
    const float* const end = block + (rest < kBlock ? rest : kBlock);
#pragma GCC unroll 1
    for (const float* a = block; a < end; a += 3, b += 3 * width, stream += stream_step) {
#pragma GCC unroll 3
      for (int i = 0; i < 3; ++i)
        __builtin_prefetch(reinterpret_cast<const void*>(stream + i * kCacheLine), 0, 2);
      for (int v = 0; v < Vectors; ++v) __builtin_prefetch(*result + results.column + v * kLanes);
      result += result != results.rows + Rows - 1;
      Vec weights[3][Vectors];
#pragma GCC unroll 6
      for (int i = 0; i < 3 * Vectors; ++i) {
        Vec& weight = weights[i / Vectors][i % Vectors];
        weight = load(b + i / Vectors * width + i % Vectors * kLanes);
#if defined(__AVX512F__)
        asm("" : "+v"(weight));  // Otherwise GCC reads it again for each row.
#endif
      }
#pragma GCC unroll 10
      for (int row = 0; row < Rows; ++row) {
        const float* const x = a + row * kBlock;
#pragma GCC unroll 2
        for (int v = 0; v < Vectors; ++v) sums[row][v] += (x[0] + weights[1][v]) * (x[1] + weights[0][v]);
#pragma GCC unroll 2
        for (int v = 0; v < Vectors; ++v) sums[row][v] += x[2] * weights[2][v];
      }
    }
  }
  tiles.prefetch = line, tiles.stream = stream;
  // Makes the compiler read the corrections again, rather than spill them around the loop.
  asm volatile("" ::: "memory");

  unsigned failed = 0;
#pragma GCC unroll 10
  for (int row = 0; row < Rows; ++row) {
    const Vec least = abs(splat(header[kHeader / 2 + row])) * columns.per_correction + columns.least;
    int passed = 0;
    VecInt largest{};
#pragma GCC unroll 2
    for (int v = 0; v < Vectors; ++v) {
      const Vec size = abs(sums[row][v]), scale = load(extra + kScales * width + v * kLanes);
      const Vec result = sums[row][v] * scale;
      passed += count_above(size, least), largest = larger(largest, result);
      store(out + row * kPanel<float> + v * kLanes, size > least * kNoise ? result * header[row] : Vec{});
    }
    // A row of zeros is right as it is. NaN fails even where no sum is needed.
    if (passed < columns.needed || count_above(Vec(largest), least * columns.joint_scale) == 0) [[unlikely]]
      failed |= (least[0] != least[0] || (header[row] != 0 && columns.needed > 0)) << row;
  }
  return failed;
}

template <int Rows = kRows>
auto find_pairs(int64_t rows, int64_t vectors) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return find_pairs<Rows - 1>(rows, vectors);
  }
  return vectors == 1 ? sum_pairs<Rows, 1> : sum_pairs<Rows, kVectors>;
}

// Computes the `failed` rows from `first` on with the direct tile.
[[gnu::noinline]] void redo(const Product<float>& product, Tiles<float>& tiles, const float* b,
                            int64_t vectors, int64_t first, unsigned failed, float* sums) {
  while (failed != 0) {
    int rows[kTileRows], count = 0;
    for (; failed != 0 && count < kTileRows; failed &= failed - 1, ++count)
      rows[count] = __builtin_ctz(failed), tiles.a[count] = row_of_a(product, first + rows[count]);
    alignas(64) float direct[kTileRows][kPanel<float>];
    const uintptr_t stream = tiles.stream;
    find_tile<PlainStep<float>>(count, vectors, false)(tiles, b, direct[0]);
    tiles.stream = stream;
    for (int i = 0; i < count; ++i)
      std::memcpy(sums + rows[i] * kPanel<float>, direct[i], vectors * sizeof(Vec));
  }
}

// Across the columns from `begin` to `end`.
constexpr int kMostTiles = 64;

void multiply_some(const Product<float>& product, int64_t begin, int64_t end) {
  const int64_t padded = pieces(product.columns, kLanes) * kLanes, across = pieces(padded, kTileWidth);
  const auto width_at = [&](int64_t column) {
    return padded - column < kPanel<float> ? padded - column : kPanel<float>;
  };
  const auto vectors_at = [&](int64_t column) { return padded - column < kTileWidth ? 1 : kVectors; };
  const auto panel_at = [&](int64_t column) {
    return product.b + column / kPanel<float> * product.panel_stride;
  };
  Columns columns[kMostTiles];
  Finisher<float> finisher(product, false);
  alignas(64) float sums[kRows * kPanel<float>];

  const auto multiply_row = [&](Tiles<float>& tiles, int64_t index, int64_t first, int64_t rows) {
    const float* const a = product.prepared_a + index * prepared_size(1, product.depth);
    tiles.has_scales = true;
    finisher.take_rows(first, rows, false);
    const float* results[kRows];
    const int64_t* const offsets =
        product.addend && product.addend_offsets ? product.addend_offsets : product.row_offsets;
    for (int64_t i = 0; i < rows; ++i)
      results[i] =
          static_cast<const float*>(product.addend ? product.addend : product.out) + offsets[first + i];
    for (int64_t column = begin; column < end; column += kPanel<float>) {
      tiles.b_stride = width_at(column);
      for (int64_t part = 0; part < tiles.b_stride; part += kTileWidth) {
        const float* const b = panel_at(column) + part;
        const int64_t vectors = vectors_at(column + part);
        Columns& of_tile = columns[(column + part - begin) / kTileWidth];
        if (index == 0) of_tile = examine(b, product.depth, tiles.b_stride, vectors);
        const unsigned failed =
            find_pairs(rows, vectors)(tiles, a, b, of_tile, {results, column + part}, sums + part);
        if (failed) redo(product, tiles, b, vectors, first, failed, sums + part);
      }
      finisher.finish(sums, column);
    }
  };
  for_each_tile_row(product, kRows, across * pieces(product.depth, 3), across * pieces(product.depth, kBlock),
                    multiply_row);
}

void multiply(const Product<float>& product) {
  constexpr int64_t kMost = kMostTiles * kTileWidth;
  for (int64_t column = 0; column < product.columns; column += kMost)
    multiply_some(product, column, column + kMost < product.columns ? column + kMost : product.columns);
}

void multiply_directly(const Product<float>& product) { multiply_in_tiles<PlainStep<float>>(product, true); }

constexpr Microkernel<float> kDirect = {"gemm", "scaled panels",   kLanes,     kPanel<float>, kTileRows,
                                        0.5,    multiply_directly, kExtraRows, seal,          unseal};

}  // namespace

extern constinit const PairedMicrokernels paired_microkernels = {
    {"paired gemm", kDirect.format, kLanes, kPanel<float>, kRows, 0.385, multiply, kExtraRows, seal, unseal,
     prepare, prepared_size},
    kDirect};

}  // namespace mxgluon::cpu::MXGLUON_ISA
