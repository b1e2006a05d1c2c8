// The activations that convolution and matrix products apply to their results.
#pragma once

#include "cpu/product/loops.h"
#include "cpu/simd/vector.h"

namespace mxgluon::cpu::MXGLUON_ISA {

// Too long to inline into a tile, so these run over it afterwards, while it is still in the cache.
constexpr bool is_smooth(Activation activation) { return activation > Activation::relu6; }

// The smooth ones pass through.
inline Vec clamp(Vec x, Activation activation) {
  if (activation == Activation::relu) return relu(x);
  return activation == Activation::relu6 ? at_most(relu(x), splat(6.0f)) : x;
}

template <class Function>
inline void map_in_place(float* data, int64_t count, Function function) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(data + i, function(load(data + i)));
  if (i < count) store_first(data + i, function(load_first(data + i, count - i)), count - i);
}

inline void activate(float* data, int64_t count, Activation activation) {
  switch (activation) {
    case Activation::none:
      return;
    case Activation::relu:
    case Activation::relu6:
      return map_in_place(data, count, [activation](Vec x) { return clamp(x, activation); });
    case Activation::gelu:
      return map_in_place(data, count, [](Vec x) { return 0.5f * x * (1.0f + erf(x * 0.707106781f)); });
    case Activation::tanh:
      return map_in_place(data, count, [](Vec x) { return tanh(x); });
    case Activation::sigmoid:
      return map_in_place(data, count, [](Vec x) { return sigmoid(x); });
  }
}

template <class T>
inline T activated(T x, Activation activation) {
  const auto real = static_cast<double>(x);
  switch (activation) {
    case Activation::none:
      break;
    case Activation::relu:
      return x < 0 ? 0 : x;
    case Activation::relu6:
      return x < 0 ? 0 : x > 6 ? 6 : x;
    case Activation::gelu:
      return static_cast<T>(0.5 * real * __builtin_erfc(real * -0.70710678118654752));
    case Activation::tanh:
      return static_cast<T>(__builtin_tanh(real));
    case Activation::sigmoid:
      return static_cast<T>(1 / (1 + __builtin_exp(-real)));
  }
  return x;
}

template <class T>
inline void activate(T* data, int64_t count, Activation activation) {
  if (activation == Activation::none) return;
  for (int64_t i = 0; i < count; ++i) data[i] = activated(data[i], activation);
}

}  // namespace mxgluon::cpu::MXGLUON_ISA
