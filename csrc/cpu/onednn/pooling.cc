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
KernelPtr direct(const dnnl::primitive_desc_base& descriptor, std::vector<int> arguments) {
  if (!is_optimized(descriptor)) return nullptr;
  const auto primitive = std::make_shared<Primitive>(descriptor, std::move(arguments));
  const auto run = [primitive](const KernelArgs& args) {
    primitive->run({args.inputs[0], args.outputs[0]}, args.scratch);
  };
  KernelPtr kernel = make_kernel(run, primitive->scratch_bytes());
  kernel->implementation = primitive->implementation();
  kernel->opens_threads = true;
  kernel->held_bytes = kPrimitiveBytes;
  return kernel;
}

}  // namespace

KernelPtr make_average_pool(const KernelSpec& spec, bool gradient) {
  const bool count_pad = spec[kCountPad];
  const TensorDesc& x = gradient ? spec.outputs[0] : spec.inputs[0];
  const TensorDesc& y = gradient ? spec.inputs[0] : spec.outputs[0];
  const Ints &window = spec[kWindow], &strides = spec[kStrides], &before = spec[kPadsBegin];
  if (!is_allowed(Operation::average_pool, DType::f32, read_windows(spec, x, y, window, x.shape[1])))
    return nullptr;
  // oneDNN has no ceil mode, so a window's overhang is described as padding.
  Ints after(window.size()), dilation(window.size(), 0);
  for (size_t i = 0; i < window.size(); ++i) {
    after[i] =
        std::max<int64_t>((y.shape[2 + i] - 1) * strides[i] + window[i] - before[i] - x.shape[2 + i], 0);
    if (count_pad && after[i] > spec[kPadsEnd][i]) return nullptr;
  }
  const algorithm kind =
      count_pad ? algorithm::pooling_avg_include_padding : algorithm::pooling_avg_exclude_padding;
  const Desc source = describe(x.shape, x.strides, true), result = describe(y.shape, y.strides, true);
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
