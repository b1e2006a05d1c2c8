// What a device's memory is spent on, for `memory_plan` and `explain`.
#pragma once

#include "runtime/programs/executable.h"

namespace mxgluon {

// In bytes. No memory is counted twice.
struct Census {
  // Of the call.
  int64_t weights = 0, packed = 0, prepared = 0;
  // Of the whole process.
  int64_t other_forms = 0, other_arrays = 0, idle_arenas = 0, plans = 0, pool_cache = 0;
  // Not held: the call's weights that are only packed, and what it would make and then drop.
  int64_t dropped = 0, to_make = 0, to_drop = 0;
};

// `weights` are those of the accepted call's arrays that are not its arguments.
Census take_census(const Call& call, std::span<const ArrayPtr> weights);

}  // namespace mxgluon
