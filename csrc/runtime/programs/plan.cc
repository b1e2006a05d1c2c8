#include "runtime/programs/plan.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "runtime/memory/sanitizer.h"
#include "runtime/programs/packing_limit.h"
#include "runtime/programs/profile.h"
#include "runtime/programs/spare_weights.h"
#include "runtime/switches.h"
#include "runtime/threads.h"

namespace mxgluon {
namespace {

int64_t aligned(int64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

Ints read(const Program::Registers& wanted, const Ints& registers) {
  Ints values(wanted.size());
  std::ranges::transform(wanted, values.begin(), [&](int index) { return registers[index]; });
  return values;
}

// Replaces each register by its value.
void resolve(Attributes& attrs, const Ints& registers) {
  for (auto& [name, value] : attrs) {
    if (auto* size = std::get_if<int64_t>(&value)) {
      *size = registers[*size];
    } else if (auto* sizes = std::get_if<Ints>(&value)) {
      for (int64_t& each : *sizes) each = registers[each];
    } else if (auto* records = std::get_if<Records>(&value)) {
      for (Attributes& record : *records) resolve(record, registers);
    }
  }
}

template <class Test>
bool all_registers(const Attributes& attrs, const Test& test) {
  return std::ranges::all_of(attrs, [&](const auto& entry) {
    if (const auto* size = std::get_if<int64_t>(&entry.second)) return test(*size);
    if (const auto* sizes = std::get_if<Ints>(&entry.second)) return std::ranges::all_of(*sizes, test);
    const auto* records = std::get_if<Records>(&entry.second);
    return !records ||
           std::ranges::all_of(*records, [&](const Attributes& x) { return all_registers(x, test); });
  });
}

// The output of a reduction has its loop's shape, with zero strides on the reduced axes.
bool is_empty(const TensorDesc& output) {
  for (size_t axis = 0; axis < output.shape.size(); ++axis) {
    if (output.shape[axis] == 0 && output.strides[axis] != 0) return true;
  }
  return false;
}

// An eager operator's program knows no block. In backward, the tape may know the one that called it.
std::string origin_of(const Program::Step& step) {
  const Place& place = Profiler::place();
  if (!place || step.phase != Phase::backward || step.origin.find(" in ") != std::string::npos)
    return step.origin;
  return step.origin + " in " + (*place)[0] + " (" + (*place)[1] + ")";
}

[[noreturn]] void rethrow_from(const Program::Step& step) {
  try {
    throw;
  } catch (const IndexError& error) {
    throw IndexError(origin_of(step) + ": " + error.what());
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(origin_of(step) + ": " + error.what());
  } catch (const Error& error) {
    throw Error(origin_of(step) + ": " + error.what());
  }
}

KernelArgs arguments(const Plan::Step& step, std::span<void* const> pointers) {
  const size_t inputs = step.source->inputs.size();
  return {pointers.first(inputs), pointers.subspan(inputs, step.source->outputs.size()),
          pointers[step.operands()], step.has_packed ? pointers[step.operands() + 1] : nullptr};
}

void resolve(std::span<const Plan::Address> addresses, std::span<std::byte* const> bases, void** pointers) {
  for (const auto& [base, offset] : addresses) {
    *pointers++ = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(bases[base]) + offset);
  }
}

uint64_t next_serial() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

struct Unwatched {
  void enter(size_t) {}
  void time(Profiler::Kind, size_t, auto&& work) { work(); }
  void leave(size_t, size_t) {}
};

// Under AddressSanitizer, a step may touch nothing in the arena but its own buffers and scratch.
class Fences {
 public:
  Fences(const Plan& plan, std::byte* arena) : plan_(plan), arena_(arena) {
    set_addressable(arena_, plan_.arena_bytes, false);
  }
  Fences(const Fences&) = delete;
  ~Fences() { set_addressable(arena_, plan_.arena_bytes, true); }

  void set_open(size_t index, bool open) const {
    const Plan::Step& step = plan_.steps[index];
    set_operands_open(step, open);
    for (int inner : step.packs) set_operands_open(plan_.steps[inner], open);
  }

 private:
  void set_operands_open(const Plan::Step& step, bool open) const {
    const Plan::Address* address = &plan_.addresses[step.first];
    for (const auto* operands : {&step.source->inputs, &step.source->outputs}) {
      for (const Program::Operand& operand : *operands) {
        const auto [base, offset] = *address++;
        if (base != Frame::kArena) continue;
        const Program::Buffer& buffer = plan_.program->buffers[operand.buffer];
        const int64_t item = size_of(buffer.dtype), start = offset - plan_.registers[operand.offset] * item;
        set_addressable(arena_ + start, plan_.registers[buffer.size] * item, open);
      }
    }
    if (!step.kernel) return;
    std::byte* const scratch = arena_ + address->offset;
    const int64_t bytes = step.kernel->scratch_bytes;
    set_addressable(scratch, bytes, open);
    if (step.loop_begin >= 0) set_addressable(scratch + aligned(bytes), step.kernel->packed_bytes, open);
  }

  const Plan& plan_;
  std::byte* arena_;
};

// What the profiler, MXGLUON_POISON and the sanitizer do around each step.
class Watched {
 public:
  Watched(const Plan& plan, std::byte* arena)
      : plan_(plan),
        arena_(arena),
        stopwatch_(Profiler::is_on() ? std::make_unique<Stopwatch>(plan) : nullptr) {
    if (kSanitized && !plan.poisons && plan.program->device->is_host()) fences_.emplace(plan, arena);
    if (!plan.poisons) return;
    for (const Allocation& allocation : plan.allocations) {
      births_.emplace(allocation.first, &allocation);
      deaths_.emplace(allocation.last, &allocation);
    }
  }

  void enter(size_t step) {
    if (fences_) fences_->set_open(step, true);
    poison(births_, step, step + 1);
  }
  void time(Profiler::Kind kind, size_t step, auto&& work) {
    stopwatch_ ? stopwatch_->time(kind, step, work) : work();
  }
  // What a loop still needs dies at the jump that closes it, and so only once that jump is passed over.
  void leave(size_t step, size_t next) {
    if (fences_) fences_->set_open(step, false);
    if (next > step) poison(deaths_, step, next);
  }
  void finish() {
    if (stopwatch_) stopwatch_->finish();
  }

 private:
  using BySteps = std::multimap<size_t, const Allocation*>;

  // All ones is NaN in every float type.
  void poison(const BySteps& allocations, size_t begin, size_t end) {
    for (auto it = allocations.lower_bound(begin); it != allocations.end() && it->first < end; ++it) {
      const Allocation& allocation = *it->second;
      if (std::ssize(ones_) < allocation.bytes) ones_.resize(allocation.bytes, std::byte{0xff});
      plan_.program->device->upload(arena_ + allocation.offset, ones_.data(), allocation.bytes);
    }
  }

  const Plan& plan_;
  std::byte* arena_;
  std::unique_ptr<Stopwatch> stopwatch_;
  std::optional<Fences> fences_;
  BySteps births_, deaths_;
  std::vector<std::byte> ones_;
};

}  // namespace

Plan::Plan(std::shared_ptr<const Program> source, Ints values, bool preparing, const Plan* earlier)
    : program(std::move(source)),
      registers(std::move(values)),
      serial(next_serial()),
      poisons(is_switched_on("MXGLUON_POISON")),
      steps(program->steps.size()),
      skips(program->inputs, true) {
  const OwnThreadCount threads;
  externals.reserve(program->externals.size());
  for (const auto& [shape, dtype] : program->externals) {
    const bool is_known =
        earlier && std::ranges::all_of(shape, [&](int i) { return registers[i] == earlier->registers[i]; });
    externals.push_back(is_known ? earlier->externals[externals.size()]
                                 : std::make_shared<ArrayType>(read(shape, registers), dtype));
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    const Program::Step& step = *(steps[i].source = &program->steps[i]);
    std::fill(bounds_.begin() + static_cast<int>(step.phase) + 1, bounds_.end(), i + 1);
    if ((step.phase == Phase::prepare) != preparing) continue;
    try {
      make_kernel(i, earlier);
    } catch (const Error&) {
      rethrow_from(step);
    }
    int64_t& touched = touched_bytes[static_cast<size_t>(step.phase)];
    touched += std::min(steps[i].touched_bytes, INT64_MAX / 2 - touched);
  }
  fit_budget();
  // Outer loops end later, and so come first.
  for (int last = static_cast<int>(steps.size()); !straight && last-- > 0;) {
    if (steps[last].target < 0 || steps[last].target > last) continue;
    if (describe(*steps[last].source).integer("rounds") >= kFewestRoundsToPack)
      pack_in_loop(steps[last].target - 1, last);
  }
  assign_addresses(preparing);
  constexpr int64_t kKernelBytes = 640;
  own_bytes = std::span(steps).size_bytes() + std::span(addresses).size_bytes() +
              std::span(registers).size_bytes() + std::span(allocations).size_bytes();
  for (const Step& step : steps) {
    if (step.kernel && step.source->twin < 0) own_bytes += kKernelBytes + step.kernel->held_bytes;
  }
}

Plan::~Plan() = default;

TensorDesc Plan::describe(const Program::Operand& operand) const {
  const Program::Buffer& buffer = program->buffers[operand.buffer];
  return {buffer.dtype, read(operand.shape, registers), read(operand.strides, registers), buffer.constant};
}

int64_t Plan::bytes_of(int index) const {
  const Program::Buffer& buffer = program->buffers[index];
  return checked_product(registers[buffer.size], size_of(buffer.dtype));
}

KernelSpec Plan::describe(const Program::Step& source) const {
  KernelSpec spec{source.kernel, {}, {}, source.attrs};
  resolve(spec.attrs, registers);
  const auto tensor = [&](const Program::Operand& operand) {
    TensorDesc described = describe(operand);
    described.constant &= source.phase != Phase::prepare;
    return described;
  };
  std::ranges::transform(source.inputs, std::back_inserter(spec.inputs), tensor);
  std::ranges::transform(source.outputs, std::back_inserter(spec.outputs), tensor);
  return spec;
}

// Whether the kernel of a step is also that of a plan with other registers.
bool Plan::can_lend(size_t index, const Ints& others) const {
  const Step& step = steps[index];
  const Program::Step& source = *step.source;
  const bool has_state = !program->device->is_host() || source.callback || source.kernel == "library";
  if (has_state || !step.kernel || step.kernel->packed_bytes > 0) return false;
  const auto agrees = [&](int64_t i) { return registers[i] == others[i]; };
  const auto is_alike = [&](const Program::Operand& x) {
    return std::ranges::all_of(x.shape, agrees) && std::ranges::all_of(x.strides, agrees);
  };
  return std::ranges::all_of(source.inputs, is_alike) && std::ranges::all_of(source.outputs, is_alike) &&
         all_registers(source.attrs, agrees);
}

void Plan::make_kernel(size_t index, const Plan* earlier) {
  Step& step = steps[index];
  const Program::Step& source = *step.source;
  if (source.twin >= 0 || (earlier && earlier->can_lend(index, registers))) {
    const Step& same = source.twin >= 0 ? steps[source.twin] : earlier->steps[index];
    step.kernel = same.kernel;
    step.touched_bytes = same.touched_bytes;
    return;
  }
  const KernelSpec spec = describe(source);
  if (source.kernel == "jump") {
    step.target = static_cast<int>(spec.integer("target"));
    straight = false;
    return;
  }
  int64_t& touched = step.touched_bytes;
  for (const auto* operands : {&spec.inputs, &spec.outputs}) {
    for (const TensorDesc& x : *operands)
      touched += std::min(ArrayType(x.shape, x.dtype).bytes, INT64_MAX / 2 - touched);
  }
  if (std::ranges::all_of(spec.outputs, is_empty)) return;
  step.kernel =
      source.callback ? source.callback(spec, *program->device) : program->device->make_kernel(spec);
  if (source.callback) calls_back = true, straight = false;
}

// Weights, plain and packed together, may take twice their own size and some more. Otherwise the largest
// forms give way first, such as Winograd's, which take up to four times the size beside the plain weights.
void Plan::fit_budget() {
  constexpr int64_t kFirstLimit = 32 << 20, kLastLimit = 1 << 20;
  bool is_over = is_over_budget();
  for (int64_t limit = kFirstLimit; limit >= kLastLimit; limit /= 2) {
    const PackingLimit scope(limit);
    for (size_t i = 0; i < steps.size() && is_over; ++i) {
      Step& step = steps[i];
      if (!step.kernel || step.kernel->packed_bytes <= limit) continue;
      step.kernel = program->device->make_kernel(describe(*step.source));
      is_over = is_over_budget();
    }
  }
}

bool Plan::is_over_budget() const {
  constexpr int64_t kFreeBytes = 48 << 20;
  const auto add_packed = [](int64_t sum, const Step& step) {
    return sum + (step.kernel ? step.kernel->packed_bytes : 0);
  };
  if (std::accumulate(steps.begin(), steps.end(), int64_t{0}, add_packed) <= kFreeBytes) return false;
  if (is_switched_on("MXGLUON_SPEND_MEMORY")) return false;
  int64_t room = kFreeBytes;
  for (int i = 0; i < std::ssize(program->buffers); ++i) {
    if (program->buffers[i].constant && program->buffers[i].space == Program::Space::external)
      room += bytes_of(i);
  }
  std::set<std::tuple<int, int64_t, std::string_view>> counted;
  for (const Step& step : steps) {
    if (!step.keeps_packed()) continue;
    const auto& inputs = step.source->inputs;
    const Program::Operand& weight = inputs[std::min<size_t>(1, inputs.size() - 1)];
    if (!counted.emplace(weight.buffer, registers[weight.offset], step.kernel->packed_format).second)
      continue;
    room -= step.kernel->packed_bytes;
    for (const auto& [index, use] : step.kernel->packed_inputs) {
      const TensorDesc input = describe(inputs[index]);
      if (use == PackedInput::lossless)
        room += std::min(input.size() * size_of(input.dtype), bytes_of(inputs[index].buffer));
    }
  }
  return room < 0;
}

// What a loop reads and never writes is constant while it runs, as a recurrent layer's weight is in training.
void Plan::pack_in_loop(int first, int last) {
  const auto body = std::span(steps).subspan(first, last - first);
  std::set<int> written;
  for (const Step& step : body) {
    for (const Program::Operand& output : step.source->outputs) written.insert(output.buffer);
  }
  for (Step& step : body) {
    if (!step.kernel || step.kernel->packed_bytes > 0 || step.source->callback) continue;
    KernelSpec spec = describe(*step.source);
    bool has_matrix = false;
    for (size_t i = 0; i < spec.inputs.size(); ++i) {
      spec.inputs[i].constant = !written.contains(step.source->inputs[i].buffer);
      has_matrix |= spec.inputs[i].constant && spec.inputs[i].rank() > 1;
    }
    if (!has_matrix) continue;
    if (KernelPtr kernel = program->device->make_kernel(spec); kernel->packed_bytes > 0) {
      step.kernel = std::move(kernel);
      step.loop_begin = first;
      step.loop_end = last;
      steps[first].packs.push_back(static_cast<int>(&step - steps.data()));
    }
  }
}

void Plan::assign_addresses(bool preparing) {
  using Space = Program::Space;
  std::vector<Address> places(program->buffers.size());
  for (size_t i = 0; i < places.size(); ++i) {
    const Program::Buffer& buffer = program->buffers[i];
    if (buffer.space == Space::external) {
      places[i] = {Frame::kExternals + buffer.slot, 0};
      if (buffer.slot < program->inputs) skips[buffer.slot] = false;
    } else if (buffer.space == Space::scalars) {
      places[i] = {Frame::kScalars, buffer.slot * int64_t{sizeof(uint64_t)}};
    } else if (buffer.space == Space::prepared) {
      places[i] = {program->first_prepared() + buffer.slot, 0};
    } else if (!preparing) {
      allocations.push_back({bytes_of(static_cast<int>(i)), buffer.first, buffer.last});
      allocated_buffers.push_back(static_cast<int>(i));
    }
  }
  std::vector<int> with_scratch;
  for (int i = 0; i < static_cast<int>(steps.size()); ++i) {
    const Step& step = steps[i];
    if (!step.kernel || (step.kernel->scratch_bytes == 0 && step.loop_begin < 0)) continue;
    const int64_t bytes = step.kernel->scratch_bytes;
    allocations.push_back(step.loop_begin < 0 ? Allocation{bytes, i, i}
                                              : Allocation{aligned(bytes) + step.kernel->packed_bytes,
                                                           step.loop_begin, step.loop_end});
    allocated_buffers.push_back(-1);
    with_scratch.push_back(i);
  }
  arena_bytes = place(allocations);

  Ints scratch(steps.size());
  for (size_t i = 0, owner = 0; i < allocations.size(); ++i) {
    const int buffer = allocated_buffers[i];
    (buffer < 0 ? scratch[with_scratch[owner++]] : places[buffer].offset) = allocations[i].offset;
  }
  base_count = program->first_packed();
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i].first = addresses.size();
    for (const auto* operands : {&steps[i].source->inputs, &steps[i].source->outputs}) {
      for (const Program::Operand& operand : *operands) {
        const int64_t shift = registers[operand.offset] * size_of(program->buffers[operand.buffer].dtype);
        addresses.push_back({places[operand.buffer].base, places[operand.buffer].offset + shift});
      }
    }
    addresses.push_back({Frame::kArena, scratch[i]});
    steps[i].has_packed = steps[i].kernel && steps[i].kernel->packed_bytes > 0;
    const int64_t behind_scratch =
        steps[i].has_packed ? scratch[i] + aligned(steps[i].kernel->scratch_bytes) : 0;
    addresses.push_back(steps[i].keeps_packed() ? Address{base_count++, 0}
                                                : Address{Frame::kArena, behind_scratch});
  }
}

template <class Resolve, class Watch>
void Plan::walk(Phase phase, Resolve pointers_of, Watch& watch) const {
  size_t next = begin(phase);
  const auto run_next = [&] {
    const Step& step = steps[next];
    bool goes_on = step.target < 0;
    watch.enter(next);
    if (step.kernel) {
      watch.time(Profiler::Kind::kernel, next, [&] { step.kernel->run(arguments(step, pointers_of(step))); });
    } else if (!goes_on && step.operands() > 0) {
      program->device->download(&goes_on, pointers_of(step)[0], 1);
    }
    for (int inner : step.packs) {
      watch.time(Profiler::Kind::packing, inner,
                 [&] { steps[inner].kernel->pack(arguments(steps[inner], pointers_of(steps[inner]))); });
    }
    const size_t following = goes_on ? next + 1 : step.target;
    watch.leave(next, following);
    next = following;
  };
  const auto next_suits_team = [&] {
    if (next >= end(phase)) return false;
    const Step& step = steps[next];
    return !step.source->callback && !(step.kernel && step.kernel->opens_threads);
  };
  std::optional<OwnThreadCount> threads;
  try {
    while (next < end(phase)) {
      // A callback runs the user's Python, which may call other libraries.
      if (steps[next].source->callback) {
        threads.reset();
      } else if (!threads) {
        threads.emplace();
      }
      run_next();
      // A small graph never wakes a thread. Any other keeps them at hand from its first shared loop on.
      if (has_shared_work() && next_suits_team()) {
        if (!threads) threads.emplace();
        with_team([&] {
          while (next_suits_team()) run_next();
        });
      }
    }
  } catch (const Error&) {
    rethrow_from(*steps[next].source);
  }
}

template <class Resolve>
void Plan::execute(Phase phase, Resolve pointers_of) const {
  if (!(kSanitized || poisons || Profiler::is_on()) || begin(phase) == end(phase)) [[likely]] {
    Unwatched unwatched;
    return walk(phase, pointers_of, unwatched);
  }
  // Every step's scratch is in the arena, whether it has any or not.
  const Step& step = steps[begin(phase)];
  auto* scratch = static_cast<std::byte*>(pointers_of(step)[step.operands()]);
  Watched watched(*this, scratch - addresses[step.first + step.operands()].offset);
  walk(phase, pointers_of, watched);
  watched.finish();
}

void Plan::run(Phase phase, std::span<std::byte* const> bases) const {
  std::array<void*, 64> few;
  std::vector<void*> many;
  execute(phase, [&](const Step& step) {
    const size_t count = step.operands() + 1 + step.has_packed;
    if (count > few.size()) many.resize(count);
    void** pointers = count > few.size() ? many.data() : few.data();
    resolve(std::span(addresses).subspan(step.first, count), bases, pointers);
    return std::span<void* const>(pointers, count);
  });
}

void Plan::run_bound(Phase phase, std::span<void* const> pointers) const {
  execute(phase, [&](const Step& step) { return pointers.subspan(step.first); });
}

void Plan::pack(const Step& step, std::span<std::byte* const> bases) const {
  std::vector<void*> pointers(step.operands() + 2);
  resolve(std::span(addresses).subspan(step.first, pointers.size()), bases, pointers.data());
  pointers[step.operands()] = nullptr;
  const OwnThreadCount threads;
  const auto work = [&] { step.kernel->pack(arguments(step, pointers)); };
  if (!Profiler::is_on()) return work();
  Stopwatch stopwatch(*this);
  stopwatch.time(Profiler::Kind::packing, &step - steps.data(), work);
  stopwatch.finish();
}

}  // namespace mxgluon
