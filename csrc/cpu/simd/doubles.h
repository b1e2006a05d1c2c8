// Vectors of float64, of the same bytes as `Vec`, with the basic functions that cpu/simd/vector.h has for
// that. Code for both kinds takes the vector's type as a template parameter `V`.
#pragma once

#include <type_traits>

#include "cpu/simd/vector.h"

namespace mxgluon::cpu::MXGLUON_ISA {

using Wide = double __attribute__((vector_size(sizeof(Vec))));
using WideInt = decltype(Wide{} < Wide{});  // Compilers differ on whether that is `long` or `long long`.
using WideBits = uint64_t __attribute__((vector_size(sizeof(Vec))));

template <class V>
inline constexpr bool kIsWide = std::is_same_v<V, Wide>;
template <class V>
using ScalarOf = std::conditional_t<kIsWide<V>, double, float>;
template <class T>
using FloatsOf = std::conditional_t<std::is_same_v<T, double>, Wide, Vec>;
template <class V>
inline constexpr int kLanesOf = sizeof(V) / sizeof(V{}[0]);

template <class V>
inline V filled(double value) {
  return static_cast<ScalarOf<V>>(value) - V{};
}

inline WideBits bits_of(Wide x) { return reinterpret_cast<WideBits>(x); }
inline Wide from_bits(WideBits bits) { return reinterpret_cast<Wide>(bits); }

// Adding this rounds a number below 2^51 to a whole one, which then stands in the sum's low bits.
inline constexpr double kWideRounder = 0x1.8p52;

typedef double UnalignedWide __attribute__((vector_size(sizeof(Vec)), aligned(8)));
inline Wide load(const double* from) { return *reinterpret_cast<const UnalignedWide*>(from); }
inline void store(double* to, Wide x) { *reinterpret_cast<UnalignedWide*>(to) = x; }

inline Wide load_first(const double* from, int64_t count, double rest = 0) {
#if defined(__AVX512F__)
  return __builtin_ia32_loadupd512_mask(from, filled<Wide>(rest), static_cast<uint8_t>((1u << count) - 1));
#else
  return [=]<int... I>(std::integer_sequence<int, I...>) {
    return Wide{(I < count ? from[I] : rest)...};
  }(std::make_integer_sequence<int, kLanesOf<Wide>>{});
#endif
}

inline void store_first(double* to, Wide x, int64_t count) {
#if defined(__AVX512F__)
  __builtin_ia32_storeupd512_mask(to, x, static_cast<uint8_t>((1u << count) - 1));
#else
  for (int lane = 0; lane < kLanesOf<Wide>; ++lane) {
    if (lane < count) to[lane] = x[lane];
  }
#endif
}

inline Wide abs(Wide x) { return from_bits(bits_of(x) << 1 >> 1); }
inline Wide copysign(Wide x, Wide sign) { return from_bits(bits_of(abs(x)) | bits_of(sign) >> 63 << 63); }
inline Wide at_least(Wide x, Wide bound) { return bound > x ? bound : x; }
inline Wide at_most(Wide x, Wide bound) { return bound < x ? bound : x; }
inline Wide maximum(Wide a, Wide b) { return b != b ? b : at_least(a, b); }
inline Wide minimum(Wide a, Wide b) { return b != b ? b : at_most(a, b); }
inline bool any(WideInt mask) { return any(reinterpret_cast<VecInt>(mask)); }

// `fold_lanes`, for vectors of any kind.
template <class V, int Distance = kLanesOf<V> / 2, class Combine>
inline auto fold_all(V x, Combine combine) {
  if constexpr (Distance == 0) {
    return x[0];
  } else {
    const V partner = [x]<int... I>(std::integer_sequence<int, I...>) {
      return __builtin_shufflevector(x, x, (I ^ Distance)...);
    }(std::make_integer_sequence<int, kLanesOf<V>>{});
    return fold_all<V, Distance / 2>(combine(x, partner), combine);
  }
}

inline double sum_lanes(Wide x) {
  return fold_all(x, [](Wide a, Wide b) { return a + b; });
}

inline double max_lanes(Wide x) {
  return fold_all(x, [](Wide a, Wide b) { return maximum(a, b); });
}

// Folds each of as many vectors as they have lanes, at two shuffles a vector. Lane i of the result is from
// x[i].
template <class V, int Count = kLanesOf<V>, class Combine>
[[gnu::always_inline]] inline V fold_each(const V* x, Combine combine) {
  if constexpr (Count == 1) {
    return x[0];
  } else {
    const V a = fold_each<V, Count / 2>(x, combine), b = fold_each<V, Count / 2>(x + Count / 2, combine);
    return [=]<int... I>(std::integer_sequence<int, I...>) {
      return combine(__builtin_shufflevector(a, b, 2 * I...), __builtin_shufflevector(a, b, (2 * I + 1)...));
    }(std::make_integer_sequence<int, kLanesOf<V>>{});
  }
}

inline Wide sqrt(Wide x) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return __builtin_ia32_sqrtpd256(x);
#else
  for (int lane = 0; lane < kLanesOf<Wide>; ++lane) x[lane] = __builtin_sqrt(x[lane]);
  return x;
#endif
}

// The lower (0) or upper (1) half of the lanes.
template <int Half>
inline Wide widened(Vec x) {
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(__clang__)
  return __builtin_ia32_cvtps2pd256(__builtin_ia32_vextractf128_ps256(x, Half));
#else
  using Both = double __attribute__((vector_size(2 * sizeof(Vec))));
  const Both both = __builtin_convertvector(x, Both);
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return __builtin_shufflevector(both, both, (Half * kLanes / 2 + I)...);
  }(std::make_integer_sequence<int, kLanes / 2>{});
#endif
}

inline Vec narrowed(Wide lower, Wide upper) {
  using Few = float __attribute__((vector_size(sizeof(Vec) / 2)));
  const Few low = __builtin_convertvector(lower, Few), high = __builtin_convertvector(upper, Few);
  return [=]<int... I>(std::integer_sequence<int, I...>) {
    return __builtin_shufflevector(low, high, I...);
  }(std::make_integer_sequence<int, kLanes>{});
}

template <class Function, class... Vecs>
[[gnu::always_inline]] inline Vec in_doubles(Function function, Vecs... x) {
  return narrowed(function(widened<0>(x)...), function(widened<1>(x)...));
}

// In the order of x86's codes.
enum class Rounding { to_even, down, up, to_zero };

template <Rounding Way, class V>
inline V rounded(V x) {
  [[maybe_unused]] constexpr int kQuietly = static_cast<int>(Way) | 8, kAsSet = 4;
#if defined(__AVX512F__)
  if constexpr (kIsWide<V>) return __builtin_ia32_rndscalepd_mask(x, kQuietly, x, -1, kAsSet);
  if constexpr (!kIsWide<V>) return __builtin_ia32_rndscaleps_mask(x, kQuietly, x, -1, kAsSet);
#elif defined(__AVX2__)
  if constexpr (kIsWide<V>) return __builtin_ia32_roundpd256(x, kQuietly);
  if constexpr (!kIsWide<V>) return __builtin_ia32_roundps256(x, kQuietly);
#else
  const V large = filled<V>(kIsWide<V> ? 0x1p52 : 0x1p23);  // From here on, every number is whole.
  V whole = abs(x) < large ? copysign((abs(x) + large) - large, x) : x;
  if constexpr (Way == Rounding::down) whole = whole > x ? whole - 1 : whole;
  if constexpr (Way == Rounding::up) whole = whole < x ? whole + 1 : whole;
  if constexpr (Way == Rounding::to_zero) whole = abs(whole) > abs(x) ? abs(whole) - 1 : whole;
  return copysign(whole, x);
#endif
}

template <class V>
inline V round(V x) {
  return rounded<Rounding::to_even>(x);
}

template <class V>
inline V floor(V x) {
  return rounded<Rounding::down>(x);
}

}  // namespace mxgluon::cpu::MXGLUON_ISA
