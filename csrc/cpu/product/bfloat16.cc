// Chooses the kernel of a bfloat16 product. Its plain twin widens the operands, gaps and all so that their
// strides hold, and calls the float32 kernel. Products of bfloat16 numbers are exact in float32, so the two
// differ only in the order of their sums.
#include "cpu/product/bfloat16.h"

#include <algorithm>
#include <cstdlib>

#include "cpu/extent.h"
#include "cpu/work_split.h"
#include "runtime/half.h"

namespace mxgluon::cpu {
namespace {

constexpr size_t kMostInputs = 6;  // two operands and a whole epilogue

template <auto Convert, class From, class To>
void convert(const WorkSplit& split, const From* from, To* to) {
  split.run([&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) to[i] = Convert(from[i]);
  });
}

KernelSpec in_float32(KernelSpec spec) {
  for (TensorDesc& input : spec.inputs) input.dtype = DType::f32;
  spec.outputs.at(0).dtype = DType::f32;
  return spec;
}

// Runs `wide`, a kernel made for `in_float32(spec)`, on copies.
class Widened final : public Kernel {
 public:
  Widened(const KernelSpec& spec, KernelPtr wide) : wide_(std::move(wide)) {
    implementation = "bfloat16 widened for " + wide_->implementation;
    opens_threads = wide_->opens_threads;
    scratch_bytes = aligned(wide_->scratch_bytes);
    packed_bytes = aligned(wide_->packed_bytes);
    for (size_t i = 0; i < spec.inputs.size(); ++i) {
      if (spec.inputs[i].dtype == DType::bf16) inputs_.push_back(place(i, spec.inputs[i]));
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
    convert<float_to_bfloat16>(outputs_[0].split, outputs_[0].address(args), args.output<uint16_t>(0));
  }

 private:
  struct Copy {
    size_t index;
    bool packed;
    int64_t offset;
    WorkSplit split;

    float* address(const KernelArgs& args) const {
      return reinterpret_cast<float*>(static_cast<char*>(packed ? args.packed : args.scratch) + offset);
    }
  };

  static int64_t aligned(int64_t bytes) { return (bytes + 63) / 64 * 64; }

  Copy place(size_t index, const TensorDesc& tensor) {
    const int64_t extent = Extent(tensor, false).end;  // The lowering gives products no negative strides.
    const bool packed = index == 1 && tensor.constant;
    int64_t& used = packed ? packed_bytes : scratch_bytes;
    const Copy copy{index, packed, used, WorkSplit(extent, extent)};
    used += aligned(extent * sizeof(float));
    return copy;
  }

  KernelArgs widen(KernelArgs args, std::span<void*> inputs, bool packing) const {
    std::ranges::copy(args.inputs, inputs.begin());
    for (const Copy& copy : inputs_) {
      if (packing && !copy.packed) continue;
      inputs[copy.index] = copy.address(args);
      if (copy.packed == packing) {
        convert<bfloat16_to_float>(copy.split, args.input<uint16_t>(copy.index), copy.address(args));
      }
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
  if (!wide) wide = make_float32(in_float32(spec));
  return std::make_unique<Widened>(spec, std::move(wide));
}

}  // namespace mxgluon::cpu
