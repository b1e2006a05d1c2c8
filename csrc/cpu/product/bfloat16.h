// Convolution, its gradients and matmul on bfloat16 operands, summed in float32.
//
// The specs are those of the float32 kernels of the same names, with these types: two bfloat16 operands, a
// float32 bias, and a float32 or bfloat16 result with a residual like it. There is no shift or scale.
#pragma once

#include "runtime/kernel.h"

namespace mxgluon::cpu {

bool is_bfloat16_product(const KernelSpec& spec);
KernelPtr make_bfloat16_product(const KernelSpec& spec);

// Whether the processor multiplies bfloat16, and the build and MXGLUON_MAX_ISA let us use that.
bool has_bfloat16();

namespace onednn {
bool has_bfloat16();
// Takes each operand's type from the spec, so it also runs float32. Null for what oneDNN cannot do, or does
// slowly.
KernelPtr make_typed_product(const KernelSpec& spec);
}  // namespace onednn

}  // namespace mxgluon::cpu
