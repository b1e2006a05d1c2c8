// 8-bit loops. A vector holds one 32-bit lane for each of `kLanes` consecutive channels.
#include "cpu/quantized/loops.h"
#include "cpu/simd/vector.h"

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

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
inline VecInt multiply_pairs(VecInt a, VecInt b) { return VecInt(_mm512_madd_epi16(__m512i(a), __m512i(b))); }
inline void store_low_bytes(uint8_t* to, VecInt x) {
  _mm512_mask_cvtepi32_storeu_epi8(to, 0xffff, __m512i(x));
}
#elif defined(__AVX2__)
inline VecInt load_bytes(const uint8_t* from) { return VecInt(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))); }
inline VecInt load_bytes(const int8_t* from) { return VecInt(_mm256_cvtepi8_epi32(_mm_loadu_si64(from))); }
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

// These touch only the first `count` elements.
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

constinit const QuantizedLoops quantized_loops = {depthwise, pool, encode, sum};

}  // namespace mxgluon::cpu::MXGLUON_ISA
