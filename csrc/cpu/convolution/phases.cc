// A convolution as several smaller ones, each of which writes a part of the output with a part of the taps.
// That spares multiplications by zero: by the gaps of a stride in a data gradient, and by wide padding.
#include <cstring>
#include <map>
#include <numeric>
#include <set>

#include "cpu/convolution/convolution.h"
#include "runtime/programs/packing_limit.h"

namespace mxgluon::cpu {
namespace {

// Strides so far beyond the window that a kernel for each remainder would cost more than the work.
bool has_wide_gaps(const Convolution& forward) {
  double count = 1;
  for (const WindowAxis& axis : forward.axes) count *= static_cast<double>(std::min(axis.stride, axis.input));
  return count > static_cast<double>(std::max<int64_t>(1024, forward.taps()));
}

// The first input of each remainder by the stride, with the last tap that reaches it, or -1 if none does.
std::map<int64_t, int64_t> phase_starts(const WindowAxis& axis, bool reached_only) {
  std::map<int64_t, int64_t> starts;
  for (int64_t start = 0; !reached_only && start < std::min(axis.stride, axis.input); ++start)
    starts[start] = -1;
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const int64_t start = ((tap * axis.dilation - axis.pad) % axis.stride + axis.stride) % axis.stride;
    if (start < axis.input) starts[start] = tap;
  }
  return starts;
}

// The inputs whose positions leave the same remainders by the strides are all reached by the same taps. So
// their gradient is a convolution of stride one with those taps reversed, and no multiplication by a zero.
std::vector<Convolution> data_gradient_phases(const Convolution& forward, bool reached_only) {
  Convolution whole = forward;
  std::swap(whole.in_channels, whole.out_channels);
  std::swap(whole.weight_in_stride, whole.weight_out_stride);
  std::vector<Convolution> phases = {whole};
  int64_t output_stride = forward.input_pixel_stride();
  for (int i = 2; i >= 0; --i) {
    const WindowAxis& axis = forward.axes[i];
    const int64_t common = std::gcd(axis.stride, axis.dilation), tap_step = axis.stride / common;
    std::vector<Convolution> finer;
    for (const auto& [start, last] : phase_starts(axis, reached_only)) {
      for (Convolution phase : phases) {
        phase.axes[i] = {.input = axis.output,
                         .output = divide_up(axis.input - start, axis.stride),
                         .taps = last < 0 ? 0 : last / tap_step + 1,
                         .stride = 1,
                         .dilation = axis.dilation / common,
                         .pad = (last * axis.dilation - start - axis.pad) / axis.stride,
                         .weight_stride = -tap_step * axis.weight_stride,
                         .output_stride = axis.stride * output_stride};
        phase.weight_offset += last * axis.weight_stride;
        phase.output_offset += start * output_stride;
        finer.push_back(phase);
      }
    }
    phases = std::move(finer);
    output_stride *= axis.input;
  }
  for (Convolution& phase : phases) phase.output_image_stride = output_stride;
  return phases;
}

// Kernels that each write a part of the output. They share the scratch and divide the packed data.
class Phases final : public Kernel {
 public:
  // If the phases leave gaps, `cleared_bytes` is the size of the output.
  explicit Phases(int64_t cleared_bytes) : cleared_bytes_(cleared_bytes) {}

  void add(KernelPtr phase, bool has_taps) {
    if (has_taps)
      use_ = std::min(use_,
                      phase->packed_inputs.size() == 1 ? phase->packed_inputs[0].use : PackedInput::beside);
    implementation = phase->implementation;
    scratch_bytes = std::max(scratch_bytes, phase->scratch_bytes);
    if (phase->packed_bytes > 0) packed_format += phase->packed_format + ";";
    packed_bytes += phase->packed_bytes;
    phases_.push_back(std::move(phase));
  }

  // Once all are added. `has_all_taps` is whether each tap of the weights is in some phase.
  void declare_packing(bool has_all_taps) {
    if (!has_all_taps) use_ = std::min(use_, PackedInput::instead);
    if (packed_bytes > 0 && use_ != PackedInput::beside) packed_inputs = {{1, use_}};
  }

  void unpack(const void* packed, size_t input, void* to) const override {
    for (const KernelPtr& phase : phases_) {
      if (phase->packed_bytes > 0) phase->unpack(packed, input, to);
      packed = static_cast<const char*>(packed) + phase->packed_bytes;
    }
  }

  void pack(const KernelArgs& args) const override { each(&Kernel::pack, args); }
  void run(const KernelArgs& args) const override {
    if (cleared_bytes_ > 0) std::memset(args.outputs[0], 0, cleared_bytes_);
    each(&Kernel::run, args);
  }

 private:
  void each(void (Kernel::*step)(const KernelArgs&) const, KernelArgs args) const {
    for (const KernelPtr& phase : phases_) {
      (phase.get()->*step)(args);
      args.packed = static_cast<char*>(args.packed) + phase->packed_bytes;
    }
  }

  int64_t cleared_bytes_;
  PackedInput::Use use_ = PackedInput::lossless;
  std::vector<KernelPtr> phases_;
};

// Consecutive outputs along an axis for which the same taps are inside the input.
struct Stretch {
  Range outputs, taps;
};

std::vector<Stretch> stretches_of(const WindowAxis& axis) {
  std::set<int64_t> edges = {0, axis.output};
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const Range reached = within(outputs_reached(axis, tap), {0, axis.output});
    if (reached.size() > 0) edges.insert({reached.begin, reached.end});
  }
  std::vector<Stretch> stretches;
  for (auto edge = edges.begin(); std::next(edge) != edges.end(); ++edge)
    stretches.push_back({{*edge, *std::next(edge)}, taps_inside(axis, *edge)});
  return stretches;
}

// In cycles.
double cost_of(const Convolution& problem) {
  // Each part reads its weights from memory, or packs them, and starts the threads.
  constexpr double kPixelsPerPass = 24, kStartCycles = 4000;
  const double products = static_cast<double>(problem.groups) * problem.patch() *
                          divide_up(problem.out_channels, machine().lanes) / 2;
  return products * (problem.pixels() + kPixelsPerPass) + kStartCycles;
}

std::vector<Convolution> split_along(const std::vector<Convolution>& parts, int index) {
  const WindowAxis whole = parts[0].axes[index];
  std::vector<Convolution> finer;
  for (const auto& [outputs, taps] : stretches_of(whole)) {
    for (Convolution part : parts) {
      WindowAxis& axis = part.axes[index];
      axis.output = outputs.size(), axis.taps = taps.size();
      axis.pad -= outputs.begin * axis.stride + taps.begin * axis.dilation;
      part.weight_offset += taps.begin * axis.weight_stride;
      part.output_offset += outputs.begin * axis.output_stride;
      finer.push_back(part);
    }
  }
  return finer;
}

double total(const std::vector<Convolution>& parts, auto measure) {
  return std::transform_reduce(parts.begin(), parts.end(), 0.0, std::plus(), measure);
}

KernelPtr join(const Convolution& whole, const std::vector<Convolution>& parts, MakeConvolution make,
               int64_t cleared_bytes = 0) {
  std::set<int64_t> taps;
  for (const Convolution& part : parts) {
    for (int64_t tap = 0; whole.constant_weights && tap < part.taps(); ++tap)
      taps.insert(part.weight_offset_of(tap));
  }
  // Taps that never meet the data are not packed, and so cannot be unpacked.
  const bool has_all_taps = !whole.constant_weights || std::ssize(taps) == whole.taps();
  if (parts.size() == 1 && cleared_bytes == 0 && has_all_taps) return make(parts[0]);
  auto kernel = std::make_unique<Phases>(cleared_bytes);
  for (const Convolution& part : parts) kernel->add(make(part), part.taps() > 0);
  kernel->declare_packing(has_all_taps);
  return kernel;
}

}  // namespace

KernelPtr make_phased_data_gradient(const Convolution& forward, MakeConvolution make) {
  const bool has_gaps = has_wide_gaps(forward);
  const bool widens = forward.dtype == DType::bf16 && forward.epilogue.storage == Storage::plain;
  const int64_t bytes = forward.batch * forward.image_pixels() * forward.input_pixel_stride() *
                        size_of(widens ? DType::f32 : forward.dtype);
  return join(forward, data_gradient_phases(forward, has_gaps), make, has_gaps ? bytes : 0);
}

KernelPtr make_without_padding(const Convolution& problem, MakeConvolution make) {
  // Parts that share a tap each keep their own packed copy of its weights.
  const double bytes =
      static_cast<double>(problem.groups) * problem.out_channels * problem.patch() * size_of(problem.dtype);
  const double most_copies = std::clamp(PackingLimit::bytes() / std::max(bytes, 1.0), 1.0, 3.0);
  constexpr int64_t kMostTapsOnAxis = 64;
  std::vector<Convolution> parts = {problem};
  for (int axis = 0; axis < 3 && problem.pixels() > 0; ++axis) {
    if (problem.axes[axis].taps > kMostTapsOnAxis || problem.axes[axis].taps < 2) continue;
    const std::vector<Convolution> finer = split_along(parts, axis);
    const double taps = total(finer, [](const Convolution& part) { return part.taps(); });
    if (total(finer, cost_of) < 0.85 * total(parts, cost_of) &&
        (!problem.constant_weights || taps <= most_copies * problem.taps()))
      parts = finer;
  }
  return total(parts, cost_of) < cost_of(problem) ? join(problem, parts, make) : nullptr;
}

}  // namespace mxgluon::cpu
