// Reads a convolution and its gradients from their specs, and chooses each one's implementation.
#include "cpu/convolution/problem.h"

#include <algorithm>

#include "cpu/product/bfloat16.h"

namespace mxgluon::cpu {
namespace {

using enum ProductKind;

// The result is some of the channels of a wider array, so there are gaps between its pixels.
constexpr Key<bool> kIsPart{"is_part", kOptional};

// Of a channels-last operand, whose channels may be some of a wider one's.
int64_t pixel_stride(const TensorDesc& tensor) {
  for (int64_t i = tensor.rank(); i > 1 && tensor.size() > 0; --i) {
    const int64_t axis = i > 2 ? i - 1 : 0;
    if (tensor.shape[axis] > 1) return tensor.strides[axis];
  }
  return tensor.shape[1];
}

Convolution read_geometry(const KernelSpec& spec, const TensorDesc& x, const TensorDesc& w,
                          const TensorDesc& y) {
  const int rank = static_cast<int>(y.rank()) - 2;
  if (rank < 1 || rank > 3) {
    throw Error("convolution expects 1 to 3 spatial axes, but received " + std::to_string(rank));
  }
  require_dense(spec, x, true);
  require_dense(spec, w);
  TensorDesc whole = y;
  if (spec[kIsPart]) whole.shape[1] = std::max(y.shape[1], pixel_stride(y));
  require_dense(spec, whole, true);
  Convolution problem = read_windows(spec, x, y, std::span(w.shape).subspan(2), spec[kGroups]);
  problem.dtype = spec.inputs[0].dtype;
  problem.constant_weights = w.constant;
  int64_t weight_stride = 1, output_stride = pixel_stride(y);
  for (int i = 2; i >= 3 - rank; --i) {
    WindowAxis& axis = problem.axes[i];
    axis.weight_stride = weight_stride, axis.output_stride = output_stride;
    weight_stride *= axis.taps, output_stride *= axis.output;
  }
  problem.weight_in_stride = weight_stride;
  problem.weight_out_stride = weight_stride * problem.in_channels;
  problem.weight_group_stride = problem.weight_out_stride * problem.out_channels;
  problem.output_image_stride = output_stride;
  return problem;
}

// The kernels that beat all others where they apply.
KernelPtr make_special(const Convolution& problem) {
  for (const auto make : {make_winograd_convolution, make_grouped_convolution, make_thin_convolution}) {
    if (KernelPtr kernel = make(problem)) return kernel;
  }
  return nullptr;
}

// Where much of a window is padding, its parts are convolved apart.
KernelPtr make_in_parts(const Convolution& problem) {
  if (KernelPtr kernel = make_winograd_convolution(problem)) return kernel;
  KernelPtr kernel =
      plain_only() || problem.is_depthwise() ? nullptr : make_without_padding(problem, make_own_convolution);
  return kernel ? std::move(kernel) : make_own_convolution(problem);
}

// Ours gains by prefetching packed weights, by fusing every epilogue, and wherever it has a special kernel.
// At inference it also spares a new shape the millisecond or more in which oneDNN generates its code.
bool onednn_is_faster(const Convolution& problem) {
  const bool has_epilogue = problem.epilogue.residual >= 0 || problem.epilogue.activation != Activation::none;
  const bool is_wide = problem.in_channels >= 16 && problem.out_channels >= 16;
  if ((problem.constant_weights || prefers(Tile::paired)) && problem.out_channels > 16) return false;
  return !(is_wide && (problem.constant_weights || has_epilogue)) && !make_special(problem);
}

KernelPtr make_convolution(const KernelSpec& spec) {
  const Convolution problem = read_convolution(spec, convolution);
  if (kHasOneDnn && problem.dtype == DType::f32 && !spec[kIsPart] && onednn_is_faster(problem)) {
    if (KernelPtr kernel = onednn::make_product(spec, convolution, DType::f32)) return kernel;
  }
  return make_in_parts(problem);
}

KernelPtr make_data_gradient(const KernelSpec& spec) {
  return make_phased_data_gradient(read_convolution(spec, data_gradient), make_in_parts);
}

KernelPtr make_weight_gradient(const KernelSpec& spec) {
  const Convolution forward = read_convolution(spec, weight_gradient);
  for (const auto make : {make_winograd_weight_gradient, make_grouped_weight_gradient}) {
    if (KernelPtr kernel = make(forward)) return kernel;
  }
  return forward.is_depthwise() ? make_depthwise_weight_gradient(forward)
                                : make_gemm_weight_gradient(forward);
}

KernelPtr make_narrow_in_parts(const Convolution& problem) {
  KernelPtr kernel = make_without_padding(problem, make_gemm_convolution);
  return kernel ? std::move(kernel) : make_gemm_convolution(problem);
}

KernelPtr make_bfloat16_convolution(const KernelSpec& spec) {
  const Convolution problem = read_convolution(spec, convolution);
  if (winograd_beats_bfloat16(problem)) return widened(spec, make_convolution);
  if (problem.is_depthwise()) return make_depthwise_convolution(problem);
  return suits_narrow_tiles(problem) ? make_narrow_in_parts(problem) : nullptr;
}

KernelPtr make_bfloat16_data_gradient(const KernelSpec& spec) {
  Convolution forward = read_convolution(spec, data_gradient), backward = forward;
  if (winograd_beats_bfloat16(forward)) return widened(spec, make_data_gradient);
  backward.out_channels = forward.in_channels;
  forward.epilogue.storage = storage_of(spec.outputs[0].dtype);
  return suits_narrow_tiles(backward) ? make_phased_data_gradient(forward, make_narrow_in_parts) : nullptr;
}

KernelPtr make_bfloat16_weight_gradient(const KernelSpec& spec) {
  Convolution forward = read_convolution(spec, weight_gradient);
  if (winograd_beats_bfloat16(forward)) return widened(spec, make_weight_gradient);
  if (!suits_narrow_tiles(forward) || forward.batch < 2 || spec.inputs[0].size() == 0) return nullptr;
  forward.batch = divide_up(forward.batch, 2);
  return on_paired_images(spec, make_gemm_weight_gradient(forward));
}

// Only ours write into a part, and they run wide float32 convolutions with constant weights anyway.
bool takes(const KernelSpec& spec) {
  const TensorDesc& w = spec.inputs.at(1);
  const bool is_ours = w.dtype == DType::f32 && w.constant && std::min(w.shape[0], w.shape[1]) >= 16;
  return !spec[kIsPart] || (is_ours && read_epilogue(spec, true).residual < 0);
}

// Each result sums over the second input, but for the axis that the two have in common.
template <ProductKind kind>
CheckPolicy check(const KernelSpec& spec) {
  const int64_t kept = spec.outputs[0].shape[kind == weight_gradient ? 0 : 1];
  return {.in_float64 = true, .terms = spec.inputs[1].size() / kept, .padded_factors = {1}};
}

int64_t flops_of(const TensorDesc& y, const TensorDesc& w) {
  return y.size() > 0 ? 2 * y.size() * (w.size() / w.shape[0]) : 0;
}

const Registration kRows{
    {.name = "conv",
     .attributes = {kStrides, kPadsBegin, kDilations, kGroups, kEpilogue, kActivation, kIsPart},
     .make = or_bfloat16<convolution, make_convolution, make_bfloat16_convolution>,
     .check = check<convolution>,
     .flops = convolution_flops,
     .takes = takes},
    {.name = "conv_grad_data",
     .attributes = {kStrides, kPadsBegin, kDilations, kGroups},
     .make = or_bfloat16<data_gradient, make_data_gradient, make_bfloat16_data_gradient>,
     .check = check<data_gradient>,
     .flops = [](const KernelSpec& spec) { return flops_of(spec.inputs[0], spec.inputs[1]); }},
    {.name = "conv_grad_weight",
     .attributes = {kStrides, kPadsBegin, kDilations, kGroups},
     .make = or_bfloat16<weight_gradient, make_weight_gradient, make_bfloat16_weight_gradient>,
     .check = check<weight_gradient>,
     .flops = [](const KernelSpec& spec) { return flops_of(spec.inputs[1], spec.outputs[0]); }}};

}  // namespace

int64_t convolution_flops(const KernelSpec& spec) { return flops_of(spec.outputs[0], spec.inputs[1]); }

Convolution read_windows(const KernelSpec& spec, const TensorDesc& x, const TensorDesc& y,
                         std::span<const int64_t> taps, int64_t groups) {
  Convolution problem{};
  problem.dtype = x.dtype;
  problem.batch = x.shape[0];
  problem.groups = groups;
  problem.in_channels = x.shape[1] / groups;
  problem.out_channels = y.shape[1] / groups;
  for (size_t i = 0; i < taps.size(); ++i) {
    problem.axes[3 - taps.size() + i] = {.input = x.shape[2 + i],
                                         .output = y.shape[2 + i],
                                         .taps = taps[i],
                                         .stride = spec[kStrides].at(i),
                                         .dilation = spec[kDilations].empty() ? 1 : spec[kDilations].at(i),
                                         .pad = spec[kPadsBegin].at(i)};
  }
  return problem;
}

Convolution read_convolution(const KernelSpec& spec, ProductKind kind) {
  const TensorDesc &first = spec.inputs.at(0), &second = spec.inputs.at(1), &result = spec.outputs.at(0);
  if (kind == data_gradient) return read_geometry(spec, result, second, first);
  if (kind == weight_gradient) return read_geometry(spec, first, result, second);
  Convolution problem = read_geometry(spec, first, second, result);
  problem.epilogue = read_epilogue(spec, true);
  if (spec[kIsPart] && problem.epilogue.residual >= 0) throw Error("a residual must lie as its result does");
  return problem;
}

KernelPtr make_own_convolution(const Convolution& problem) {
  if (KernelPtr kernel = make_special(problem)) return kernel;
  return problem.is_depthwise() ? make_depthwise_convolution(problem) : make_gemm_convolution(problem);
}

}  // namespace mxgluon::cpu
