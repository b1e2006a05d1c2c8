// Convolution, its gradients and matmul on bfloat16 operands, summed in float32.
//
// The specs are those of the float32 kernels of the same names, with these types: two bfloat16 operands,
// float32 vectors, and a float32 or bfloat16 result with a residual like it.
#pragma once

#include "cpu/product/linear.h"

namespace mxgluon::cpu {

// `make_own` gives our kernel on bfloat16 tiles, or null if there is none.
KernelPtr make_bfloat16_product(const KernelSpec& spec, ProductKind kind, Factory make_float32,
                                Factory make_own);

// The float32 kernel, on widened copies of the operands.
KernelPtr widened(const KernelSpec& spec, Factory make_float32);
// Runs a weight gradient's `kernel` on half as many images, whose elements are words of two. Its depth runs
// over the pixels, so that is all that it needs for bfloat16 tiles.
KernelPtr on_paired_images(const KernelSpec& spec, KernelPtr kernel);

// Extends a product's factory to bfloat16.
template <ProductKind kind, Factory make, Factory make_own>
KernelPtr or_bfloat16(const KernelSpec& spec) {
  return spec.inputs.at(0).dtype == DType::bf16 ? make_bfloat16_product(spec, kind, make, make_own)
                                                : make(spec);
}

// Whether the processor multiplies bfloat16, and MXGLUON_MAX_ISA lets us use that.
bool has_bfloat16();

}  // namespace mxgluon::cpu
