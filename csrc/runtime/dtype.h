// Element types. The order is shared with `mxgluon/_core/graph/dtype.py`.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

namespace mxgluon {

enum class DType : uint8_t { f32, f64, f16, bf16, i8, u8, i32, i64, boolean };

inline constexpr std::array<std::string_view, 9> kDTypeNames = {
    "float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool"};

constexpr std::string_view name_of(DType dtype) { return kDTypeNames[static_cast<size_t>(dtype)]; }

constexpr int64_t size_of(DType dtype) {
  constexpr std::array<int64_t, 9> sizes = {4, 8, 2, 2, 1, 1, 4, 8, 1};
  return sizes[static_cast<size_t>(dtype)];
}

constexpr bool is_floating(DType dtype) { return dtype <= DType::bf16; }

}  // namespace mxgluon
