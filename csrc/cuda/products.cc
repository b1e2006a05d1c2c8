// Chooses how to run a product. The candidates are the libraries' likeliest algorithms, each with the
// epilogue built in or applied afterwards, and the generated kernel at several splits. They are timed once
// for each problem, and a library's winner is then compared with the generated kernel.
#include "cuda/products.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cuda/launch.h"
#include "cuda/trial.h"

namespace mxgluon::cuda {
namespace {

constexpr int kMethodsTimed = 10;
// Below this many multiplications any method takes about as long as its launch.
constexpr double kWorthChoosing = 1 << 18;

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
  if (w.size() != filters * channels || spec.integer("groups") != 1 || !all("strides", 1) ||
      !all("pads_begin", 0) || !all("pads_end", 0)) {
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
  Chooser(Gpu& gpu, const KernelSpec& spec) : gpu_(gpu), spec_(spec) {
    for (int64_t offset : spec.ints("offsets")) {
      alignments_.push_back(std::gcd<int64_t>(16, offset * size_of(spec.outputs[0].dtype)));
    }
  }

  KernelPtr kernel() const {
    Ints details = alignments_;
    for (const char* name : {"strides", "pads_begin", "pads_end", "dilations"}) {
      details.insert(details.end(), spec_.ints(name).begin(), spec_.ints(name).end());
    }
    return build(gpu_, spec_, gpu_.libraries->choice_for(spec_, details, [&] { return choose(); }),
                 alignments_);
  }

 private:
  Choice choose() const {
    const Ints& extents = spec_.ints("extents");
    const bool tiled = spec_.text("schedule") == "tiles";
    const double work = (tiled ? 64. * 64 * 16 : 16.) * extents[0] * (extents.size() > 1 ? extents[1] : 1);
    if (work < kWorthChoosing) return {};
    const bool timed = gpu_.settings.autotune;
    std::vector<Choice> candidates = library_choices(timed ? kMethodsTimed : 1);
    if (candidates.empty() && spec_.has("cuDNN")) {
      gpu_.libraries->report("cuDNN has no engine for a convolution on this GPU");
    }
    candidates.emplace_back();
    for (int64_t splits : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32}) {
      if (!timed || !tiled || splits * 2 > extents[1] || splits * extents[0] > 8 * gpu_.multiprocessors)
        break;
      candidates.push_back({std::nullopt, false, splits});
    }
    if (candidates.size() == 1 || !is_floating(spec_.outputs[0].dtype)) return {};
    try {
      const Trial trial(gpu_, spec_, alignments_);
      for (size_t i = 0; i < spec_.inputs.size(); ++i) {
        const float high = i == 1 ? std::sqrt(3. / depth()) : 1;  // The sums have a spread of about a half.
        trial.randomize(i, -high, high);
      }
      const int repeats = static_cast<int>(std::clamp(4e9 / work, 1., 8.));
      return checked(trial, timed ? trial.fastest(candidates, repeats) : candidates.front());
    } catch (const OutOfMemory&) {
      return candidates.front();  // With no room for a second set of operands, it goes untried.
    }
  }

  // How many terms each result has, at most.
  int64_t depth() const {
    const TensorDesc& b = spec_.inputs[1];
    const ProductKind kind = *product_kind(spec_);
    if (kind == ProductKind::matmul) return b.shape[1];
    if (kind == ProductKind::convolution) return b.size() / b.shape[0];
    return b.size() / b.shape[1] / (kind == ProductKind::data_gradient ? spec_.integer("groups") : 1);
  }

  // This looks for faults and not for rounding, of which Winograd's and FFT engines have a good deal.
  Choice checked(const Trial& trial, const Choice& choice) const {
    if (!choice.method) return choice;
    const DType dtype = spec_.outputs[0].dtype;
    const double tolerance = size_of(dtype) == 2 || (dtype == DType::f32 && gpu_.settings.tf32) ? 0.03 : 2e-3;
    try {
      if (agree(trial.results(choice)[0], trial.results({})[0], tolerance, 0.25)) return choice;
      throw Error("its results were wrong");
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      gpu_.libraries->report(choice.method->name + " did not pass its trial for " + spec_.name + " (" +
                             error.what() + ")");
      return {};
    }
  }

  std::vector<Choice> library_choices(int count) const {
    std::vector<Choice> found;
    const auto place = [&](const char* name) {
      return spec_.has(name) ? static_cast<int>(spec_.integer(name)) : -1;
    };
    const std::string& activation = spec_.text("activation");
    const auto gather = [&](Epilogue epilogue, bool finishes) {
      const auto ask = [&](const char* library, const std::function<std::vector<Method>()>& find) {
        if (!spec_.has(library)) return;
        for (Method& method : gpu_.libraries->ask(library, find))
          found.push_back({std::move(method), finishes});
      };
      if (const auto matmul = as_matmul(spec_)) {
        ask("cuBLASLt", [&] {
          return cublas_methods(gpu_, spec_.text("cuBLASLt"), *matmul, epilogue, alignments_, count);
        });
      }
      if (count > 1 || found.empty())
        ask("cuDNN", [&] { return cudnn_convolutions(gpu_, spec_, epilogue, alignments_, count); });
    };
    // cuBLASLt's GELU is the tanh approximation, so only ReLU is left to the libraries.
    if (activation.empty() || activation == "relu")
      gather({place("bias"), place("residual"), !activation.empty()}, false);
    if (spec_.has(kFinish.name) && (count > 1 || found.empty())) gather({}, true);
    return found;
  }

  Gpu& gpu_;
  const KernelSpec& spec_;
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
  return Chooser(gpu, spec).kernel();
}

}  // namespace mxgluon::cuda
