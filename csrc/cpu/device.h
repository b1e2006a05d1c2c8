// The host as a device.
#pragma once

#include "runtime/device.h"

namespace mxgluon::cpu {

// One device for each context, such as ("cpu", 1). They share a pool, unless given another.
Device& device(const std::string& context_type, int index, std::shared_ptr<Pool> own_pool = nullptr);

}  // namespace mxgluon::cpu
