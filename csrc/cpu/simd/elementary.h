// Elementary functions on vectors of float64, and those of float32 that cpu/simd/vector.h lacks.
//
// Each reduces its argument to a short range and sums a Taylor series there, with as many terms as the type
// needs. They are within a few units in the last place, and follow C's on NaN, infinities and signed zeros.
// A lane's result never depends on its neighbours.
//
// They are our own because they are inlined into other loops, such as softmax's and the products' epilogues,
// and written once for every width. glibc's libmvec exists only on Linux, and SLEEF has no erfinv or digamma.
#pragma once

#include <math.h>

#include <numbers>

#include "cpu/simd/doubles.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace detail {

// The sum of coefficient(k) * x^(k - First), for k from `First` to `Last`.
template <int First, int Last, class V, class Coefficient>
[[gnu::always_inline]] inline V series(V x, Coefficient) {
  constexpr double kLowest = Coefficient{}(First);
  if constexpr (First == Last) {
    return filled<V>(kLowest);
  } else {
    return series<First + 1, Last>(x, Coefficient{}) * x + filled<V>(kLowest);
  }
}

constexpr double inverse_factorial(int n) {
  double product = 1;
  while (n > 1) product *= n--;
  return 1 / product;
}

constexpr double alternating(int k) { return k % 2 ? -1 : 1; }
inline constexpr auto kOfExp = [](int k) { return inverse_factorial(k); };
inline constexpr auto kOfSine = [](int k) { return alternating(k) * inverse_factorial(2 * k + 1); };
inline constexpr auto kOfCosine = [](int k) { return alternating(k) * inverse_factorial(2 * k); };
inline constexpr auto kOfArctangent = [](int k) { return alternating(k) / (2 * k + 1); };
inline constexpr auto kOfLog = [](int k) { return 2.0 / (2 * k + 1); };

// As `kLn2High` and `kLn2Low` are for float32.
inline constexpr double kWideLn2High = 0x1.62e42feep-1, kWideLn2Low = 0x1.a39ef35793c76p-33;

// `ordinary`, but for the lanes of `unusual`, which get `function` of their operands.
template <class V, class Function, class... Operands>
[[gnu::always_inline]] inline V patched(V ordinary, decltype(V{} < V{}) unusual, Function function,
                                        Operands... x) {
  if (!any(unusual)) [[likely]]
    return ordinary;
  for (int lane = 0; lane < kLanesOf<V>; ++lane) {
    if (unusual[lane]) ordinary[lane] = static_cast<ScalarOf<V>>(function(x[lane]...));
  }
  return ordinary;
}

// For whole numbers from -1022 to 1023.
inline Wide power_of_two(Wide whole) { return from_bits(bits_of(whole + (kWideRounder + 1023)) << 52); }

inline Wide nearest_whole(Wide x) { return (x + kWideRounder) - kWideRounder; }

// Scaling in two steps reaches both the subnormals and infinity.
inline Wide scaled(Wide x, Wide whole) {
  const Wide half = nearest_whole(whole * 0.5);
  return x * power_of_two(half) * power_of_two(whole - half);
}

// e^x = 2^whole * (1 + fraction)
struct WideExponential {
  Wide whole, fraction;
};

template <int Terms = 13>
inline WideExponential split_exponential(Wide x) {
  const Wide whole = nearest_whole(x * std::numbers::log2e);
  const Wide rest = (x - whole * kWideLn2High) - whole * kWideLn2Low;
  return {whole, rest * rest * series<2, Terms>(rest, kOfExp) + rest};
}

// x = 2^whole * (1 + fraction), with 1 + fraction between sqrt(1/2) and sqrt(2), for a positive, normal x.
template <class V>
struct SplitNumber {
  V whole, fraction;
};

inline SplitNumber<Wide> split_number(Wide x) {
  constexpr uint64_t kRootHalf = 0x3fe6a09e667f3bcdu, kOne = 0x3ff0000000000000u;
  const WideBits offset = bits_of(x) + (kOne - kRootHalf);
  return {from_bits(offset >> 52 | bits_of(filled<Wide>(0x1p52))) - (0x1p52 + 1023),
          from_bits((offset & (~uint64_t{0} >> 12)) + kRootHalf) - 1.0};
}

inline SplitNumber<Vec> split_number(Vec x) {
  constexpr uint32_t kRootHalf = 0x3f3504f3u;
  const VecBits offset = bits_of(x) - kRootHalf;
  return {to_float(VecInt(offset) >> 23), from_bits((offset & 0x007fffffu) + kRootHalf) - 1.0f};
}

// For x = 2^whole * (1 + f), `join(whole, f, loss)`, where ln(1 + f) = f - loss.
template <int Terms, class V, class Join>
[[gnu::always_inline]] inline V logarithm(V x, Join join) {
  const auto of_normal = [join](V x, V doublings) __attribute__((always_inline)) {
    const auto [whole, f] = split_number(x);
    // ln(1 + f) = 2 atanh(s), and 2s = f - sf keeps the leading term exact.
    const V s = f / (2 + f);
    return join(whole - doublings, f, s * (f - s * s * series<1, Terms>(s * s, kOfLog)));
  };
  const V least = filled<V>(kIsWide<V> ? 0x1p-1022 : 0x1p-126);
  if (!any(~((x >= least) & (x < kInfinity)))) [[likely]]
    return of_normal(x, V{});
  const V result = of_normal(x < least ? x * 0x1p60f : x, x < least ? filled<V>(60) : V{});
  return x > 0 ? (x < kInfinity ? result : x) : x == 0 ? filled<V>(-kInfinity) : filled<V>(kNaN);
}

template <class V>
inline constexpr int kLogTerms = kIsWide<V> ? 10 : 4;

}  // namespace detail

inline Wide exp(Wide x) {
  const WideInt vanishes = x < -746.0;  // Underflow is slow, so these lanes compute e^0 instead.
  const auto [whole, fraction] = detail::split_exponential(vanishes ? Wide{} : at_most(x, filled<Wide>(710)));
  return vanishes ? Wide{} : detail::scaled(1.0 + fraction, whole);
}

inline Wide expm1(Wide x) {
  const WideInt large = x > 700.0;
  const auto [whole, fraction] = detail::split_exponential(at_least(x, filled<Wide>(-700)));
  const Wide scale = detail::power_of_two(whole), result = copysign(scale * fraction + (scale - 1.0), x);
  return any(large) ? (large ? exp(x) : result) : result;
}

template <class V>
inline V log(V x) {
  return detail::logarithm<detail::kLogTerms<V>>(x, [](V whole, V f, V loss) {
    const V high = filled<V>(kIsWide<V> ? detail::kWideLn2High : detail::kLn2High);
    return whole * high +
           (f - (loss - whole * filled<V>(kIsWide<V> ? detail::kWideLn2Low : detail::kLn2Low)));
  });
}

// A power of the base gives a whole number, here and in `log10`.
template <class V>
inline V log2(V x) {
  return detail::logarithm<detail::kLogTerms<V>>(
      x, [](V whole, V f, V loss) { return (f - loss) * filled<V>(std::numbers::log2e) + whole; });
}

template <class V>
inline V log10(V x) {
  return detail::logarithm<detail::kLogTerms<V>>(x, [](V whole, V f, V loss) {
    // log10(2) in two parts, the first so short that its product with an exponent is exact.
    const V low = whole * filled<V>(4.605038981195214e-06);
    return whole * filled<V>(0x1.344p-2) + ((f - loss) * filled<V>(std::numbers::log10e) + low);
  });
}

template <class V>
inline V log1p(V x) {
  const V sum = 1 + x, lost_in_rounding = (x - (sum - 1)) / sum;
  return copysign(log(sum) + (lost_in_rounding == lost_in_rounding ? lost_in_rounding : V{}), x);
}

inline Wide tanh(Wide x) {
  const Wide grown = expm1(at_most(2.0 * abs(x), filled<Wide>(40)));
  return copysign(grown / (grown + 2.0), x);
}

inline Wide sigmoid(Wide x) {
  const Wide decayed = exp(-abs(x));
  return (x < 0.0 ? decayed : filled<Wide>(1)) / (1.0 + decayed);
}

namespace detail {

// The sine and cosine of what is left of an angle after a number of quarter turns.
template <class V>
struct Turned {
  V sine, cosine;
  decltype(bits_of(V{})) quarters;  // in the lowest bits
};

// The reduction is in float64, and exact enough up to a million.
inline constexpr float kLargestAngle = 1e6f;

template <class V>
[[gnu::always_inline]] inline Turned<V> turned(V x) {
  const V rounder = filled<V>(kIsWide<V> ? kWideRounder : kRounder);
  const V shifted = x * filled<V>(2 * std::numbers::inv_pi) + rounder, quarters = shifted - rounder;
  V angle;
  if constexpr (kIsWide<V>) {
    angle =
        ((x - quarters * 0x1.921fb544p0) - quarters * 0x1.0b4611a6p-34) - quarters * 0x1.3198a2e037073p-69;
  } else {
    angle = in_doubles([](Wide x, Wide n) { return (x - n * 0x1.921fb544p0) - n * 0x1.0b4611a626331p-34; }, x,
                       quarters);
  }
  constexpr int kTerms = kIsWide<V> ? 8 : 4;
  const V square = angle * angle;
  return {copysign(angle * square * series<1, kTerms>(square, kOfSine) + angle, angle),
          series<0, kTerms + 1>(square, kOfCosine), bits_of(shifted)};
}

// sin(x + Quarters * pi / 2)
template <int Quarters, class V>
[[gnu::always_inline]] inline V sine(V x) {
  const auto [odd, even, turns] = turned(x);
  const auto quadrant = turns + Quarters;
  const V result = (quadrant & 1) != 0 ? even : odd;
  return patched((quadrant & 2) != 0 ? -result : result, abs(x) > kLargestAngle,
                 [](double x) { return Quarters ? ::cos(x) : ::sin(x); }, x);
}

}  // namespace detail

template <class V>
inline V sin(V x) {
  return detail::sine<0>(x);
}

template <class V>
inline V cos(V x) {
  return detail::sine<1>(x);
}

template <class V>
inline V tan(V x) {
  const auto [sine, cosine, quarters] = detail::turned(x);
  const auto odd = (quarters & 1) != 0;
  return detail::patched((odd ? -cosine : sine) / (odd ? sine : cosine), abs(x) > detail::kLargestAngle,
                         [](double x) { return ::tan(x); }, x);
}

template <class V>
inline V atan2(V y, V x) {
  const V one = filled<V>(1);
  const auto steep = abs(y) > abs(x);
  V less = steep ? abs(x) : abs(y), more = steep ? abs(y) : abs(x);
  more = ((less == kInfinity) & (more == kInfinity)) ? one : more;
  less = less == kInfinity ? one : less;
  // Beyond a sixteenth of a turn, the angle is measured from the diagonal. Scaling keeps the sum in range.
  const V scale = more > 1 ? filled<V>(0.25) : filled<V>(0x1p30), low = less * scale, high = more * scale;
  const auto far = low > high * filled<V>(std::numbers::sqrt2 - 1);
  const V t = (far ? low - high : less) / (far ? low + high : more == 0 ? one : more);
  const V rest = t * t * t * detail::series<1, (kIsWide<V> ? 20 : 9)>(t * t, detail::kOfArctangent);
  // The angle is eighths * pi / 4, plus or minus the series. Pi / 4 is in two parts, the first a short one.
  const auto left = copysign(one, x) < 0;
  V eighths = far ? one : V{};
  eighths = steep ? 2 - eighths : eighths;
  eighths = left ? 4 - eighths : eighths;
  const V sign = steep != left ? -one : one;
  const V small = sign * rest + eighths * filled<V>(0x1.fb54442d1846ap-13);
  return copysign(eighths * filled<V>(0x1.92p-1) + (sign * t + small), y);
}

template <class V>
inline V atan(V x) {
  return atan2(x, filled<V>(1));
}

template <class V>
inline V asin(V x) {
  return atan2(x, sqrt((1 - x) * (1 + x)));
}

template <class V>
inline V acos(V x) {
  return atan2(sqrt((1 - x) * (1 + x)), x);
}

namespace detail {

// `ordinary`, or for large x half of e^x, which may be finite where e^x is not.
template <class V>
inline V or_half_exp(V ordinary, V x) {
  const auto large = x > (kIsWide<V> ? 700 : 80);
  if (!any(large)) return ordinary;
  const V root = exp(x * 0.5f);
  return large ? root * 0.5f * root : ordinary;
}

// From here on, x^2 + 1 rounds to x^2.
inline constexpr float kDwarfsOne = 0x1p28f;

}  // namespace detail

template <class V>
inline V sinh(V x) {
  const V grown = expm1(abs(x));
  return copysign(detail::or_half_exp((grown + grown / (grown + 1)) * 0.5f, abs(x)), x);
}

template <class V>
inline V cosh(V x) {
  const V grown = exp(abs(x));
  return detail::or_half_exp((grown + 1 / grown) * 0.5f, abs(x));
}

template <class V>
inline V asinh(V x) {
  const V size = abs(x);
  const auto large = size > detail::kDwarfsOne;
  const V logarithm = log1p(large ? size - 1 : size + size * size / (1 + sqrt(1 + size * size)));
  return copysign(large ? logarithm + filled<V>(std::numbers::ln2) : logarithm, x);
}

template <class V>
inline V acosh(V x) {
  const auto large = x > detail::kDwarfsOne;
  const V logarithm = log1p(large ? x - 1 : (x - 1) + sqrt((x - 1) * (x + 1)));
  return x < 1 ? filled<V>(kNaN) : large ? logarithm + filled<V>(std::numbers::ln2) : logarithm;
}

template <class V>
inline V atanh(V x) {
  return copysign(log1p(2 * abs(x) / (1 - abs(x))) * 0.5f, x);
}

namespace detail {

// x^y, from that of |x|.
template <class V>
inline V signed_power(V power, V x, V y) {
  const V one = filled<V>(1);
  power = ((y == 0) | (x == 1) | (x == -1)) ? one : power;
  const auto negative = copysign(one, x) < 0;
  if (!any(negative)) return power;
  const auto whole = round(y) == y;
  power = (negative & whole & (round(y * 0.5f) != y * 0.5f)) ? -power : power;
  return (x < 0) & (x > -kInfinity) & ~whole ? filled<V>(kNaN) : power;
}

// 2^x, to float32's precision.
inline Wide short_exp2(Wide x) {
  const Wide bounded = at_least(at_most(x, filled<Wide>(130)), filled<Wide>(-160));
  const Wide whole = nearest_whole(bounded);
  return series<0, 8>((bounded - whole) * std::numbers::ln2, kOfExp) * power_of_two(whole);
}

// Precise enough to be multiplied by an exponent of float32.
inline Wide short_log2(Wide x) {
  return logarithm<5>(x,
                      [](Wide whole, Wide f, Wide loss) { return (f - loss) * std::numbers::log2e + whole; });
}

}  // namespace detail

inline Wide exp2(Wide x) {
  const Wide bounded = at_least(at_most(x, filled<Wide>(1030)), filled<Wide>(-1100));
  const Wide whole = detail::nearest_whole(bounded);
  return detail::scaled(detail::series<0, 13>((bounded - whole) * std::numbers::ln2, detail::kOfExp), whole);
}

inline Vec exp2(Vec x) {
  const Vec bounded = at_least(at_most(x, splat(130)), splat(-160));
  const Vec shifted = bounded + detail::kRounder, rest = bounded - (shifted - detail::kRounder);
  const VecInt whole = VecInt(bits_of(shifted) - bits_of(splat(detail::kRounder))), half = whole >> 1;
  const Vec power = detail::series<0, 7>(rest * filled<Vec>(std::numbers::ln2), detail::kOfExp);
  return power * detail::power_of_two(half) * detail::power_of_two(whole - half);
}

inline Vec pow(Vec x, Vec y) {
  const auto power = [](Wide x, Wide y) { return detail::short_exp2(y * detail::short_log2(x)); };
  return detail::signed_power(in_doubles(power, abs(x), y), x, y);
}

// These need a product's rounding error, which only a fused multiply-add gives cheaply.
#if defined(__FMA__) || defined(__aarch64__)
inline constexpr bool kHasFma = true;
#else
inline constexpr bool kHasFma = false;
#endif

template <class V>
inline V fma(V a, V b, V c) {
#pragma omp simd
  for (int i = 0; i < kLanesOf<V>; ++i) {
    if constexpr (kIsWide<V>) {
      c[i] = __builtin_fma(a[i], b[i], c[i]);
    } else {
      c[i] = __builtin_fmaf(a[i], b[i], c[i]);
    }
  }
  return c;
}

// The logarithm is kept in two doubles, since the exponential multiplies its error by up to 700. A power that
// float64 can hold, such as 10^2, then comes out exactly.
inline Wide pow(Wide x, Wide y) {
  const auto library = [](double x, double y) { return ::pow(x, y); };
  if constexpr (!kHasFma) return detail::patched(x, ~WideInt{}, library, x, y);
  struct Pair {
    Wide high, low;
  };
  const auto sum = [](Wide larger, Wide smaller) {
    const Wide high = larger + smaller;
    return Pair{high, (larger - high) + smaller};
  };
  const auto product = [](Pair a, Pair b) {
    const Wide high = a.high * b.high;
    return Pair{high, fma(a.high, b.high, -high) + (a.high * b.low + a.low * b.high)};
  };
  const auto [whole, f] = detail::split_number(abs(x));
  const Pair below = sum(filled<Wide>(2), f);
  const Wide inverse = 1.0 / below.high, quotient = f * inverse;
  const Pair s{quotient, (fma(-quotient, below.high, f) - quotient * below.low) * inverse};
  const Pair square = product(s, s);
  Pair factor = sum(filled<Wide>(2.0 / 3), square.high * detail::series<2, 11>(square.high, detail::kOfLog));
  factor.low += 0x1.5555555555555p-55 + 0.4 * square.low;
  const Pair tail = product(product(square, s), factor);
  const Pair first = sum(whole * detail::kWideLn2High, 2.0 * s.high), second = sum(first.high, tail.high);
  const Wide lows = (first.low + second.low) + (2.0 * s.low + tail.low) + whole * detail::kWideLn2Low;
  const Pair exponent = product(sum(second.high, lows), {y, Wide{}});

  const Wide doublings = detail::nearest_whole(exponent.high * std::numbers::log2e);
  const Pair rest =
      sum(exponent.high - doublings * detail::kWideLn2High, exponent.low - doublings * detail::kWideLn2Low);
  const Pair head = sum(filled<Wide>(1), rest.high);
  const Wide curve = rest.high * rest.high * detail::series<2, 14>(rest.high, detail::kOfExp);
  const Wide power =
      (head.high + (curve + (head.low + rest.low * head.high))) * detail::power_of_two(doublings);
  const WideInt zero = (x == 0.0) & (y > 0.0);
  const WideInt usual = (abs(x) >= 0x1p-1022) & (abs(x) < kInfinity) & (abs(exponent.high) < 700.0);
  return detail::patched(detail::signed_power(zero ? Wide{} : power, x, y), ~(usual | zero), library, x, y);
}

// Exact, and with the sign of the divisor.
template <class V>
inline V mod(V a, V b) {
  V rest = a;
  auto unusual = ~decltype(a < b){};
  if constexpr (kHasFma) {
    // The rounded quotient is at most one too large.
    const V quotient = floor(abs(a) / abs(b)), left = fma(-quotient, abs(b), abs(a));
    rest = copysign(left < 0 ? left + abs(b) : left, a);
    unusual = ~((quotient < filled<V>(kIsWide<V> ? 0x1p52 : 0x1p23)) & (abs(b) < kInfinity));
  }
  rest = detail::patched(rest, unusual, [](double a, double b) { return ::fmod(a, b); }, a, b);
  return rest == 0 ? copysign(V{}, b) : (rest > 0) != (b > 0) ? rest + b : rest;
}

}  // namespace mxgluon::cpu::MXGLUON_ISA
