// The activations that convolution and matrix products apply to their results.
#pragma once

#include "cpu/product/loops.h"
#include "cpu/simd/vector.h"

namespace mxgluon::cpu::MXGLUON_ISA {

// The smooth ones pass through.
inline Vec clamp(Vec x, Activation activation) {
  if (!is_clamp(activation)) return x;
  return has_ceiling(activation) ? at_most(relu(x), splat(kCeiling)) : relu(x);
}

// What the formulas of `kSmoothActivations` call.
struct VectorFunctions {
  static float number(double x) { return static_cast<float>(x); }
  static Vec clip(Vec x, float high) { return at_most(relu(x), splat(high)); }
  static Vec erf(Vec x) { return MXGLUON_ISA::erf(x); }
  // Half the work of vector.h's. It gives zero for a subnormal result, where the power of two is infinite.
  static Vec sigmoid(Vec x) {
    const auto [exponent, fraction] =
        detail::split_exponential(at_most(at_least(-x, splat(-87.0f)), splat(89.0f)));
    return 1.0f / (detail::power_of_two(exponent) * (1.0f + fraction) + 1.0f);
  }
  static Vec tanh(Vec x) { return MXGLUON_ISA::tanh(x); }
};
struct DoubleFunctions {
  static double number(double x) { return x; }
  static double clip(double x, double high) { return x < 0 ? 0 : x > high ? high : x; }
  static double erf(double x) { return __builtin_erf(x); }
  static double sigmoid(double x) { return 1 / (1 + __builtin_exp(-x)); }
  static double tanh(double x) { return __builtin_tanh(x); }
};

template <class T>
inline void activate(T* data, int64_t count, Activation activation) {
  const auto apply = [&](auto formula) {
    if constexpr (std::is_same_v<T, float>) {
      const VectorFunctions f;
      int64_t i = 0;
      for (; i + kLanes <= count; i += kLanes) store(data + i, formula(load(data + i), f));
      if (i < count) store_first(data + i, formula(load_first(data + i, count - i), f), count - i);
    } else {
      for (int64_t i = 0; i < count; ++i)
        data[i] = static_cast<T>(formula(static_cast<double>(data[i]), DoubleFunctions{}));
    }
  };
  if (is_clamp(activation)) {
    return apply(
        [high = has_ceiling(activation) ? kCeiling : kInfinity](auto x, auto f) { return f.clip(x, high); });
  }
  int place = static_cast<int>(Activation::relu6);
  const auto apply_if_chosen = [&](auto row) {
    if (++place == static_cast<int>(activation)) apply(row.second);
  };
  std::apply([&](auto... rows) { (apply_if_chosen(rows), ...); }, kSmoothActivations);
}

}  // namespace mxgluon::cpu::MXGLUON_ISA
