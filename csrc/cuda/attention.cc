// Chooses between cuDNN's attention and the generated kernel.
#include "cuda/attention.h"

#include <algorithm>
#include <cmath>

#include "cuda/trial.h"

namespace mxgluon::cuda {
namespace {

// Multiplications for each multiprocessor. Compiling an engine takes far longer than a small problem ever
// will, so those get only the first few compilations: a program with fixed shapes needs no more.
constexpr double kSmall = 1 << 17, kLarge = 1 << 22;
constexpr int kCompilationsForSmall = 16;
// cuDNN rounds the weights to half precision, which has at least 8 bits.
constexpr double kTolerance = 0.03;

bool has_aligned_rows(const TensorDesc& x) {
  for (int64_t axis = 0; axis < 3 && size_of(x.dtype) == 2; ++axis) {
    if (x.shape[axis] > 1 && (x.strides[axis] <= 0 || x.strides[axis] % 8)) return false;
  }
  return true;
}

bool is_right(const Trial& trial, const KernelSpec& spec, const Choice& choice) {
  // The scores then have a spread of about one.
  const float depth = spec.inputs[kQueries].shape[3];
  const float reach = std::clamp<float>(3 / std::abs(spec[kScale] * std::sqrt(depth)), 0.01, 100);
  for (size_t i = 0; i < spec.inputs.size(); ++i) {
    const float high = i == kQueries ? reach : 1;
    trial.randomize(i, i == kSavedStatistics ? 0.5f : -high, high);
  }
  auto got = trial.results(choice), want = trial.results({});
  if (choice.finishes) {  // Of the statistics, only the weight that they give to a score matters.
    for (Sample* statistics : {&got.back(), &want.back()}) {
      const size_t rows = statistics->size() / 2;
      for (size_t i = 0; i < rows; ++i)
        (*statistics)[i] = std::exp(-(*statistics)[i]) * (*statistics)[rows + i];
      statistics->resize(rows);
    }
  }
  return std::ranges::equal(got, want, [](auto& a, auto& b) { return agree(a, b, kTolerance); });
}

Choice choose(Gpu& gpu, const KernelSpec& spec, const Ints& alignments) {
  Libraries& libraries = *gpu.libraries;
  const double work = 2. * spec.inputs[kQueries].size() * spec.inputs[kKeys].shape[2] / gpu.multiprocessors;
  const bool takes_small = gpu.settings.autotune && libraries.attentions_compiled < kCompilationsForSmall;
  if (work < (takes_small ? kSmall : kLarge) || !std::ranges::all_of(spec.inputs, has_aligned_rows))
    return {};
  ++libraries.attentions_compiled;
  const std::vector<Method> methods =
      libraries.ask("cuDNN's " + spec.name, [&] { return cudnn_attention(gpu, spec); });
  if (methods.empty()) return {};
  const Choice choice{methods.front(), spec.has(kFinish.name)};
  try {
    const Trial trial(gpu, spec, alignments);
    if (!is_right(trial, spec, choice)) throw Error("its results were wrong");
    return work < kLarge ? trial.fastest({choice, {}}, 8) : choice;
  } catch (const Error& error) {
    libraries.report("cuDNN's " + spec.name + " did not pass its trial (" + error.what() + ")");
    return {};
  }
}

}  // namespace

KernelPtr make_attention(Gpu& gpu, const KernelSpec& spec) {
  const Ints alignments(spec.inputs.size() + spec.outputs.size(), 16);
  const Choice& choice = gpu.libraries->choice_for(spec, {}, [&] { return choose(gpu, spec, alignments); });
  return build(gpu, spec, choice, alignments);
}

}  // namespace mxgluon::cuda
