// A program at concrete sizes: its kernels, and an offset for every operand.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "runtime/memory/planner.h"
#include "runtime/programs/program.h"

namespace mxgluon {

// For a loop over the same weights. Packing costs about as much as two small products.
inline constexpr int64_t kFewestRoundsToPack = 4;

// Constant operands in the form that a kernel wants them.
struct Packed {
  Packed(Device& device, int64_t bytes) : storage(device, bytes) {}
  Storage storage;
  uint64_t generation = 0;  // of the constants that it was made from
};

class Plan {
 public:
  struct Address {
    size_t base;  // an index into `Frame::bases`
    int64_t offset;
  };
  struct Step {
    const Program::Step* source;
    KernelPtr kernel;  // null for a jump, and where there is nothing to compute
    int target = -1;   // of a jump
    size_t first = 0;  // its inputs, outputs and scratch stand together in `addresses`
    std::shared_ptr<Packed> packed;
    // The first and last step of a loop that packs this step's operands as it begins, behind the scratch.
    int loop_begin = -1, loop_end = -1;
    std::vector<int> packs;  // for the first step of such a loop, the steps that it packs for

    size_t operands() const { return source->inputs.size() + source->outputs.size(); }
  };

  // Makes the kernels of the phase `prepare` alone, or of the other two.
  Plan(std::shared_ptr<const Program> program, Ints registers, bool preparing);

  // The steps of a phase are [begin, end).
  size_t begin(Phase phase) const { return bounds_[static_cast<size_t>(phase)]; }
  size_t end(Phase phase) const { return bounds_[static_cast<size_t>(phase) + 1]; }

  // Runs a phase. Every base that it uses must be set.
  void run(Phase phase, std::span<std::byte* const> bases) const;
  // The same, given a pointer for each of `addresses`.
  void run_bound(Phase phase, std::span<void* const> pointers) const;
  void pack(const Step& step, std::span<std::byte* const> bases) const;
  KernelSpec describe(const Program::Step& source) const;

  const std::shared_ptr<const Program> program;
  const Ints registers;
  const uint64_t serial;  // no other plan has had it
  // MXGLUON_POISON: each allocation is filled with NaN as its life begins, and again as it ends.
  const bool poisons;
  std::vector<Step> steps;  // one for each of the program's
  std::vector<Address> addresses;
  std::vector<TypePtr> externals;

  std::vector<Allocation> allocations;
  std::vector<int> allocated_buffers;  // for each allocation; -1 for a kernel's scratch
  int64_t arena_bytes = 0, prepared_bytes = 0;

  std::array<int64_t, 3> touched_bytes = {};  // by phase; a rough measure of work
  bool straight = true;                       // no jump and no callback, so a device may record and replay it
  bool calls_back = false;

 private:
  void make_kernel(size_t index);
  void pack_in_loop(int first, int last);
  void assign_addresses(bool preparing);
  template <class Resolve>
  void execute(Phase phase, Resolve resolve) const;
  template <class Resolve, class Watch>
  void walk(Phase phase, Resolve resolve, Watch& watch) const;

  std::array<size_t, 4> bounds_ = {};
};

}  // namespace mxgluon
