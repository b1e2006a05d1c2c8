// The activations that end a product's epilogue. Their names are those of `ACTIVATIONS` in
// mxgluon/_core/transforms/fuse_epilogues.py, and cpu/simd/activation.h computes them.
#pragma once

#include <string_view>

namespace mxgluon::cpu {

enum class Activation { none, relu, relu6, gelu, tanh, sigmoid, silu, hard_swish };
inline constexpr std::string_view kActivationNames[] = {"",     "relu",    "relu6", "gelu",
                                                        "tanh", "sigmoid", "silu",  "hard_swish"};

// A clamp is applied in registers. The others run over a tile afterwards, while it is still in the cache.
constexpr bool is_smooth(Activation activation) { return activation > Activation::relu6; }
constexpr bool is_clamp(Activation activation) {
  return activation != Activation::none && !is_smooth(activation);
}
// Whether a clamp has an upper bound, `kCeiling`, as well as zero for its lower one.
constexpr bool has_ceiling(Activation activation) { return activation == Activation::relu6; }
inline constexpr float kCeiling = 6;

}  // namespace mxgluon::cpu
