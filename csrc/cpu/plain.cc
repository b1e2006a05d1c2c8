#include <atomic>

#include "cpu/kernels.h"

namespace mxgluon::cpu {

static std::atomic<bool> keep_to_plain{false};

bool plain_only() { return keep_to_plain.load(std::memory_order_relaxed); }

void set_plain_only(bool plain) { keep_to_plain.store(plain, std::memory_order_relaxed); }

}  // namespace mxgluon::cpu
