// Convolution and its weight gradient as matrix products, one for each group.
//
// Activations are channels-last, so a pixel's patch, ordered by tap and then by channel, is a few contiguous
// runs of the input. Patches are gathered one cache-sized block at a time, and a pointwise convolution reads
// the input in place. Forward: [pixels, patch] x [patch, filters]. Gradient: [filters, pixels] x [pixels,
// patch].
#include "cpu/convolution.h"

#include "cpu/kernels.h"

namespace mxgluon::cpu {
namespace {

bool is_pointwise(const Convolution& problem) {
  return std::ranges::all_of(problem.axes, [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.pad == 0 && axis.input == axis.output &&
           (axis.stride == 1 || axis.input == 1);
  });
}

Range within(Range range, Range bounds) {
  const int64_t begin = std::clamp(range.begin, bounds.begin, bounds.end);
  return {begin, std::clamp(range.end, begin, bounds.end)};
}

// Writes the elements `part` of each pixel's patch as a row of `to`. `input` is at the group's first channel.
// Along a row of the output one tap's elements form a strided matrix, which is copied in one call.
template <class T>
void gather_patches(const Convolution& problem, const T* input, Range pixels, Range part, T* to,
                    int64_t stride) {
  if (part.size() == 0) return;
  const WindowAxis &high = problem.axes[1], &wide = problem.axes[2];
  const int64_t channels = problem.in_channels, pixel_stride = problem.input_pixel_stride();
  const int64_t line = wide.taps * channels;
  const auto copy_matrix = gemm_loops<T>().copy_matrix;
  const Range lines = {part.begin / line, divide_up(part.end, line)};
  // Where a whole line of taps is inside the input and contiguous, it is copied as one.
  const Range interior = problem.groups == 1 && wide.dilation == 1 ? interior_outputs(wide) : Range{0, 0};

  for (PixelCursor pixel(problem, pixels.begin); pixels.size() > 0;) {
    const Range row = {pixel.column(), std::min(wide.output, pixel.column() + pixels.size())};
    const auto place = [&](int64_t column, Range elements) {
      return to + (column - row.begin) * stride + (elements.begin - part.begin);
    };
    const auto clear = [&](Range columns, Range elements) {
      for (int64_t i = columns.begin; i < columns.end; ++i)
        std::fill_n(place(i, elements), elements.size(), T{});
    };
    // `origin` is the offset that element zero of the row's first patch would have.
    const auto copy = [&](Range columns, Range elements, int64_t origin) {
      if (columns.size() == 0) return;
      const int64_t step = wide.stride * pixel_stride;
      copy_matrix(input + (origin + (columns.begin - row.begin) * step + elements.begin), step, 1,
                  columns.size(), elements.size(), place(columns.begin, elements), stride);
    };

    const Range planes = pixel.taps_inside(0), rows = pixel.taps_inside(1), whole = within(interior, row);
    for (int64_t index = lines.begin; index < lines.end; ++index) {
      const int64_t d = index / high.taps, h = index % high.taps, first = index * line;
      const Range elements = within({first, first + line}, part);
      if (d < planes.begin || d >= planes.end || h < rows.begin || h >= rows.end) {
        clear(row, elements);
        continue;
      }
      const int64_t origin = pixel.input_offset() + pixel.line_offset(d, h) - first;
      copy(whole, elements, origin);
      for (int64_t tap = 0; tap < wide.taps && whole.size() < row.size(); ++tap) {
        const Range of_tap = within({first + tap * channels, first + (tap + 1) * channels}, part);
        if (of_tap.size() == 0) continue;
        const Range reached = outputs_reached(wide, tap);
        for (Range edge : {Range{row.begin, whole.begin}, Range{whole.end, row.end}}) {
          const Range inside = within(reached, edge);
          clear({edge.begin, inside.begin}, of_tap);
          copy(inside, of_tap, origin + tap * (wide.dilation * pixel_stride - channels));
          clear({inside.end, edge.end}, of_tap);
        }
      }
    }
    pixel.advance(row.size());
    pixels.begin += row.size();
    to += row.size() * stride;
  }
}

// Other patches overlap, so most of what they read is in the cache already.
template <class T>
Region source_of_patches(const Convolution& problem, const T* input, Range pixels, Range part) {
  if (!is_pointwise(problem)) return {};
  const int64_t stride = problem.input_pixel_stride();
  return region_of(input + pixels.begin * stride + part.begin, stride, 1, pixels.size(), part.size());
}

template <class T>
class GemmConvolution final : public PreparedConvolution<T> {
  using PreparedConvolution<T>::problem_;

 public:
  explicit GemmConvolution(const Convolution& problem)
      : PreparedConvolution<T>(problem),
        gemm_({problem.groups, problem.pixels(), problem.out_channels, problem.taps() * problem.in_channels,
               !is_pointwise(problem), false},
              num_threads()) {
    this->implementation = "gemm " + std::string(instruction_set());
    this->reserve("gemm", problem.groups * gemm_.packed_size(), gemm_.scratch_bytes());
  }

 private:
  struct Operands final : GemmOperands<T> {
    Operands(const Convolution& problem, const T* input) : problem(problem), input(input) {}

    GemmOperands<T>::Block a(int64_t group, Range pixels, Range depth, T* buffer) const override {
      const T* channels = input + group * problem.in_channels;
      if (is_pointwise(problem)) {
        const int64_t stride = problem.input_pixel_stride();
        return {channels + pixels.begin * stride + depth.begin, stride};
      }
      const int64_t stride = Gemm<T>::buffer_stride(depth.size());
      gather_patches(problem, channels, pixels, depth, buffer, stride);
      return {buffer, stride};
    }

    Region source_of_a(int64_t group, Range pixels, Range depth) const override {
      return source_of_patches(problem, input + group * problem.in_channels, pixels, depth);
    }

    void place(int64_t group, Range pixels, int64_t* offsets) const override {
      const WindowAxis& wide = problem.axes[2];
      for (PixelCursor pixel(problem, pixels.begin); pixels.size() > 0;) {
        const int64_t count = std::min(wide.output - pixel.column(), pixels.size());
        const int64_t first = pixel.output_offset() + group * problem.out_channels;
        for (int64_t i = 0; i < count; ++i) *offsets++ = first + i * wide.output_stride;
        pixel.advance(count);
        pixels.begin += count;
      }
    }

    const Convolution& problem;
    const T* input;
  };

  void prepare(const KernelArgs& args, T* weights) const override {
    // Taps are interleaved in the source, so all of them are taken from a few channels before moving on.
    const int64_t channels = problem_.in_channels, step = problem_.taps() == 1 ? channels : 32;
    const int64_t panels = gemm_.panels();
    const T* scale = optional_input<T>(args, problem_.epilogue.scale);
    const int workers = workers_for(problem_.groups * gemm_.packed_size());
    parallel_for(problem_.groups * panels, workers, [&](int64_t chunk, int) {
      const int64_t group = chunk / panels, panel = chunk % panels;
      const T* filters = args.input<T>(1) + group * problem_.weight_group_stride +
                         gemm_.columns_of(panel).begin * problem_.weight_out_stride;
      for (int64_t channel = 0; channel < channels; channel += step) {
        for (int64_t tap = 0; tap < problem_.taps(); ++tap) {
          gemm_.pack(weights + group * gemm_.packed_size(), panel,
                     {tap * channels + channel, tap * channels + std::min(channel + step, channels)},
                     filters + problem_.weight_offset_of(tap) + channel * problem_.weight_in_stride,
                     problem_.weight_in_stride, problem_.weight_out_stride,
                     scale ? scale + group * problem_.out_channels : nullptr);
        }
      }
    });
  }

  void convolve(const KernelArgs& args, const T* weights, void* scratch) const override {
    Operands operands(problem_, args.input<T>(0));
    operands.out = args.output<T>(0);
    operands.residual = optional_input<T>(args, problem_.epilogue.residual);
    operands.bias = optional_input<T>(args, problem_.epilogue.bias);
    operands.bias_stride = problem_.out_channels;
    operands.packed = weights;
    operands.packed_stride = gemm_.packed_size();
    operands.activation = problem_.epilogue.activation;
    gemm_.run(operands, scratch);
  }

  Gemm<T> gemm_;
};

// A small gradient has too few tiles to share among the threads, so its pixels are split into equal parts,
// each with a partial sum of its own.
int64_t count_parts(const Convolution& problem) {
  constexpr int64_t kOutputsPerThread = 1 << 16, kLeastPixels = 256;
  const int64_t outputs = problem.groups * problem.out_channels * problem.in_channels * problem.taps();
  int64_t parts = std::min({num_threads() * kOutputsPerThread / std::max<int64_t>(outputs, 1),
                            problem.pixels() / kLeastPixels, int64_t{4} * num_threads()});
  while (parts > 1 && problem.pixels() % parts != 0) --parts;
  return std::max<int64_t>(parts, 1);
}

template <class T>
class GemmWeightGradient final : public Kernel {
 public:
  explicit GemmWeightGradient(const Convolution& problem)
      : problem_(problem),
        parts_(count_parts(problem)),
        gemm_({parts_ * problem.groups, problem.out_channels, problem.taps() * problem.in_channels,
               problem.pixels() / parts_, true, true},
              num_threads()) {
    implementation = "gemm " + std::string(instruction_set());
    const int64_t size = problem.groups * problem.out_channels * problem.taps() * problem.in_channels;
    scratch_bytes = gemm_.scratch_bytes() + (writes_directly() ? 0 : parts_ * size * sizeof(T));
  }

  void run(const KernelArgs& args) const override {
    Operands operands(*this, args);
    T* partial = static_cast<T*>(args.scratch) + gemm_.scratch_bytes() / sizeof(T);
    operands.out = writes_directly() ? args.output<T>(0) : partial;
    gemm_.run(operands, args.scratch);
    if (writes_directly()) return;
    gather_weight_gradient(partial, parts_, problem_.groups * problem_.out_channels, problem_.taps(),
                           problem_.in_channels, args.output<T>(0));
  }

 private:
  // Batches count groups within parts.
  struct Operands final : GemmOperands<T> {
    using Block = GemmOperands<T>::Block;
    Operands(const GemmWeightGradient& kernel, const KernelArgs& args)
        : problem(kernel.problem_), part_size(problem.pixels() / kernel.parts_), args(args) {}

    const T* gradient_at(int64_t batch, Range filters, Range depth) const {
      return args.input<T>(1) + pixels_of(batch, depth).begin * all_filters() +
             batch % problem.groups * problem.out_channels + filters.begin;
    }
    const T* input_of(int64_t batch) const {
      return args.input<T>(0) + batch % problem.groups * problem.in_channels;
    }
    int64_t all_filters() const { return problem.groups * problem.out_channels; }

    Block a(int64_t batch, Range filters, Range depth, T* buffer) const override {
      const int64_t stride = Gemm<T>::buffer_stride(depth.size());
      gemm_loops<T>().copy_matrix(gradient_at(batch, filters, depth), 1, all_filters(), filters.size(),
                                  depth.size(), buffer, stride);
      return {buffer, stride};
    }

    Region source_of_a(int64_t batch, Range filters, Range depth) const override {
      return region_of(gradient_at(batch, filters, depth), 1, all_filters(), filters.size(), depth.size());
    }
    Region source_of_b(int64_t batch, Range depth, Range part) const override {
      return source_of_patches(problem, input_of(batch), pixels_of(batch, depth), part);
    }

    Block b(int64_t batch, Range depth, Range part, T* buffer) const override {
      const int64_t stride = Gemm<T>::buffer_stride(part.size());
      // Stale bits past the last column could be subnormal, and so slow.
      if (part.size() % gemm_loops<T>().lanes != 0) std::fill_n(buffer, depth.size() * stride, T{});
      gather_patches(problem, input_of(batch), pixels_of(batch, depth), part, buffer, stride);
      return {buffer, stride, gemm_loops<T>().panel};
    }

    void place(int64_t batch, Range filters, int64_t* offsets) const override {
      for (int64_t filter = filters.begin; filter < filters.end; ++filter) {
        *offsets++ = (batch * problem.out_channels + filter) * problem.taps() * problem.in_channels;
      }
    }

    Range pixels_of(int64_t batch, Range depth) const {
      const int64_t first = batch / problem.groups * part_size;
      return {first + depth.begin, first + depth.end};
    }

    const Convolution& problem;
    int64_t part_size;
    const KernelArgs& args;
  };

  bool writes_directly() const { return parts_ == 1 && (problem_.taps() == 1 || problem_.in_channels == 1); }

  Convolution problem_;
  int64_t parts_;
  Gemm<T> gemm_;
};

}  // namespace

KernelPtr make_gemm_convolution(const Convolution& problem) {
  return make_floating<GemmConvolution>(problem.dtype, problem);
}

KernelPtr make_gemm_weight_gradient(const Convolution& problem) {
  return make_floating<GemmWeightGradient>(problem.dtype, problem);
}

}  // namespace mxgluon::cpu
