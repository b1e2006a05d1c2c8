// Chooses the kernel of a bfloat16 product. Where no narrow kernel suits, and for the plain twin, the
// operands are widened, gaps and all so that their strides hold, for the float32 kernel. Products of bfloat16
// numbers are exact in float32, so the two differ only in the order of their sums.
#include "cpu/product/bfloat16.h"

#include <algorithm>
#include <cstdlib>

#include "cpu/extent.h"
#include "cpu/work_split.h"

namespace mxgluon::cpu {
namespace {

constexpr size_t kMostInputs = 6;  // two operands and a whole epilogue

KernelSpec in_float32(KernelSpec spec) {
  for (TensorDesc& input : spec.inputs) input.dtype = DType::f32;
  spec.outputs.at(0).dtype = DType::f32;
  return spec;
}

// Runs `wide`, a kernel made for `in_float32(spec)`, on copies. If it `pairs_images`, the copies are instead
// words, which each hold one element of two images.
class Widened final : public Kernel {
 public:
  Widened(const KernelSpec& spec, KernelPtr wide, bool pairs_images = false) : wide_(std::move(wide)) {
    implementation = (pairs_images ? "" : "bfloat16 widened for ") + wide_->implementation;
    opens_threads = wide_->opens_threads;
    scratch_bytes = aligned(wide_->scratch_bytes);
    packed_bytes = aligned(wide_->packed_bytes);
    for (size_t i = 0; i < spec.inputs.size(); ++i) {
      if (spec.inputs[i].dtype == DType::bf16) inputs_.push_back(place(i, spec.inputs[i], pairs_images));
    }
    if (spec.outputs[0].dtype == DType::bf16) outputs_.push_back(place(0, spec.outputs[0]));
    if (packed_bytes > 0) {
      packed_format = "widened " + std::to_string(packed_bytes) + " " + wide_->packed_format;
    }
  }

  void pack(const KernelArgs& args) const override {
    void* inputs[kMostInputs];
    if (packed_bytes > 0) wide_->pack(widen(args, inputs, true));
  }

  void run(const KernelArgs& args) const override {
    void* inputs[kMostInputs];
    KernelArgs wide = widen(args, inputs, false);
    if (outputs_.empty()) return wide_->run(wide);
    void* const result[] = {outputs_[0].address(args)};
    wide.outputs = result;
    wide_->run(wide);
    outputs_[0].split.run([&](int64_t begin, int64_t end, int) {
      linear_loops().narrow(outputs_[0].address(args) + begin, end - begin, args.output<uint16_t>(0) + begin);
    });
  }

 private:
  struct Copy {
    size_t index;
    bool packed;
    int64_t offset;
    WorkSplit split;
    int64_t numbers;  // of the original, which for pairs are more than the copy's elements
    bool pairs;

    float* address(const KernelArgs& args) const {
      return reinterpret_cast<float*>(static_cast<char*>(packed ? args.packed : args.scratch) + offset);
    }
  };

  static int64_t aligned(int64_t bytes) { return (bytes + 63) / 64 * 64; }

  Copy place(size_t index, const TensorDesc& tensor, bool pairs = false) {
    const int64_t numbers = Extent(tensor, false).end;  // The lowering gives products no negative strides.
    const int64_t extent = pairs ? numbers / tensor.shape[0] * divide_up(tensor.shape[0], 2) : numbers;
    const bool packed = index == 1 && tensor.constant;
    int64_t& used = packed ? packed_bytes : scratch_bytes;
    const Copy copy{index, packed, used, WorkSplit(extent, extent), numbers, pairs};
    used += aligned(extent * sizeof(float));
    return copy;
  }

  // The first half of the images pairs with the second, which may be one short.
  static void fill(const Copy& copy, const uint16_t* from, float* to) {
    const int64_t half = copy.split.items;
    copy.split.run([&](int64_t begin, int64_t end, int) {
      if (!copy.pairs) return linear_loops().widen(from + begin, end - begin, to + begin);
      const int64_t middle = std::clamp(copy.numbers - half, begin, end);
      linear_loops().pair_rows(from + begin, half, 2, middle - begin, to + begin, 0);
      linear_loops().pair_rows(from + middle, 0, 1, end - middle, to + middle, 0);
    });
  }

  KernelArgs widen(KernelArgs args, std::span<void*> inputs, bool packing) const {
    std::ranges::copy(args.inputs, inputs.begin());
    for (const Copy& copy : inputs_) {
      if (packing && !copy.packed) continue;
      inputs[copy.index] = copy.address(args);
      if (copy.packed == packing) fill(copy, args.input<uint16_t>(copy.index), copy.address(args));
    }
    args.inputs = inputs.first(args.inputs.size());
    return args;
  }

  KernelPtr wide_;
  std::vector<Copy> inputs_, outputs_;
};

// MXGLUON_BFLOAT16=rehearse runs the code for oneDNN in float32, so that any processor can test it.
bool rehearses() {
  const char* setting = std::getenv("MXGLUON_BFLOAT16");
  return setting && std::string_view(setting) == "rehearse";
}

}  // namespace

KernelPtr widened(const KernelSpec& spec, Factory make_float32) {
  return std::make_unique<Widened>(spec, make_float32(in_float32(spec)));
}

KernelPtr on_paired_images(const KernelSpec& spec, KernelPtr kernel) {
  return std::make_unique<Widened>(spec, std::move(kernel), true);
}

bool has_bfloat16() { return machine().sums_bfloat16; }

KernelPtr make_bfloat16_product(const KernelSpec& spec, ProductKind kind, Factory make_float32,
                                Factory make_own) {
  // A bfloat16 operand has float32 sums, whose offsets must fit in oneDNN's 32 bits too.
  const auto is_small = [](const TensorDesc& tensor) { return tensor.size() < 1 << 29; };
  const bool fits = std::ranges::all_of(spec.inputs, is_small) && is_small(spec.outputs.at(0));
  if (KernelPtr kernel = prefers(Tile::bfloat16) && !plain_only() && !rehearses() ? make_own(spec) : nullptr)
    return kernel;
  KernelPtr wide;
  if (fits && rehearses()) {
    wide = onednn::make_product(in_float32(spec), kind, DType::bf16);
  } else if (fits && has_bfloat16()) {
    if (KernelPtr kernel = onednn::make_product(spec, kind, DType::bf16)) return kernel;
  }
  if (KernelPtr kernel = wide || plain_only() ? nullptr : make_own(spec)) return kernel;
  return wide ? std::make_unique<Widened>(spec, std::move(wide)) : widened(spec, make_float32);
}

}  // namespace mxgluon::cpu
