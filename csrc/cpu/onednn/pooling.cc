// Average pooling as a oneDNN primitive, on the operands' own layouts. Its other layers are not used: its
// maximum and softmax lose NaN, and its norms lose their digits at a large mean.
#include "cpu/layers/network.h"

#include "cpu/onednn/allow_list.h"
#include "cpu/onednn/common.h"

namespace mxgluon::cpu::onednn {
namespace {

using dnnl::algorithm;
using dnnl::prop_kind;
using Desc = dnnl::memory::desc;

constexpr bool kAllowEmpty = true;

// A primitive with one input and one output.
class Direct : public Kernel {
 public:
  Direct(const dnnl::primitive_desc_base& descriptor, std::vector<int> arguments)
      : primitive_(descriptor, std::move(arguments)) {
    implementation = primitive_.implementation();
    opens_threads = true;
    scratch_bytes = primitive_.scratch_bytes();
  }

  void run(const KernelArgs& args) const override {
    primitive_.run({args.inputs[0], args.outputs[0]}, args.scratch);
  }

 private:
  Primitive primitive_;
};

KernelPtr direct(const dnnl::primitive_desc_base& descriptor, std::vector<int> arguments) {
  if (!is_optimized(descriptor)) return nullptr;
  return std::make_unique<Direct>(descriptor, std::move(arguments));
}

}  // namespace

KernelPtr make_average_pool(const KernelSpec& spec, bool gradient) {
  const bool count_pad = spec.integer("count_pad");
  const TensorDesc& x = gradient ? spec.outputs[0] : spec.inputs[0];
  const TensorDesc& y = gradient ? spec.inputs[0] : spec.outputs[0];
  const Ints &window = spec.ints("window"), &strides = spec.ints("strides"),
             &before = spec.ints("pads_begin");
  if (!is_allowed(Operation::average_pool, DType::f32, read_windows(spec, x, y, window, x.shape[1])))
    return nullptr;
  // oneDNN has no ceil mode, so a window's overhang is described as padding.
  Ints after(window.size()), dilation(window.size(), 0);
  for (size_t i = 0; i < window.size(); ++i) {
    after[i] =
        std::max<int64_t>((y.shape[2 + i] - 1) * strides[i] + window[i] - before[i] - x.shape[2 + i], 0);
    if (count_pad && after[i] > spec.ints("pads_end")[i]) return nullptr;
  }
  const algorithm kind =
      count_pad ? algorithm::pooling_avg_include_padding : algorithm::pooling_avg_exclude_padding;
  const Desc source = describe(x, true), result = describe(y, true);
  const dnnl::pooling_forward::primitive_desc forward(
      engine(), gradient ? prop_kind::forward_training : prop_kind::forward_inference, kind, source, result,
      strides, window, dilation, before, after, attributes(), kAllowEmpty);
  if (!gradient || !forward) return direct(forward, {DNNL_ARG_SRC, DNNL_ARG_DST});
  return direct(
      dnnl::pooling_backward::primitive_desc(engine(), kind, source, result, strides, window, dilation,
                                             before, after, forward, attributes(), kAllowEmpty),
      {DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC});
}

}  // namespace mxgluon::cpu::onednn
