// Tries the ways of running one step, on random operands of its own. No algorithm of a library is used before
// it has agreed with the generated kernel on that very problem.
#pragma once

#include "cuda/libraries.h"
#include "runtime/memory/array.h"

namespace mxgluon::cuda {

// A large output is judged by this many elements at each end of each of its halves.
inline constexpr int64_t kSampled = 1 << 19;

using Sample = std::vector<float>;

// In the largest error, which shows one wrong row, and in the norm, which shows many that are slightly wrong.
// `typical` is the least size that errors are a share of, for a few results that may cancel.
bool agree(const Sample& got, const Sample& want, double tolerance, double typical = 0);

class Trial {
 public:
  // All operands are floating-point, the outputs are packed, and no stride is negative.
  Trial(Gpu& gpu, const KernelSpec& spec, Ints alignments);

  // They are timed as graphs of `repeats` runs, so that the cost of launching does not hide the differences.
  Choice fastest(const std::vector<Choice>& candidates, int repeats) const;

  // Fills an input with numbers that are spread evenly between these.
  void randomize(size_t input, float low, float high) const;
  // The outputs in memory order, after a run on outputs and scratch that were NaN.
  std::vector<Sample> results(const Choice& choice) const;

 private:
  Owned record(const GpuKernel& kernel, const Storage& scratch, int repeats) const;

  Gpu& gpu_;
  const KernelSpec& spec_;
  const Ints alignments_;
  std::list<Storage> memory_;
  std::vector<void*> pointers_;
};

}  // namespace mxgluon::cuda
