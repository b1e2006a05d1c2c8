// int8 convolution on oneDNN, with channels-last codes and weights packed into its blocked layout.
//
// Dense layers come here as 1×1 convolutions: without VNNI its int8 matmul packs the weights on every call.
// The codes are always unsigned, since for signed ones it halves the weights, and so rounds them, without
// VNNI.
#include "cpu/quantized/quantized.h"

#include "cpu/onednn/allow_list.h"
#include "cpu/onednn/product.h"
#include "cpu/product/gemm.h"

namespace mxgluon::cpu::onednn {
namespace {

Primitive reorder(const Layout& from, const Layout& to) {
  return {dnnl::reorder::primitive_desc(engine(), from, engine(), to, attributes()),
          {DNNL_ARG_FROM, DNNL_ARG_TO}};
}

class QuantizedConvolution final : public Kernel {
 public:
  QuantizedConvolution(const dnnl::primitive_desc_base& descriptor, const Layout& weights, int64_t filters)
      : primitive_(generate(descriptor)),
        layouts_{descriptor.src_desc(0),     weights,
                 descriptor.weights_desc(0), Layout({filters}, Type::f32, Tag::a),
                 descriptor.dst_desc(0),     descriptor.scratchpad_desc()},
        reorder_(reorder(weights, layouts_.weights)),
        weight_bytes_(round_up(layouts_.weights.get_size(), 64)) {
    implementation = std::string("onednn ") + descriptor.impl_info_str();
    opens_threads = true;
    held_bytes = kPrimitiveBytes;
    scratch_bytes = round_up(layouts_.scratch.get_size(), 64);
    // `pack` gets no scratch, so what the reorder needs lies behind the weights.
    packed_bytes = weight_bytes_ + reorder_.scratch_bytes();
    packed_format = name_of(layouts_.weights);
    packed_inputs = {{1, PackedInput::lossless}};
  }

  void pack(const KernelArgs& args) const override {
    reorder_.run({args.inputs[1], args.packed}, static_cast<char*>(args.packed) + weight_bytes_);
  }

  void unpack(const void* packed, size_t, void* to) const override {
    const Primitive back = reorder(layouts_.weights, layouts_.plain_weights);
    struct alignas(64) Line {
      char bytes[64];
    };
    back.run({packed, to}, std::vector<Line>(back.scratch_bytes() / sizeof(Line)).data());
  }

  void run(const KernelArgs& args) const override {
    thread_local const dnnl::stream stream(engine());
    const auto at = [](const Layout& layout, void* address) {
      return dnnl::memory(layout, engine(), address);
    };
    primitive_.execute(stream,
                       {{DNNL_ARG_SRC, at(layouts_.x, args.inputs[0])},
                        {DNNL_ARG_WEIGHTS, at(layouts_.weights, args.packed)},
                        {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, at(layouts_.vector, args.inputs[2])},
                        {DNNL_ARG_BIAS, at(layouts_.vector, args.inputs[3])},
                        {DNNL_ARG_DST, at(layouts_.y, args.outputs[0])},
                        {DNNL_ARG_SCRATCHPAD, at(layouts_.scratch, args.scratch)}});
  }

 private:
  // Not a `Primitive`, which asks oneDNN for each argument's layout: it does not tell that of the scales.
  dnnl::primitive primitive_;
  struct {
    Layout x, plain_weights, weights, vector, y, scratch;
  } layouts_;
  Primitive reorder_;
  int64_t weight_bytes_;
};

}  // namespace

KernelPtr make_quantized_convolution(const Convolution& problem, int rank, bool& saturates) {
  if (!is_allowed(Operation::forward, DType::u8, problem)) return nullptr;
  const Geometry geometry(problem, rank, Type::u8, Type::s8,
                          problem.epilogue.storage == Storage::codes ? Type::u8 : Type::f32);
  dnnl::primitive_attr settings = attributes();
  settings.set_scales_mask(DNNL_ARG_WEIGHTS, problem.groups > 1 ? 3 : 1);
  const auto descriptor = geometry.forward(true, settings);
  if (!is_optimized(descriptor)) return nullptr;
  const std::string_view name = descriptor.impl_info_str();
  const auto mentions = [&](std::string_view word) { return name.find(word) != name.npos; };
  // Its im2col convolution packs the weights on every call. "brgemm" is another thing.
  if (mentions("gemm") && !mentions("brg")) return nullptr;
  saturates = !problem.is_depthwise() && !mentions("vnni") && !mentions("amx");
  return std::make_unique<QuantizedConvolution>(descriptor, geometry.w,
                                                problem.groups * problem.out_channels);
}

}  // namespace mxgluon::cpu::onednn
