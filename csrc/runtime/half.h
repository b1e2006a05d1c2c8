// Conversions of the 16-bit float types. They round to nearest, ties to even, and keep NaN and infinity.
//
// They have no branches, so that loops over them vectorize, and are `static` so that
// each instruction set has its own copy.
#pragma once

#include <bit>
#include <cstdint>

namespace mxgluon {

// Compilers turn `?:` between results of float arithmetic into a branch, which does not vectorize.
static inline uint32_t choose_bits(bool first, uint32_t a, uint32_t b) {
  return b ^ ((a ^ b) & (0u - first));
}

static inline float half_to_float(uint16_t half) {
  const uint32_t magnitude = half & 0x7fffu;
  const uint32_t rebias = magnitude >= 0x7c00u ? 255u - 31u : 127u - 15u;
  const uint32_t normal = (magnitude << 13) + (rebias << 23);
  const auto subnormal =
      std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24f);
  return std::bit_cast<float>(choose_bits(magnitude < 0x0400u, subnormal, normal) | (half & 0x8000u) << 16);
}

static inline uint16_t float_to_half(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffffu;
  // Floats near one half are spaced like float16's subnormals, so the addition does the rounding.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) - 0x3f000000u;
  const uint32_t normal = (magnitude - ((127u - 15u) << 23) + 0xfffu + (magnitude >> 13 & 1u)) >> 13;
  const uint32_t finite = choose_bits(magnitude < 0x38800000u, subnormal, normal);
  const uint32_t beyond = magnitude > 0x7f800000u ? 0x7e00u : 0x7c00u;
  return static_cast<uint16_t>(choose_bits(magnitude < 0x47800000u, finite, beyond) | (bits >> 16 & 0x8000u));
}

static inline float bfloat16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

static inline uint16_t float_to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffffu) > 0x7f800000u;
  return static_cast<uint16_t>((is_nan ? bits | 0x00400000u : bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}

}  // namespace mxgluon
