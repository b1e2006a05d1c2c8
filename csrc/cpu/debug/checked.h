// Wrappers that find the faults of any kernel.
#pragma once

#include "cpu/kernels.h"

namespace mxgluon::cpu {

// Whether MXNET_ONEDNN_DEBUG or MXNET_MKLDNN_DEBUG is on.
bool checks_kernels();

// The row's kernel for `spec`. If so, it runs beside its plain twin, and a difference is an error.
KernelPtr make_checked(const KernelSpec& spec, const KernelRow& row);

// Runs `kernel` on copies of its operands, scratch and packed data, each between untouchable pages.
KernelPtr make_guarded(const KernelSpec& spec, KernelPtr kernel);

}  // namespace mxgluon::cpu
