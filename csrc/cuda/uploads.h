// Copies from pageable memory to a GPU, with no wait for the GPU.
//
// CUDA does not promise that an asynchronous copy has read pageable memory by the time that it returns. So
// the bytes go into a ring of page-locked memory first. A part of the ring is used again only when the copies
// from it are done.
#pragma once

#include <array>
#include <mutex>

#include "cuda/api.h"

namespace mxgluon::cuda {

// The GPU's context must be current. It lasts as long as its GPU, which is never closed.
class Uploads {
 public:
  // The source may change as soon as this returns.
  void copy(void* to, const void* from, int64_t bytes);

 private:
  static constexpr int64_t kParts = 4, kPartBytes = 1 << 20;

  std::mutex mutex_;
  void* ring_ = nullptr;
  std::array<void*, kParts> emptied_ = {};  // events
  int64_t part_ = 0, used_ = 0;
};

}  // namespace mxgluon::cuda
