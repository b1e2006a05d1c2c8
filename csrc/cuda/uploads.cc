#include "cuda/uploads.h"

#include <algorithm>
#include <cstring>

namespace mxgluon::cuda {

void Uploads::copy(void* to, const void* from, int64_t bytes) {
  const Driver& cu = driver();
  const std::lock_guard lock(mutex_);
  if (!ring_) {
    for (void*& event : emptied_) cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    cu.cuMemHostAlloc(&ring_, kParts * kPartBytes, 0);
  }
  for (int64_t done = 0; done < bytes;) {
    const int64_t count = std::min(bytes - done, kPartBytes);
    if (used_ + count > kPartBytes) {
      cu.cuEventRecord(emptied_[part_], nullptr);
      cu.cuEventSynchronize(emptied_[(part_ + 1) % kParts]);  // One that was never recorded is complete.
      part_ = (part_ + 1) % kParts, used_ = 0;
    }
    char* const place = static_cast<char*>(ring_) + part_ * kPartBytes + used_;
    std::memcpy(place, static_cast<const char*>(from) + done, count);
    cu.cuMemcpyHtoDAsync(static_cast<char*>(to) + done, place, count, nullptr);
    done += count, used_ += (count + 63) & -64;
  }
}

}  // namespace mxgluon::cuda
