// MXGLUON_GUARD_PAGES: makes a kernel crash when it touches memory that it was not given.
#pragma once

#include "runtime/kernel.h"

namespace mxgluon::cpu {

// Runs `kernel` on copies of its operands, scratch and packed data, each between pages that cannot be
// touched.
KernelPtr make_guarded(const KernelSpec& spec, KernelPtr kernel);

}  // namespace mxgluon::cpu
