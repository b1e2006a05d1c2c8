// Gradients that are zero whatever the data, as those of `sign` and `BlockGrad` are. A compiled backward
// computes nothing behind one, so the tape must not turn it into NaN at an infinite slope either.
#pragma once

#include <algorithm>
#include <span>

#include "runtime/memory/array.h"

namespace mxgluon {

// As a deleter it marks such a gradient.
struct Blocked : std::default_delete<Array> {};

inline ArrayPtr make_blocked(const Array& like) {
  return {new Array(*make_zeros(like.device(), like.type)), Blocked{}};
}

inline bool is_blocked(const ArrayPtr& gradient) {
  return std::get_deleter<Blocked>(gradient) && gradient->storage->version == 0 && !gradient->storage->shared;
}

inline bool are_blocked(std::span<const ArrayPtr> heads) {
  return std::ranges::all_of(heads, [](const ArrayPtr& x) { return !x || is_blocked(x); });
}

// For a node that is linear in its heads, once it has computed its gradients. Those of some rows stay.
inline void pass_on_blocked(std::span<const ArrayPtr> heads, std::span<ArrayPtr> gradients) {
  if (!are_blocked(heads)) return;
  for (ArrayPtr& gradient : gradients) {
    if (gradient && gradient->storage && !gradient->edge) gradient = make_blocked(*gradient);
  }
}

}  // namespace mxgluon
