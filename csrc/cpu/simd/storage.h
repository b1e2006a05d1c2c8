// Vectors of float32, read from and written to each `Storage`. A count below `kLanes` touches only that many.
#pragma once

#include "cpu/simd/finish.h"

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace mxgluon::cpu::MXGLUON_ISA {

// One narrow number for each lane. With AVX-512 the masked forms serve whole vectors too, since GCC 12 warns
// about the others.
template <class Narrow>
[[gnu::always_inline]] inline VecBits load_widened(const Narrow* from, int64_t count = kLanes) {
  static_assert(std::is_unsigned_v<Narrow>);
#if defined(__AVX512F__)
  const __mmask16 mask = (1u << count) - 1;
  if constexpr (sizeof(Narrow) == 1) {
    return VecBits(_mm512_maskz_cvtepu8_epi32(0xffff, _mm_maskz_loadu_epi8(mask, from)));
  } else {
    return VecBits(_mm512_maskz_cvtepu16_epi32(0xffff, _mm256_maskz_loadu_epi16(mask, from)));
  }
#else
  Narrow few[kLanes] = {};
  if (count < kLanes) from = static_cast<Narrow*>(std::memcpy(few, from, count * sizeof(Narrow)));
#if defined(__AVX2__)
  if constexpr (sizeof(Narrow) == 1) return VecBits(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
  if constexpr (sizeof(Narrow) == 2) return VecBits(_mm256_cvtepu16_epi32(read<__m128i>(from)));
#else
  return VecBits{from[0], from[1], from[2], from[3]};
#endif
#endif
}

// The low bits of each lane.
template <class Narrow>
[[gnu::always_inline]] inline void store_narrowed(Narrow* to, VecBits x, int64_t count = kLanes) {
#if defined(__AVX512F__)
  const __mmask16 mask = (1u << count) - 1;
  if constexpr (sizeof(Narrow) == 1) {
    const __m128i few = _mm512_maskz_cvtepi32_epi8(0xffff, __m512i(x));
    count == kLanes ? write(to, few) : _mm_mask_storeu_epi8(to, mask, few);
  } else {
    const __m256i few = _mm512_maskz_cvtepi32_epi16(0xffff, __m512i(x));
    count == kLanes ? write(to, few) : _mm256_mask_storeu_epi16(to, mask, few);
  }
#else
  typedef Narrow Few __attribute__((vector_size(kLanes * sizeof(Narrow))));
#if defined(__AVX2__)
  const __m256i picks =
      sizeof(Narrow) == 1 ? _mm256_set1_epi32(0x0c080400) : _mm256_set1_epi64x(0x0d0c090805040100);
  const __m256i gathered = _mm256_shuffle_epi8(__m256i(x), picks);
  const __m128i low = _mm256_castsi256_si128(gathered), high = _mm256_extracti128_si256(gathered, 1);
  const __m128i joined = sizeof(Narrow) == 1 ? _mm_unpacklo_epi32(low, high) : _mm_unpacklo_epi64(low, high);
  const Few few = read<Few>(&joined);
#else
  const Few few = __builtin_convertvector(x, Few);
#endif
  std::memcpy(to, &few, count * sizeof(Narrow));
#endif
}

[[gnu::always_inline]] inline Vec load_as(const float* from, int64_t count = kLanes) {
  return count == kLanes ? load(from) : load_first(from, count);
}
[[gnu::always_inline]] inline Vec load_as(const uint16_t* from, int64_t count = kLanes) {
  return from_bits(load_widened(from, count) << 16);
}
[[gnu::always_inline]] inline Vec load_as(const uint8_t* from, int64_t count = kLanes) {
  return to_float(VecInt(load_widened(from, count)));
}

[[gnu::always_inline]] inline void store_as(float* to, Vec x, int64_t count = kLanes) {
  count == kLanes ? store(to, x) : store_first(to, x, count);
}

// Rounds half to even, and keeps NaN and subnormals.
[[gnu::always_inline]] inline void store_as(uint16_t* to, Vec x, int64_t count = kLanes) {
  const VecBits bits = bits_of(x), rounded = bits + 0x7fffu + (bits >> 16 & 1u);
  store_narrowed(to, (x != x ? bits | 0x00400000u : rounded) >> 16, count);
}

// For numbers that are within 0 and 255 already.
[[gnu::always_inline]] inline void store_clamped(uint8_t* to, Vec x, int64_t count = kLanes) {
  store_narrowed(to, bits_of(x + detail::kRounder), count);
}

// NaN fails the comparison, and so becomes zero.
[[gnu::always_inline]] inline void store_as(uint8_t* to, Vec x, int64_t count = kLanes) {
  store_clamped(to, at_most(x > 0.0f ? x : Vec{}, splat(255.0f)), count);
}

}  // namespace mxgluon::cpu::MXGLUON_ISA
