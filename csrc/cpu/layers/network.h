// Pooling, the norms and softmax: what their implementations share.
#pragma once

#include <algorithm>
#include <type_traits>

#include "cpu/kernels.h"
#include "cpu/layers/network_loops.h"
#include "runtime/threads.h"

namespace mxgluon::cpu {

namespace onednn {
// For float32 operands that are not empty. Null for what is not on the allow-list, or is slow there.
KernelPtr make_average_pool(const KernelSpec& spec, bool gradient);
}  // namespace onednn

template <class T>
const NetworkLoops<T>& network_loops() {
  if constexpr (std::is_same_v<T, float>) {
    return float_network_loops();
  } else {
    return double_network_loops();
  }
}

// For a kernel whose operands are all dense, and of one float type.
template <template <class> class Plain, bool kChannelsLast = false>
KernelPtr make_plain(const KernelSpec& spec) {
  if (!has_one_float_type(spec)) throw Error(spec.name + " expects all float32 or all float64 operands");
  for (const TensorDesc& x : spec.inputs) require_dense(spec, x, kChannelsLast);
  for (const TensorDesc& y : spec.outputs) require_dense(spec, y, kChannelsLast);
  KernelPtr kernel = make_floating<Plain>(spec);
  kernel->implementation = "plain";
  return kernel;
}

// Consecutive items, shared evenly among chunks that are each worth waking a thread for.
class Shares {
 public:
  Shares(int64_t items, int64_t elements_per_item)
      : items_(items),
        workers_(num_threads()),
        count_(std::max<int64_t>(1, std::min({items, items * elements_per_item / kMinElements,
                                              workers_ == 1 ? 1 : workers_ * kChunksPerWorker}))) {}

  int64_t count() const { return count_; }

  // Calls `body(chunk, begin, end)` for each chunk, of which there is always at least one.
  template <class Body>
  void each(Body&& body) const {
    parallel_for(count_, workers_, [&](int64_t chunk, int) {
      body(chunk, items_ * chunk / count_, items_ * (chunk + 1) / count_);
    });
  }

 private:
  static constexpr int64_t kMinElements = 8192, kChunksPerWorker = 4;
  int64_t items_;
  int workers_;
  int64_t count_;
};

}  // namespace mxgluon::cpu
