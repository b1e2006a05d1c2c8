// What the runtime needs of the language that drives it.
//
// The runtime has no locks of its own around its caches, its arrays or its tape. The host lets one thread in
// at a time (Python's GIL), and lets others in only inside `unlocked`.
#pragma once

#include <functional>

#include "runtime/memory/array.h"

namespace mxgluon {

// The Philox key, and how many streams have been drawn from it.
struct RandomState {
  int64_t seed = 0, streams = 0;
};

class Host {
 public:
  virtual ~Host() = default;
  virtual void unlocked(const std::function<void()>& work) = 0;
  // Ordinary operator calls, which are recorded if the thread is recording.
  virtual ArrayPtr add(const ArrayPtr& a, const ArrayPtr& b) = 0;
  virtual ArrayPtr ones_like(const ArrayPtr& like) = 0;

  RandomState random;
};

}  // namespace mxgluon
