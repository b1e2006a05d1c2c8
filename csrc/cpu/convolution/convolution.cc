// Convolution as one matrix product for each group: [pixels, patch] x [patch, filters]. The patches are taken
// one cache-sized block at a time, as `patches.h` describes.
#include "cpu/convolution/convolution.h"

#include <bit>

#include "cpu/convolution/patches.h"
#include "cpu/convolution/window_weights.h"

namespace mxgluon::cpu {
namespace {

// The paired product needs its patches gathered, which short lines of a window and few filters do not repay.
bool suits_pairs(const Convolution& problem) {
  return problem.taps() == 1 || (problem.in_channels >= 32 && problem.out_channels >= 256);
}

// The convolution of the words that hold its channels. Each group's last word may be filled up with zeros.
template <class Number>
Convolution in_words(Convolution problem) {
  problem.in_channels = words_in<Number>(problem.in_channels);
  return problem;
}

// Copies `count` runs of `channels` numbers to whole words. A run's last word is read whole and masked,
// except near the end of the data.
template <class Number>
void fill_words(const Number* from, int64_t count, int64_t channels, WordOf<Number>* to) {
  if constexpr (kInWord<Number> > 1) {
    const int64_t words = words_in<Number>(channels), chunks = workers_for(2.0 * count * words);
    const uint32_t mask = (1u << channels % kInWord<Number> * sizeof(Number) * 8) - 1;
    const int64_t safe = std::max<int64_t>(count - kInWord<Number>, 0);
    parallel_for(chunks, chunks, [=](int64_t chunk, int) {
      const Range runs = share(safe, chunks, chunk);
      for (int64_t run = runs.begin; run < runs.end; ++run) {
        if (words > 1) std::memcpy(to + run * words, from + run * channels, (words - 1) * sizeof(float));
        uint32_t last;
        std::memcpy(&last, from + run * channels + (words - 1) * kInWord<Number>, sizeof last);
        to[run * words + words - 1] = std::bit_cast<float>(last & mask);
      }
    });
    Lines<Number>{from + safe * channels, channels, 1, count - safe, channels}.copy(to + safe * words, words,
                                                                                    1);
  }
}

template <class Number>
class GemmConvolution final : public PreparedConvolution<WordOf<Number>> {
  using T = WordOf<Number>;
  using PreparedConvolution<T>::problem_;

 public:
  explicit GemmConvolution(const Convolution& problem)
      : PreparedConvolution<T>(in_words<Number>(problem)),
        channels_(problem.in_channels),
        gemm_({problem.groups, problem.pixels(), problem.out_channels, problem_.patch(),
               !is_pointwise(problem), false, problem.epilogue.storage},
              num_threads(),
              choose_microkernel<Number>({problem.pixels(), problem.out_channels, problem.patch(),
                                          problem.constant_weights, suits_pairs(problem),
                                          problem.small_weights})) {
    if (!is_pointwise(problem) && !gemm_.microkernel().prepare)
      indexed_ = IndexedPatches<T>::plan(problem_, gemm_.block_rows(), gemm_.block_depth());
    if (indexed_)
      gemm_.set_buffer_of_a(indexed_->buffer_size()), this->held_bytes = problem_.patch() * sizeof(int64_t);
    this->implementation = gemm_.name();
    this->reserve(gemm_.format(), problem.groups * gemm_.packed_size(),
                  gemm_.scratch_bytes() + filled_words() * sizeof(T));
    if (this->packed_bytes > 0) this->packed_inputs = {{1, PackedInput::lossless}};
  }

  void unpack(const void* packed, size_t, void* to) const override {
    const int64_t filters = problem_.out_channels;
    for_each_in_parallel(problem_.groups * filters, workers_for(this->packed_bytes), [&](int64_t index) {
      const int64_t group = index / filters, filter = index % filters;
      std::vector<T> words(problem_.patch());
      gemm_.unpack_column(static_cast<const T*>(packed) + group * gemm_.packed_size(), filter, words.data());
      Number* const weights = static_cast<Number*>(to) + group * problem_.weight_group_stride +
                              filter * problem_.weight_out_stride;
      for (int64_t tap = 0; tap < problem_.taps(); ++tap) {
        scatter_words(words.data() + tap * problem_.in_channels, channels_,
                      weights + problem_.weight_offset_of(tap), problem_.weight_in_stride);
      }
    });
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
    using Window = WindowWeights<Number>;
    const bool transposes = Window::suit(problem_);
    const int64_t step = transposes ? Window::most_channels(problem_) : problem_.taps() == 1 ? channels_ : 32;
    const int64_t panels = gemm_.panels();
    const int workers = workers_for(problem_.groups * gemm_.packed_size());
    parallel_for(problem_.groups * panels, workers, [&](int64_t chunk, int) {
      const int64_t group = chunk / panels, panel = chunk % panels;
      const Number* filters = args.input<Number>(1) + group * problem_.weight_group_stride +
                              gemm_.columns_of(panel).begin * problem_.weight_out_stride;
      T* const packed = weights + group * gemm_.packed_size();
      for (int64_t channel = 0; channel < channels_; channel += step) {
        const Number* const from = filters + channel * problem_.weight_in_stride;
        const int64_t count = std::min(step, channels_ - channel);
        const auto first_word = [&](int64_t tap) {
          return tap * problem_.in_channels + channel / kInWord<Number>;
        };
        if (transposes) {
          const Window window(problem_, from, gemm_.columns_of(panel).size(), count);
          for (int64_t tap = 0; tap < problem_.taps(); ++tap) {
            gemm_.pack(packed, panel, {first_word(tap), first_word(tap) + words_in<Number>(count)},
                       window.words_of(problem_.weight_offset_of(tap)), window.word_stride(), 1);
          }
          continue;
        }
        for (int64_t tap = 0; tap < problem_.taps(); ++tap) {
          const int64_t first = first_word(tap) * kInWord<Number>;
          gemm_.pack(packed, panel, {first, first + count}, from + problem_.weight_offset_of(tap),
                     problem_.weight_in_stride, problem_.weight_out_stride);
        }
      }
      gemm_.seal(packed, panel, problem_.constant_weights);
    });
  }

  // Of a copy of the input, if its channels do not fill whole words.
  int64_t filled_words() const {
    return channels_ % kInWord<Number> == 0
               ? 0
               : problem_.batch * problem_.image_pixels() * problem_.input_pixel_stride();
  }

  void convolve(const KernelArgs& args, const T* weights, void* scratch) const override {
    const T* input = as_words(args.input<Number>(0));
    if (filled_words() > 0) {
      T* const filled = static_cast<T*>(scratch) + gemm_.scratch_bytes() / sizeof(T);
      fill_words(args.input<Number>(0), filled_words() / problem_.in_channels, channels_, filled);
      input = filled;
    }
    Operands operands(*this, input);
    set_results(operands, args, problem_.epilogue);
    operands.channel_stride = problem_.out_channels;
    operands.packed = weights;
    operands.packed_stride = gemm_.packed_size();
    gemm_.run(operands, scratch);
  }

  int64_t channels_;  // of a group, in numbers
  Gemm<T> gemm_;
  std::optional<IndexedPatches<T>> indexed_;
};

}  // namespace

KernelPtr make_gemm_convolution(const Convolution& problem) {
  if (problem.dtype == DType::bf16) return std::make_unique<GemmConvolution<uint16_t>>(problem);
  if (problem.dtype == DType::u8) return std::make_unique<GemmConvolution<uint8_t>>(problem);
  return make_floating<GemmConvolution>(problem.dtype, problem);
}

}  // namespace mxgluon::cpu
