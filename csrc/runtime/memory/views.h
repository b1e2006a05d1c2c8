// Views, copies and writes, and their place on the tape. A view is always a packed range of its base, so
// their gradients need no kernels.
#pragma once

#include "runtime/memory/array.h"

namespace mxgluon {

// The range of `parent` that starts `offset` bytes in.
ArrayPtr make_view(const ArrayPtr& parent, int64_t offset, TypePtr type, bool recording);
// The same memory as an array of `type`, with no history and no base.
ArrayPtr retyped(const Array& array, TypePtr type);
// A copy on `device`.
ArrayPtr move_to(Device& device, const ArrayPtr& array, bool recording);

// Brings `array.edge` up to date with writes to its base, and drops it if backward has freed it.
void refresh_history(Array& array);
// Notes that a recorded call has overwritten `array` with the value at `edge`.
void record_write(Array& array, Edge edge);

}  // namespace mxgluon
