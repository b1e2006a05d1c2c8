// How a plan that is over its budget for weights asks kernels to do with less.
#pragma once

#include <cstdint>
#include <utility>

namespace mxgluon {

// While one lives, a kernel that is made on this thread packs a weight into more than `bytes` only if the
// packed form is no larger than the weight.
class PackingLimit {
 public:
  explicit PackingLimit(int64_t bytes) : outer_(std::exchange(bytes_, bytes)) {}
  PackingLimit(const PackingLimit&) = delete;
  ~PackingLimit() { bytes_ = outer_; }

  static int64_t bytes() { return bytes_; }

 private:
  static inline thread_local int64_t bytes_ = INT64_MAX;
  int64_t outer_;
};

}  // namespace mxgluon
