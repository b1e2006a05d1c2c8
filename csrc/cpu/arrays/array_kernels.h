// The factories behind `find_array_kernel`, and what they share.
#pragma once

#include <utility>

#include "cpu/kernels.h"

namespace mxgluon::cpu {

KernelPtr make_fused(const KernelSpec& spec);
KernelPtr make_gather(const KernelSpec& spec);
KernelPtr make_scatter(const KernelSpec& spec);
KernelPtr make_argreduce(const KernelSpec& spec);
KernelPtr make_argsort(const KernelSpec& spec);
KernelPtr make_cumsum(const KernelSpec& spec);

// A dense array seen around the axis that a kernel works along.
struct AxisView {
  explicit AxisView(const TensorDesc& array) {
    if (array.rank() != 3)
      throw Error("expected an operand of 3 axes, but it has " + std::to_string(array.rank()));
    outer = array.shape[0];
    length = array.shape[1];
    inner = array.shape[2];
  }

  int64_t size() const { return outer * length * inner; }

  int64_t outer, length, inner;
};

// A kernel that is just a function of its arguments.
template <class Run>
KernelPtr make_kernel(Run run, int64_t scratch_bytes = 0) {
  struct Closure final : Kernel {
    explicit Closure(Run run) : body(std::move(run)) {}
    void run(const KernelArgs& args) const override { body(args); }
    Run body;
  };
  auto kernel = std::make_unique<Closure>(std::move(run));
  kernel->implementation = "plain";
  kernel->scratch_bytes = scratch_bytes;
  return kernel;
}

}  // namespace mxgluon::cpu
