// Convolution with too few filters to fill a vector, such as the last layer of an image generator, or the
// data gradient of a first layer.
//
// The product comes first, with a column for each filter at each tap: [input pixels, channels] x [channels,
// taps * filters]. Each output is then the sum over its window of each tap's own columns. The depthwise loop
// does that, with weights of one. Images are taken a few at a time, so that the products stay in the cache.
#include "cpu/convolution/window_runs.h"
#include "cpu/kernels.h"

namespace mxgluon::cpu {
namespace {

int64_t columns_of(const Convolution& problem) {
  return round_up(problem.taps() * problem.out_channels, machine().lanes);
}

int64_t images_in_slice(const Convolution& problem) {
  const int64_t image_bytes = problem.image_pixels() * columns_of(problem) * sizeof(float);
  return std::clamp<int64_t>(num_threads() * machine().second_cache / 2 / image_bytes, 1, problem.batch);
}

class ThinConvolution final : public PreparedConvolution<float> {
 public:
  explicit ThinConvolution(const Convolution& problem)
      : PreparedConvolution(problem),
        columns_(columns_of(problem)),
        images_(images_in_slice(problem)),
        gemm_({1, images_ * problem.image_pixels(), columns_, problem.in_channels, false, false},
              num_threads()),
        ones_(problem.out_channels, 1.0f) {
    implementation = "thin gemm " + std::string(instruction_set());
    reserve("thin", gemm_.packed_size(), images_ * problem.image_pixels() * columns_ * sizeof(float));
  }

 private:
  struct Operands final : GemmOperands<float> {
    Operands(const float* input, int64_t channels, int64_t columns)
        : input(input), channels(channels), columns(columns) {}

    Block a(int64_t, Range pixels, Range depth, float*) const override {
      return {input + pixels.begin * channels + depth.begin, channels};
    }
    void place(int64_t, Range pixels, int64_t* offsets) const override {
      for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) *offsets++ = pixel * columns;
    }

    const float* input;
    int64_t channels, columns;
  };

  void prepare(const KernelArgs& args, float* weights) const override {
    const int64_t filters = problem_.out_channels;
    for (int64_t panel = 0; panel < gemm_.panels(); ++panel) {
      const Range columns = within(gemm_.columns_of(panel), {0, problem_.taps() * filters});
      gemm_.for_each_stretch(
          weights, panel, {0, problem_.in_channels}, [&](Range rows, float* to, int64_t width) {
            std::fill_n(to, rows.size() * width, 0.0f);
            for (int64_t column = columns.begin; column < columns.end; ++column, ++to) {
              const float* from = args.input<float>(1) + problem_.weight_offset_of(column / filters) +
                                  column % filters * problem_.weight_out_stride;
              for (int64_t row = rows.begin; row < rows.end; ++row)
                to[(row - rows.begin) * width] = from[row * problem_.weight_in_stride];
            }
          });
    }
  }

  void convolve(const KernelArgs& args, const float* weights, void* scratch) const override {
    const int64_t pixels = problem_.image_pixels(), channels = problem_.in_channels;
    float* const products = static_cast<float*>(scratch);
    for (int64_t image = 0; image < problem_.batch; image += images_) {
      Convolution windows = problem_;
      windows.batch = std::min(images_, problem_.batch - image);
      windows.in_channels = columns_;
      windows.output_offset += image * problem_.output_image_stride;

      Operands operands(args.input<float>(0) + image * pixels * channels, channels, columns_);
      operands.out = products;
      operands.packed = weights;
      gemm_.run(operands, nullptr, windows.batch * pixels);

      const int workers = workers_for(static_cast<double>(windows.pixels()) * windows.taps());
      const int64_t chunks = std::min<int64_t>(windows.pixels(), 4 * workers);
      parallel_for(chunks, workers, [&](int64_t chunk, int) {
        convolve_runs(
            windows, args, {{0, windows.out_channels}, products, ones_.data(), 0, windows.out_channels},
            share(windows.pixels(), chunks, chunk), depthwise_loops().convolve[place_of(DType::f32)]);
      });
    }
  }

  int64_t columns_, images_;
  Gemm<float> gemm_;
  std::vector<float> ones_;
};

}  // namespace

KernelPtr make_thin_convolution(const Convolution& problem) {
  const int64_t lanes = machine().lanes, columns = columns_of(problem);
  if (plain_only() || problem.dtype != DType::f32 || problem.groups > 1 || problem.out_channels >= lanes ||
      problem.pixels() == 0 || problem.patch() == 0 || columns == 0 || problem.image_pixels() == 0)
    return nullptr;
  // The products of one image take at most a few times the room of its input, unless they are small anyway.
  constexpr int64_t kSmall = 1 << 18;
  if (columns > 4 * problem.in_channels && problem.image_pixels() * columns > kSmall) return nullptr;
  // In cycles.
  const double inputs = problem.batch * problem.image_pixels(), outputs = problem.pixels();
  const double thin =
      inputs * (columns / lanes) * (0.6 * problem.in_channels + 2) + 1.5 * outputs * problem.taps();
  const double direct = 0.7 * outputs * problem.patch();
  return thin < 0.8 * direct ? std::make_unique<ThinConvolution>(problem) : nullptr;
}

}  // namespace mxgluon::cpu
