// Convolution as one matrix product for each group: [pixels, patch] x [patch, filters]. The patches are taken
// one cache-sized block at a time, as `patches.h` describes.
#include "cpu/convolution/convolution.h"

#include "cpu/convolution/patches.h"

namespace mxgluon::cpu {
namespace {

template <class T>
class GemmConvolution final : public PreparedConvolution<T> {
  using PreparedConvolution<T>::problem_;

 public:
  explicit GemmConvolution(const Convolution& problem)
      : PreparedConvolution<T>(problem),
        gemm_({problem.groups, problem.pixels(), problem.out_channels, problem.taps() * problem.in_channels,
               !is_pointwise(problem), false},
              num_threads()) {
    if (!is_pointwise(problem))
      indexed_ = IndexedPatches<T>::plan(problem, gemm_.block_rows(), gemm_.block_depth());
    if (indexed_) gemm_.set_buffer_of_a(indexed_->buffer_size());
    this->implementation = "gemm " + std::string(instruction_set());
    this->reserve("gemm", problem.groups * gemm_.packed_size(), gemm_.scratch_bytes());
  }

 private:
  struct Operands final : GemmOperands<T> {
    Operands(const GemmConvolution& kernel, const T* input)
        : problem(kernel.problem_), indexed(kernel.indexed_), input(input) {}

    GemmOperands<T>::Block a(int64_t group, Range pixels, Range depth, T* buffer) const override {
      const T* channels = input + group * problem.in_channels;
      if (is_pointwise(problem)) {
        const int64_t stride = problem.input_pixel_stride();
        return {channels + pixels.begin * stride + depth.begin, stride};
      }
      if (indexed) {
        const auto block = indexed->block(channels, pixels, depth, buffer);
        return {.data = block.data, .stride = 0, .rows = block.pixels, .columns = block.elements};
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
    const std::optional<IndexedPatches<T>>& indexed;
    const T* input;
  };

  void prepare(const KernelArgs& args, T* weights) const override {
    // Taps are interleaved in the source, so all of them are taken from a few channels before moving on.
    const int64_t channels = problem_.in_channels, step = problem_.taps() == 1 ? channels : 32;
    const int64_t panels = gemm_.panels();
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
                     problem_.weight_in_stride, problem_.weight_out_stride);
        }
      }
    });
  }

  void convolve(const KernelArgs& args, const T* weights, void* scratch) const override {
    Operands operands(*this, args.input<T>(0));
    operands.out = args.output<T>(0);
    operands.residual = optional_input<T>(args, problem_.epilogue.residual);
    operands.channelwise = channelwise_of<T>(args, problem_.epilogue);
    operands.channel_stride = problem_.out_channels;
    operands.packed = weights;
    operands.packed_stride = gemm_.packed_size();
    operands.activation = problem_.epilogue.activation;
    gemm_.run(operands, scratch);
  }

  Gemm<T> gemm_;
  std::optional<IndexedPatches<T>> indexed_;
};

}  // namespace

KernelPtr make_gemm_convolution(const Convolution& problem) {
  return make_floating<GemmConvolution>(problem.dtype, problem);
}

}  // namespace mxgluon::cpu
