// A network's first convolution, which reads the caller's image as it lies: planes of a few channels.
//
// A thread copies the rows that a few rows of the output need, with their padding, to [row][channel][phase]
// [column], where a phase is every `stride`th column. A tap then reads adjacent floats for adjacent pixels.
// The result is channels-last. With weights of bfloat16, a float32 image is rounded as it is copied.
#include "cpu/convolution/links.h"
#include "cpu/convolution/window_runs.h"

namespace mxgluon::cpu {
namespace {

constexpr int64_t kMostChannels = 4, kMostTerms = 256, kMostRows = 8;
// The sums are float32, so bfloat16 tiles overtake this where the window is large.
constexpr int64_t kMostNarrowTerms = 48;

// Of the ordinary convolution that does the same on channels-last data.
KernelSpec channels_last(KernelSpec spec) {
  spec.name = "conv";
  spec.inputs[0] = dense_image(spec.inputs[1].dtype, spec.inputs[0].shape);
  return spec;
}

class StemConvolution final : public PreparedConvolution<float> {
 public:
  StemConvolution(const Convolution& problem, const TensorDesc& x)
      : PreparedConvolution(problem),
        dtype_(x.dtype),
        strides_(x.strides),
        length_(wide().output + (wide().span() - 1) / wide().stride),
        row_size_(problem.in_channels * wide().stride * length_),
        rows_(problem.batch * high().output),
        workers_(workers_for(0.5 * problem.pixels() * (problem.patch() + 8) *
                             divide_up(problem.out_channels, lanes_))),
        buffer_size_(round_up(((kMostRows - 1) * high().stride + high().span()) * row_size_, 16)) {
    for (int64_t channel = 0; channel < problem.in_channels; ++channel) {
      for (int64_t tap = 0; tap < problem.taps(); ++tap) {
        const int64_t down = tap / wide().taps * high().dilation, along = tap % wide().taps * wide().dilation;
        tap_offsets_.push_back(down * row_size_ +
                               (channel * wide().stride + along % wide().stride) * length_ +
                               along / wide().stride);
      }
    }
    implementation = "stem " + std::string(instruction_set());
    reserve("stem " + std::to_string(lanes_), problem.patch() * round_up(problem.out_channels, lanes_),
            workers_ * buffer_size_ * sizeof(float));
  }

 private:
  const WindowAxis& high() const { return problem_.axes[1]; }
  const WindowAxis& wide() const { return problem_.axes[2]; }

  void prepare(const KernelArgs& args, float* weights) const override {
    const int64_t filters = problem_.out_channels, patch = problem_.patch();
    for (int64_t first = 0; first < filters; first += 2 * lanes_) {
      const int64_t end = std::min(first + 2 * lanes_, round_up(filters, lanes_));
      for (int64_t term = 0; term < patch; ++term) {
        for (int64_t filter = first; filter < end; ++filter)
          *weights++ =
              filter < filters ? weight_at(args.inputs[1], filter * patch + term, problem_.dtype) : 0;
      }
    }
  }

  void copy_row(const KernelArgs& args, int64_t image, int64_t row, float* to) const {
    if (row < 0 || row >= high().input) return void(std::fill_n(to, row_size_, 0.0f));
    for (int64_t phase = 0; phase < wide().stride; ++phase) {
      const int64_t before = wide().pad - phase;
      const Range inside = within(
          {divide_up(before, wide().stride), divide_up(wide().input + before, wide().stride)}, {0, length_});
      for (int64_t channel = 0; channel < problem_.in_channels; ++channel) {
        float* const line = to + (channel * wide().stride + phase) * length_;
        const int64_t at = image * strides_[0] + channel * strides_[1] + row * strides_[2] +
                           (inside.begin * wide().stride - before) * strides_[3];
        std::fill(line, line + inside.begin, 0.0f);
        stem_loops().gather[place_of(dtype_)](args.input<char>(0) + at * size_of(dtype_),
                                              wide().stride * strides_[3], inside.size(),
                                              line + inside.begin);
        std::fill(line + inside.end, line + length_, 0.0f);
      }
    }
    if (dtype_ != problem_.dtype) stem_loops().round_to_bfloat16(to, row_size_);
  }

  void convolve(const KernelArgs& args, const float* weights, void* scratch) const override {
    const Results results = results_of(args, problem_.epilogue);
    const int64_t chunks =
        std::min<int64_t>(rows_, workers_ * std::clamp<int64_t>(rows_ / workers_ / kMostRows, 1, 4));
    parallel_for(chunks, workers_, [&](int64_t chunk, int worker) {
      float* const buffer = static_cast<float*>(scratch) + worker * buffer_size_;
      for (Range rows = share(rows_, chunks, chunk); rows.size() > 0;) {
        const int64_t image = rows.begin / high().output, top = rows.begin % high().output;
        const int64_t count = std::min({rows.size(), high().output - top, kMostRows});
        for (int64_t i = 0; i < (count - 1) * high().stride + high().span(); ++i)
          copy_row(args, image, top * high().stride - high().pad + i, buffer + i * row_size_);
        stem_loops().convolve[place_of(problem_.dtype)](
            {.input = buffer,
             .tap_offsets = tap_offsets_.data(),
             .weights = weights,
             .taps = problem_.patch(),
             .filters = problem_.out_channels,
             .rows = count,
             .pixels = wide().output,
             .input_row_stride = high().stride * row_size_,
             .output_offset = rows.begin * wide().output * problem_.out_channels},
            results);
        rows.begin += count;
      }
    });
  }

  const int64_t lanes_ = machine().lanes;
  const DType dtype_;  // of the image
  const Ints strides_;
  const int64_t length_, row_size_, rows_;
  const int workers_;
  const int64_t buffer_size_;
  Ints tap_offsets_;
};

// The plain twin, which also serves for an image narrower than a tile.
class Transposing final : public Kernel {
 public:
  Transposing(const TensorDesc& x, bool rounds, KernelPtr inner)
      : x_(x), rounds_(rounds), inner_(std::move(inner)) {
    describe_as(*inner_);
    copy_at_ = round_up(scratch_bytes, kCacheLine);
    scratch_bytes = copy_at_ + x.size() * size_of(x.dtype);
  }

  void pack(const KernelArgs& args) const override { inner_->pack(args); }

  void run(const KernelArgs& args) const override {
    const int64_t item = size_of(x_.dtype), channels = x_.shape[1];
    const Ints pixels = {x_.shape[0], x_.shape[2], x_.shape[3]},
               strides = {x_.strides[0], x_.strides[2], x_.strides[3]};
    char* const copy = static_cast<char*>(args.scratch) + copy_at_;
    for (int64_t i = 0; i < x_.size(); i += channels) {
      const char* const from = args.input<char>(0) + offset_of(i / channels, pixels, strides) * item;
      for (int64_t c = 0; c < channels; ++c) {
        const char* const number = from + c * x_.strides[1] * item;
        if (rounds_) {
          reinterpret_cast<uint16_t*>(copy)[i + c] =
              float_to_bfloat16(*reinterpret_cast<const float*>(number));
        } else {
          std::memcpy(copy + (i + c) * item, number, item);
        }
      }
    }
    std::vector<void*> inputs(args.inputs.begin(), args.inputs.end());
    inputs[0] = copy;
    inner_->run({inputs, args.outputs, args.scratch, args.packed});
  }

 private:
  TensorDesc x_;
  bool rounds_;
  KernelPtr inner_;
  int64_t copy_at_;
};

KernelPtr make(const KernelSpec& spec) {
  const KernelSpec usual = channels_last(spec);
  const Convolution problem = read_convolution(usual, ProductKind::convolution);
  if (plain_only() || problem.axes[2].output < kStemPixels)
    return std::make_unique<Transposing>(spec.inputs[0], spec.inputs[0].dtype != problem.dtype,
                                         make_link(usual));
  return std::make_unique<StemConvolution>(problem, spec.inputs[0]);
}

bool takes(const KernelSpec& spec) {
  const TensorDesc &x = spec.inputs.at(0), &w = spec.inputs.at(1);
  if (x.rank() != 4 || spec[kGroups] != 1 || !w.constant || w.size() == 0) return false;
  if (std::ranges::count(spec[kEpilogue], "residual")) return false;
  const bool is_narrow = w.dtype == DType::bf16;
  // The buffer holds the rows and columns that a stride or a dilation skips too.
  const bool is_compact =
      spec[kStrides].at(0) <= w.shape[2] && spec[kStrides].at(1) <= w.shape[3] &&
      std::ranges::all_of(spec[kDilations], [](int64_t dilation) { return dilation <= 4; });
  return prefers_own_tiles(w.dtype) && w.shape[1] <= kMostChannels && is_compact &&
         w.size() / w.shape[0] <= (is_narrow ? kMostNarrowTerms : kMostTerms);
}

// With fewer filters a vector is mostly idle. A single tap is more likely a gate on one pixel than a first
// layer.
bool gains(const KernelSpec& spec) {
  const Ints& shape = spec.inputs[1].shape;
  return shape[0] >= 8 && shape[2] * shape[3] > 1;
}

CheckPolicy check(const KernelSpec& spec) {
  const KernelSpec usual = channels_last(spec);
  return row_of(usual).check(usual);
}

const Registration kRow{{.name = "stem_conv",
                         .attributes = {kStrides, kPadsBegin, kDilations, kGroups, kEpilogue, kActivation},
                         .make = make,
                         .check = check,
                         .flops = convolution_flops,
                         .takes = takes,
                         .gains = gains}};

}  // namespace
}  // namespace mxgluon::cpu
