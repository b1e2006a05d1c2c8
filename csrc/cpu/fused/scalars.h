// What each dtype is in C++, and the arithmetic on single elements that C++ lacks or leaves undefined.
#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "runtime/dtype.h"
#include "runtime/half.h"

namespace mxgluon::cpu {

// Distinct types for the dtypes that are only stored. Any nonzero byte is true.
enum class Half : uint16_t {};
enum class BFloat : uint16_t {};
enum class Bool : uint8_t {};

// Calls `visitor.operator()<T>()` with the element type of `dtype`.
template <class Visitor>
constexpr auto visit_dtype(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::f32:
      return visitor.template operator()<float>();
    case DType::f64:
      return visitor.template operator()<double>();
    case DType::f16:
      return visitor.template operator()<Half>();
    case DType::bf16:
      return visitor.template operator()<BFloat>();
    case DType::i8:
      return visitor.template operator()<int8_t>();
    case DType::u8:
      return visitor.template operator()<uint8_t>();
    case DType::i32:
      return visitor.template operator()<int32_t>();
    case DType::i64:
      return visitor.template operator()<int64_t>();
    default:
      return visitor.template operator()<Bool>();
  }
}

// The element as a number that C++ can compute with.
template <class T>
auto widen(T x) {
  if constexpr (std::same_as<T, Half>) {
    return half_to_float(static_cast<uint16_t>(x));
  } else if constexpr (std::same_as<T, BFloat>) {
    return bfloat16_to_float(static_cast<uint16_t>(x));
  } else if constexpr (std::same_as<T, Bool>) {
    return static_cast<uint8_t>(x != Bool{});
  } else {
    return x;
  }
}

// The type in which long sums of `T` are kept.
template <class T>
using Total = std::conditional_t<std::floating_point<decltype(widen(T{}))>, double, int64_t>;

// Rounds so that an inexact result is odd, after which rounding again to fewer bits adds no error.
inline float round_to_odd(double x) {
  const auto nearest = static_cast<float>(x);
  if (nearest == x || x != x) return nearest;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(x))) | 1u);
}

// Floats truncate and saturate on the way to integers, and NaN gives 0. Narrowing an integer wraps, and a
// float reaches 8 bits by way of int32.
template <class To, class From>
To convert(From value) {
  const auto x = widen(value);
  using Number = std::remove_const_t<decltype(x)>;
  if constexpr (std::same_as<To, Bool>) {
    return static_cast<Bool>(x != 0);
  } else if constexpr (std::same_as<To, Half> || std::same_as<To, BFloat>) {
    const float single =
        std::same_as<Number, float> ? static_cast<float>(x) : round_to_odd(static_cast<double>(x));
    return static_cast<To>(std::same_as<To, Half> ? float_to_half(single) : float_to_bfloat16(single));
  } else if constexpr (std::integral<To> && std::floating_point<Number>) {
    using Whole = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
    using Limits = std::numeric_limits<Whole>;
    constexpr auto bound = -static_cast<Number>(Limits::min());
    return static_cast<To>(x != x        ? 0
                           : x >= bound  ? Limits::max()
                           : x <= -bound ? Limits::min()
                                         : static_cast<Whole>(x));
  } else {
    return static_cast<To>(x);
  }
}

// The value in a type whose overflow wraps.
template <class T>
constexpr auto wrapping(T x) {
  if constexpr (std::integral<T>) {
    return static_cast<std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>(x);
  } else {
    return x;
  }
}

template <class T>
T negate(T x) {
  return static_cast<T>(-wrapping(x));
}

template <std::integral T>
T divide(T a, T b) {
  if (b == 0) return 0;
  return std::is_signed_v<T> && b == T(-1) ? negate(a) : static_cast<T>(a / b);
}

// Has the sign of the divisor.
template <class T>
T modulo(T a, T b) {
  T rest;
  if constexpr (std::integral<T>) {
    if (b == 0 || (std::is_signed_v<T> && b == T(-1))) return 0;
    rest = static_cast<T>(a % b);
  } else {
    rest = std::fmod(a, b);
    if (rest == 0) return std::copysign(T{0}, b);
  }
  return rest != 0 && (rest > 0) != (b > 0) ? static_cast<T>(rest + b) : rest;
}

template <std::integral T>
T power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0) return base != 1 && base != -1 ? T{0} : exponent % 2 ? base : T{1};
  }
  auto result = wrapping(T{1}), square = wrapping(base);
  for (auto bits = wrapping(exponent); bits; bits >>= 1, square *= square) {
    if (bits & 1) result *= square;
  }
  return static_cast<T>(result);
}

// `std::lgamma` writes a global, so threads cannot share it.
inline double log_gamma(double x) {
  int sign;
  return ::lgamma_r(x, &sign);
}

inline double digamma(double x) {
  using std::numbers::pi;
  if (x == 0) return -1 / x;
  if (x < 0) {
    const double fraction = x - std::round(x);
    return fraction == 0 ? std::numeric_limits<double>::quiet_NaN()
                         : digamma(1 - x) - pi / std::tan(pi * fraction);
  }
  // The recurrence climbs to where the asymptotic series, in Bernoulli numbers, is exact to rounding.
  double climbed = 0;
  for (; x < 12; x += 1) climbed += 1 / x;
  double series = 0;
  for (double term : {-691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12}) {
    series = (series + term) / (x * x);
  }
  return std::log(x) - 0.5 / x - series - climbed;
}

inline double erfinv(double y) {
  const double size = std::abs(y);
  if (!(size < 1)) return size == 1 ? y * INFINITY : std::numeric_limits<double>::quiet_NaN();
  // Winitzki's closed form gives two or three digits, and each of Halley's steps triples them.
  constexpr double kShape = 0.147;
  const double logarithm = std::log1p(-size) + std::log1p(size);
  const double middle = 2 / (std::numbers::pi * kShape) + logarithm / 2;
  double x = size < 1e-3 ? size : std::sqrt(std::sqrt(middle * middle - logarithm / kShape) - middle);
  for (int step = 0; step < 3; ++step) {
    const double miss = size < 0.5 ? std::erf(x) - size : (1 - size) - std::erfc(x);
    x -= miss / (2 * std::numbers::inv_sqrtpi * std::exp(-x * x) + x * miss);
  }
  return std::copysign(x, y);
}

}  // namespace mxgluon::cpu
