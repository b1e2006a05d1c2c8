// Depthwise convolution and its weight gradient. As matrix products these would be one column wide, so they
// run along the channels instead, which are contiguous. The forward pass also takes bfloat16 and codes.
#include "cpu/convolution/window_runs.h"
#include "cpu/kernels.h"

namespace mxgluon::cpu {
namespace {

// This counts moving the data too, so that a thread keeps the rows that it had in the layer before.
double cycles_of(const Convolution& problem) {
  return static_cast<double>(problem.pixels()) * problem.taps() * (problem.groups / 4 + 4);
}

std::string implementation_of(const Convolution& problem) {
  return problem.dtype == DType::f64 ? "depthwise" : "depthwise " + std::string(instruction_set());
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

// For any window. The weights are [tap][channel].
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
      for (int64_t c = 0, at = problem_.weight_offset_of(tap); c < problem_.groups;
           ++c, at += problem_.weight_group_stride)
        *weights++ =
            std::is_same_v<T, float> ? weight_at(args.inputs[1], at, problem_.dtype) : args.input<T>(1)[at];
    }
  }

  void convolve(const KernelArgs& args, const T* weights, void*) const override {
    const int64_t chunks = std::min<int64_t>(problem_.pixels(), 4 * workers_);
    parallel_for(chunks, workers_, [&](int64_t chunk, int) {
      const Range pixels = share(problem_.pixels(), chunks, chunk);
      if constexpr (std::is_same_v<T, float>) {
        convolve_runs(problem_, args, {{0, problem_.groups}, args.inputs[0], weights, problem_.groups},
                      pixels, depthwise_loops().convolve[place_of(problem_.dtype)]);
      } else {
        convolve_pixels(problem_, args, weights, pixels);
      }
    });
  }

  int workers_;
};

bool suits_bands(const Convolution& problem) {
  const WindowAxis &high = problem.axes[1], &wide = problem.axes[2];
  return !plain_only() && problem.dtype != DType::f64 && problem.is_flat() && high.dilation == 1 &&
         wide.dilation == 1 && (wide.taps == 3 || wide.taps == 5 || wide.taps == 7) && wide.stride <= 2 &&
         wide.pad <= wide.taps / 2 && (wide.output - 1) * wide.stride - wide.pad + wide.taps / 2 < wide.input;
}

// For the usual windows. Threads share the rows; and if those are few, the columns of long rows or the
// channels.
class DepthwiseInBands final : public PreparedConvolution<float> {
 public:
  explicit DepthwiseInBands(const Convolution& problem)
      : PreparedConvolution(problem),
        vectors_(divide_up(problem.groups, lanes_)),
        rows_(problem.batch * problem.axes[1].output),
        workers_(workers_for(cycles_of(problem))),
        bands_(std::min<int64_t>(
            rows_, workers_ * std::clamp<int64_t>(rows_ / workers_ / 8, 1, workers_ > 1 ? 4 : 1))) {
    // Bands of one or two rows are too uneven by themselves.
    const int64_t parts =
        workers_ > 1 && rows_ < 3 * workers_ ? divide_up(3 * workers_, std::max<int64_t>(bands_, 1)) : 1;
    columns_ = std::clamp<int64_t>(problem.axes[2].output / 56, 1, parts);
    channels_ = std::min(divide_up(parts, columns_), divide_up(vectors_, kTogether));
    implementation = implementation_of(problem);
    reserve("depthwise bands " + std::to_string(lanes_), problem.taps() * vectors_ * lanes_, 0);
  }

 private:
  // Vectors that go to one thread, so that two seldom write to one cache line.
  static constexpr int64_t kTogether = 4;

  void prepare(const KernelArgs& args, float* weights) const override {
    const int64_t taps = problem_.taps();
    std::fill_n(weights + (vectors_ - 1) * taps * lanes_, taps * lanes_, 0.0f);
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t at = problem_.weight_offset_of(tap);
      for (int64_t first = 0; first < problem_.groups; first += lanes_) {
        for (int64_t lane = 0; lane < std::min(lanes_, problem_.groups - first);
             ++lane, at += problem_.weight_group_stride)
          weights[first * taps + tap * lanes_ + lane] = weight_at(args.inputs[1], at, problem_.dtype);
      }
    }
  }

  void convolve(const KernelArgs& args, const float* weights, void*) const override {
    const WindowAxis &high = problem_.axes[1], &wide = problem_.axes[2];
    const int64_t channels = problem_.groups,
                  image_bytes = problem_.image_pixels() * channels * size_of(problem_.dtype);
    const Results results = results_of(args, problem_.epilogue);
    const auto along = [](const WindowAxis& axis, Range outputs, int64_t input_stride) {
      return DepthwiseBand::Axis{axis.input,    axis.taps,   axis.stride,  axis.pad,
                                 outputs.begin, outputs.end, input_stride, axis.output_stride};
    };
    parallel_for(bands_ * columns_ * channels_, workers_, [&](int64_t chunk, int) {
      const Range rows = share(rows_, bands_, chunk / channels_ / columns_);
      const Range columns = share(wide.output, columns_, chunk / channels_ % columns_);
      const Range sets = share(divide_up(vectors_, kTogether), channels_, chunk % channels_);
      for (int64_t image = rows.begin / high.output; image * high.output < rows.end; ++image) {
        const int64_t top = image * high.output;
        band_loops().convolve[place_of(problem_.dtype)](
            {.high = along(high, within({rows.begin - top, rows.end - top}, {0, high.output}),
                           wide.input * channels),
             .wide = along(wide, columns, channels),
             .first_channel = sets.begin * kTogether * lanes_,
             .end_channel = std::min(sets.end * kTogether * lanes_, channels),
             .input = args.input<char>(0) + image * image_bytes,
             .weights = weights,
             .output_offset = problem_.output_offset + image * problem_.output_image_stride},
            results);
      }
    });
  }

  const int64_t lanes_ = machine().lanes;
  int64_t vectors_, rows_;
  int workers_;
  int64_t bands_, columns_, channels_;  // the parts along each
};

// The forward loop with the roles swapped: a tap's sum is one output, of a window along the row whose weights
// are the gradient.
void add_gradient(const Convolution& problem, const KernelArgs& args, Range pixels, float* sums) {
  const WindowAxis &high = problem.axes[1], &wide = problem.axes[2];
  const int64_t channels = problem.groups;
  for_each_tap_run(problem, pixels, [&](int64_t tap, int64_t rows, int64_t input, Range outputs) {
    depthwise_loops().convolve[place_of(DType::f32)](
        {.axes = {{1, 0, 0}, {1, 0, 0}, {outputs.size(), wide.stride * channels, channels}},
         .pixels = rows,
         .channels = channels,
         .input = args.input<float>(0) + input,
         .weights = args.input<float>(1) + outputs.begin * channels,
         .output_offset = tap * channels,
         .input_step = high.dilation * wide.input * channels,
         .output_step = wide.taps * channels},
        {.out = sums, .addend = sums});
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
  if (problem.epilogue.coding >= 0) throw Error("a depthwise convolution takes no coding");
  if (suits_bands(problem)) return std::make_unique<DepthwiseInBands>(problem);
  const bool is_narrow = storage_of(problem.dtype) != Storage::plain;
  return make_floating<DepthwiseConvolution>(is_narrow ? DType::f32 : problem.dtype, problem);
}

KernelPtr make_depthwise_weight_gradient(const Convolution& problem) {
  return make_floating<DepthwiseWeightGradient>(problem.dtype, problem);
}

}  // namespace mxgluon::cpu
