// Chooses how to run a product. The candidates are the libraries' likeliest algorithms, each with the
// epilogue built in or applied afterwards, and the generated kernel at several splits. They are timed once
// for each problem, as graphs, so that the cost of launching does not hide the differences.
#include "cuda/products.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cuda/launch.h"
#include "cuda/replay.h"

namespace mxgluon::cuda {
namespace {

constexpr int kMethodsTimed = 10;
constexpr size_t kChoicesKept = 1024;
// Below this many multiplications any method takes about as long as its launch.
constexpr double kWorthTiming = 1 << 18;

// The launch that applies an epilogue which the library lacks.
constexpr Key<Records> kFinish{"finish"};

class LibraryKernel final : public GpuKernel {
 public:
  LibraryKernel(Gpu& gpu, const KernelSpec& spec, const Choice& choice, Ints alignments)
      : method_(*choice.method), alignments_(std::move(alignments)), plain_(gpu, spec, 1) {
    if (choice.finishes)
      finish_.emplace(gpu, KernelSpec{spec.name, spec.inputs, spec.outputs, spec[kFinish].at(0)});
    implementation = method_.name + (finish_ ? ", then the epilogue" : "");
    scratch_bytes = method_.workspace_bytes > 0 ? method_.workspace_bytes + kWorkspaceAlignment : 0;
  }

  void enqueue(const KernelArgs& args, Stream stream) const override {
    for (size_t i = 0; i < alignments_.size(); ++i) {
      // A view that starts at an odd place in its array.
      const void* address = i < args.inputs.size() ? args.inputs[i] : args.outputs[0];
      if (reinterpret_cast<uintptr_t>(address) % alignments_[i]) return plain_.enqueue(args, stream);
    }
    KernelArgs aligned = args;
    const uintptr_t workspace = (reinterpret_cast<uintptr_t>(args.scratch) + kWorkspaceAlignment - 1);
    aligned.scratch = scratch_bytes ? reinterpret_cast<void*>(workspace & -kWorkspaceAlignment) : nullptr;
    method_.enqueue(aligned, stream);
    if (finish_) finish_->enqueue(args, stream);
  }

 private:
  static constexpr int64_t kWorkspaceAlignment = 256;

  Method method_;
  Ints alignments_;
  Launch plain_;
  std::optional<Launch> finish_;
};

std::vector<TensorDesc> operands_of(const KernelSpec& spec) {
  std::vector<TensorDesc> operands = spec.inputs;
  operands.push_back(spec.outputs[0]);
  return operands;
}

// The problem as a matrix product, if it is one.
std::optional<Matmul> as_matmul(const KernelSpec& spec) {
  const TensorDesc &a = spec.inputs[0], &b = spec.inputs[1], &y = spec.outputs[0];
  const ProductKind kind = *product_kind(spec);
  if (kind == ProductKind::matmul) {
    return Matmul{y.dtype,
                  y.shape[0],
                  y.shape[1],
                  y.shape[2],
                  a.shape[2],
                  {0, a.strides[0], a.strides[1], a.strides[2]},
                  {1, b.strides[0], b.strides[1], b.strides[2]}};
  }
  const auto all = [&](const char* key, int64_t value) {
    return std::ranges::all_of(spec.ints(key), [&](int64_t n) { return n == value; });
  };
  const TensorDesc& w = kind == ProductKind::weight_gradient ? y : b;
  const int64_t filters = w.shape[0], channels = w.shape[1], pixels = a.size() / a.shape[1];
  if (w.size() != filters * channels || !all("groups", 1) || !all("strides", 1) || !all("pads_begin", 0) ||
      !all("pads_end", 0)) {
    return std::nullopt;
  }
  if (kind == ProductKind::convolution)
    return Matmul{y.dtype, 1, pixels, filters, channels, {0, 0, channels, 1}, {1, 0, 1, channels}};
  if (kind == ProductKind::data_gradient) {
    return Matmul{y.dtype, 1, pixels, channels, filters, {0, 0, filters, 1}, {1, 0, channels, 1}};
  }
  return Matmul{y.dtype, 1, filters, channels, pixels, {1, 0, 1, filters}, {0, 0, channels, 1}};
}

class Chooser {
 public:
  Chooser(Gpu& gpu, const KernelSpec& spec) : gpu_(gpu), spec_(spec), operands_(operands_of(spec)) {
    for (size_t i = 0; i < operands_.size(); ++i) {
      alignments_.push_back(std::gcd<int64_t>(16, spec.ints("offsets")[i] * size_of(operands_[i].dtype)));
    }
  }

  std::unique_ptr<GpuKernel> build(const Choice& choice) const {
    if (choice.method) return std::make_unique<LibraryKernel>(gpu_, spec_, choice, alignments_);
    return std::make_unique<Launch>(gpu_, spec_, choice.splits);
  }

  // The module stands for the dtype and the epilogue.
  std::string key() const {
    std::string text = spec_.text("module");
    const auto append = [&](const Ints& numbers) {
      text.append(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int64_t));
    };
    for (const TensorDesc& operand : operands_) append(operand.shape), append(operand.strides);
    for (const char* name : {"strides", "pads_begin", "pads_end", "dilations"}) {
      if (spec_.has(name)) append(spec_.ints(name));
    }
    append(alignments_);
    return text;
  }

  Choice choose() const {
    const Ints& extents = spec_.ints("extents");
    const bool tiled = spec_.text("schedule") == "tiles";
    const double work = tiled ? 64. * 64 * 16 * extents[0] * extents[1] : 16. * extents[0];
    const bool timed = gpu_.settings.autotune && work >= kWorthTiming;
    std::vector<Choice> candidates = library_choices(timed ? kMethodsTimed : 1);
    candidates.emplace_back();
    if (!timed) return candidates.front();
    for (int64_t splits : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32}) {
      if (!tiled || splits * 2 > extents[1] || splits * extents[0] > 8 * gpu_.multiprocessors) break;
      candidates.push_back({std::nullopt, false, splits});
    }
    try {
      return fastest(candidates, static_cast<int>(std::clamp(4e9 / work, 1., 8.)));
    } catch (const OutOfMemory&) {
      return candidates.front();
    }
  }

 private:
  std::vector<Choice> library_choices(int count) const {
    std::vector<Choice> found;
    if (!spec_.has("cuBLASLt")) return found;
    const auto place = [&](const char* name) {
      return spec_.has(name) ? static_cast<int>(spec_.integer(name)) : -1;
    };
    const std::string& activation = spec_.text("activation");
    const auto gather = [&](Epilogue epilogue, bool finishes) {
      const auto keep = [&](std::vector<Method> methods) {
        for (Method& method : methods) found.push_back({std::move(method), finishes});
      };
      if (const auto matmul = as_matmul(spec_)) {
        keep(cublas_methods(gpu_, spec_.text("cuBLASLt"), *matmul, epilogue, alignments_, count));
      }
      if (spec_.has("cuDNN") && (count > 1 || found.empty()))
        keep(cudnn_methods(gpu_, spec_, epilogue, alignments_, count));
    };
    // cuBLASLt's GELU is the tanh approximation, so only ReLU is left to the libraries.
    if (activation.empty() || activation == "relu")
      gather({place("bias"), place("residual"), !activation.empty()}, false);
    if (spec_.has(kFinish.name) && (count > 1 || found.empty())) gather({}, true);
    return found;
  }

  Choice fastest(const std::vector<Choice>& candidates, int repeats) const {
    const Driver& cu = driver();
    std::list<Storage> memory;
    std::vector<void*> pointers;
    for (const TensorDesc& operand : operands_) {
      int64_t last = 0;
      for (int64_t axis = 0; axis < operand.rank(); ++axis)
        last += (operand.shape[axis] - 1) * operand.strides[axis];
      const int64_t bytes = (last + 1) * size_of(operand.dtype);
      pointers.push_back(memory.emplace_back(gpu_, bytes).data());
      cu.cuMemsetD8Async(pointers.back(), 0x2d, bytes, nullptr);  // a small normal number in every format
    }
    Owned start(cu.cuEventDestroy), stop(cu.cuEventDestroy);
    cu.cuEventCreate(&start.handle, 0);
    cu.cuEventCreate(&stop.handle, 0);

    const Choice* best = &candidates.front();
    float best_time = INFINITY;
    for (const Choice& candidate : candidates) {
      const auto kernel = build(candidate);
      const Storage scratch(gpu_, kernel->scratch_bytes);
      const KernelArgs args{std::span(pointers).first(spec_.inputs.size()), std::span(pointers).last(1),
                            scratch.data()};
      std::optional<Owned> graph;
      try {
        graph.emplace(capture([&](Stream stream) {
          for (int i = 0; i < repeats; ++i) kernel->enqueue(args, stream);
        }));
      } catch (const Error&) {
        continue;  // A library may offer an algorithm and then decline to run it.
      }
      float time = INFINITY;
      cu.cuGraphLaunch(*graph, nullptr);
      for (int round = 0; round < 3 && (round == 0 || time < 1.5f * best_time); ++round) {
        float milliseconds = 0;
        cu.cuEventRecord(start, nullptr);
        cu.cuGraphLaunch(*graph, nullptr);
        cu.cuEventRecord(stop, nullptr);
        cu.cuEventSynchronize(stop);
        cu.cuEventElapsedTime(&milliseconds, start, stop);
        time = std::min(time, milliseconds);
      }
      if (time < best_time) best = &candidate, best_time = time;
    }
    return *best;
  }

  Gpu& gpu_;
  const KernelSpec& spec_;
  const std::vector<TensorDesc> operands_;
  Ints alignments_;
};

}  // namespace

std::optional<ProductKind> product_kind(const KernelSpec& spec) {
  constexpr std::string_view kNames[] = {"matmul", "conv", "conv_grad_data", "conv_grad_weight"};
  const auto found = std::ranges::find(kNames, spec.name);
  if (found == std::end(kNames)) return std::nullopt;
  return static_cast<ProductKind>(found - kNames);
}

KernelPtr make_product(Gpu& gpu, const KernelSpec& spec) {
  if (spec.inputs[0].size() == 0 || spec.inputs[1].size() == 0) return std::make_unique<Launch>(gpu, spec);
  const Chooser chooser(gpu, spec);
  auto& choices = gpu.libraries->choices;
  const std::string key = chooser.key();
  const auto known = std::ranges::find_if(choices, [&](const auto& entry) { return entry.first == key; });
  if (known == choices.end()) {
    choices.emplace_front(key, chooser.choose());
    if (choices.size() > kChoicesKept) choices.pop_back();
  } else {
    choices.splice(choices.begin(), choices, known);
  }
  return chooser.build(choices.front().second);
}

}  // namespace mxgluon::cuda
