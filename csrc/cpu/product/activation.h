// The activations that end a product's epilogue. Their names are those of `ACTIVATIONS` in
// mxgluon/_core/transforms/fuse_epilogues.py.
#pragma once

#include <array>
#include <string_view>
#include <tuple>

namespace mxgluon::cpu {

// A name and a formula each. `x` is a vector of float32 or one double, and `f` has the functions for that
// type: see cpu/simd/activation.h.
inline constexpr std::tuple kSmoothActivations{
    std::pair{"gelu",
              [](auto x, auto f) { return 0.5f * x * (1 + f.erf(x * f.number(0.70710678118654752))); }},
    std::pair{"gelu_tanh",
              [](auto x, auto f) {  // (1 + tanh(u)) / 2 = sigmoid(2u)
                return x *
                       f.sigmoid(x * (f.number(1.5957691216057308) + f.number(0.07135481627260025) * x * x));
              }},
    std::pair{"tanh", [](auto x, auto f) { return f.tanh(x); }},
    std::pair{"sigmoid", [](auto x, auto f) { return f.sigmoid(x); }},
    std::pair{"silu", [](auto x, auto f) { return x * f.sigmoid(x); }},
    std::pair{"hard_swish", [](auto x, auto f) { return x * (f.clip(x + 3, 6) * f.number(1.0 / 6)); }}};

// A place in `kActivationNames`. The smooth ones follow the clamps.
enum class Activation { none, relu, relu6 };
inline constexpr auto kActivationNames = std::apply(
    [](auto... rows) { return std::to_array<std::string_view>({"", "relu", "relu6", rows.first...}); },
    kSmoothActivations);

// A clamp is applied in registers. The others run over a tile afterwards, while it is still in the cache.
constexpr bool is_smooth(Activation activation) { return activation > Activation::relu6; }
constexpr bool is_clamp(Activation activation) {
  return activation != Activation::none && !is_smooth(activation);
}
// Whether a clamp has an upper bound, `kCeiling`, as well as zero for its lower one.
constexpr bool has_ceiling(Activation activation) { return activation == Activation::relu6; }
inline constexpr float kCeiling = 6;

}  // namespace mxgluon::cpu
