// The CPU's kernels by name. Each factory chooses among the implementations of its kernel.
#pragma once

#include <string>
#include <string_view>

#include "runtime/kernel.h"
#include "runtime/machine.h"

namespace mxgluon::cpu {

using Factory = KernelPtr (*)(const KernelSpec&);

// Each returns null for a name that is not of its family.
Factory find_array_kernel(std::string_view name);    // fused chains, indexing, sorting, random numbers
Factory find_linear_kernel(std::string_view name);   // convolution and matrix products
Factory find_network_kernel(std::string_view name);  // pooling, norms and softmax

// Whether kernels made from now on keep to the plain implementations.
bool plain_only();
void set_plain_only(bool plain);

// "baseline", "avx2", "avx512" or "neon": the best that the processor has and MXGLUON_MAX_ISA allows.
inline std::string_view instruction_set() { return machine().isa_name; }

#if defined(MXGLUON_WITH_ONEDNN)
inline constexpr bool kHasOneDnn = true;
#else
inline constexpr bool kHasOneDnn = false;
#endif

// Empty in a build without oneDNN.
std::string onednn_version();

template <template <class> class Implementation>
KernelPtr make_floating(DType dtype, const auto& problem) {
  if (dtype == DType::f32) return std::make_unique<Implementation<float>>(problem);
  if (dtype == DType::f64) return std::make_unique<Implementation<double>>(problem);
  throw Error("expected float32 or float64, but received " + std::string(name_of(dtype)));
}

}  // namespace mxgluon::cpu
