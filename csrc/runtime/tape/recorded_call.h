// A call's place on the tape.
#pragma once

#include "runtime/programs/executable.h"

namespace mxgluon {

// Gives the outputs of a call that has just run their history. `stand_ins` is empty, or has for each input
// null or the copy that the kernels read in its place.
void record_call(std::shared_ptr<Executable> executable, Call& call, std::span<const ArrayPtr> stand_ins,
                 Lease lease);

}  // namespace mxgluon
