// Vectors of float32 at the width of the instruction set being compiled, and elementary functions on them.
//
// The compiler's vector extensions supply the arithmetic, `v[i]`, comparisons (which give a `VecInt` of 0 or
// -1) and `mask ? a : b`. The functions are within a few units in the last place, and follow C's on NaN,
// infinities, signed zeros and subnormals. Only files in `cpu/simd` include this; see `cpu/isa.h`.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace mxgluon::cpu::MXGLUON_ISA {

#if defined(__AVX512F__)
inline constexpr int kLanes = 16;
#elif defined(__AVX2__)
inline constexpr int kLanes = 8;
#else
inline constexpr int kLanes = 4;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kVectorRegisters = 32;
#else
inline constexpr int kVectorRegisters = 16;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using VecInt = int32_t __attribute__((vector_size(4 * kLanes)));
using VecBits = uint32_t __attribute__((vector_size(4 * kLanes)));

inline constexpr float kInfinity = __builtin_inff();
inline constexpr float kNaN = __builtin_nanf("");
inline constexpr uint32_t kSignBit = 0x80000000u;

// Subtracting zero, unlike adding it, keeps a negative zero and so compiles to a bare broadcast.
inline Vec splat(float value) { return value - Vec{}; }

inline VecBits bits_of(Vec x) { return reinterpret_cast<VecBits>(x); }
inline Vec from_bits(VecBits bits) { return reinterpret_cast<Vec>(bits); }
inline Vec to_float(VecInt x) { return __builtin_convertvector(x, Vec); }

// 0, 1, 2, ...
inline VecInt lane_numbers() {
  return []<int... I>(std::integer_sequence<int, I...>) {
    return VecInt{I...};
  }(std::make_integer_sequence<int, kLanes>{});
}

// No alignment is needed.
// A typedef, since Clang ignores a lowered alignment after `using`.
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4)));
inline Vec load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
inline void store(float* to, Vec x) { *reinterpret_cast<UnalignedVec*>(to) = x; }

// These touch only the first `count` elements, with `count` in [0, kLanes].
inline Vec load_first(const float* from, int64_t count, float rest = 0) {
#if defined(__AVX512F__)
  return __builtin_ia32_loadups512_mask(from, splat(rest), static_cast<uint16_t>((1u << count) - 1));
#elif defined(__AVX2__)
  const VecInt wanted = lane_numbers() < static_cast<int32_t>(count);
  return wanted ? __builtin_ia32_maskloadps256(reinterpret_cast<const Vec*>(from), wanted) : splat(rest);
#else
  return Vec{count > 0 ? from[0] : rest, count > 1 ? from[1] : rest, count > 2 ? from[2] : rest,
             count > 3 ? from[3] : rest};
#endif
}

inline void store_first(float* to, Vec x, int64_t count) {
#if defined(__AVX512F__)
  __builtin_ia32_storeups512_mask(to, x, static_cast<uint16_t>((1u << count) - 1));
#else
  // AVX2's masked store is slower than this on AMD processors.
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) to[lane] = x[lane];
  }
#endif
}

inline Vec abs(Vec x) { return from_bits(bits_of(x) & ~kSignBit); }
inline Vec copysign(Vec x, Vec sign) { return from_bits(bits_of(abs(x)) | (bits_of(sign) & kSignBit)); }

// One instruction each: NaN in `x` is kept, and NaN in `bound` is ignored.
inline Vec at_least(Vec x, Vec bound) { return bound > x ? bound : x; }
inline Vec at_most(Vec x, Vec bound) { return bound < x ? bound : x; }

// NaN in either operand gives NaN.
inline Vec maximum(Vec a, Vec b) { return b != b ? b : at_least(a, b); }
inline Vec minimum(Vec a, Vec b) { return b != b ? b : at_most(a, b); }
inline Vec relu(Vec x) { return at_least(x, Vec{}); }

// Combines the lanes as a balanced tree.
template <int Distance = kLanes / 2, class Combine>
inline float fold_lanes(Vec x, Combine combine) {
  if constexpr (Distance == 0) {
    return x[0];
  } else {
    const Vec partner = [x]<int... I>(std::integer_sequence<int, I...>) {
      return __builtin_shufflevector(x, x, (I ^ Distance)...);
    }(std::make_integer_sequence<int, kLanes>{});
    return fold_lanes<Distance / 2>(combine(x, partner), combine);
  }
}

inline float sum_lanes(Vec x) {
  return fold_lanes(x, [](Vec a, Vec b) { return a + b; });
}

inline float max_lanes(Vec x) {
  return fold_lanes(x, [](Vec a, Vec b) { return maximum(a, b); });
}

inline bool any(VecInt mask) {
#if defined(__AVX512F__)
  return __builtin_ia32_cvtd2mask512(mask) != 0;
#elif defined(__AVX2__)
  return __builtin_ia32_movmskps256(reinterpret_cast<Vec>(mask)) != 0;
#else
  return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
#endif
}

inline Vec sqrt(Vec x) {
#if defined(__AVX512F__)
  // Without errno to set, the compiler makes this loop one instruction.
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#elif defined(__AVX2__)
  return __builtin_ia32_sqrtps256(x);
#elif defined(__SSE2__)
  return __builtin_ia32_sqrtps(x);
#elif defined(__aarch64__)
  return vsqrtq_f32(x);
#else
  return Vec{__builtin_sqrtf(x[0]), __builtin_sqrtf(x[1]), __builtin_sqrtf(x[2]), __builtin_sqrtf(x[3])};
#endif
}

// Coefficients run from the constant term upwards.
template <class... Higher>
inline Vec polynomial(Vec x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(lowest);
  } else {
    return polynomial(x, higher...) * x + lowest;
  }
}

namespace detail {

// Adding this rounds a small float to a whole number, which then stands in the sum's low bits.
inline constexpr float kRounder = 0x1.8p23f;
// ln 2 in two parts, the first so short that its product with an exponent is exact.
inline constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;

inline Vec power_of_two(VecInt exponent) {
  return from_bits(reinterpret_cast<VecBits>(exponent + 127) << 23);
}

// e^x = 2^exponent * (1 + fraction)
struct Exponential {
  VecInt exponent;
  Vec fraction;
};

inline Exponential split_exponential(Vec x) {
  const Vec rounded = x * 1.44269504f + kRounder;
  const Vec whole = rounded - kRounder;
  const Vec rest = (x - whole * kLn2High) - whole * kLn2Low;
  const Vec tail =
      polynomial(rest, 0.499999982f, 0.166665435f, 0.0416672004f, 0.00836653815f, 0.00138825181f);
  return {reinterpret_cast<VecInt>(bits_of(rounded) - bits_of(splat(kRounder))), rest * rest * tail + rest};
}

// For |x| up to 80.
inline Vec bounded_expm1(Vec x) {
  const auto [exponent, fraction] = split_exponential(x);
  const Vec scale = power_of_two(exponent);
  return scale * fraction + (scale - 1.0f);
}

}  // namespace detail

inline Vec exp(Vec x) {
  // Lanes that vanish compute e^0 instead: underflow is slow on many processors, and masked softmax is full
  // of it.
  const VecInt vanishes = x < -104.0f;
  const auto [exponent, fraction] = detail::split_exponential(vanishes ? Vec{} : at_most(x, splat(89.0f)));
  // Scaling in two steps reaches both the subnormals and infinity.
  const VecInt half = exponent >> 1;
  const Vec scale = detail::power_of_two(half);
  return vanishes ? Vec{} : (scale * fraction + scale) * detail::power_of_two(exponent - half);
}

inline Vec expm1(Vec x) {
  const VecInt large = x > 80.0f;
  const Vec result = copysign(detail::bounded_expm1(at_least(x, splat(-80.0f))), x);
  return any(large) ? (large ? exp(x) : result) : result;
}

inline Vec tanh(Vec x) {
  const Vec grown = detail::bounded_expm1(at_most(2.0f * abs(x), splat(20.0f)));
  return copysign(grown / (grown + 2.0f), x);
}

inline Vec sigmoid(Vec x) {
  const Vec decayed = exp(-abs(x));
  return (x < 0.0f ? decayed : splat(1.0f)) / (1.0f + decayed);
}

// erf = 2h / (1 + h^2), where h = above / below is a minimax rational function. Near one that is insensitive
// to the rounding of h, which matters because GELU's tail is 1 + erf.
inline Vec erf(Vec x) {
  const Vec size = at_most(abs(x), splat(4.0f)), square = size * size;
  const Vec above = size * polynomial(square, 0.564189613f, 0.174176335f, 0.0182446279f, 0.0016028781f);
  const Vec below = polynomial(square, 1.0f, 0.323744893f, 0.0528594442f, 0.00741690956f, 0.000126148298f);
  const Vec twice = (above + above) * below, gap = below - above;
  return copysign(twice / (twice + gap * gap), x);
}

// Transposes the square of `kLanes` rows, by interleaving its halves once for each bit of a lane's number.
inline void transpose(Vec (&rows)[kLanes]) {
  [&rows]<int... I>(std::integer_sequence<int, I...>) {
    constexpr int kHalf = kLanes / 2;
#pragma GCC unroll 4
    for (int bit = 1; bit < kLanes; bit *= 2) {
      const Vec before[kLanes] = {rows[I]...};
#pragma GCC unroll 8
      for (int row = 0; row < kHalf; ++row) {
        const Vec a = before[row], b = before[row + kHalf];
        rows[2 * row] = __builtin_shufflevector(a, b, (I / 2 + I % 2 * kLanes)...);
        rows[2 * row + 1] = __builtin_shufflevector(a, b, (kHalf + I / 2 + I % 2 * kLanes)...);
      }
    }
  }(std::make_integer_sequence<int, kLanes>{});
}

}  // namespace mxgluon::cpu::MXGLUON_ISA
