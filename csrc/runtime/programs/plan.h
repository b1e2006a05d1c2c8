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

class Form;
struct SpareWeight;

class Plan {
 public:
  struct Address {
    size_t base;  // an index into `Frame::bases`
    int64_t offset;
  };
  struct Step {
    const Program::Step* source;
    std::shared_ptr<const Kernel> kernel;  // null for a jump, and where there is nothing to compute
    int target = -1;                       // of a jump
    size_t first = 0;  // its inputs, outputs, scratch and packed data stand together in `addresses`
    int64_t touched_bytes = 0;
    bool has_packed = false;
    bool looks_up_packed = false;  // reads its table from the packed data of another step
    // The first and last step of a loop that packs this step's operands as it begins, behind the scratch.
    int loop_begin = -1, loop_end = -1;
    std::vector<int> packs;  // for the first step of such a loop, the steps that it packs for

    size_t operands() const { return source->inputs.size() + source->outputs.size(); }
    // Whether its packed data is a form, which lasts from call to call.
    bool keeps_packed() const { return kernel && kernel->packed_bytes > 0 && loop_begin < 0; }
  };
  // A form that the steps read: the prepared value in a buffer, or the packed data of a step.
  struct Kept {
    std::shared_ptr<Form> form;
    size_t base;
    std::vector<int> buffers;  // that it is made from
    int step = -1;
  };

  // Makes the kernels of the phase `prepare` alone, or of the other two. Those of an `earlier` plan serve
  // again where a step differs only in its offsets, as it does in a loop over the rows of an array.
  Plan(std::shared_ptr<const Program> program, Ints registers, bool preparing, const Plan* earlier = nullptr);
  ~Plan();

  // The steps of a phase are [begin, end).
  size_t begin(Phase phase) const { return bounds_[static_cast<size_t>(phase)]; }
  size_t end(Phase phase) const { return bounds_[static_cast<size_t>(phase) + 1]; }

  // Makes one step the whole of the phase `prepare`.
  void prepare_only(size_t step) { bounds_[0] = step, bounds_[1] = step + 1; }

  // Runs a phase. Every base that it uses must be set.
  void run(Phase phase, std::span<std::byte* const> bases) const;
  // The same, given a pointer for each of `addresses`.
  void run_bound(Phase phase, std::span<void* const> pointers) const;
  void pack(const Step& step, std::span<std::byte* const> bases) const;
  KernelSpec describe(const Program::Step& source) const;
  TensorDesc describe(const Program::Operand& operand) const;
  int64_t bytes_of(int buffer) const;
  Address& packed_address(const Step& step) { return addresses[step.first + step.operands() + 1]; }

  const std::shared_ptr<const Program> program;
  const Ints registers;
  const uint64_t serial;  // no other plan has had it
  // MXGLUON_POISON: each allocation is filled with NaN as its life begins, and again as it ends.
  const bool poisons;
  std::vector<Step> steps;     // one for each of the program's
  std::vector<uint8_t> skips;  // for each input, whether the steps do without its address
  std::vector<Address> addresses;
  std::vector<TypePtr> externals;

  std::vector<Allocation> allocations;
  std::vector<int> allocated_buffers;  // for each allocation; -1 for a kernel's scratch
  int64_t arena_bytes = 0;
  int64_t own_bytes = 0;  // roughly, of the plan and its kernels
  size_t base_count = 0;  // of a frame

  // Set by `Preparation::attach`.
  std::vector<Kept> kept;
  std::vector<SpareWeight> spares;
  mutable uint64_t checked_at = 0;  // the last stamp, when all of `kept` was last found up to date

  std::array<int64_t, 3> touched_bytes = {};  // by phase; a rough measure of work
  bool straight = true;                       // no jump and no callback, so a device may record and replay it
  bool calls_back = false;

 private:
  void make_kernel(size_t index, const Plan* earlier);
  bool can_lend(size_t index, const Ints& others) const;
  void fit_budget();
  bool is_over_budget() const;
  void pack_in_loop(int first, int last);
  void assign_addresses(bool preparing);
  template <class Resolve>
  void execute(Phase phase, Resolve resolve) const;
  template <class Resolve, class Watch>
  void walk(Phase phase, Resolve resolve, Watch& watch) const;

  std::array<size_t, 4> bounds_ = {};
};

}  // namespace mxgluon
