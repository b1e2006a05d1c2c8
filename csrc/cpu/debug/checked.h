// MXNET_ONEDNN_DEBUG: every kernel is run beside its plain twin, and a difference is an error.
#pragma once

#include "cpu/kernels.h"

namespace mxgluon::cpu {

// Whether MXNET_ONEDNN_DEBUG or MXNET_MKLDNN_DEBUG is on.
bool checks_kernels();

// What `make` gives for `spec`, and if so the check around it.
KernelPtr make_checked(const KernelSpec& spec, Factory make);

}  // namespace mxgluon::cpu
