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

template <class T>
inline void activate(T* data, int64_t count, Activation activation) {
  // Each is given for vectors of float32, and for one number of any other type.
  const auto apply = [&](auto of_vector, auto of_number) {
    if constexpr (std::is_same_v<T, float>) {
      int64_t i = 0;
      for (; i + kLanes <= count; i += kLanes) store(data + i, of_vector(load(data + i)));
      if (i < count) store_first(data + i, of_vector(load_first(data + i, count - i)), count - i);
    } else {
      for (int64_t i = 0; i < count; ++i) data[i] = static_cast<T>(of_number(static_cast<double>(data[i])));
    }
  };
  switch (activation) {
    case Activation::none:
      return;
    case Activation::relu:
    case Activation::relu6:
      return apply([=](Vec x) { return clamp(x, activation); },
                   [=](double x) {
                     return x < 0 ? 0 : has_ceiling(activation) && x > kCeiling ? kCeiling : x;
                   });
    case Activation::gelu:
      return apply([](Vec x) { return 0.5f * x * (1.0f + erf(x * 0.707106781f)); },
                   [](double x) { return 0.5 * x * __builtin_erfc(x * -0.70710678118654752); });
    case Activation::tanh:
      return apply([](Vec x) { return tanh(x); }, [](double x) { return __builtin_tanh(x); });
    case Activation::sigmoid:
      return apply([](Vec x) { return sigmoid(x); }, [](double x) { return 1 / (1 + __builtin_exp(-x)); });
    case Activation::silu:
      return apply([](Vec x) { return x * sigmoid(x); },
                   [](double x) { return x / (1 + __builtin_exp(-x)); });
    case Activation::hard_swish:
      return apply([](Vec x) { return x * (at_most(relu(x + 3.0f), splat(6.0f)) * (1.0f / 6)); },
                   [](double x) {
                     return x * (x < -3 ? 0 : x > 3 ? 1 : (x + 3) / 6);
                   });
  }
}

}  // namespace mxgluon::cpu::MXGLUON_ISA
