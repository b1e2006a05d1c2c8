// The kernels that make a layer's input: codes from float32, and their padding.
#include <cstring>

#include "cpu/convolution/convolution.h"
#include "cpu/quantized/quantized.h"
#include "cpu/work_split.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<bool> kSymmetric{"symmetric"}, kAddsZero{"adds_zero"};

KernelPtr make_encode(const KernelSpec& spec) {
  const int64_t run = spec.inputs[0].size() / spec.inputs[1].size();
  return make_flat(spec, [run](const QuantizedLoops& loops, const KernelArgs& args, Range range) {
    for (int64_t index = range.begin / run; index * run < range.end; ++index) {
      const Range part = within({index * run, (index + 1) * run}, range);
      loops.encode(args.input<float>(0) + part.begin, args.input<float>(1)[index],
                   args.input<float>(2)[index], part.size(), args.output<uint8_t>(0) + part.begin);
    }
  });
}

// A short sample is searched and encoded at once, while it is in the first cache. A long one is cut into
// parts for the threads, which all search before any encodes.
class FitAndEncode final : public Kernel {
 public:
  explicit FitAndEncode(const KernelSpec& spec)
      : run_(spec.inputs[0].size() / spec.outputs[1].size()),
        parts_(std::clamp<int64_t>(run_ / kLeastPart, 1, 4 * num_threads())),
        split_(spec.outputs[1].size() * parts_, 3 * spec.inputs[0].size()),
        symmetric_(spec[kSymmetric]),
        adds_zero_(spec[kAddsZero]) {
    implementation = name_of_quantized_loops();
    scratch_bytes = parts_ > 1 ? split_.items * sizeof(Extremes) : 0;
  }

  void run(const KernelArgs& args) const override {
    const float* const x = args.input<float>(0);
    const auto search = [&](int64_t item) {
      return loops_.extremes(x + part(item).begin, part(item).size());
    };
    auto* const found = static_cast<Extremes*>(args.scratch);
    if (parts_ > 1) each_item([&](int64_t item) { found[item] = search(item); });
    each_item([&](int64_t item) {
      const int64_t sample = item / parts_;
      const auto [low, high] =
          parts_ > 1 ? loops_.extremes(&found[sample * parts_].low, 2 * parts_) : search(item);
      float scale = symmetric_ ? std::max(-low, high) / 127 : (high - low) / 255;
      if (scale == 0) scale = 1;
      uint8_t zero = 128;
      if (const float depth = -low; !symmetric_) loops_.encode(&depth, scale, 0, 1, &zero);
      if (item % parts_ == 0) args.output<float>(1)[sample] = scale, args.output<uint8_t>(2)[sample] = zero;
      const Range range = part(item);
      loops_.encode(x + range.begin, scale, adds_zero_ ? zero : 0, range.size(),
                    args.output<uint8_t>(0) + range.begin);
    });
  }

 private:
  static constexpr int64_t kLeastPart = 1 << 14;

  Range part(int64_t item) const {
    if (parts_ == 1) return {item * run_, (item + 1) * run_};
    const Range range = share(run_, parts_, item % parts_);
    return {item / parts_ * run_ + range.begin, item / parts_ * run_ + range.end};
  }

  void each_item(auto body) const {
    split_.run([&](int64_t begin, int64_t end, int) {
      for (int64_t item = begin; item < end; ++item) body(item);
    });
  }

  const QuantizedLoops& loops_ = chosen_quantized_loops();
  const int64_t run_, parts_;
  const WorkSplit split_;
  const bool symmetric_, adds_zero_;
};

// Writes the result one line of pixels at a time.
class Pad final : public Kernel {
 public:
  explicit Pad(const KernelSpec& spec)
      : encodes_(spec.inputs[0].dtype == DType::f32),
        by_sample_(spec.inputs[1].size() > 1),
        channels_(spec.inputs[0].shape[1]),
        pixel_bytes_(spec.outputs[0].shape[1]),
        split_(spec.outputs[0].size() / pixel_bytes_ / spec.outputs[0].shape.back(),
               spec.outputs[0].size() * (encodes_ ? 8 : 1) / 4) {
    const TensorDesc &x = spec.inputs[0], &y = spec.outputs[0];
    require_dense(spec, x, !encodes_);
    require_dense(spec, y, true);
    if (encodes_ ? pixel_bytes_ != 4 || channels_ > 4 : pixel_bytes_ != channels_)
      throw Error("quantized_pad keeps the channels of codes, and turns up to four of float32 into four");
    for (int64_t axis = 2; axis < x.rank(); ++axis) {
      axes_[axis + 3 - x.rank()] = {
          .input = x.shape[axis], .output = y.shape[axis], .pad = spec[kPadsBegin].at(axis - 2)};
    }
    implementation = name_of_quantized_loops();
  }

  void run(const KernelArgs& args) const override {
    split_.run([&](int64_t begin, int64_t end, int) {
      for (int64_t line = begin; line < end; ++line) write_line(args, line);
    });
  }

 private:
  void write_line(const KernelArgs& args, int64_t line) const {
    const auto& [deep, high, wide] = axes_;
    const int64_t row = line % high.output - high.pad, plane = line / high.output % deep.output - deep.pad;
    const int64_t image = line / high.output / deep.output, grid = by_sample_ ? image : 0;
    const float zero = args.input<float>(1)[grid];
    uint8_t* const to = args.output<uint8_t>(0) + line * wide.output * pixel_bytes_;
    const auto fill = [&](int64_t first, int64_t last) {
      std::memset(to + first * pixel_bytes_, static_cast<int>(zero), (last - first) * pixel_bytes_);
    };
    if (row < 0 || row >= high.input || plane < 0 || plane >= deep.input) return fill(0, wide.output);
    fill(0, wide.pad), fill(wide.pad + wide.input, wide.output);
    const int64_t pixels = deep.input * high.input * wide.input,
                  pixel = (plane * high.input + row) * wide.input;
    uint8_t* const inside = to + wide.pad * pixel_bytes_;
    if (encodes_) {
      loops_.encode_planes(args.input<float>(0) + image * channels_ * pixels + pixel, channels_, pixels,
                           args.input<float>(2)[grid], zero, wide.input, inside);
    } else {
      std::copy_n(args.input<uint8_t>(0) + (image * pixels + pixel) * channels_, wide.input * channels_,
                  inside);
    }
  }

  const QuantizedLoops& loops_ = chosen_quantized_loops();
  const bool encodes_, by_sample_;
  const int64_t channels_, pixel_bytes_;
  const WorkSplit split_;
  std::array<WindowAxis, 3> axes_;
};

const Registration kRows{
    {.name = "quantized_encode", .make = make_encode, .check = requantizes},
    {.name = "quantized_fit",
     .attributes = {kSymmetric, kAddsZero},
     .make = make_only<FitAndEncode>,
     .check = requantizes},
    {.name = "quantized_pad", .attributes = {kPadsBegin}, .make = make_only<Pad>, .check = requantizes}};

}  // namespace
}  // namespace mxgluon::cpu
