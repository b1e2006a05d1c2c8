#include "cuda/trial.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "cuda/replay.h"
#include "runtime/half.h"

namespace mxgluon::cuda {
namespace {

// Random numbers repeat after this many. It is a prime, so that no two rows are likely to be alike.
constexpr int64_t kPeriod = 100003;

int64_t bytes_spanned(const TensorDesc& operand) {
  int64_t last = 0;
  for (int64_t axis = 0; axis < operand.rank(); ++axis)
    last += (operand.shape[axis] - 1) * operand.strides[axis];
  return (last + 1) * size_of(operand.dtype);
}

void encode(float x, DType dtype, void* to) {
  if (dtype == DType::f32) return void(*static_cast<float*>(to) = x);
  if (dtype == DType::f64) return void(*static_cast<double*>(to) = x);
  *static_cast<uint16_t*>(to) = dtype == DType::f16 ? float_to_half(x) : float_to_bfloat16(x);
}

float decode(const void* from, DType dtype) {
  if (dtype == DType::f32) return *static_cast<const float*>(from);
  if (dtype == DType::f64) return *static_cast<const double*>(from);
  const uint16_t bits = *static_cast<const uint16_t*>(from);
  return dtype == DType::f16 ? half_to_float(bits) : bfloat16_to_float(bits);
}

Sample sample_of(const TensorDesc& y, const void* address) {
  const int64_t item = size_of(y.dtype), size = y.size(), half = size / 2;
  const bool is_whole = size <= 4 * kSampled;
  const Ints starts = is_whole ? Ints{0} : Ints{0, half - kSampled, half, size - kSampled};
  std::vector<char> part((is_whole ? size : kSampled) * item);
  Sample sample;
  for (int64_t start : starts) {
    // Not `download`, which would raise the bad index of an earlier operator here.
    driver().cuMemcpyDtoHAsync(part.data(), static_cast<const char*>(address) + start * item, part.size(),
                               nullptr);
    driver().cuStreamSynchronize(nullptr);
    for (size_t at = 0; at < part.size(); at += item) sample.push_back(decode(&part[at], y.dtype));
  }
  return sample;
}

}  // namespace

bool agree(const Sample& got, const Sample& want, double tolerance, double typical) {
  double worst = 0, largest = typical, errors = 0, squares = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    const double error = std::abs(got[i] - want[i]), size = std::abs(want[i]);
    worst = std::max(worst, error), largest = std::max(largest, size);
    errors += error * error, squares += size * size + typical * typical;
  }
  return worst <= tolerance * largest && errors <= tolerance * tolerance * squares;
}

Trial::Trial(Gpu& gpu, const KernelSpec& spec, Ints alignments)
    : gpu_(gpu), spec_(spec), alignments_(std::move(alignments)) {
  for (const auto* operands : {&spec.inputs, &spec.outputs}) {
    for (const TensorDesc& operand : *operands) {
      pointers_.push_back(memory_.emplace_back(gpu, bytes_spanned(operand)).data());
    }
  }
}

Owned Trial::record(const GpuKernel& kernel, const Storage& scratch, int repeats) const {
  const std::span all(pointers_);
  const KernelArgs args{all.first(spec_.inputs.size()), all.last(spec_.outputs.size()), scratch.data()};
  return capture([&](Stream stream) {
    for (int i = 0; i < repeats; ++i) kernel.enqueue(args, stream);
  });
}

Choice Trial::fastest(const std::vector<Choice>& candidates, int repeats) const {
  const Driver& cu = driver();
  Owned start(cu.cuEventDestroy), stop(cu.cuEventDestroy);
  cu.cuEventCreate(&start.handle, 0);
  cu.cuEventCreate(&stop.handle, 0);

  const Choice* best = &candidates.front();
  float best_time = INFINITY;
  std::string failure;
  bool library_ran = false;
  for (const Choice& candidate : candidates) {
    const auto kernel = build(gpu_, spec_, candidate, alignments_);
    const Storage scratch(gpu_, kernel->scratch_bytes);
    std::optional<Owned> graph;
    try {
      graph.emplace(record(*kernel, scratch, repeats));
    } catch (const Error& error) {
      failure = error.what();
      continue;  // A library may offer an algorithm and then decline to run it.
    }
    library_ran |= candidate.method.has_value();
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
  if (!library_ran && !failure.empty())
    gpu_.libraries->report("no algorithm of a library ran (" + failure + ")");
  return *best;
}

void Trial::randomize(size_t input, float low, float high) const {
  const DType dtype = spec_.inputs[input].dtype;
  const int64_t all = bytes_spanned(spec_.inputs[input]);
  std::mt19937 generator(input);
  std::uniform_real_distribution<float> draw(low, high);
  std::vector<char> pattern(std::min(all, kPeriod * size_of(dtype)));
  for (size_t at = 0; at < pattern.size(); at += size_of(dtype)) encode(draw(generator), dtype, &pattern[at]);
  char* const to = static_cast<char*>(pointers_[input]);
  gpu_.upload(to, pattern.data(), pattern.size());
  for (int64_t done = pattern.size(); done < all; done *= 2)
    gpu_.copy(to + done, to, std::min(done, all - done));
}

std::vector<Sample> Trial::results(const Choice& choice) const {
  const Driver& cu = driver();
  const auto kernel = build(gpu_, spec_, choice, alignments_);
  const Storage scratch(gpu_, kernel->scratch_bytes);
  const auto outputs = std::span(pointers_).last(spec_.outputs.size());
  if (kernel->scratch_bytes > 0) cu.cuMemsetD8Async(scratch.data(), 0xff, kernel->scratch_bytes, nullptr);
  for (size_t i = 0; i < outputs.size(); ++i)
    cu.cuMemsetD8Async(outputs[i], 0xff, bytes_spanned(spec_.outputs[i]), nullptr);
  const Owned graph = record(*kernel, scratch, 1);
  cu.cuGraphLaunch(graph, nullptr);
  std::vector<Sample> found;
  for (size_t i = 0; i < outputs.size(); ++i) found.push_back(sample_of(spec_.outputs[i], outputs[i]));
  return found;
}

}  // namespace mxgluon::cuda
