// Calls a library's operator from a plan. Operands are packed and row-major, since that is all a library
// knows.
//
// Forward reads the inputs, and writes the outputs and a ticket. Backward reads the inputs, the outputs,
// their gradients and the ticket, and writes the inputs' gradients. Only an operator with state has a ticket.
// It holds the state's address, which is how each of several pending calls finds its own.
#include <mutex>

#include "library/library.h"
#include "runtime/programs/keepsakes.h"

namespace mxgluon::library {
namespace {

// The states of one place in one plan. A call has one to itself, from its forward until its backward is over.
class States : public std::enable_shared_from_this<States> {
 public:
  States(const Operator& op, bool reused) : op_(op), reused_(reused) {}
  States(const States&) = delete;
  ~States() {
    for (void* state : idle_) op_.destroy_state(state);
  }

  // Sets `call.state`.
  Keepsake lend(MXGCall& call) {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) {
      lock.unlock();
      op_.create_state(call);
    } else {
      call.state = idle_.back();
      idle_.pop_back();
    }
    return {call.state, [self = shared_from_this()](void* state) { self->take_back(state); }};
  }

 private:
  void take_back(void* state) {
    if (!reused_) return op_.destroy_state(state);
    const std::lock_guard lock(mutex_);
    idle_.push_back(state);
  }

  const Operator& op_;
  const bool reused_;
  std::mutex mutex_;
  std::vector<void*> idle_;
};

// Keys and values in turn, each ended by a NUL.
Settings settings_in(const std::string& text) {
  Settings settings;
  for (const char* at = text.data(); at < text.data() + text.size();) {
    const std::string key = at, value = at + key.size() + 1;
    at += key.size() + value.size() + 2;
    settings.emplace_back(key, value);
  }
  return settings;
}

std::vector<Type> types_of(std::span<const TensorDesc> tensors) {
  std::vector<Type> types;
  for (const TensorDesc& tensor : tensors) types.push_back({tensor.shape, tensor.dtype});
  return types;
}

class Call final : public LibraryKernel {
 public:
  Call(const KernelSpec& spec, Device& device)
      : op_(*reinterpret_cast<const Operator*>(spec.integer("operator"))),
        device_(device),
        backward_(spec.integer("backward")),
        keeps_(spec.integer("keeps")),
        inputs_(spec.integer("inputs")),
        outputs_(spec.integer("outputs")) {
    const bool cuda = !device.is_host();
    const DLDevice place{cuda ? kDLCUDA : kDLCPU, cuda ? device.index : 0};
    // A missing backward is an error only once a gradient is asked for.
    runs_ = op_.has_kernel(backward_, cuda);
    if (!runs_ && !backward_) refuse();
    const Settings settings = settings_in(spec.text("settings"));
    const auto inputs = types_of(std::span(spec.inputs).first(inputs_));
    const auto outputs = types_of(backward_ ? std::span(spec.inputs).subspan(inputs_, outputs_)
                                            : std::span(spec.outputs).first(outputs_));
    Description inferred(settings, inputs, inputs.empty() ? outputs : std::vector(outputs_, inputs[0]),
                         place);
    inferred.call.is_training = static_cast<int32_t>(spec.integer("training"));
    op_.infer(inferred.call);
    scratch_bytes = backward_ ? inferred.call.backward_workspace_bytes : inferred.call.workspace_bytes;
    if (scratch_bytes < 0 || scratch_bytes > int64_t{1} << 56) {
      op_.file->fail("it asked for a workspace of " + std::to_string(scratch_bytes) + " bytes");
    }
    MXGCall& call = described_.emplace(settings, inputs, outputs, place).call;
    call.is_training = inferred.call.is_training;
    call.workspace_bytes = scratch_bytes;
    if (op_.stateful && !backward_) states_ = std::make_shared<States>(op_, spec.integer("reuses_state"));
    implementation = "library";
    opens_threads = true;
  }

  void enqueue(const KernelArgs& args, void* stream) const override {
    if (!runs_) refuse();
    // The inputs and the outputs, and then the gradient of each.
    std::vector<DLTensor> tensors = described_->tensors;
    if (backward_) tensors.insert(tensors.end(), described_->tensors.begin(), described_->tensors.end());
    MXGCall call = described_->call;
    call.inputs = tensors.data();
    call.outputs = call.inputs + inputs_;
    call.stream = stream;
    call.workspace = scratch_bytes > 0 ? args.scratch : nullptr;
    point(call.inputs, args.inputs.first(inputs_));
    backward_ ? backward(call, args) : forward(call, args);
  }

 private:
  static void point(DLTensor* tensors, std::span<void* const> addresses) {
    for (void* address : addresses) tensors++->data = address;
  }

  [[noreturn]] void refuse() const {
    op_.file->fail(op_.name + " has no " + (backward_ ? "backward" : "forward") + " for " + device_.kind);
  }

  void forward(MXGCall& call, const KernelArgs& args) const {
    point(call.outputs, args.outputs.first(outputs_));
    if (!states_) return op_.run(call, false);
    void* ticket = args.outputs.back();
    // In a loop, the ticket is still that of the last round.
    if (keeps_) collect_keepsakes(ticket, 1);
    Keepsake state = states_->lend(call);
    op_.run(call, false);
    if (!keeps_) return;
    device_.upload(ticket, &call.state, sizeof call.state);
    leave_keepsake(ticket, std::move(state));
  }

  void backward(MXGCall& call, const KernelArgs& args) const {
    call.input_grads = call.outputs + outputs_;
    call.output_grads = call.input_grads + inputs_;
    point(call.outputs, args.inputs.subspan(inputs_, outputs_));
    point(call.output_grads, args.inputs.subspan(inputs_ + outputs_, outputs_));
    point(call.input_grads, args.outputs);
    if (op_.stateful) device_.download(&call.state, args.inputs.back(), sizeof call.state);
    op_.run(call, true);
  }

  const Operator& op_;
  Device& device_;
  const bool backward_, keeps_;
  const size_t inputs_, outputs_;
  bool runs_;
  std::optional<Description> described_;
  std::shared_ptr<States> states_;
};

}  // namespace

std::unique_ptr<LibraryKernel> make_kernel(const KernelSpec& spec, Device& device) {
  return std::make_unique<Call>(spec, device);
}

}  // namespace mxgluon::library
