// The host as a device.
#pragma once

#include "runtime/device.h"

namespace mxgluon::cpu {

// One device for each context, such as ("cpu", 1). They share a pool.
Device& device(const std::string& context_type, int index);

}  // namespace mxgluon::cpu
