#include "runtime/programs/executable.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <set>
#include <unordered_map>
#include <utility>

#include "runtime/half.h"
#include "runtime/programs/profile.h"
#include "runtime/tape/recorded_call.h"
#include "runtime/tape/tape.h"

namespace mxgluon {
namespace {

thread_local const Call* call_that_calls_back = nullptr;

class CallbackScope {
 public:
  explicit CallbackScope(const Call& call) : outer_(std::exchange(call_that_calls_back, &call)) {}
  CallbackScope(const CallbackScope&) = delete;
  ~CallbackScope() { call_that_calls_back = outer_; }

 private:
  const Call* outer_;
};

// Whether the phase keeps the host's lock throughout, since handing it over would cost more than the kernels.
bool is_brief(const Plan& plan, Phase phase) {
  constexpr int64_t kUnlockBytes = 256 << 10;
  return plan.straight && plan.touched_bytes[static_cast<size_t>(phase)] < kUnlockBytes;
}

template <class T>
uint64_t entry(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

uint64_t encode(int64_t whole, double real, DType dtype) {
  switch (dtype) {
    case DType::f32:
      return entry(static_cast<float>(real));
    case DType::f64:
      return entry(real);
    case DType::f16:
      return entry(float_to_half(static_cast<float>(real)));
    case DType::bf16:
      return entry(float_to_bfloat16(static_cast<float>(real)));
    case DType::i8:
    case DType::u8:
      return entry(static_cast<uint8_t>(whole));
    case DType::i32:
      return entry(static_cast<int32_t>(whole));
    case DType::i64:
      return entry(whole);
    default:
      return entry(real != 0);
  }
}

template <class T>
int64_t extreme(double infinity) {
  return infinity > 0 ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
}

int64_t to_integer(double real, DType dtype) {
  constexpr double kLimit = 0x1p63 - 1024;
  if (std::isnan(real)) return 0;
  if (!std::isinf(real)) return static_cast<int64_t>(std::clamp(real, -kLimit, kLimit));
  // An infinite bound on integers is the type's own.
  return dtype == DType::i8    ? extreme<int8_t>(real)
         : dtype == DType::u8  ? extreme<uint8_t>(real)
         : dtype == DType::i32 ? extreme<int32_t>(real)
                               : extreme<int64_t>(real);
}

uint64_t encode(const Program::Scalar& scalar, const Call& call) {
  using Source = Program::Scalar::Source;
  if (scalar.source == Source::given) return 0;  // Backward sets it.
  if (scalar.source == Source::real) {
    const double real = call.real_registers[scalar.index];
    return encode(to_integer(real, scalar.dtype), real, scalar.dtype);
  }
  const int64_t whole = scalar.source == Source::size   ? call.plan->registers[scalar.index]
                        : scalar.source == Source::seed ? call.random.seed
                                                        : call.random.streams + scalar.index;
  return encode(whole, static_cast<double>(whole), scalar.dtype);
}

// Whether the input `j` shares memory with another that the program writes.
bool overlaps_written(const Program& program, const Call& call, int j) {
  return std::ranges::any_of(program.written,
                             [&](int i) { return i != j && overlap(*call.arrays[i], *call.arrays[j]); });
}

// Kernels assume that distinct inputs are distinct memory, so one that overlaps a written one is copied.
std::vector<ArrayPtr> separate_overlaps(const Program& program, const Call& call,
                                        std::span<std::byte*> addresses) {
  std::vector<ArrayPtr> copies(program.inputs);
  for (int j = 0; j < program.inputs; ++j) {
    if (!overlaps_written(program, call, j) || std::ranges::count(program.written, j)) continue;
    copies[j] = copy_to(call.arrays[j]->device(), *call.arrays[j]);
    addresses[j] = copies[j]->data();
  }
  return copies;
}

// Steps with the same registers have the same spec in every plan. A GPU's kernels, and those of users, may
// have state of their own.
void find_twins(Program& program) {
  std::unordered_map<std::string, int> first_of;
  for (int i = 0; i < std::ssize(program.steps) && program.device->is_host(); ++i) {
    Program::Step& step = program.steps[i];
    if (step.callback || step.kernel == "library" || step.kernel == "jump") continue;
    Wording wording;
    wording.add(step.kernel);
    wording.add(step.attrs);
    wording.add(Ints{static_cast<int64_t>(step.phase), std::ssize(step.inputs)});
    for (const auto* operands : {&step.inputs, &step.outputs}) {
      for (const Program::Operand& operand : *operands) {
        const Program::Buffer& buffer = program.buffers[operand.buffer];
        Ints numbers{static_cast<int64_t>(buffer.dtype), buffer.constant};
        numbers.insert(numbers.end(), operand.shape.begin(), operand.shape.end());
        numbers.insert(numbers.end(), operand.strides.begin(), operand.strides.end());
        wording.add(numbers);
      }
    }
    const auto [known, is_new] = first_of.emplace(std::move(wording.text), i);
    step.twin = is_new ? -1 : known->second;
  }
}

}  // namespace

std::vector<std::shared_ptr<const Plan>> Call::plans() const {
  std::vector<std::shared_ptr<const Plan>> all = probe_plans;
  all.push_back(plan);
  return all;
}

const Call* calling_back() { return call_that_calls_back; }

bool writes_overlap(const Call& call) {
  const Program& program = *call.plan->program;
  if (program.written.empty()) return false;
  size_t storages = 0, sharers = 0;
  for (int i : program.written) storages += !std::exchange(call.arrays[i]->storage->marked, true);
  for (int j = 0; j < program.inputs; ++j) sharers += call.arrays[j]->storage->marked;
  for (int i : program.written) call.arrays[i]->storage->marked = false;
  for (int j = 0; j < program.inputs; ++j) {
    const bool suspect = sharers > storages || call.arrays[j]->storage->shared;
    if (suspect && overlaps_written(program, call, j)) return true;
  }
  return false;
}

Executable::Executable(Device& device) : program(std::make_shared<Program>()) { program->device = &device; }

void Executable::finish() {
  std::set<int> read_backward;
  for (Program::Buffer& buffer : program->buffers) {
    const bool backward = program->steps[buffer.last].phase == Phase::backward;
    if (buffer.space == Program::Space::external && backward && buffer.slot < program->first_head())
      read_backward.insert(buffer.slot);
    if (buffer.space == Program::Space::prepared) buffer.slot = program->prepared_values++;
    has_constants_ |= buffer.constant;
    keeps_arena |= buffer.space == Program::Space::arena && backward &&
                   program->steps[buffer.first].phase != Phase::backward;
  }
  saved.assign(read_backward.begin(), read_backward.end());
  find_twins(*program);
}

bool Executable::find_plan(Call& call) {
  const Program& p = *program;
  call.real_registers.resize(p.reals.code.size());
  if ((call.plan = plans_.find(call.sizes)))
    return p.reals.evaluate(call.reals, call.plan->registers, call.real_registers);
  Ints registers(p.sizes.code.size());
  if (!p.sizes.evaluate(call.sizes, registers) ||
      !p.reals.evaluate(call.reals, registers, call.real_registers))
    return false;
  // A kernel that reads constants may be tied to their forms.
  const auto plan = std::make_shared<Plan>(program, std::move(registers), false,
                                           has_constants_ ? nullptr : plans_.latest());
  call.plan = plan;
  if (has_constants_) {
    if (!preparation_ || !preparation_->observe(call.arrays)) {
      std::vector<uint64_t> scalars;
      for (const Program::Scalar& scalar : p.scalars) scalars.push_back(encode(scalar, call));
      plans_.clear();
      preparation_.emplace(*plan, call.arrays, scalars);
    }
    preparation_->attach(*plan, call.arrays);
  }
  plans_.add(call.sizes, plan);
  return true;
}

bool Executable::accept(Call& call, Host& host) {
  // A probe's last result is its size. Its others are further inputs of the later probes, and of this
  // program.
  std::vector<ArrayPtr> carried;
  call.probe_plans.clear();
  for (const auto& probe : probes) {
    Call probing;
    const int inputs = probe->program->inputs;
    probing.arrays.assign(call.arrays.begin(), call.arrays.begin() + (inputs - std::ssize(carried)));
    probing.arrays.insert(probing.arrays.end(), carried.begin(), carried.end());
    probing.sizes = call.sizes;
    probing.reals = call.reals;
    probing.random = call.random;
    if (!probe->accept(probing, host)) return false;
    probe->run(probing, host);
    call.probe_plans.push_back(probing.plan);
    program->device->download(&call.sizes.emplace_back(), probing.arrays.back()->data(), sizeof(int64_t));
    carried.insert(carried.end(), probing.arrays.begin() + inputs, probing.arrays.end() - 1);
  }
  call.arrays.insert(call.arrays.end(), carried.begin(), carried.end());
  return find_plan(call);
}

void Executable::run(Call& call, Host& host) {
  const Program& p = *program;
  // The plans' forms are those of the arrays that the parameters were.
  while (has_constants_ && !preparation_->observe(call.arrays)) {
    plans_.clear();
    find_plan(call);
  }
  const Plan& plan = *call.plan;
  for (int i : p.recorded) {
    const Array& array = *call.arrays[i];
    if (call.recording && as_variable(array.base ? array.base->edge : array.edge)) {
      throw Error(
          "cannot write to an array that has a gradient (attach_grad) under autograd.record(); use pause()");
    }
  }
  for (int i = 0; i < p.results; ++i)
    call.arrays.push_back(make_array(*p.device, plan.externals[p.inputs + i]));
  for (const Program::Scalar& scalar : p.scalars) call.scalars.push_back(encode(scalar, call));

  // It may drop weights, so it comes before any address is taken.
  if (has_constants_) preparation_->refresh(plan, call.arrays, call.scalars);
  std::pmr::vector<std::byte*> bases(plan.base_count, call.arrays.get_allocator());
  const std::span externals = std::span(bases).subspan(Frame::kExternals);
  Pins pins;
  const bool is_alone = is_brief(plan, Phase::forward);
  if (!is_alone) pins.reserve(p.inputs);
  for (int i = 0; i < p.inputs; ++i) {
    const Array& array = *call.arrays[i];
    if (!plan.skips[i]) externals[i] = is_alone ? array.data() : pins.add(*array.storage) + array.offset;
  }
  for (size_t i = p.inputs; i < call.arrays.size(); ++i) externals[i] = call.arrays[i]->data();
  std::vector<ArrayPtr> copies;
  if (writes_overlap(call)) copies = separate_overlaps(p, call, externals);
  const Frame frame{bases, call.scalars};

  Lease lease(call.shelf, *p.device, plan.arena_bytes, call.recording ? Pool::Fit::loose : Pool::Fit::any);
  const auto count_writes = [&] {
    for (int i : p.written) call.arrays[i]->storage->begin_write();
  };
  // Before, in case a kernel fails halfway; and after, in case another thread has packed the array meanwhile.
  count_writes();
  std::optional<CallbackScope> scope;
  if (plan.calls_back) scope.emplace(call);
  run_phase(call.plan, Phase::forward, lease, frame, host);
  count_writes();
  if (call.recording) record_call(shared_from_this(), call, copies, std::move(lease));
}

void Executable::run_phase(const std::shared_ptr<const Plan>& plan, Phase phase, const Lease& lease,
                           const Frame& frame, Host& host) {
  if (plan->begin(phase) == plan->end(phase)) return;
  frame.bases[Frame::kArena] = lease.data();
  const size_t first_table = Frame::kExternals + program->externals.size();
  std::ranges::transform(program->tables, frame.bases.begin() + first_table, &Array::data);
  for (const Plan::Kept& kept : plan->kept) frame.bases[kept.base] = kept.form->memory()->data();
  // A GPU's binding replays a whole graph, between whose steps nothing can be done.
  const bool stepwise = (plan->poisons || Profiler::is_on()) && !program->device->is_host();
  Binding* binding = stepwise ? nullptr : lease.binding(plan);
  const auto work = [&] { binding ? binding->run(phase, frame) : program->device->run(*plan, phase, frame); };
  if (is_brief(*plan, phase)) return work();
  // Another call may make the forms anew meanwhile.
  std::vector<std::shared_ptr<Storage>> held;
  held.reserve(plan->kept.size());
  for (const Plan::Kept& kept : plan->kept) held.push_back(kept.form->memory());
  plan->calls_back ? work() : host.unlocked(work);
}

Executable::Statistics Executable::statistics() const {
  Statistics total{static_cast<int64_t>(plans_.size())};
  if (preparation_) total += {0, preparation_->preparations, preparation_->packings};
  for (const auto& probe : probes) total += probe->statistics();
  return total;
}

}  // namespace mxgluon
