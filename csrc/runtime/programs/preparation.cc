#include "runtime/programs/preparation.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "runtime/programs/spare_weights.h"

namespace mxgluon {
namespace {

using Space = Program::Space;

DerivationPtr leaf(const std::string& kind, const Ints& numbers) {
  Wording wording;
  wording.add(kind);
  wording.add(numbers);
  return Derivation::of(std::move(wording));
}

std::vector<size_t> packed_inputs_of(const Plan& plan, const Plan::Step& step) {
  std::vector<size_t> inputs;
  for (const PackedInput& input : step.kernel->packed_inputs) inputs.push_back(input.index);
  for (size_t i = 0; step.kernel->packed_inputs.empty() && i < step.source->inputs.size(); ++i) {
    if (plan.program->buffers[step.source->inputs[i].buffer].constant) inputs.push_back(i);
  }
  return inputs;
}

// Such as strides and groups, but not sizes that follow the data.
void add_fixed_integers(Wording& wording, const Plan& plan, const Attributes& attrs) {
  const auto add = [&](int64_t index) {
    const bool is_fixed = plan.program->sizes.code[index].op == Formula::Op::constant;
    wording.add(is_fixed ? plan.registers[index] : INT64_MIN);
  };
  for (const auto& [name, value] : attrs) {
    if (const auto* one = std::get_if<int64_t>(&value)) {
      add(*one);
    } else if (const auto* many = std::get_if<Ints>(&value)) {
      std::ranges::for_each(*many, add);
    } else if (const auto* records = std::get_if<Records>(&value)) {
      // A record's lists may be shapes, which are fixed in one trace and follow the data in another.
      for (const Attributes& record : *records) {
        for (const auto& [inner, item] : record) {
          if (const auto* number = std::get_if<int64_t>(&item)) add(*number);
        }
      }
    }
  }
  wording.add(INT64_MAX);
}

}  // namespace

// Makes some of a plan's forms. It runs only the steps that lead to them, and frees each value that it no
// longer needs, so a model's memory never holds much more than one weight twice.
class Preparation::Refill {
 public:
  Refill(Preparation& owner, const Plan& plan, std::span<const ArrayPtr> inputs,
         std::span<const uint64_t> scalars)
      : owner_(owner),
        plan_(plan),
        program_(*plan.program),
        inputs_(inputs),
        bases_(plan.base_count),
        frame_{bases_, scalars},
        buffers_(program_.buffers.size()),
        runs_(owner.steps_) {}

  void run() {
    std::vector<const Plan::Kept*> packs;
    int64_t made_bytes = 0;
    for (const Plan::Kept& kept : plan_.kept) {
      if (kept.form->stamp == owner_.stamp_of(kept)) continue;
      for (int buffer : kept.buffers) want(buffer);
      made_bytes += kept.form->memory()->bytes();
      if (kept.step >= 0) packs.push_back(&kept);
    }
    choose_steps();
    // Each weight is packed as soon as the steps are done with it.
    std::multimap<int, const Plan::Kept*> after_step;
    for (const Plan::Kept* kept : packs) {
      int last = -1;
      for (int buffer : kept->buffers)
        ++buffers_[buffer].uses, last = std::max(last, buffers_[buffer].last_step);
      after_step.emplace(last, kept);
    }
    for (int step = -1; step < std::ssize(runs_); ++step) {
      if (step >= 0 && runs_[step]) prepare(step);
      for (auto [at, end] = after_step.equal_range(step); at != end; ++at) pack(*at->second);
    }
    // An empty value may have no step that writes it.
    for (const Plan::Kept& kept : plan_.kept) kept.form->stamp = owner_.stamp_of(kept);
    owner_.preparations += std::ranges::count(runs_, true) > 0;
    // Loading and converting are over, so what they left in the pool will not be asked for again.
    if (!owner_.has_refilled_ && made_bytes >= 1 << 20 && program_.device->is_host())
      program_.device->pool->empty_cache();
  }

 private:
  struct Buffer {
    bool is_missing = false;
    int uses = 0, writes = 0, last_step = -1;  // that are still to come
    std::shared_ptr<Form> form;
    std::unique_ptr<Storage> temporary;
  };

  void want(int index) {
    if (program_.buffers[index].space != Space::prepared) return;
    Buffer& buffer = buffers_[index];
    buffer.form = owner_.derivations_[index]->form.lock();
    buffer.is_missing |= !buffer.form || buffer.form->stamp != owner_.stamps_[index];
  }

  void choose_steps() {
    const auto is_missing = [&](const Program::Operand& x) { return buffers_[x.buffer].is_missing; };
    // A further result of a step may have parts that later steps write.
    for (bool grew = true; std::exchange(grew, false);) {
      for (int i = static_cast<int>(runs_.size()); i-- > 0;) {
        const Program::Step& step = program_.steps[i];
        if (runs_[i] || std::ranges::none_of(step.outputs, is_missing)) continue;
        runs_[i] = grew = true;
        for (const auto* operands : {&step.inputs, &step.outputs}) {
          for (const Program::Operand& x : *operands) {
            Buffer& buffer = buffers_[x.buffer];
            want(x.buffer);
            ++buffer.uses, buffer.last_step = std::max(buffer.last_step, i);
            if (operands == &step.outputs) ++buffer.writes, buffer.is_missing = true;
          }
        }
      }
    }
  }

  void locate(int index) {
    const Program::Buffer& place = program_.buffers[index];
    Buffer& buffer = buffers_[index];
    if (place.space == Space::external) {
      bases_[Frame::kExternals + place.slot] = owner_.array_of(place.slot, inputs_).data();
    } else if (place.space == Space::prepared) {
      std::byte*& base = bases_[program_.first_prepared() + place.slot];
      if (base) return;
      if (buffer.form) {
        base = buffer.is_missing ? buffer.form->rewrite() : buffer.form->memory()->data();
        return;
      }
      // Parameters that have changed once may change before every call.
      const Pool::Fit fit = owner_.has_refilled_ ? Pool::Fit::close : Pool::Fit::exact;
      buffer.temporary = std::make_unique<Storage>(*program_.device, plan_.bytes_of(index), fit);
      base = buffer.temporary->data();
    }
  }

  void finish_with(int index) {
    if (--buffers_[index].uses == 0) buffers_[index].temporary.reset();
  }

  void prepare(int index) {
    if (!owner_.kernels_) owner_.kernels_ = std::make_unique<Plan>(owner_.program_, plan_.registers, true);
    Plan& kernels = *owner_.kernels_;
    if (!scratch_) bases_[Frame::kArena] = scratch_.emplace(*program_.device, kernels.arena_bytes).data();
    const Program::Step& step = program_.steps[index];
    for (const Program::Operand& x : step.inputs) locate(x.buffer);
    for (const Program::Operand& y : step.outputs) locate(y.buffer);
    kernels.prepare_only(index);
    program_.device->run(kernels, Phase::prepare, frame_);
    for (const Program::Operand& x : step.inputs) finish_with(x.buffer);
    for (const Program::Operand& y : step.outputs) {
      Buffer& buffer = buffers_[y.buffer];
      if (--buffer.writes == 0 && buffer.form) buffer.form->stamp = owner_.stamps_[y.buffer];
      finish_with(y.buffer);
    }
  }

  void pack(const Plan::Kept& kept) {
    // Several steps may share a form.
    if (const uint64_t stamp = owner_.stamp_of(kept); kept.form->stamp != stamp) {
      for (int buffer : kept.buffers) locate(buffer);
      bases_[kept.base] = kept.form->rewrite();
      program_.device->activate();
      plan_.pack(plan_.steps[kept.step], bases_);
      kept.form->stamp = stamp;
      ++owner_.packings;
    }
    for (int buffer : kept.buffers) finish_with(buffer);
    for (const SpareWeight& spare : plan_.spares) {
      const auto is_in_form = [&](const SpareWeight::Piece& piece) {
        return &plan_.kept[piece.kept] == &kept;
      };
      if (std::ranges::any_of(spare.pieces, is_in_form)) drop_if_done(spare);
    }
  }

  void drop_if_done(const SpareWeight& spare) {
    Storage& storage = *inputs_[spare.input]->storage;
    const auto is_packed = [&](const SpareWeight::Piece& piece) {
      return plan_.kept[piece.kept].form->stamp == owner_.stamp_of(plan_.kept[piece.kept]);
    };
    const auto is_awaited = [&](const Source& source) {
      return source.id == storage.id() && buffers_[source.buffer].uses > 0;
    };
    if (!storage.may_drop() || !std::ranges::all_of(spare.pieces, is_packed) ||
        std::ranges::any_of(owner_.sources_, is_awaited)) {
      return;
    }
    spare.drop(plan_, storage);
  }

  Preparation& owner_;
  const Plan& plan_;
  const Program& program_;
  const std::span<const ArrayPtr> inputs_;
  std::vector<std::byte*> bases_;
  const Frame frame_;
  std::vector<Buffer> buffers_;
  std::vector<bool> runs_;  // by step
  std::optional<Storage> scratch_;
};

Preparation::Preparation(const Plan& plan, std::span<const ArrayPtr> inputs,
                         std::span<const uint64_t> scalars)
    : program_(plan.program),
      steps_(plan.end(Phase::prepare)),
      derivations_(program_->buffers.size()),
      stamps_(program_->buffers.size(), 1) {
  for (int i = 0; i < std::ssize(program_->buffers); ++i) {
    const Program::Buffer& buffer = program_->buffers[i];
    if (buffer.space == Space::scalars && static_cast<size_t>(buffer.first) < steps_) {
      derivations_[i] = leaf("scalar", {static_cast<int64_t>(scalars[buffer.slot])});
    } else if (buffer.space == Space::prepared) {
      derivations_[i] = leaf("unwritten", {reinterpret_cast<intptr_t>(program_->device), plan.bytes_of(i)});
    } else if (buffer.space == Space::external && buffer.constant) {
      const Array& array = array_of(buffer.slot, inputs);
      sources_.push_back({i, buffer.slot, array.storage->id(), array.offset});
      derivations_[i] = leaf("array", {static_cast<int64_t>(array.storage->id()), array.offset});
    }
  }
  for (const Program::Step& step : std::span(program_->steps).first(steps_)) {
    Wording call;
    call.add(step.kernel);
    call.add(plan.describe(step).attrs);
    call.add(std::ssize(step.inputs));
    // An output's derivation so far is that of the parts which earlier steps wrote.
    for (const auto* operands : {&step.inputs, &step.outputs}) {
      for (const Program::Operand& operand : *operands) {
        add_operand(call, plan, operand);
        call.add(plan.describe(operand).shape);
      }
    }
    for (int64_t i = 0; i < std::ssize(step.outputs); ++i) {
      Wording result = call;
      result.add(i);
      derivations_[step.outputs[i].buffer] = Derivation::of(std::move(result));
    }
  }
}

const Array& Preparation::array_of(int slot, std::span<const ArrayPtr> inputs) const {
  return slot < program_->inputs ? *inputs[slot] : *program_->tables[slot - program_->externals.size()];
}

// Axes that only repeat the data are left out, since traces differ in them.
void Preparation::add_operand(Wording& wording, const Plan& plan, const Program::Operand& operand) const {
  wording.add(derivations_[operand.buffer]);
  wording.add(static_cast<int64_t>(program_->buffers[operand.buffer].dtype));
  wording.add(plan.registers[operand.offset]);
  const int64_t rank = std::ssize(operand.shape);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t size = plan.registers[operand.shape[axis]], stride = plan.registers[operand.strides[axis]];
    if (size == 1 || stride == 0) continue;
    for (int64_t number : {rank - axis, size, stride}) wording.add(number);
  }
  wording.add(int64_t{0});
}

void Preparation::attach(Plan& plan, std::span<const ArrayPtr> inputs) const {
  const Program& program = *program_;
  for (size_t i = steps_; i < plan.steps.size(); ++i) {
    const Plan::Step& step = plan.steps[i];
    if (!step.keeps_packed()) continue;
    Plan::Kept kept{nullptr, plan.packed_address(step).base, {}, static_cast<int>(i)};
    Wording wording;
    wording.add(step.source->kernel);
    wording.add(step.kernel->packed_format);
    wording.add(step.kernel->packed_bytes);
    add_fixed_integers(wording, plan, step.source->attrs);
    for (size_t input : packed_inputs_of(plan, step)) {
      kept.buffers.push_back(step.source->inputs[input].buffer);
      add_operand(wording, plan, step.source->inputs[input]);
    }
    kept.form = Form::of(Derivation::of(std::move(wording)), *program.device, step.kernel->packed_bytes);
    plan.kept.push_back(std::move(kept));
  }
  find_spare_weights(plan, inputs);

  std::vector<bool> is_read(program.buffers.size());
  for (const Plan::Step& step : std::span(plan.steps).subspan(steps_)) {
    for (size_t i = 0; i < step.source->inputs.size(); ++i) {
      if (runs_on(step, i)) is_read[step.source->inputs[i].buffer] = true;
    }
  }
  for (int i = 0; i < std::ssize(is_read); ++i) {
    const Program::Buffer& buffer = program.buffers[i];
    if (buffer.space == Space::prepared && is_read[i]) {
      plan.kept.push_back({Form::of(derivations_[i], *program.device, plan.bytes_of(i)),
                           program.first_prepared() + buffer.slot,
                           {i}});
    }
  }
  for (const Source& source : sources_) {
    if (source.slot < program.inputs && !is_read[source.buffer]) plan.skips[source.slot] = true;
  }
}

bool Preparation::observe(std::span<const ArrayPtr> inputs) {
  bool has_changed = false;
  for (const Source& source : sources_) {
    const Array& array = array_of(source.slot, inputs);
    const uint64_t stamp = array.storage->stamp();
    if (array.offset != source.offset) return false;
    if (stamp == stamps_[source.buffer]) [[likely]]
      continue;
    if (array.storage->id() != source.id) return false;
    stamps_[source.buffer] = stamp;
    has_changed = true;
  }
  if (has_changed) spread_stamps();
  return true;
}

void Preparation::spread_stamps() {
  for (const Program::Step& step : std::span(program_->steps).first(steps_)) {
    for (const Program::Operand& y : step.outputs) {
      for (const Program::Operand& x : step.inputs)
        stamps_[y.buffer] = std::max(stamps_[y.buffer], stamps_[x.buffer]);
    }
  }
}

uint64_t Preparation::stamp_of(const Plan::Kept& kept) const {
  uint64_t stamp = 1;
  for (int buffer : kept.buffers) stamp = std::max(stamp, stamps_[buffer]);
  return stamp;
}

void Preparation::refresh(const Plan& plan, std::span<const ArrayPtr> inputs,
                          std::span<const uint64_t> scalars) {
  if (plan.checked_at != Storage::last_stamp()) {
    const auto is_stale = [&](const Plan::Kept& kept) { return kept.form->stamp != stamp_of(kept); };
    if (std::ranges::any_of(plan.kept, is_stale)) {
      Refill(*this, plan, inputs, scalars).run();
      has_refilled_ = true;
    }
    plan.checked_at = Storage::last_stamp();
  }
  for (const SpareWeight& spare : plan.spares) {
    Storage& storage = *inputs[spare.input]->storage;
    if (storage.is_dropped()) continue;
    storage.may_drop() ? spare.drop(plan, storage) : storage.count_idle_call();
  }
}

}  // namespace mxgluon
