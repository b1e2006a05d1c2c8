// A program, with the plans and the prepared values that its calls have needed.
#pragma once

#include <memory_resource>
#include <optional>

#include "runtime/host.h"
#include "runtime/memory/arena.h"
#include "runtime/programs/plan_cache.h"
#include "runtime/programs/preparation.h"

namespace mxgluon {

// Everything that differs between the calls of one program.
struct Call {
  explicit Call(std::pmr::memory_resource* memory = std::pmr::get_default_resource())
      : arrays(memory), sizes(memory), reals(memory), real_registers(memory), scalars(memory) {}

  // In the order in which they run.
  std::vector<std::shared_ptr<const Plan>> plans() const;

  std::pmr::vector<ArrayPtr> arrays;  // the inputs; a run appends the results
  std::pmr::vector<int64_t> sizes;    // the arguments of the size formula, and the key of the plan
  std::pmr::vector<double> reals;
  RandomState random;
  bool recording = false;
  std::shared_ptr<ArenaShelf> shelf;

  // Set by `Executable::accept`.
  std::shared_ptr<const Plan> plan;
  std::vector<std::shared_ptr<const Plan>> probe_plans;
  std::pmr::vector<double> real_registers;
  std::pmr::vector<uint64_t> scalars;
};

// Whether an input that an accepted call writes shares memory with another.
bool writes_overlap(const Call& call);

// The innermost call whose forward phase is calling back on this thread, or null.
const Call* calling_back();

class Executable : public std::enable_shared_from_this<Executable> {
 public:
  struct Statistics {
    int64_t plans = 0, preparations = 0, packings = 0;
    void operator+=(const Statistics& more) {
      plans += more.plans, preparations += more.preparations, packings += more.packings;
    }
  };

  explicit Executable(Device& device);

  // Ends the building of `program`.
  void finish();

  // Whether the guards hold for this call. If so, finds or makes its plan.
  bool accept(Call& call, Host& host);
  // Runs the forward phase of an accepted call, and puts it on the tape if it has a backward.
  void run(Call& call, Host& host);

  // Runs a phase on a leased arena. Of `plan->base_count` bases, only the external arrays need be set.
  void run_phase(const std::shared_ptr<const Plan>& plan, Phase phase, const Lease& lease, const Frame& frame,
                 Host& host);

  Statistics statistics() const;

  const std::shared_ptr<Program> program;
  // A size that depends on data is the result of a probe: a program over the same inputs, which runs first.
  std::vector<std::shared_ptr<Executable>> probes;
  // Compiles the backward phase as a program of its own, from the retained arrays and the head gradients,
  // given which of these have a history, and then which of the head gradients were given.
  std::function<std::shared_ptr<Executable>(const std::vector<bool>&)> derive;
  // Whether gradients pass through the first head on their way from any of the others. Only with several.
  std::function<bool(int, const std::vector<int>&)> lies_behind;

  // Set by `finish`.
  std::vector<int> saved;    // the inputs and results that the backward phase reads
  bool keeps_arena = false;  // whether it reads any intermediate value

 private:
  bool find_plan(Call& call);

  PlanCache plans_;
  bool has_constants_ = false;
  std::optional<Preparation> preparation_;
};

}  // namespace mxgluon
