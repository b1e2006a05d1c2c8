// Keeps the forms that a program's plans read in step with its parameters.
#pragma once

#include "runtime/programs/forms.h"
#include "runtime/programs/plan.h"

namespace mxgluon {

class Preparation {
 public:
  // `scalars` is the call's table. Those that the phase `prepare` reads are the same in every call.
  Preparation(const Plan& plan, std::span<const ArrayPtr> inputs, std::span<const uint64_t> scalars);

  // Gives a new plan its forms, which may still be empty.
  void attach(Plan& plan, std::span<const ArrayPtr> inputs) const;
  // Notes which parameters have changed. False if one is another array, so that this object no longer serves.
  bool observe(std::span<const ArrayPtr> inputs);
  // After `observe`: makes those of the plan's forms that are out of date, and drops its spare weights.
  void refresh(const Plan& plan, std::span<const ArrayPtr> inputs, std::span<const uint64_t> scalars);

  int64_t preparations = 0, packings = 0;

 private:
  class Refill;
  // A parameter or a table.
  struct Source {
    int buffer, slot;
    uint64_t id;
    int64_t offset;
  };

  const Array& array_of(int slot, std::span<const ArrayPtr> inputs) const;
  void add_operand(Wording& wording, const Plan& plan, const Program::Operand& operand) const;
  uint64_t stamp_of(const Plan::Kept& kept) const;
  void spread_stamps();

  const std::shared_ptr<const Program> program_;
  const size_t steps_;  // of the phase `prepare`
  std::vector<Source> sources_;
  // By buffer, for all that are constant.
  std::vector<DerivationPtr> derivations_;
  std::vector<uint64_t> stamps_;
  std::unique_ptr<Plan> kernels_;
  bool has_refilled_ = false;
};

}  // namespace mxgluon
