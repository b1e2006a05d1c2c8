// A generated kernel at concrete sizes. mxgluon/_core/backends/cuda/source.py writes its attributes:
//
//   module, entry       which function; `entry` + "_wide" takes `width` elements in each thread, and is used
//                       if `width` divides all of `multiples` and the operands in `aligned` are aligned to it
//   schedule, extents   "flat" (elements): a thread each
//                       "rows" or "columns" (lines, length): a team of threads for each line, where
//                       neighbours in memory are in the same line or in neighbouring lines
//                       "tiles" (tiles, steps): a block each
//   partial_bytes       if not zero, several blocks may split a line or tile, each leaving this much
//   doubling_to         launch once for 32 elements, and again for each doubling up to this
//   first               a launch on the same operands that comes before this one, and needs no scratch
//   sizes, divisors     the kernel's arguments, which follow its `Schedule` and its operands
#pragma once

#include <optional>

#include "cuda/device.h"
#include "runtime/memory/array.h"

namespace mxgluon::cuda {

inline constexpr int kThreads = 256;

class Launch final : public GpuKernel {
 public:
  // `splits` overrides the choice for tiles.
  Launch(Gpu& gpu, const KernelSpec& spec, int64_t splits = 0);

  void enqueue(const KernelArgs& args, Stream stream) const override;
  void enqueue_first(const KernelArgs& args, Stream stream) const {
    if (first_) first_->enqueue(args, stream);
  }

 private:
  struct Grid {
    void* function = nullptr;
    int64_t blocks = 0, splits = 1, team_bits = 0;
  };

  const Gpu& gpu_;
  Grid narrow_, wide_;
  std::vector<std::pair<size_t, uintptr_t>> alignments_;  // for `wide_`: an operand, and its bytes
  std::vector<uint64_t> numbers_;
  int64_t passes_ = 1;
  std::optional<Storage> arrivals_;
  std::unique_ptr<Launch> first_;
};

}  // namespace mxgluon::cuda
