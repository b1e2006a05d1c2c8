// GhostNet's module: the input's channels, followed by those of a depthwise convolution of it.
//
// The epilogue is the convolution's, except for a residual, which is added to both halves.
#include "cpu/convolution/convolution.h"
#include "cpu/convolution/links.h"
#include "cpu/layers/channel_loops.h"

namespace mxgluon::cpu {
namespace {

// The convolution that writes the second half.
Convolution read_half(KernelSpec spec) {
  TensorDesc& y = spec.outputs.at(0);
  require_dense(spec, y, true);
  y = dense_image(y.dtype, {y.shape.at(0), y.shape.at(1) / 2, y.shape.at(2), y.shape.at(3)});
  Convolution problem = read_convolution(spec, ProductKind::convolution);
  for (WindowAxis& axis : problem.axes) axis.output_stride *= 2;
  problem.output_image_stride *= 2, problem.output_offset = problem.groups;
  return problem;
}

template <class T>
class GhostConvolution final : public Kernel {
 public:
  explicit GhostConvolution(const KernelSpec& spec)
      : problem_(read_half(spec)),
        half_(make_depthwise_convolution(problem_)),
        workers_(workers_for(2.0 * problem_.pixels() * problem_.groups)) {
    describe_as(*half_);
  }

  void pack(const KernelArgs& args) const override { half_->pack(args); }

  void run(const KernelArgs& args) const override {
    const WindowAxis &high = problem_.axes[1], &wide = problem_.axes[2];
    const int64_t channels = problem_.groups, middle = (high.span() - 1) / 2 - high.pad;
    const T* const residual = optional_input<T>(args, problem_.epilogue.residual);
    half_->run(args);
    for_each_in_parallel(problem_.batch * high.output, workers_, [&](int64_t row) {
      // In a chain, the input may have rows above the first that is wanted.
      const int64_t from =
          (row / high.output * high.input + row % high.output + middle) * wide.input * channels;
      const int64_t to = row * high.output_stride;
      spread(args.input<T>(0) + from, residual ? residual + to : nullptr, wide.output, channels,
             args.output<T>(0) + to);
    });
  }

 private:
  static void spread(const T* x, const T* addend, int64_t pixels, int64_t channels, T* out) {
    if constexpr (std::is_same_v<T, float>) {
      channel_loops().spread(x, addend, pixels, channels, out, 2 * channels);
    } else {
      for (int64_t i = 0; i < pixels * channels; ++i) {
        const int64_t at = i + i / channels * channels;
        out[at] = addend ? x[i] + addend[at] : x[i];
      }
    }
  }

  const Convolution problem_;
  const KernelPtr half_;
  const int workers_;
};

// A window that is centred on its pixel, as the pass also checks the padding after it.
bool takes(const KernelSpec& spec) {
  const TensorDesc &x = spec.inputs.at(0), &w = spec.inputs.at(1);
  if (x.dtype != DType::f32 || x.rank() != 4 || !w.constant) return false;
  const auto is_centred = [&](int axis) {
    const int64_t dilation = spec[kDilations].empty() ? 1 : spec[kDilations].at(axis);
    return spec[kStrides].at(axis) == 1 &&
           (w.shape[2 + axis] - 1) * dilation == 2 * spec[kPadsBegin].at(axis);
  };
  return spec[kGroups] > 1 && w.shape[0] == spec[kGroups] && w.shape[1] == 1 && is_centred(0) &&
         is_centred(1);
}

CheckPolicy check(const KernelSpec& spec) {
  return {
      .in_float64 = true, .terms = spec.inputs[1].size() / spec.inputs[1].shape[0], .padded_factors = {1}};
}

const Registration kRow{{.name = "ghost_conv",
                         .attributes = {kStrides, kPadsBegin, kDilations, kGroups, kEpilogue, kActivation},
                         .make = make_floating<GhostConvolution>,
                         .check = check,
                         .flops = [](const KernelSpec& spec) { return convolution_flops(spec) / 2; },
                         .takes = takes}};

}  // namespace
}  // namespace mxgluon::cpu
