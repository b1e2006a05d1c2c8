// Depthwise convolution and its weight gradient. As matrix products these would be one column wide, so they
// run along the channels instead, which are contiguous. The weights are laid out as [tap][channel].
#include "cpu/convolution/window_runs.h"
#include "cpu/kernels.h"

namespace mxgluon::cpu {
namespace {

double cycles_of(const Convolution& problem) {
  return static_cast<double>(problem.pixels()) * problem.taps() * (problem.groups / 4 + 4);
}

std::string implementation_of(const Convolution& problem) {
  return problem.dtype == DType::f32 ? "depthwise " + std::string(instruction_set()) : "depthwise";
}

// float64 goes one element at a time.
template <class T>
void convolve_pixels(const Convolution& problem, const KernelArgs& args, const T* weights, Range pixels) {
  const auto [shift, scale, bias] = channelwise_of<T>(args, problem.epilogue);
  const T* residual = optional_input<T>(args, problem.epilogue.residual);
  const int64_t channels = problem.groups;
  PixelCursor pixel(problem, pixels.begin);
  for (int64_t i = 0; i < pixels.size(); ++i, pixel.advance()) {
    const int64_t at = pixel.output_offset();
    T* out = args.output<T>(0) + at;
    for (int64_t c = 0; c < channels; ++c) {
      T sum = shift ? shift[c] : 0;
      pixel.for_each_tap([&](int64_t tap, int64_t offset) {
        sum += args.input<T>(0)[offset + c] * weights[tap * channels + c];
      });
      out[c] = sum * (scale ? scale[c] : 1) + (bias ? bias[c] : 0) + (residual ? residual[at + c] : 0);
    }
    gemm_loops<T>().activate(out, channels, problem.epilogue.activation);
  }
}

template <class T>
class DepthwiseConvolution final : public PreparedConvolution<T> {
  using PreparedConvolution<T>::problem_;

 public:
  explicit DepthwiseConvolution(const Convolution& problem)
      : PreparedConvolution<T>(problem), workers_(workers_for(cycles_of(problem))) {
    this->implementation = implementation_of(problem);
    this->reserve("depthwise", problem.taps() * problem.groups, 0);
  }

 private:
  void prepare(const KernelArgs& args, T* weights) const override {
    for (int64_t tap = 0; tap < problem_.taps(); ++tap) {
      copy_panel(args.input<T>(1) + problem_.weight_offset_of(tap), 0, problem_.weight_group_stride, 1,
                 problem_.groups, weights + tap * problem_.groups, problem_.groups);
    }
  }

  void convolve(const KernelArgs& args, const T* weights, void*) const override {
    const int64_t chunks = std::min<int64_t>(problem_.pixels(), 4 * workers_);
    parallel_for(chunks, workers_, [&](int64_t chunk, int) {
      const Range pixels = share(problem_.pixels(), chunks, chunk);
      if constexpr (std::is_same_v<T, float>) {
        const DepthwiseLoops& loops = depthwise_loops();
        const bool threes = has_rows_of_three(problem_) && problem_.is_flat();
        convolve_runs(problem_, args,
                      {{0, problem_.groups}, args.input<T>(0), weights, problem_.groups, 0, threes}, pixels,
                      threes ? loops.convolve_threes : loops.convolve);
      } else {
        convolve_pixels(problem_, args, weights, pixels);
      }
    });
  }

  int workers_;
};

// The forward loop with the roles swapped: a tap's sum is one output, of a window along the row whose weights
// are the gradient.
void add_gradient(const Convolution& problem, const KernelArgs& args, Range pixels, float* sums) {
  const WindowAxis &high = problem.axes[1], &wide = problem.axes[2];
  const int64_t channels = problem.groups;
  for_each_tap_run(problem, pixels, [&](int64_t tap, int64_t rows, int64_t input, Range outputs) {
    depthwise_loops().convolve(
        {.axes = {{1, 0, 0}, {1, 0, 0}, {outputs.size(), wide.stride * channels, channels}},
         .pixels = rows,
         .channels = channels,
         .input = args.input<float>(0) + input,
         .weights = args.input<float>(1) + outputs.begin * channels,
         .out = sums + tap * channels,
         .input_step = high.dilation * wide.input * channels,
         .output_step = wide.taps * channels,
         .channelwise = {},
         .addend = sums + tap * channels,
         .activation = Activation::none});
  });
}

void add_gradient(const Convolution& problem, const KernelArgs& args, Range pixels, double* sums) {
  const int64_t channels = problem.groups;
  PixelCursor pixel(problem, pixels.begin);
  for (int64_t i = pixels.begin; i < pixels.end; ++i, pixel.advance()) {
    pixel.for_each_tap([&](int64_t tap, int64_t offset) {
      const double *x = args.input<double>(0) + offset, *dy = args.input<double>(1) + i * channels;
      for (int64_t c = 0; c < channels; ++c) sums[tap * channels + c] += x[c] * dy[c];
    });
  }
}

template <class T>
class DepthwiseWeightGradient final : public Kernel {
 public:
  explicit DepthwiseWeightGradient(const Convolution& problem)
      : problem_(problem),
        workers_(workers_for(cycles_of(problem))),
        parts_(count_partial_sums(problem, workers_)) {
    implementation = implementation_of(problem);
    scratch_bytes = parts_ * problem.taps() * problem.groups * sizeof(T);
  }

  void run(const KernelArgs& args) const override {
    const int64_t channels = problem_.groups, size = problem_.taps() * channels;
    T* partial = static_cast<T*>(args.scratch);
    parallel_for(parts_, workers_, [&](int64_t part, int) {
      T* sums = partial + part * size;
      std::fill_n(sums, size, T{});
      const Range pixels = share(problem_.pixels(), parts_, part);
      if (pixels.size() > 0) add_gradient(problem_, args, pixels, sums);
    });
    sum_and_transpose(partial, parts_, 1, problem_.taps(), channels, args.output<T>(0));
  }

 private:
  Convolution problem_;
  int workers_;
  int64_t parts_;
};

}  // namespace

KernelPtr make_depthwise_convolution(const Convolution& problem) {
  return make_floating<DepthwiseConvolution>(problem.dtype, problem);
}

KernelPtr make_depthwise_weight_gradient(const Convolution& problem) {
  return make_floating<DepthwiseWeightGradient>(problem.dtype, problem);
}

}  // namespace mxgluon::cpu
