// The element types and their arithmetic, with the meanings of csrc/cpu/fused/scalars.h.
//
// Half-precision values are computed in float, and rounded where they are cast or stored. Kernels are
// compiled without contraction, so that a value is the same each time that it is recomputed; `multiply_add`
// asks for it.

using i8 = signed char;
using u8 = unsigned char;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

// Types that are only stored. Any nonzero byte is true.
enum class Half : unsigned short {};
enum class BFloat : unsigned short {};
enum class Bool : u8 {};

template <class A, class B>
constexpr bool is = false;
template <class A>
constexpr bool is<A, A> = true;
template <class T>
constexpr bool is_float = is<T, float> || is<T, double>;

template <class T>
__device__ auto widen(T x) {
  if constexpr (is<T, Half>) {
    return from_half((unsigned short)x);
  } else if constexpr (is<T, BFloat>) {
    return __uint_as_float(u32(x) << 16);
  } else if constexpr (is<T, Bool>) {
    return x != Bool{};
  } else {
    return x;
  }
}

template <class T>
using Wide = decltype(widen(T{}));

// Rounds so that an inexact result is odd, after which rounding again to fewer bits adds no error.
template <class T>
__device__ float round_to_odd(T x) {
  const float nearest = float(x);
  if constexpr (!is<T, float>) {
    if (nearest != double(x) && x == x) {
      return __uint_as_float((__float_as_uint(nearest) - (fabs(double(nearest)) > fabs(double(x)))) | 1u);
    }
  }
  return nearest;
}

template <class To, class From>
__device__ To convert(From x) {
  if constexpr (is<To, Bool>) {
    return Bool(x != 0);
  } else if constexpr (is<To, Half>) {
    return Half(to_half(round_to_odd(x)));
  } else if constexpr (is<To, BFloat>) {
    const u32 bits = __float_as_uint(round_to_odd(x));
    return BFloat(x != x ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
  } else if constexpr (is_float<From> && !is_float<To>) {
    constexpr i64 most = sizeof(To) == 8 ? 0x7fffffffffffffffll : 0x7fffffffll;
    constexpr From bound = -From(-most - 1);
    return To(x != x ? 0 : x >= bound ? most : x <= -bound ? -most - 1 : i64(x));
  } else {
    return To(x);
  }
}

// The value in a type whose overflow wraps.
template <class T>
__device__ auto wrapping(T x) {
  if constexpr (is_float<T>) {
    return x;
  } else if constexpr (sizeof(T) == 8) {
    return u64(x);
  } else {
    return u32(x);
  }
}

template <class T>
__device__ T multiply_add(T a, T b, T c) {
  if constexpr (is_float<T>) {
    return fma(a, b, c);
  } else {
    return T(wrapping(a) * wrapping(b) + wrapping(c));
  }
}

__device__ inline float infinity() { return __uint_as_float(0x7f800000u); }
__device__ inline float not_a_number() { return __uint_as_float(0x7fc00000u); }

template <class T>
__device__ T greatest() {
  if constexpr (is_float<T>) {
    return infinity();
  } else {
    return is<T, u8> || is<T, bool> ? T(255) : T(~0ull >> (65 - 8 * sizeof(T)));
  }
}

template <class T>
__device__ T least() {
  return is<T, u8> || is<T, bool> ? T(0) : T(-greatest<T>() - 1);
}

// The scalar primitives that the math library does not have under the same name.
namespace op {

// clang-format off
template <class T> __device__ T add(T a, T b) { return T(wrapping(a) + wrapping(b)); }
template <class T> __device__ T sub(T a, T b) { return T(wrapping(a) - wrapping(b)); }
template <class T> __device__ T mul(T a, T b) { return T(wrapping(a) * wrapping(b)); }
template <class T> __device__ T neg(T x) { return T(-wrapping(x)); }
template <class T> __device__ T maximum(T a, T b) { return b > a || b != b ? b : a; }
template <class T> __device__ T minimum(T a, T b) { return b < a || b != b ? b : a; }
template <class T> __device__ T relu(T x) { return x < T(0) ? T(0) : x; }
template <class T> __device__ T sign(T x) { return x != x ? x : x > T(0) ? T(1) : x == T(0) ? T(0) : T(-1); }
template <class T> __device__ T round(T x) { return rint(x); }
template <class T> __device__ bool eq(T a, T b) { return a == b; }
template <class T> __device__ bool ne(T a, T b) { return a != b; }
template <class T> __device__ bool lt(T a, T b) { return a < b; }
template <class T> __device__ bool le(T a, T b) { return a <= b; }
template <class T> __device__ T where(bool condition, T a, T b) { return condition ? a : b; }
template <class T> __device__ T bit_and(T a, T b) { return T(a & b); }
template <class T> __device__ T bit_or(T a, T b) { return T(a | b); }
template <class T> __device__ T bit_xor(T a, T b) { return T(a ^ b); }
template <class T> __device__ T invert(T x) { return T(~x); }
__device__ inline bool invert(bool x) { return !x; }
// clang-format on

template <class T>
__device__ T abs(T x) {
  if constexpr (is_float<T>) {
    return fabs(x);
  } else {
    return x > 0 ? x : neg(x);
  }
}

template <class T>
__device__ T div(T a, T b) {
  if constexpr (is_float<T>) {
    return a / b;
  } else {
    return b == 0 ? T(0) : !is<T, u8> && b == T(-1) ? neg(a) : T(a / b);
  }
}

template <class T>
__device__ T mod(T a, T b) {
  T rest;
  if constexpr (is_float<T>) {
    rest = fmod(a, b);
    if (rest == 0) return copysign(T(0), b);
  } else {
    if (b == 0 || (!is<T, u8> && b == T(-1))) return 0;
    rest = T(a % b);
  }
  return rest != 0 && (rest > 0) != (b > 0) ? T(rest + b) : rest;
}

template <class T>
__device__ T pow(T base, T exponent) {
  if constexpr (is_float<T>) {
    return ::pow(base, exponent);
  } else {
    if (i64(exponent) < 0) return base != 1 && base != T(-1) ? T(0) : exponent % 2 ? base : T(1);
    auto result = wrapping(T(1)), square = wrapping(base);
    for (auto bits = wrapping(exponent); bits; bits >>= 1, square *= square) {
      if (bits & 1) result *= square;
    }
    return T(result);
  }
}

template <class T>
__device__ T sigmoid(T x) {
  const T decayed = exp(-fabs(x));
  return (x < 0 ? decayed : T(1)) / (1 + decayed);
}

template <class T>
__device__ T digamma(T given) {
  constexpr double pi = 3.141592653589793;
  double x = given, total = 0;
  if (x == 0) return T(-1 / x);
  if (x < 0) {
    const double fraction = x - rint(x);
    if (fraction == 0) return not_a_number();
    total = -pi / tan(pi * fraction);
    x = 1 - x;
  }
  for (; x < 12; x += 1) total -= 1 / x;
  const double terms[] = {-691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12};
  double series = 0;
  for (double term : terms) series = (series + term) / (x * x);
  return T(total + log(x) - 0.5 / x - series);
}

}  // namespace op
