// A phase runs kernel by kernel once, and from its second run on as a graph.
//
// A graph has its addresses built in. Those of external arrays that stay put, as parameters do, are used
// directly. An array that is seen to move gets a staging buffer, with a copy before or after each replay, and
// the phase is captured again. Scalars are read from a table on the device, which is rewritten when they
// change.
//
// An input that is written in place, such as a decoder's cache, is never staged, since a step touches little
// of it. Each set of such arrays gets a graph of its own, the second time that it is seen.
//
// The graph is not a chain: a step waits only for those whose memory conflicts with its own, so that a weight
// gradient runs beside the next layer's work, and an optimizer's small kernels run side by side.
#include "cuda/replay.h"

#include <algorithm>
#include <bitset>
#include <list>
#include <optional>

#include "runtime/programs/plan.h"
#include "runtime/tape/tape.h"

namespace mxgluon::cuda {
namespace {

// Steps are compared in pairs, so they are taken this many at a time, one lot after the other.
constexpr size_t kLot = 256;
// How many sets of written inputs a phase keeps graphs for.
constexpr size_t kVariants = 8;
// The widest access of any kernel.
constexpr uintptr_t kWidest = 16;

struct Access {
  const std::byte *begin, *end;
  bool writes;
};

Access access_of(const Plan& plan, const Program::Operand& operand, const void* address, bool writes) {
  const int64_t item = size_of(plan.program->buffers[operand.buffer].dtype);
  Access access{static_cast<const std::byte*>(address), static_cast<const std::byte*>(address) + item,
                writes};
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    const int64_t size = plan.registers[operand.shape[axis]];
    if (size == 0) return {};
    const int64_t reach = (size - 1) * plan.registers[operand.strides[axis]] * item;
    (reach < 0 ? access.begin : access.end) += reach;
  }
  return access;
}

bool conflict(std::span<const Access> first, std::span<const Access> second) {
  return std::ranges::any_of(first, [&](const Access& a) {
    return std::ranges::any_of(second, [&](const Access& b) {
      return (a.writes || b.writes) && a.begin < b.end && b.begin < a.end;
    });
  });
}

// Tells a capturing stream what each step must wait for.
class Dependencies {
 public:
  explicit Dependencies(Stream stream) : stream_(stream) {}

  void add(std::vector<Access> accesses, const std::function<void()>& enqueue) {
    if (steps_.size() == kLot) close_lot();
    Step step{std::move(accesses), {}, {}};
    std::vector<void*> awaited;
    for (size_t i = steps_.size(); i-- > 0;) {
      if (step.ancestors[i] || !conflict(step.accesses, steps_[i].accesses)) continue;
      (step.ancestors |= steps_[i].ancestors).set(i);
      merge(awaited, steps_[i].ends);
    }
    followed_ |= step.ancestors;
    await(awaited.empty() ? earlier_ends_ : awaited);
    enqueue();
    int status = 0;
    void* const* nodes = nullptr;
    const void* edges = nullptr;
    size_t count = 0;
    driver().cuStreamGetCaptureInfo(stream_, &status, nullptr, nullptr, &nodes, &edges, &count);
    step.ends.assign(nodes, nodes + count);
    steps_.push_back(std::move(step));
  }

  // Whatever comes next waits for everything so far.
  void close_lot() {
    if (steps_.empty()) return;
    earlier_ends_.clear();
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (!followed_[i]) merge(earlier_ends_, steps_[i].ends);
    }
    steps_.clear();
    followed_.reset();
    await(earlier_ends_);
  }

 private:
  struct Step {
    std::vector<Access> accesses;
    std::bitset<kLot> ancestors;
    std::vector<void*> ends;  // the nodes after which it is complete
  };

  static void merge(std::vector<void*>& nodes, std::span<void* const> more) {
    for (void* node : more) {
      if (std::ranges::find(nodes, node) == nodes.end()) nodes.push_back(node);
    }
  }

  void await(std::vector<void*>& nodes) const {
    driver().cuStreamUpdateCaptureDependencies(stream_, nodes.data(), nullptr, nodes.size(),
                                               CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  }

  Stream stream_;
  std::vector<Step> steps_;
  std::bitset<kLot> followed_;
  std::vector<void*> earlier_ends_;
};

class Replay final : public Binding {
 public:
  Replay(Gpu& gpu, const Plan& plan) : gpu_(gpu), plan_(plan), staging_(plan.externals.size()) {}

  void run(Phase phase, const Frame& frame) override {
    Recording& recording = phase == Phase::forward ? forward_ : backward_;
    if (plan_.straight && recording.variants.empty()) recording.uses = find_uses(phase, frame);
    Variant* const variant = plan_.straight ? seen_before(recording, frame) : nullptr;
    if (!variant) return gpu_.run(plan_, phase, frame);
    const ContextScope scope(gpu_.context);
    for (Use& use : recording.uses) {
      const std::byte* address = frame.bases[use.base];
      const bool stays = address == use.address && reinterpret_cast<uintptr_t>(address) % kWidest == 0;
      if (use.staged || use.in_place() || stays) continue;
      const size_t slot = use.base - Frame::kExternals;
      if (!staging_[slot]) staging_[slot].emplace(gpu_, plan_.externals[slot]->bytes);
      use.staged = true;
      for (Variant& other : recording.variants) other.graph.reset();
    }
    refresh_scalars(frame.scalars);
    if (!variant->graph) variant->graph.emplace(record(phase, recording, frame));
    for (const Use& use : recording.uses) {
      if (use.staged && use.needs_contents) gpu_.copy(stage(use), frame.bases[use.base], bytes(use));
    }
    driver().cuGraphLaunch(*variant->graph, nullptr);
    ++gpu_.replays;
    for (const Use& use : recording.uses) {
      if (use.staged && use.written) gpu_.copy(frame.bases[use.base], stage(use), bytes(use));
    }
  }

 private:
  // An external array that a phase touches.
  struct Use {
    size_t base;
    const std::byte* address;  // on the first run
    bool is_input, needs_contents, written = false, staged = false;

    bool in_place() const { return is_input && written; }
  };
  struct Variant {
    std::vector<const std::byte*> in_place;
    std::optional<Owned> graph;
  };
  struct Recording {
    std::vector<Use> uses;
    std::list<Variant> variants;  // the most recently used first
  };

  static Variant* seen_before(Recording& recording, const Frame& frame) {
    std::vector<const std::byte*> addresses;
    for (const Use& use : recording.uses) {
      if (use.in_place()) addresses.push_back(frame.bases[use.base]);
    }
    std::list<Variant>& variants = recording.variants;
    if (const auto found = std::ranges::find(variants, addresses, &Variant::in_place);
        found != variants.end()) {
      variants.splice(variants.begin(), variants, found);
      return &variants.front();
    }
    variants.push_front({std::move(addresses), std::nullopt});
    if (variants.size() > kVariants) variants.pop_back();
    return nullptr;
  }

  std::byte* stage(const Use& use) const { return staging_[use.base - Frame::kExternals]->data(); }
  int64_t bytes(const Use& use) const { return plan_.externals[use.base - Frame::kExternals]->bytes; }

  bool is_changed_in_place(int slot) const {
    const Program& program = *plan_.program;
    const int gradient = slot - program.first_gradient();
    return slot < program.inputs ||
           (gradient >= 0 && !program.seeds.empty() && program.seeds[gradient] != TapeNode::kNoSeed);
  }

  std::vector<Use> find_uses(Phase phase, const Frame& frame) const {
    std::map<size_t, Use> found;
    for (size_t i = plan_.begin(phase); i < plan_.end(phase); ++i) {
      const Plan::Step& step = plan_.steps[i];
      for (size_t j = 0; step.kernel && j < step.operands(); ++j) {
        const size_t base = plan_.addresses[step.first + j].base, slot = base - Frame::kExternals;
        if (base < Frame::kExternals || slot >= plan_.externals.size()) continue;  // Tables never move.
        const bool writes = j >= step.source->inputs.size();
        const bool is_input = slot < static_cast<size_t>(plan_.program->inputs);
        const bool needs_contents = !writes || is_changed_in_place(static_cast<int>(slot));
        found.try_emplace(base, Use{base, frame.bases[base], is_input, needs_contents})
            .first->second.written |= writes;
      }
    }
    std::vector<Use> uses;
    for (const auto& [base, use] : found) uses.push_back(use);
    return uses;
  }

  void refresh_scalars(std::span<const uint64_t> scalars) {
    if (std::ranges::equal(scalars, uploaded_)) return;
    if (!table_) table_.emplace(gpu_, scalars.size_bytes());
    gpu_.uploads.copy(table_->data(), scalars.data(), scalars.size_bytes());
    uploaded_.assign(scalars.begin(), scalars.end());
  }

  Owned record(Phase phase, const Recording& recording, const Frame& frame) const {
    std::vector<std::byte*> bases(frame.bases.begin(), frame.bases.end());
    bases[Frame::kScalars] = table_ ? table_->data() : nullptr;
    for (const Use& use : recording.uses) {
      if (use.staged) bases[use.base] = stage(use);
    }
    ++gpu_.captures;
    return capture([&](Stream stream) {
      Dependencies dependencies(stream);
      for (size_t i = plan_.begin(phase); i < plan_.end(phase); ++i) {
        if (plan_.steps[i].kernel) record_step(plan_.steps[i], bases, dependencies, stream);
      }
      dependencies.close_lot();
    });
  }

  void record_step(const Plan::Step& step, std::span<std::byte* const> bases, Dependencies& dependencies,
                   Stream stream) const {
    std::vector<void*> pointers;
    for (const auto& [base, offset] : std::span(plan_.addresses).subspan(step.first, step.operands() + 1)) {
      pointers.push_back(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(bases[base]) + offset));
    }
    const auto &inputs = step.source->inputs, &outputs = step.source->outputs;
    const KernelArgs args{std::span(pointers).first(inputs.size()),
                          std::span(pointers).subspan(inputs.size(), outputs.size()), pointers.back()};
    std::vector<Access> accesses;
    for (size_t i = 0; i < inputs.size(); ++i)
      accesses.push_back(access_of(plan_, inputs[i], args.inputs[i], false));
    for (size_t i = 0; i < outputs.size(); ++i) {
      accesses.push_back(access_of(plan_, outputs[i], args.outputs[i], true));
    }
    if (const auto* scratch = static_cast<const std::byte*>(args.scratch); step.kernel->scratch_bytes > 0) {
      accesses.push_back({scratch, scratch + step.kernel->scratch_bytes, true});
    }
    dependencies.add(std::move(accesses),
                     [&] { static_cast<const GpuKernel&>(*step.kernel).enqueue(args, stream); });
  }

  Gpu& gpu_;
  const Plan& plan_;
  Recording forward_, backward_;
  std::vector<std::optional<Storage>> staging_;
  std::optional<Storage> table_;
  std::vector<uint64_t> uploaded_;
};

}  // namespace

Owned capture(const std::function<void(Stream)>& work) {
  const Driver& cu = driver();
  Owned stream(cu.cuStreamDestroy), graph(cu.cuGraphDestroy), executable(cu.cuGraphExecDestroy);
  cu.cuStreamCreate(&stream.handle, CU_STREAM_NON_BLOCKING);
  // Relaxed, so that other threads may allocate and launch meanwhile.
  cu.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  try {
    work(stream);
  } catch (...) {
    cu.cuStreamEndCapture.attempt(stream, &graph.handle);
    throw;
  }
  cu.cuStreamEndCapture(stream, &graph.handle);
  cu.cuGraphInstantiateWithFlags(&executable.handle, graph, 0);
  return executable;
}

std::unique_ptr<Binding> make_replay(Gpu& gpu, const Plan& plan) {
  return std::make_unique<Replay>(gpu, plan);
}

}  // namespace mxgluon::cuda
