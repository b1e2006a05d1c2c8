// The 8-bit kernels that are not products, and the choice among those that are.
#include "cpu/quantized/quantized.h"

#include <cstring>
#include <numeric>

#include "cpu/convolution/convolution.h"

namespace mxgluon::cpu {
namespace {

// The input "coding" has an inner scale.
constexpr Key<bool> kRounds{"rounds", kOptional};

// Works pixel by pixel, across all channels.
class Pool final : public Kernel {
 public:
  explicit Pool(const KernelSpec& spec)
      : problem_(read_windows(spec, spec.inputs[0], spec.outputs[0], spec[kWindow], spec.inputs[0].shape[1])),
        split_(problem_.pixels(), problem_.pixels() * problem_.taps() * problem_.groups),
        list_length_(round_up(problem_.taps(), 8)),
        largest_(spec[kPooling] == "max"),
        counts_padding_(!largest_ && spec[kCountPad]) {
    std::ranges::copy_backward(spec[kPadsEnd], pads_end_.end());
    implementation = name_of_quantized_loops();
    scratch_bytes = split_.workers * list_length_ * sizeof(int64_t);
  }

  void run(const KernelArgs& args) const override {
    const float factor = *args.input<float>(1), x_zero = *args.input<float>(2),
                y_zero = *args.input<float>(3);
    split_.run([&](int64_t begin, int64_t end, int worker) {
      int64_t* offsets = static_cast<int64_t*>(args.scratch) + worker * list_length_;
      PixelCursor cursor(problem_, begin);
      for (int64_t pixel = begin; pixel < end; ++pixel, cursor.advance()) {
        int64_t count = 0;
        cursor.for_each_tap([&](int64_t, int64_t offset) { offsets[count++] = offset; });
        const int64_t terms = largest_ ? 1 : count;
        const float share = factor / std::max<int64_t>(counts_padding_ ? padded_size(pixel) : terms, 1);
        loops_.pool({args.input<uint8_t>(0), offsets, count, problem_.groups}, largest_, share,
                    y_zero - terms * x_zero * share, args.output<uint8_t>(0) + pixel * problem_.groups);
      }
    });
  }

 private:
  // Of a pixel's window, less what hangs beyond the padding.
  int64_t padded_size(int64_t pixel) const {
    int64_t size = 1;
    for (int i = 2; i >= 0; pixel /= problem_.axes[i--].output) {
      const WindowAxis& axis = problem_.axes[i];
      size *= std::min(axis.taps, axis.input + pads_end_[i] + axis.pad - pixel % axis.output * axis.stride);
    }
    return size;
  }

  const QuantizedLoops& loops_ = chosen_quantized_loops();
  const Convolution problem_;
  const WorkSplit split_;
  const int64_t list_length_;
  const bool largest_, counts_padding_;
  std::array<int64_t, 3> pads_end_{};
};

KernelPtr make_sum(const KernelSpec& spec) {
  return make_flat(spec, [](const QuantizedLoops& loops, const KernelArgs& args, Range part) {
    loops.sum(args.input<uint8_t>(0) + part.begin, *args.input<float>(1), args.input<uint8_t>(2) + part.begin,
              *args.input<float>(3), *args.input<float>(4), part.size(),
              args.output<uint8_t>(0) + part.begin);
  });
}

// Without VNNI, the fastest kernels add two products of a code and a weight in 16 bits, with saturation. That
// is exact for weights within ±64. The weights are first seen when they are packed, so that is when this
// chooses.
class ExactConvolution final : public Kernel {
 public:
  ExactConvolution(KernelPtr narrow, KernelPtr wide, int64_t weights)
      : narrow_(std::move(narrow)), wide_(std::move(wide)), weights_(weights) {
    implementation = narrow_->implementation + ", or for weights beyond 64 " + wide_->implementation;
    opens_threads = narrow_->opens_threads;
    scratch_bytes = std::max(narrow_->scratch_bytes, wide_->scratch_bytes);
    packed_bytes = kHeader + std::max(narrow_->packed_bytes, wide_->packed_bytes);
    packed_format = narrow_->packed_format + " or " + wide_->packed_format;
    packed_inputs = {{1, PackedInput::lossless}};
    held_bytes = narrow_->held_bytes + wide_->held_bytes;
  }

  void pack(const KernelArgs& args) const override {
    uint8_t span = 0;
    for (int8_t weight : std::span(args.input<int8_t>(1), weights_))
      span = std::max<uint8_t>(span, weight + 64);
    *static_cast<bool*>(args.packed) = span <= 128;
    chosen(args.packed).pack(past_header(args));
  }

  void run(const KernelArgs& args) const override { chosen(args.packed).run(past_header(args)); }

  void unpack(const void* packed, size_t input, void* to) const override {
    chosen(packed).unpack(static_cast<const char*>(packed) + kHeader, input, to);
  }

 private:
  static constexpr int64_t kHeader = 64;

  const Kernel& chosen(const void* packed) const {
    return *static_cast<const bool*>(packed) ? *narrow_ : *wide_;
  }

  static KernelArgs past_header(KernelArgs args) {
    args.packed = static_cast<char*>(args.packed) + kHeader;
    return args;
  }

  KernelPtr narrow_, wide_;
  int64_t weights_;
};

// For weights that may change from call to call.
KernelPtr packed_on_each_run(std::shared_ptr<Kernel> inner) {
  const int64_t packed_at = round_up(inner->scratch_bytes, 64);
  const auto run = [inner, packed_at](KernelArgs args) {
    args.packed = static_cast<char*>(args.scratch) + packed_at;
    inner->pack(args);
    inner->run(args);
  };
  KernelPtr kernel = make_kernel(run, packed_at + inner->packed_bytes);
  kernel->implementation = inner->implementation;
  kernel->opens_threads = inner->opens_threads;
  kernel->held_bytes = inner->held_bytes;
  return kernel;
}

bool prefers_onednn(const Convolution& problem) {
  return kHasOneDnn && !(prefers(Tile::int8) && (suits_narrow_tiles(problem) || problem.is_depthwise()));
}

bool tiles_saturate() { return &choose_for_bytes(true) != &choose_for_bytes(false); }

// Only our tiles have an epilogue beyond a scale and a bias.
bool needs_tiles(const KernelSpec& spec) { return spec[kEpilogue].size() > 2 || !spec[kActivation].empty(); }

// Whether they, or Winograd's algorithm on them, would be chosen for the problem without one.
bool runs_on_tiles(const Convolution& problem) {
  return !problem.is_depthwise() && (plain_only() || !prefers_onednn(problem));
}

// Winograd's epilogue has no factors by row, and rounds twice only on the way to codes.
bool suits_winograd(const Epilogue& epilogue, bool rounds) {
  return epilogue.row_scale < 0 && (!rounds || epilogue.storage == Storage::codes);
}

// `Coding` says why that matters.
bool is_one_block_deep(const Convolution& problem) {
  const int64_t words = problem.taps() * words_in<uint8_t>(problem.in_channels);
  return Gemm<float>({0, 0, 0, words, false, false}, 1).block_depth() == words;
}

KernelPtr choose_convolution(const KernelSpec& spec, const Convolution& problem) {
  const TensorDesc& weights = spec.inputs[1];
  const auto make_own = [&](bool small_weights) -> KernelPtr {
    Convolution own = problem;
    own.small_weights = small_weights, own.constant_weights = true;
    return problem.is_depthwise() ? make_depthwise_convolution(own) : make_gemm_convolution(own);
  };
  if (plain_only()) return make_own(false);
  KernelPtr narrow;
  bool saturates = false;
  if constexpr (kHasOneDnn) {
    if (!needs_tiles(spec) && prefers_onednn(problem))
      narrow = onednn::make_quantized_convolution(problem, weights.rank() - 2, saturates);
  }
  if (!narrow) {
    narrow = make_own(true);
    saturates = !problem.is_depthwise() && tiles_saturate();
  }
  if (!saturates) return narrow;
  if (suits_winograd(problem.epilogue, spec[kRounds])) {
    if (KernelPtr winograd = make_integer_winograd(problem)) return winograd;
  }
  return std::make_unique<ExactConvolution>(std::move(narrow), make_own(false), weights.size());
}

// Any deeper, and a sum of products could overflow 32 bits.
bool sums_fit(const KernelSpec& spec) {
  const Ints& shape = spec.inputs.at(1).shape;
  return std::reduce(shape.begin() + 1, shape.end(), int64_t{1}, std::multiplies()) <=
         INT32_MAX / (255 * 128);
}

// The problem that a pass asks about, which has no output yet. A dense layer's has weights of two axes.
Convolution sketch_of(const KernelSpec& spec) {
  const TensorDesc &x = spec.inputs.at(0), &weights = spec.inputs.at(1);
  Convolution problem{};
  if (weights.rank() == 2) {
    problem.groups = 1, problem.in_channels = weights.shape[1];
  } else {
    problem = read_windows(spec, x, x, std::span(weights.shape).subspan(2), spec[kGroups]);
  }
  problem.out_channels = weights.shape[0] / problem.groups;
  problem.dtype = x.dtype, problem.constant_weights = true;
  problem.weight_in_stride = problem.taps(), problem.weight_out_stride = problem.patch();
  return problem;
}

bool takes(const KernelSpec& spec) {
  if (!needs_tiles(spec)) return sums_fit(spec);
  const Convolution problem = sketch_of(spec);
  return sums_fit(spec) && runs_on_tiles(problem) && (!spec[kRounds] || is_one_block_deep(problem));
}

// Only then do factors by row, or channels that fill whole words, gain anything.
bool has_direct_tiles(const KernelSpec& spec) {
  const Convolution problem = sketch_of(spec);
  return runs_on_tiles(problem) && !(tiles_saturate() && make_integer_winograd(problem));
}

KernelPtr make_convolution(const KernelSpec& spec) {
  const TensorDesc& weights = spec.inputs.at(1);
  const Convolution problem = read_convolution(spec, ProductKind::convolution);
  if (needs_tiles(spec) && problem.is_depthwise())
    throw Error("a depthwise quantized_conv has only a scale and a bias");
  if (spec[kRounds] && !is_one_block_deep(problem))
    throw Error("quantized_conv cannot round sums of " + std::to_string(problem.patch()) + " products twice");
  KernelPtr kernel = choose_convolution(spec, problem);
  if (weights.constant) return kernel;
  return packed_on_each_run(std::move(kernel));
}

CheckPolicy check_convolution(const KernelSpec& spec) {
  return {.terms = spec.inputs[1].size() / spec.inputs[1].shape[0], .requantizes = true};
}

const Registration kRows{
    {.name = "quantized_conv",
     .attributes = {kStrides, kPadsBegin, kDilations, kGroups, kEpilogue, kActivation, kRounds},
     .make = make_convolution,
     .check = check_convolution,
     .flops = convolution_flops,
     .takes = takes,
     .gains = has_direct_tiles},
    {.name = "quantized_pool", .attributes = kPoolingKeys, .make = make_only<Pool>, .check = requantizes},
    {.name = "quantized_sum", .make = make_sum, .check = requantizes}};

}  // namespace

const QuantizedLoops& chosen_quantized_loops() {
  return plain_only() ? baseline::quantized_loops : quantized_loops();
}
const char* name_of_quantized_loops() { return plain_only() ? "plain" : "8-bit loops"; }

}  // namespace mxgluon::cpu
