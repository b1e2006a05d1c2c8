// The error function, the logarithm of the gamma function, and their relatives, on vectors.
//
// The tables are the coefficients, from the constant term upwards, of polynomials that interpolate the
// function named beside each at the Chebyshev points of its range.
#pragma once

#include "cpu/simd/elementary.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace detail {

// erfc(x) e^(x^2) (x + 2), in t = (x - 2) / (x + 2) from -0.63 to 0.51
inline constexpr double kErfc[] = {
    1.021582705242023,      -0.6871606844138104,     0.27947209255606353,    -0.03644223150691963,
    -0.021510661890315984,  0.006479185069733619,    0.0030906120897765165,  -0.0008372961027969711,
    -0.0006630740764262969, 3.437179573765353e-05,   0.00014447681171523132, 3.4148085149734376e-05,
    -2.173452727351308e-05, -1.613049477799455e-05,  -9.82367429627755e-07,  3.724752279083254e-06,
    1.7073105516401235e-06, -2.4928871387855604e-07, -3.093417654352758e-07};
// erfinv(y) / y, with w = -ln(1 - y^2): in w - 2.5 from -2.5 to 2.5, and in sqrt(w) - 4 from -1.77 to 2.05
inline constexpr double kErfinvCentre[] = {
    1.501409360450329,      0.24664027905463662,     -0.004177392875203149,   -0.001252726391773229,
    0.00021834938623976644, -4.9724196894547514e-06, -3.4639852676333717e-06, 4.6813134805534123e-07,
    2.3335967195708108e-08, -8.931925970244222e-09};
inline constexpr double kErfinvTail[] = {
    3.8397837948329787,     1.0094932022789027,      0.0012599531730027866,  -0.0008684157912525645,
    0.0003202307880261316,  -0.0001197196911412496,  5.7582968320164874e-05, -2.9988087459376335e-05,
    1.6186239530057875e-05, -1.0583655191749449e-05, 4.776600523693221e-06,  8.385547572179201e-08,
    -9.595250752283255e-07, 2.3257319050975962e-07,  3.689910390277222e-08,  -1.3929330344935438e-08};
// lgamma(2 + t) / t, in t from -0.5 to 0.5
inline constexpr double kLogGamma[] = {
    0.42278433509846713,     0.3224670334241132,     -0.06735230105319814,    0.02058080842778457,
    -0.0073855510286681535,  0.002890510330738737,   -0.0011927539120010226,  0.0005096695248853096,
    -0.00022315475074520367, 9.945750909889392e-05,  -4.4926351103833334e-05, 2.050726741605779e-05,
    -9.438458716242811e-06,  4.374374916915131e-06,  -2.0449201467015115e-06, 9.578663334114758e-07,
    -4.303558760359961e-07,  2.0304806751615227e-07, -1.3412819758517287e-07, 6.379047507619774e-08};

template <const auto& Table, class V>
[[gnu::always_inline]] inline V fitted(V x) {
  return series<0, sizeof(Table) / sizeof(double) - 1>(x, [](int k) { return Table[k]; });
}

// The Bernoulli numbers of even index, which the asymptotic series are made of.
inline constexpr double kBernoulli[] = {1,        1.0 / 6,       -1.0 / 30, 1.0 / 42,     -1.0 / 30,
                                        5.0 / 66, -691.0 / 2730, 7.0 / 6,   -3617.0 / 510};

// For x up to a half.
inline Wide small_erf(Wide x) {
  constexpr auto kOfErf = [](int k) {
    return 2 * std::numbers::inv_sqrtpi * alternating(k) * inverse_factorial(k) / (2 * k + 1);
  };
  return x * series<0, 11>(x * x, kOfErf);
}

// erfc(x) e^(x^2), for x from 0.46 to 6.1.
inline Wide scaled_erfc(Wide x) {
  const Wide inverse = 1.0 / (x + 2.0);
  return fitted<kErfc>((x - 2.0) * inverse) * inverse;
}

}  // namespace detail

inline Wide erf(Wide x) {
  const Wide size = at_most(abs(x), filled<Wide>(6));
  return copysign(size < 0.5 ? detail::small_erf(size) : 1.0 - detail::scaled_erfc(size) * exp(-size * size),
                  x);
}

template <class V>
inline V erfinv(V y) {
  const V size = abs(y), w = -log((1 - size) * (1 + size));
  V x = detail::fitted<detail::kErfinvCentre>(w - 2.5f);
  if (any(w > 5)) x = w > 5 ? detail::fitted<detail::kErfinvTail>(sqrt(w) - 4) : x;
  x *= size;
  if constexpr (kIsWide<V>) {  // One of Halley's steps triples the digits.
    const Wide bell = exp(-x * x);
    const Wide miss = x < 0.5 ? detail::small_erf(x) - size : (1 - size) - detail::scaled_erfc(x) * bell;
    x -= miss / (2 * std::numbers::inv_sqrtpi * bell + x * miss);
  }
  return copysign(size == 1 ? filled<V>(kInfinity) : x, y);
}

inline Wide lgamma(Wide x) {
  const Wide z = abs(x), one = filled<Wide>(1);
  // Below 8.5, the recurrence leads to within a half of 2, and `factor` gathers what it multiplies by.
  const Wide nearest = detail::nearest_whole(z), t = z - nearest;
  Wide factor = nearest == 0.0 ? z * (z + 1.0) : nearest == 1.0 ? z : one;
  for (int k = 2; k < 8; ++k) factor *= nearest > k ? t + k : one;
  const WideInt large = z > 8.5;
  const Wide logarithm = log(large ? z : factor);
  Wide result = t * detail::fitted<detail::kLogGamma>(t) + (nearest < 2.0 ? -logarithm : logarithm);
  if (any(large)) {
    constexpr double kHalfLogOfTwoPi = 0.9189385332046728;
    constexpr auto kOfStirling = [](int k) { return detail::kBernoulli[k] / (2 * k * (2 * k - 1)); };
    const Wide inverse = 1.0 / z, tail = inverse * detail::series<1, 8>(inverse * inverse, kOfStirling);
    result = large ? (z - 0.5) * (logarithm - 1.0) + (tail + (kHalfLogOfTwoPi - 0.5)) : result;
  }
  if (any(x < 0.0)) {
    const Wide reflected =
        -log(abs(sin(std::numbers::pi * (z - round(z)))) * z * std::numbers::inv_pi) - result;
    result = x < -0x1p-60 ? reflected : result;
  }
  return z == kInfinity ? z : result;
}

inline Wide digamma(Wide x) {
  const WideInt negative = x < 0.0;
  const Wide z = negative ? 1.0 - x : x;
  // The recurrence climbs to where the asymptotic series is exact. Its fractions share one division, except
  // the first, which may dwarf the others and their rounding.
  constexpr int kSteps = 10;
  const WideInt climbs = z < kSteps;
  Wide above = filled<Wide>(1), below = z + 1.0;
  for (int k = 2; k < kSteps; ++k) above = above * (z + k) + below, below *= z + k;
  const Wide top = climbs ? z + kSteps : z, inverse = 1.0 / top, square = inverse * inverse;
  const Wide tail =
      square * detail::series<1, 8>(square, [](int k) { return detail::kBernoulli[k] / (2 * k); });
  const Wide result = log(top) - 0.5 * inverse - tail - (climbs ? above / below + 1.0 / z : Wide{});
  if (!any(negative)) return result;
  const Wide fraction = x - round(x),
             reflected = result - std::numbers::pi / tan(std::numbers::pi * fraction);
  return negative ? (fraction == 0.0 ? filled<Wide>(kNaN) : reflected) : result;
}

// In float64, since both lose digits near their roots.
inline Vec lgamma(Vec x) {
  return in_doubles([](Wide x) { return lgamma(x); }, x);
}

inline Vec digamma(Vec x) {
  return in_doubles([](Wide x) { return digamma(x); }, x);
}

}  // namespace mxgluon::cpu::MXGLUON_ISA
