#include "runtime/tape/recorded_call.h"

#include <algorithm>
#include <utility>

#include "runtime/memory/views.h"
#include "runtime/programs/keepsakes.h"
#include "runtime/programs/profile.h"
#include "runtime/tape/blocked.h"
#include "runtime/tape/tape.h"

namespace mxgluon {
namespace {

// It holds the storage and not the array, which would hold this node in turn.
struct Saved {
  int slot;
  std::shared_ptr<Storage> storage;
  int64_t offset;
  uint64_t version;

  bool is_intact() const { return storage->version == version || storage->snapshot_of(version); }
  std::shared_ptr<Storage> as_recorded() const {
    std::shared_ptr<Storage> snapshot = storage->snapshot_of(version);
    return snapshot ? snapshot : storage;
  }
};

// Two kinds of entries of `Program::reached` stand for no input. A gradient that is only some rows of its
// input comes after their indices. One that depends on which branches ran comes before a bool: whether it
// exists.
constexpr int kIndices = -1, kPresence = -2;

bool is_true(const Array& flag) {
  uint8_t byte = 0;
  flag.device().download(&byte, flag.data(), 1);
  return byte != 0;
}

// Backward runs outside any block, so the profiler and errors are told which one made the call.
class PlaceScope {
 public:
  explicit PlaceScope(const Place& place) {
    if (place) outer_ = std::exchange(Profiler::place(), place);
  }
  ~PlaceScope() {
    if (outer_) Profiler::place() = *outer_;
  }

 private:
  std::optional<Place> outer_;
};

class CallNode final : public TapeNode {
 public:
  CallNode(std::vector<Edge> edges, std::shared_ptr<Executable> executable, const Call& call,
           std::span<const ArrayPtr> stand_ins, Lease lease, std::vector<Keepsake> keepsakes)
      : TapeNode(std::move(edges), executable->program->heads.size()),
        executable_(std::move(executable)),
        plan_(call.plan),
        shelf_(call.shelf),
        scalars_(call.scalars.begin(), call.scalars.end()),
        sizes_(call.sizes.begin(), call.sizes.end()),
        reals_(call.reals.begin(), call.reals.end()),
        random_(call.random),
        place_(Profiler::place()),
        keepsakes_(std::move(keepsakes)) {
    if (executable_->keeps_arena) lease_.emplace(std::move(lease));
    saved_.reserve(executable_->saved.size() + program().retained.size());
    for (const auto* slots : {&std::as_const(executable_->saved), &program().retained}) {
      for (int slot : *slots) {
        const bool copied = slot < std::ssize(stand_ins) && stand_ins[slot];
        saved_.push_back(save(slot, copied ? *stand_ins[slot] : *call.arrays[slot]));
      }
    }
    for (const Saved& saved : saved_) ++saved.storage->keepers;
  }

  ~CallNode() override { drop_saved(); }

  void check(const BackwardOptions& options) const override {
    for (const Saved& saved : needed(options)) {
      // What a retained input held before the call overwrote it is gone.
      const bool overwritten = options.create_graph && std::ranges::count(program().written, saved.slot);
      if (saved.is_intact() && !overwritten) continue;
      throw Error("an array that the gradient of " + reader_of(saved.slot) +
                  " needs was changed in place after it was recorded; work on a copy");
    }
  }

  bool lies_behind(int output, const std::vector<int>& others) const override {
    return !program().eager && executable_->lies_behind && executable_->lies_behind(output, others);
  }

  bool is_linear() const override { return program().is_linear; }
  int seed(size_t input) const override { return program().seeds.empty() ? kNoSeed : program().seeds[input]; }

  void backward(std::span<const ArrayPtr> given, std::span<ArrayPtr> gradients,
                const BackwardOptions& options, Host& host) override {
    const Program& p = program();
    const PlaceScope scope(place_);
    std::vector<ArrayPtr> heads(given.begin(), given.end());
    for (size_t i = 0; i < heads.size(); ++i) {
      if (!heads[i]) heads[i] = make_zeros(*p.device, plan_->externals[p.first_head() + i]);
    }
    // What lies behind unused results alone has no gradient, so a variable's buffer must stay as it is.
    const auto is_unfed = [&](size_t i) { return !p.feeds.empty() && !is_given(p.feeds[i], given); };
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (is_unfed(i)) gradients[i] = nullptr;
      if (p.reached[i] == kPresence) gradients[i - 1] = nullptr;
    }
    // What is offered for a blocked gradient is a variable's buffer. The zeros end there, and need no mark.
    std::vector<int> blocked;
    for (int i : p.blocked) {
      if (!gradients[i]) blocked.push_back(i);
    }
    options.create_graph ? run_derived(heads, given, gradients, host)
                         : run(heads, given, gradients, options, host);
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (p.reached[i] == kIndices) {
        gradients[i + 1] = std::make_shared<RowGradient>(plan_->externals[p.reached[i + 1]],
                                                         RowGradient::Part{gradients[i], gradients[i + 1]});
      } else if (p.reached[i] == kPresence) {
        if (!is_true(*gradients[i])) gradients[i - 1] = nullptr;
      } else if (is_unfed(i)) {
        gradients[i] = nullptr;
      }
    }
    if (options.create_graph) return;
    if (p.is_linear) pass_on_blocked(given, gradients);
    for (int i : blocked) {
      if (gradients[i] && !as_rows(gradients[i])) gradients[i] = make_blocked(*gradients[i]);
    }
  }

  void release() override {
    TapeNode::release();
    drop_saved();
    keepsakes_.clear();
    lease_.reset();
  }

 private:
  const Program& program() const { return *executable_->program; }

  void drop_saved() {
    for (const Saved& saved : saved_) saved.storage->let_go(saved.version);
    saved_.clear();
  }

  bool is_given(int set, std::span<const ArrayPtr> given) const {
    return std::ranges::any_of(program().head_sets[set], [&](int head) { return given[head] != nullptr; });
  }

  void run(std::span<const ArrayPtr> heads, std::span<const ArrayPtr> given, std::span<ArrayPtr> gradients,
           const BackwardOptions& options, Host& host) {
    const Program& p = program();
    std::vector<uint64_t> scalars = scalars_;
    for (size_t i = 0; i < scalars.size(); ++i) {
      if (p.scalars[i].source == Program::Scalar::Source::given)
        scalars[i] = is_given(p.scalars[i].index, given);
    }
    std::vector<std::byte*> bases(plan_->base_count);
    const auto externals = bases.begin() + Frame::kExternals;
    // Another thread may release this node while the kernels run.
    std::vector<Saved> held(needed(options).begin(), needed(options).end());
    for (Saved& saved : held) saved.storage = saved.as_recorded();
    const std::vector<Keepsake> kept = keepsakes_;
    Pins pins;
    pins.reserve(held.size() + heads.size() + gradients.size());
    const auto pinned = [&](const ArrayPtr& array) { return pins.add(*array->storage) + array->offset; };
    for (const Saved& saved : held) externals[saved.slot] = pins.add(*saved.storage) + saved.offset;
    std::ranges::transform(heads, externals + p.first_head(), pinned);
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (p.reached[i] == kIndices) gradients[i + 1] = nullptr;  // what was offered is for the whole
      gradients[i] = memory_for(i, std::move(gradients[i]), heads);
      externals[p.first_gradient() + i] = pinned(gradients[i]);
    }
    const Lease lease = backward_lease(options.retain_graph);
    executable_->run_phase(plan_, Phase::backward, lease, {bases, scalars}, host);
    // The gradient of a loop or a branch repeats its forward, which leaves some too.
    collect_keepsakes(lease.data(), plan_->arena_bytes);
  }

  // Where the backward phase computes a gradient. It holds the gradient's seed, if that has one.
  ArrayPtr memory_for(size_t gradient, ArrayPtr offered, std::span<const ArrayPtr> heads) const {
    Device& device = *program().device;
    const TypePtr& type = plan_->externals[program().first_gradient() + gradient];
    const int from = seed(gradient);
    if (from == kNoSeed) return offered ? offered : make_array(device, type);
    if (offered) return retyped(*offered, type);
    return from == kTotal ? make_zeros(device, type) : copy_to(device, *retyped(*heads[from], type));
  }

  // No version counts another library's writes, so shared memory is copied.
  Saved save(int slot, const Array& array) const {
    if (!array.storage->shared) return {slot, array.storage, array.offset, array.storage->version};
    const auto earlier = std::ranges::find(saved_, slot, &Saved::slot);
    return earlier != saved_.end() ? *earlier : save(slot, *copy_to(array.device(), array));
  }

  std::span<const Saved> needed(const BackwardOptions& options) const {
    const size_t first_retained = executable_->saved.size();
    return options.create_graph ? std::span(saved_).subspan(first_retained)
                                : std::span(saved_).first(first_retained);
  }

  std::string reader_of(int slot) const {
    for (const Program::Buffer& buffer : program().buffers) {
      if (buffer.space == Program::Space::external && buffer.slot == slot)
        return program().steps[buffer.last].origin;
    }
    return "a recorded call";
  }

  // The backward phase reuses the memory of the values that it has consumed, so a retained graph runs on a
  // copy.
  Lease backward_lease(bool retain) {
    if (lease_ && !retain) {
      Lease lease = std::move(*lease_);
      release();
      return lease;
    }
    Lease lease(shelf_, *program().device, plan_->arena_bytes);
    if (lease_) program().device->copy(lease.data(), lease_->data(), plan_->arena_bytes);
    return lease;
  }

  Edge history_of(int slot) {
    const Program& p = program();
    const auto& slots = slot < p.inputs ? p.reached : p.heads;
    const auto position = static_cast<int>(std::ranges::find(slots, slot) - slots.begin());
    if (position == std::ssize(slots)) return {};
    return slot < p.inputs ? inputs[position] : Edge{shared_from_this(), position};
  }

  void run_derived(std::span<const ArrayPtr> heads, std::span<const ArrayPtr> given,
                   std::span<ArrayPtr> gradients, Host& host) {
    Call call;
    for (const Saved& saved : needed({.create_graph = true})) {
      call.arrays.push_back(
          std::make_shared<Array>(plan_->externals[saved.slot], saved.as_recorded(), saved.offset));
      call.arrays.back()->edge = history_of(saved.slot);
    }
    call.arrays.insert(call.arrays.end(), heads.begin(), heads.end());
    std::vector<bool> varies;
    for (const ArrayPtr& array : call.arrays) {
      refresh_history(*array);
      varies.push_back(static_cast<bool>(array->edge));
    }
    for (const ArrayPtr& head : given) varies.push_back(head != nullptr);
    call.sizes.assign(sizes_.begin(), sizes_.end());
    call.reals.assign(reals_.begin(), reals_.end());
    call.random = random_;
    call.recording = true;
    const std::shared_ptr<Executable> derived = executable_->derive(varies);
    if (!derived->accept(call, host))
      throw Error("a higher-order gradient does not fit the sizes of its call");
    derived->run(call, host);
    std::copy(call.arrays.end() - std::ssize(gradients), call.arrays.end(), gradients.begin());
  }

  const std::shared_ptr<Executable> executable_;
  const std::shared_ptr<const Plan> plan_;
  const std::shared_ptr<ArenaShelf> shelf_;
  const std::vector<uint64_t> scalars_;
  const Ints sizes_;
  const std::vector<double> reals_;
  const RandomState random_;
  const Place place_;
  std::vector<Keepsake> keepsakes_;
  std::vector<Saved> saved_;  // what the backward phase reads, and then the retained arrays
  std::optional<Lease> lease_;
};

}  // namespace

void record_call(std::shared_ptr<Executable> executable, Call& call, std::span<const ArrayPtr> stand_ins,
                 Lease lease) {
  const Program& program = *executable->program;
  std::vector<Keepsake> keepsakes = collect_keepsakes(lease.data(), call.plan->arena_bytes);
  std::shared_ptr<TapeNode> node;
  if (!program.heads.empty()) {
    std::vector<Edge> edges;
    edges.reserve(program.reached.size());
    for (int input : program.reached) edges.push_back(input < 0 ? Edge{} : call.arrays[input]->edge);
    node = std::make_shared<CallNode>(std::move(edges), executable, call, stand_ins, std::move(lease),
                                      std::move(keepsakes));
  }
  for (int input : program.recorded) {
    const auto head = std::ranges::find(program.heads, input);
    const auto index = static_cast<int>(head - program.heads.begin());
    record_write(*call.arrays[input], head == program.heads.end() ? Edge{} : Edge{node, index});
  }
  for (int i = 0; i < std::ssize(program.heads); ++i) {
    if (program.heads[i] >= program.inputs) call.arrays[program.heads[i]]->edge = {node, i};
  }
}

}  // namespace mxgluon
