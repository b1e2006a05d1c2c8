// 8-bit loops. A vector holds one 32-bit lane for each of `kLanes` consecutive channels.
//
// The product widens both operands to 16 bits and multiplies pairs of them into 32, which cannot saturate. A
// tile of six pixels by two vectors of filters stays in registers. Weights are widened as they are loaded, so
// they take one byte each in memory.
#include "cpu/quantized/loops.h"
#include "cpu/simd/vector.h"

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

constexpr int kRows = 6, kVectors = 2, kPanel = kVectors * kLanes;

using VecShort = int16_t __attribute__((vector_size(4 * kLanes)));

template <class Vector>
inline Vector read(const void* from) {
  Vector x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

#if defined(__AVX512F__)
// The masked forms, since GCC 12 warns about the others.
inline VecInt load_bytes(const uint8_t* from) {
  return VecInt(_mm512_maskz_cvtepu8_epi32(0xffff, read<__m128i>(from)));
}
inline VecInt load_bytes(const int8_t* from) {
  return VecInt(_mm512_maskz_cvtepi8_epi32(0xffff, read<__m128i>(from)));
}
inline VecShort load_shorts(const uint8_t* from) {
  return VecShort(_mm512_cvtepu8_epi16(read<__m256i>(from)));
}
inline VecInt load_pairs(const int8_t* from) { return VecInt(_mm512_cvtepi8_epi16(read<__m256i>(from))); }
inline VecInt multiply_pairs(VecInt a, VecInt b) { return VecInt(_mm512_madd_epi16(__m512i(a), __m512i(b))); }
inline void store_low_bytes(uint8_t* to, VecInt x) {
  _mm512_mask_cvtepi32_storeu_epi8(to, 0xffff, __m512i(x));
}
#elif defined(__AVX2__)
inline VecInt load_bytes(const uint8_t* from) { return VecInt(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))); }
inline VecInt load_bytes(const int8_t* from) { return VecInt(_mm256_cvtepi8_epi32(_mm_loadu_si64(from))); }
inline VecShort load_shorts(const uint8_t* from) {
  return VecShort(_mm256_cvtepu8_epi16(read<__m128i>(from)));
}
inline VecInt load_pairs(const int8_t* from) { return VecInt(_mm256_cvtepi8_epi16(read<__m128i>(from))); }
inline VecInt multiply_pairs(VecInt a, VecInt b) { return VecInt(_mm256_madd_epi16(__m256i(a), __m256i(b))); }
inline void store_low_bytes(uint8_t* to, VecInt x) {
  const __m256i gathered = _mm256_shuffle_epi8(__m256i(x), _mm256_set1_epi32(0x0c080400));
  _mm_storeu_si64(
      to, _mm_unpacklo_epi32(_mm256_castsi256_si128(gathered), _mm256_extracti128_si256(gathered, 1)));
}
#else
template <class Byte>
inline VecInt load_bytes(const Byte* from) {
  return VecInt{from[0], from[1], from[2], from[3]};
}
inline VecShort load_shorts(const uint8_t* from) {
  using Bytes = uint8_t __attribute__((vector_size(2 * kLanes)));
  return __builtin_convertvector(read<Bytes>(from), VecShort);
}
inline VecInt load_pairs(const int8_t* from) {
  using Bytes = int8_t __attribute__((vector_size(2 * kLanes)));
  return VecInt(__builtin_convertvector(read<Bytes>(from), VecShort));
}
inline VecInt multiply_pairs(VecInt a, VecInt b) {
#if defined(__SSE2__)
  return VecInt(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
  return ((a << 16) >> 16) * ((b << 16) >> 16) + (a >> 16) * (b >> 16);
#endif
}
inline void store_low_bytes(uint8_t* to, VecInt x) {
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = static_cast<uint8_t>(x[lane]);
}
#endif

inline VecInt load_pairs(const int16_t* from) { return read<VecInt>(from); }

// These touch only the first `count` elements.
[[gnu::always_inline]] inline VecShort load_shorts(const uint8_t* from, int64_t count) {
  if (count >= kPanel) return load_shorts(from);
  uint8_t few[kPanel] = {};
  std::memcpy(few, from, count);
  return load_shorts(few);
}

template <class Byte>
[[gnu::always_inline]] inline VecInt load_bytes(const Byte* from, int64_t count) {
  if (count >= kLanes) return load_bytes(from);
  Byte few[kLanes] = {};
  std::memcpy(few, from, count);
  return load_bytes(few);
}

[[gnu::always_inline]] inline void store_codes(uint8_t* to, Vec x, int64_t count) {
  // NaN fails the comparison, and so becomes zero.
  const auto codes = VecInt(at_most(x > 0.0f ? x : Vec{}, splat(255.0f)) + detail::kRounder);
  if (count >= kLanes) return store_low_bytes(to, codes);
  uint8_t few[kLanes];
  store_low_bytes(few, codes);
  std::memcpy(to, few, count);
}

// Calls `body(first, count)` for each vector of channels. Only for the last is `count` not a constant.
template <int Width = kLanes, class Body>
[[gnu::always_inline]] inline void each_vector(int64_t channels, Body body) {
  int64_t first = 0;
  for (; first + Width <= channels; first += Width) body(first, std::integral_constant<int64_t, Width>{});
  if (first < channels) body(first, channels - first);
}

[[gnu::always_inline]] inline void finish(VecInt sums, const Rescaled& result, int64_t row, int64_t first,
                                          int64_t count) {
  const auto part = [&](const float* from) {
    return count >= kLanes ? load(from + first) : load_first(from + first, count);
  };
  const Vec y = to_float(sums) * part(result.scale) + part(result.bias);
  if (result.as_codes) return store_codes(static_cast<uint8_t*>(result.out) + row + first, y, count);
  float* to = static_cast<float*>(result.out) + row + first;
  count >= kLanes ? store(to, y) : store_first(to, y, count);
}

void widen(const uint8_t* __restrict codes, int64_t count, int16_t* __restrict out) {
  for (int64_t i = 0; i < count; ++i) out[i] = codes[i];
}

using TileRow = VecInt[kVectors];

// Meanwhile it fetches `step` bytes of `upcoming` for each pair.
template <int Rows, class Weight>
[[gnu::noinline]] void sum_tile(const int16_t* a, int64_t pairs, const Weight* weights, TileRow* out,
                                const char* upcoming, int64_t step) {
  VecInt sums[Rows][kVectors] = {};
  for (const int16_t* end = a + 2 * pairs; a < end; a += 2, weights += 2 * kPanel, upcoming += step) {
    __builtin_prefetch(upcoming, 0, 2);
    const VecInt low = load_pairs(weights), high = load_pairs(weights + 2 * kLanes);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const VecInt codes = read<int32_t>(a + row * 2 * pairs) + VecInt{};
      sums[row][0] += multiply_pairs(codes, low);
      sums[row][1] += multiply_pairs(codes, high);
#if defined(__SSE2__)
      // Otherwise GCC gathers the products first, and runs out of registers.
      asm("" : "+v"(sums[row][0]), "+v"(sums[row][1]));
#endif
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) out[row][0] = sums[row][0], out[row][1] = sums[row][1];
}

// The weights that follow these in memory are the next to be used.
template <class Weight>
void sum_rows(const int16_t* a, int64_t rows, int64_t pairs, const Weight* weights, TileRow* out) {
  constexpr decltype(&sum_tile<1, Weight>) kTiles[kRows] = {sum_tile<1>, sum_tile<2>, sum_tile<3>,
                                                            sum_tile<4>, sum_tile<5>, sum_tile<6>};
  const int64_t tiles = (rows + kRows - 1) / kRows, step = (2 * kPanel * sizeof(Weight) + tiles - 1) / tiles;
  const char* upcoming = reinterpret_cast<const char*>(weights + pairs * 2 * kPanel);
  for (int64_t top = 0; top < rows; top += kRows, upcoming += step * pairs) {
    const int64_t height = rows - top < kRows ? rows - top : kRows;
    kTiles[height - 1](a + top * 2 * pairs, pairs, weights, out + top, upcoming, step);
  }
}

void multiply(const int16_t* a, int64_t rows, int64_t pairs, const int8_t* weights, int64_t columns,
              const Rescaled& result, int64_t out_stride) {
  TileRow sums[kMostRows];
  sum_rows(a, rows, pairs, weights, sums);
  each_vector(columns, [=, &sums](int64_t first, auto count) {
    for (int64_t row = 0; row < rows; ++row)
      finish(sums[row][first / kLanes], result, row * out_stride, first, count);
  });
}

void transform_tile(const uint8_t* const* pixels, int64_t channels, int16_t* out, int64_t position_stride) {
  const auto mix = [](VecShort& a, VecShort& b, VecShort& c, VecShort& d) {
    const VecShort sum = b + c;
    a -= c, d = b - d, c -= b, b = sum;
  };
  each_vector<kPanel>(channels, [=](int64_t first, auto count) {
    VecShort d[16];
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) d[i] = load_shorts(pixels[i] + first, count);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) mix(d[i], d[4 + i], d[8 + i], d[12 + i]);
#pragma GCC unroll 4
    for (int i = 0; i < 16; i += 4) mix(d[i], d[i + 1], d[i + 2], d[i + 3]);
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) std::memcpy(out + i * position_stride + first, &d[i], sizeof d[i]);
  });
}

void multiply_tiles(const int16_t* a, int64_t position_stride, int64_t tiles, int64_t pairs,
                    const int16_t* weights, int64_t columns, const Rescaled& result,
                    const int64_t (*places)[4]) {
  TileRow sums[16][kMostTiles + 1];
  for (int i = 0; i < 16; ++i) {
    sum_rows(a + i * position_stride, tiles, pairs, weights + i * pairs * 2 * kPanel, sums[i]);
  }
  each_vector(columns, [=, &sums](int64_t first, auto count) {
    for (int64_t tile = 0; tile < tiles; ++tile) {
      // Unsigned, since the partial sums may wrap.
      const auto at = [&](int position) { return VecBits(sums[position][tile][first / kLanes]); };
      VecBits rows[2][4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        rows[0][i] = at(i) + at(4 + i) + at(8 + i);
        rows[1][i] = at(4 + i) - at(8 + i) - at(12 + i);
      }
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const VecBits* row = rows[i / 2];
        const VecBits fourfold = i % 2 ? row[1] - row[2] - row[3] : row[0] + row[1] + row[2];
        if (places[tile][i] >= 0) finish(VecInt(fourfold) >> 2, result, places[tile][i], first, count);
      }
    }
  });
}

void depthwise(const Taps& taps, const int8_t* weights, const Rescaled& result) {
  each_vector(taps.channels, [taps, weights, result](int64_t first, auto count) {
    VecInt sums = {};
    for (int64_t i = 0; i < taps.count; ++i) {
      // The upper half of each code's lane is zero, so a pair is one product.
      sums += multiply_pairs(load_bytes(taps.data + taps.offsets[i] + first, count),
                             load_bytes(weights + taps.numbers[i] * taps.channels + first, count));
    }
    finish(sums, result, 0, first, count);
  });
}

void pool(const Taps& taps, bool largest, float factor, float offset, uint8_t* out) {
  each_vector(taps.channels, [=](int64_t first, auto count) {
    VecInt result = {};
    for (int64_t i = 0; i < taps.count; ++i) {
      const VecInt codes = load_bytes(taps.data + taps.offsets[i] + first, count);
      result = largest ? (codes > result ? codes : result) : result + codes;
    }
    store_codes(out + first, to_float(result) * factor + offset, count);
  });
}

void encode(const float* x, float scale, float zero, int64_t size, uint8_t* out) {
  each_vector(size, [=](int64_t first, auto count) {
    const Vec real = count >= kLanes ? load(x + first) : load_first(x + first, count);
    store_codes(out + first, round(real / scale) + zero, count);
  });
}

void sum(const uint8_t* a, float a_factor, const uint8_t* b, float b_factor, float offset, int64_t size,
         uint8_t* out) {
  each_vector(size, [=](int64_t first, auto count) {
    const Vec partial = to_float(load_bytes(a + first, count)) * a_factor + offset;
    store_codes(out + first, to_float(load_bytes(b + first, count)) * b_factor + partial, count);
  });
}

}  // namespace

constinit const QuantizedLoops quantized_loops = {
    kPanel, widen, multiply, transform_tile, multiply_tiles, depthwise, pool, encode, sum};

}  // namespace mxgluon::cpu::MXGLUON_ISA
