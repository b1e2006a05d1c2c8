// Depthwise convolution and its weight gradient, and convolution in narrow groups. As matrix products these
// would be a few columns wide, and gathering patches would outweigh them. So they run along the channels
// instead, which are contiguous. Depthwise weights are laid out as [tap][channel].
#include "cpu/convolution.h"
#include "cpu/kernels.h"

namespace mxgluon::cpu {
namespace {

double cycles_of(const Convolution& problem) {
  return static_cast<double>(problem.pixels()) * problem.taps() * (problem.groups / 4 + 4);
}

bool is_vectorized(const Convolution& problem) {
  return problem.dtype == DType::f32 && problem.groups % gemm_loops<float>().lanes == 0;
}

std::string implementation_of(const Convolution& problem) {
  return is_vectorized(problem) ? "depthwise " + std::string(instruction_set()) : "depthwise";
}

template <class T>
void add_products(T* __restrict sums, const T* a, const T* b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sums[i] += a[i] * b[i];
}

template <class T>
void convolve_pixels(const Convolution& problem, const KernelArgs& args, const T* weights, Range pixels) {
  const T* bias = optional_input<T>(args, problem.epilogue.bias);
  const T* residual = optional_input<T>(args, problem.epilogue.residual);
  const int64_t channels = problem.groups;
  PixelCursor pixel(problem, pixels.begin);
  for (int64_t i = 0; i < pixels.size(); ++i, pixel.advance()) {
    const int64_t at = pixel.output_offset();
    T* out = args.output<T>(0) + at;
    for (int64_t c = 0; c < channels; ++c) out[c] = (bias ? bias[c] : 0) + (residual ? residual[at + c] : 0);
    pixel.for_each_tap([&](int64_t tap, int64_t offset) {
      add_products(out, args.input<T>(0) + offset, weights + tap * channels, channels);
    });
    gemm_loops<T>().activate(out, channels, problem.epilogue.activation);
  }
}

// Of the last start, for a window of three to end inside the row.
int64_t reach_of(const WindowAxis& wide) { return wide.input + wide.pad - 3; }

bool has_rows_of_three(const Convolution& problem) {
  const auto& [deep, high, wide] = problem.axes;
  return deep.taps == 1 && deep.input == deep.output && deep.pad == 0 && deep.stride == 1 && wide.taps == 3 &&
         wide.dilation == 1 && wide.stride <= 2 && wide.pad >= 0 && wide.pad <= 1 &&
         (wide.output - 1) * wide.stride <= reach_of(wide) + 1;
}

// Some of the filters, with their weights by tap.
struct Filters {
  Range channels;
  int64_t first_input_channel;
  const float* weights;
};

// The interior of a row is one run, and each pixel at its edges another. With three taps a whole row is one.
template <class Loop>
void convolve_runs(const Convolution& problem, const KernelArgs& args, const Filters& filters, Range pixels,
                   Loop loop) {
  const auto& [deep, high, wide] = problem.axes;
  const int64_t step = problem.input_pixel_stride(), tap = filters.channels.size() * problem.in_channels;
  const int64_t line = wide.taps * tap;
  const float* bias = optional_input<float>(args, problem.epilogue.bias);
  const float* residual = optional_input<float>(args, problem.epilogue.residual);
  const Range interior = interior_outputs(wide);
  const bool threes = has_rows_of_three(problem);
  for (PixelCursor pixel(problem, pixels.begin); pixels.size() > 0;) {
    const Range planes = pixel.taps_inside(0), rows = pixel.taps_inside(1),
                columns = threes ? Range{0, 3} : pixel.taps_inside(2);
    const int64_t room = threes ? wide.output - pixel.column()
                         : pixel.column() >= interior.begin
                             ? std::min(interior.end, wide.output) - pixel.column()
                             : 1;
    const int64_t count = std::clamp<int64_t>(room, 1, pixels.size());
    const int64_t at = pixel.output_offset() + filters.channels.begin;
    loop(
        {.axes = {{planes.size(), pixel.line_offset(1, 0), high.taps * line},
                  {rows.size(), pixel.line_offset(0, 1), line},
                  {columns.size(), wide.dilation * step, tap}},
         .pixels = count,
         .channels = filters.channels.size(),
         .input = args.input<float>(0) + (pixel.input_offset() + pixel.line_offset(planes.begin, rows.begin) +
                                          columns.begin * wide.dilation * step + filters.first_input_channel),
         .weights = filters.weights + (planes.begin * high.taps + rows.begin) * line + columns.begin * tap,
         .out = args.output<float>(0) + at,
         .input_step = wide.stride * step,
         .output_step = wide.output_stride,
         .bias = bias ? bias + filters.channels.begin : nullptr,
         .addend = residual ? residual + at : nullptr,
         .activation = problem.epilogue.activation,
         .overhangs_left = pixel.column() < wide.pad,
         .overhangs_right = (pixel.column() + count - 1) * wide.stride > reach_of(wide),
         .members = problem.in_channels});
    pixel.advance(count);
    pixels.begin += count;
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
                 problem_.groups, weights + tap * problem_.groups, problem_.groups,
                 optional_input<T>(args, problem_.epilogue.scale));
    }
  }

  void convolve(const KernelArgs& args, const T* weights, void*) const override {
    const int64_t chunks = std::min<int64_t>(problem_.pixels(), 4 * workers_);
    parallel_for(chunks, workers_, [&](int64_t chunk, int) {
      const Range pixels = share(problem_.pixels(), chunks, chunk);
      if constexpr (std::is_same_v<T, float>) {
        const DepthwiseLoops& loops = depthwise_loops();
        if (is_vectorized(problem_)) {
          return convolve_runs(problem_, args, {{0, problem_.groups}, 0, weights}, pixels,
                               has_rows_of_three(problem_) ? loops.convolve_threes : loops.convolve);
        }
      }
      convolve_pixels(problem_, args, weights, pixels);
    });
  }

  int workers_;
};

// The weights are [vector of filters][tap][member of the group][filter], so one vector's stay in the cache
// while it passes over a band of rows.
class GroupedConvolution final : public PreparedConvolution<float> {
 public:
  explicit GroupedConvolution(const Convolution& problem)
      : PreparedConvolution(problem),
        vectors_(problem.groups * problem.out_channels / lanes_),
        size_(problem.taps() * problem.in_channels * lanes_),
        rows_(problem.pixels() / problem.axes[2].output),
        workers_(workers_for(static_cast<double>(problem.pixels()) * vectors_ * size_ / (2 * lanes_))),
        bands_(std::min(divide_up(problem.pixels() * vectors_ * lanes_ * 4, kBandBytes), rows_)),
        // In pairs, so that threads do not write to one cache line.
        parts_(std::min(divide_up(4 * workers_, bands_), divide_up(vectors_, 2))) {
    implementation = "grouped " + std::string(instruction_set());
    reserve("grouped", vectors_ * size_, 0);
  }

 private:
  static constexpr int64_t kBandBytes = 128 << 10;

  void prepare(const KernelArgs& args, float* weights) const override {
    const float* scale = optional_input<float>(args, problem_.epilogue.scale);
    const int64_t filters = problem_.out_channels, run = std::min(filters, lanes_);
    parallel_for(vectors_, workers_for(vectors_ * size_), [&](int64_t vector, int) {
      for (int64_t lane = 0; lane < lanes_; lane += run) {
        const int64_t filter = vector * lanes_ + lane;
        const float* from = args.input<float>(1) + filter / filters * problem_.weight_group_stride +
                            filter % filters * problem_.weight_out_stride;
        float* to = weights + vector * size_ + lane;
        for (int64_t tap = 0; tap < problem_.taps(); ++tap) {
          const float* of_tap = from + problem_.weight_offset_of(tap);
          for (int64_t member = 0; member < problem_.in_channels; ++member, to += lanes_) {
            for (int64_t i = 0; i < run; ++i) {
              to[i] = of_tap[member * problem_.weight_in_stride + i * problem_.weight_out_stride] *
                      (scale ? scale[filter + i] : 1);
            }
          }
        }
      }
    });
  }

  void convolve(const KernelArgs& args, const float* weights, void*) const override {
    const int64_t width = problem_.axes[2].output;
    const auto loop = [is_narrow = problem_.out_channels < lanes_](const DepthwiseRun& run) {
      depthwise_loops().convolve_group(run, is_narrow);
    };
    parallel_for(bands_ * parts_, workers_, [&](int64_t chunk, int) {
      const Range rows = share(rows_, bands_, chunk / parts_);
      const Range pairs = share(divide_up(vectors_, 2), parts_, chunk % parts_);
      for (int64_t vector = 2 * pairs.begin; vector < std::min(2 * pairs.end, vectors_); ++vector) {
        const int64_t first = vector * lanes_, input = first / problem_.out_channels * problem_.in_channels;
        convolve_runs(problem_, args, {{first, first + lanes_}, input, weights + vector * size_},
                      {rows.begin * width, rows.end * width}, loop);
      }
    });
  }

  const int64_t lanes_ = gemm_loops<float>().lanes;
  int64_t vectors_, size_, rows_;
  int workers_;
  int64_t bands_, parts_;
};

// The forward loop with the roles swapped: a tap's sum is one output, of a window along the row whose weights
// are the gradient.
void add_gradient_of_runs(const Convolution& problem, const KernelArgs& args, Range pixels, float* sums) {
  const auto& [deep, high, wide] = problem.axes;
  const int64_t channels = problem.groups;
  for (PixelCursor pixel(problem, pixels.begin); pixels.size() > 0;) {
    const int64_t first = pixel.column(), count = std::min(wide.output - first, pixels.size());
    const Range planes = pixel.taps_inside(0), rows = pixel.taps_inside(1);
    for (int64_t w = 0; w < wide.taps; ++w) {
      const Range reached = outputs_reached(wide, w);
      const Range run = {std::max<int64_t>(reached.begin - first, 0), std::min(reached.end - first, count)};
      for (int64_t d = planes.begin; d < planes.end && run.size() > 0 && rows.size() > 0; ++d) {
        float* const out = sums + ((d * high.taps + rows.begin) * wide.taps + w) * channels;
        const int64_t at = pixel.input_offset() + pixel.line_offset(d, rows.begin) +
                           (run.begin * wide.stride + w * wide.dilation) * channels;
        depthwise_loops().convolve(
            {.axes = {{1, 0, 0}, {1, 0, 0}, {run.size(), wide.stride * channels, channels}},
             .pixels = rows.size(),
             .channels = channels,
             .input = args.input<float>(0) + at,
             .weights = args.input<float>(1) + (pixels.begin + run.begin) * channels,
             .out = out,
             .input_step = pixel.line_offset(0, 1),
             .output_step = wide.taps * channels,
             .bias = nullptr,
             .addend = out,
             .activation = Activation::none});
      }
    }
    pixel.advance(count);
    pixels.begin += count;
  }
}

template <class T>
class DepthwiseWeightGradient final : public Kernel {
 public:
  explicit DepthwiseWeightGradient(const Convolution& problem)
      : problem_(problem),
        workers_(workers_for(cycles_of(problem))),
        // Many short sums also round less than one long one.
        parts_(std::max<int64_t>(workers_, std::min<int64_t>(problem.pixels() / 1024, 64))) {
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
      if (pixels.size() == 0) return;
      if constexpr (std::is_same_v<T, float>) {
        if (is_vectorized(problem_)) return add_gradient_of_runs(problem_, args, pixels, sums);
      }
      PixelCursor pixel(problem_, pixels.begin);
      for (int64_t i = pixels.begin; i < pixels.end; ++i, pixel.advance()) {
        pixel.for_each_tap([&](int64_t tap, int64_t offset) {
          add_products(sums + tap * channels, args.input<T>(0) + offset, args.input<T>(1) + i * channels,
                       channels);
        });
      }
    });
    gather_weight_gradient(partial, parts_, 1, problem_.taps(), channels, args.output<T>(0));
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

KernelPtr make_grouped_convolution(const Convolution& problem) {
  const int64_t lanes = gemm_loops<float>().lanes, filters = problem.out_channels,
                members = problem.in_channels;
  if (plain_only() || problem.dtype != DType::f32 || problem.pixels() == 0 || members == 0 || filters < 2 ||
      !has_rows_of_three(problem))
    return nullptr;
  // Beyond these a matrix product is faster, or oneDNN is. Pixels far apart fall in one set of the cache.
  const int64_t stride = problem.axes[2].stride;
  const bool pays = problem.groups == 1
                        ? members <= 8 && stride == 1 && problem.constant_weights
                        : members < lanes || (members <= 24 && stride * problem.input_pixel_stride() < 1024);
  const bool fits_narrowly =
      filters == members && lanes % filters == 0 && problem.groups * filters % lanes == 0;
  return pays && (filters % lanes == 0 || fits_narrowly) ? std::make_unique<GroupedConvolution>(problem)
                                                         : nullptr;
}

KernelPtr make_depthwise_weight_gradient(const Convolution& problem) {
  return make_floating<DepthwiseWeightGradient>(problem.dtype, problem);
}

}  // namespace mxgluon::cpu
