#include "cuda/libraries.h"

#include <algorithm>
#include <cstdio>

#include "cuda/launch.h"

namespace mxgluon::cuda {
namespace {

constexpr size_t kChoicesKept = 1024;

class LibraryKernel final : public GpuKernel {
 public:
  LibraryKernel(Gpu& gpu, const KernelSpec& spec, const Choice& choice, Ints alignments)
      : libraries_(*gpu.libraries),
        method_(*choice.method),
        alignments_(std::move(alignments)),
        plain_(gpu, spec, 1) {
    if (choice.finishes)
      finish_.emplace(gpu, KernelSpec{spec.name, spec.inputs, spec.outputs, spec[kFinish].at(0)});
    implementation = method_.name + (finish_ ? ", then the epilogue" : "");
    scratch_bytes = method_.workspace_bytes > 0 ? method_.workspace_bytes + kWorkspaceAlignment : 0;
  }

  void enqueue(const KernelArgs& args, Stream stream) const override {
    if (has_failed_ || !is_aligned(args)) return plain_.enqueue(args, stream);
    KernelArgs aligned = args;
    const uintptr_t workspace = (reinterpret_cast<uintptr_t>(args.scratch) + kWorkspaceAlignment - 1);
    aligned.scratch = scratch_bytes ? reinterpret_cast<void*>(workspace & -kWorkspaceAlignment) : nullptr;
    plain_.enqueue_first(args, stream);
    try {
      method_.enqueue(aligned, stream);
    } catch (const Error& error) {
      // A failure may spoil a capture. A step always runs on the default stream before it is captured.
      if (stream) throw;
      has_failed_ = true;
      libraries_.report(method_.name + " did not run (" + error.what() + ")");
      return plain_.enqueue(args, stream);
    }
    if (finish_) finish_->enqueue(args, stream);
  }

 private:
  // A view may start at an odd place in its array.
  bool is_aligned(const KernelArgs& args) const {
    for (size_t i = 0, inputs = args.inputs.size(); i < alignments_.size(); ++i) {
      const void* address = i < inputs ? args.inputs[i] : args.outputs[i - inputs];
      if (reinterpret_cast<uintptr_t>(address) % alignments_[i]) return false;
    }
    return true;
  }

  Libraries& libraries_;
  Method method_;
  Ints alignments_;
  Launch plain_;
  std::optional<Launch> finish_;
  mutable std::atomic<bool> has_failed_ = false;
};

}  // namespace

std::unique_ptr<GpuKernel> build(Gpu& gpu, const KernelSpec& spec, const Choice& choice,
                                 const Ints& alignments) {
  if (choice.method) return std::make_unique<LibraryKernel>(gpu, spec, choice, alignments);
  return std::make_unique<Launch>(gpu, spec, choice.splits);
}

const Choice& Libraries::choice_for(const KernelSpec& spec, const Ints& details,
                                    const std::function<Choice()>& choose) {
  std::string key = spec.text("module");  // It stands for the dtype, and for all that is fused.
  const auto append = [&](const Ints& numbers) {
    key.append(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int64_t));
  };
  for (const auto* operands : {&spec.inputs, &spec.outputs}) {
    for (const TensorDesc& operand : *operands) append(operand.shape), append(operand.strides);
  }
  append(details);
  const auto known = std::ranges::find_if(choices_, [&](const auto& entry) { return entry.first == key; });
  if (known == choices_.end()) {
    choices_.emplace_front(key, choose());
    if (choices_.size() > kChoicesKept) choices_.pop_back();
  } else {
    choices_.splice(choices_.begin(), choices_, known);
  }
  return choices_.front().second;
}

std::vector<Method> Libraries::ask(const std::string& library,
                                   const std::function<std::vector<Method>()>& find) {
  try {
    return find();
  } catch (const Error& error) {
    report(library + " cannot be used (" + error.what() + ")");
    return {};
  }
}

void Libraries::report(const std::string& reason) {
  const std::lock_guard lock(mutex);
  if (!reported_.insert(reason).second) return;
  std::fprintf(stderr, "mxgluon: %s. A generated kernel runs in its place, and may be slower.\n",
               reason.c_str());
}

}  // namespace mxgluon::cuda
