// Reads convolutions and matrix products from their specs, and chooses each one's implementation.
#include "cpu/product/linear.h"

#include <algorithm>

#include "cpu/convolution/phases.h"
#include "cpu/kernels.h"
#include "cpu/product/gemm.h"

namespace mxgluon::cpu {

#if !defined(MXGLUON_WITH_ONEDNN)
std::string onednn_version() { return ""; }
#endif

namespace {

void require_dense(const KernelSpec& spec, const TensorDesc& tensor, bool channels_last) {
  int64_t expected = 1;
  for (int64_t i = tensor.rank() - 1; i >= 0 && tensor.size() > 0; --i) {
    const int64_t axis = !channels_last || i == 0 ? i : i == tensor.rank() - 1 ? 1 : i + 1;
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != expected) {
      throw Error(spec.name + " expects a dense " + (channels_last ? "channels-last" : "row-major") +
                  " operand, but its axis " + std::to_string(axis) + " has the stride " +
                  std::to_string(tensor.strides[axis]));
    }
    expected *= tensor.shape[axis];
  }
}

void require_dense_epilogue(const KernelSpec& spec, const Epilogue& epilogue, bool channels_last) {
  for (const int vector : {epilogue.shift, epilogue.scale, epilogue.bias}) {
    if (vector >= 0) require_dense(spec, spec.inputs[vector], false);
  }
  if (epilogue.residual >= 0) require_dense(spec, spec.inputs[epilogue.residual], channels_last);
}

// Of a channels-last operand, whose channels may be some of a wider one's.
int64_t pixel_stride(const TensorDesc& tensor) {
  for (int64_t i = tensor.rank(); i > 1 && tensor.size() > 0; --i) {
    const int64_t axis = i > 2 ? i - 1 : 0;
    if (tensor.shape[axis] > 1) return tensor.strides[axis];
  }
  return tensor.shape[1];
}

int spatial_rank(const KernelSpec& spec) { return static_cast<int>(spec.outputs.at(0).rank()) - 2; }

Convolution read_geometry(const KernelSpec& spec, const TensorDesc& x, const TensorDesc& w,
                          const TensorDesc& y) {
  const int rank = spatial_rank(spec);
  if (rank < 1 || rank > 3) {
    throw Error("convolution expects 1 to 3 spatial axes, but received " + std::to_string(rank));
  }
  require_dense(spec, x, true);
  require_dense(spec, w, false);
  // Only a forward result with no residual, which would share its offsets, may have gaps between its pixels.
  TensorDesc whole = y;
  if (spec.name == "conv" && read_epilogue(spec).residual < 0)
    whole.shape[1] = std::max(y.shape[1], pixel_stride(y));
  require_dense(spec, whole, true);
  Convolution problem = read_windows(spec, x, y, std::span(w.shape).subspan(2), spec.integer("groups"));
  problem.dtype = x.dtype;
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

bool onednn_may_run(const KernelSpec& spec) {
  const auto is_empty = [](const TensorDesc& tensor) { return tensor.size() == 0; };
  return !plain_only() && spec.inputs[0].dtype == DType::f32 && std::ranges::none_of(spec.inputs, is_empty) &&
         std::ranges::none_of(spec.outputs, is_empty);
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
bool onednn_is_faster(const Convolution& problem) {
  const bool has_epilogue = problem.epilogue.residual >= 0 || problem.epilogue.activation != Activation::none;
  const bool is_wide = problem.in_channels >= 16 && problem.out_channels >= 16;
  return !(is_wide && (problem.constant_weights || has_epilogue)) && !make_special(problem);
}

KernelPtr make_convolution(const KernelSpec& spec) {
  const Convolution problem = read_convolution(spec);
  if constexpr (kHasOneDnn) {
    const bool is_dense = pixel_stride(spec.outputs[0]) == spec.outputs[0].shape[1];
    if (onednn_may_run(spec) && is_dense && onednn_is_faster(problem)) {
      if (KernelPtr kernel = onednn::make_convolution(problem, spatial_rank(spec))) return kernel;
    }
  }
  return make_in_parts(problem);
}

KernelPtr make_data_gradient(const KernelSpec& spec) {
  return make_phased_data_gradient(read_convolution(spec), make_in_parts);
}

KernelPtr make_weight_gradient(const KernelSpec& spec) {
  const Convolution forward = read_convolution(spec);
  for (const auto make : {make_winograd_weight_gradient, make_grouped_weight_gradient}) {
    if (KernelPtr kernel = make(forward)) return kernel;
  }
  return forward.is_depthwise() ? make_depthwise_weight_gradient(forward)
                                : make_gemm_weight_gradient(forward);
}

KernelPtr make_matmul(const KernelSpec& spec) {
  const Matmul problem = read_matmul(spec);
  if constexpr (kHasOneDnn) {
    // Ours must pack B and works on whole vectors of columns, which a thin product does not repay. Calling
    // oneDNN costs more than a tiny one.
    const bool is_thin = problem.columns < 8 || (!problem.constant_b && problem.rows < 32);
    const bool is_tiny =
        static_cast<double>(problem.rows + 8) * (problem.columns + 8) * problem.depth < 1 << 16;
    if (onednn_may_run(spec) && is_thin && !is_tiny) {
      if (KernelPtr kernel = onednn::make_matmul(problem)) return kernel;
    }
  }
  return make_gemm_matmul(problem);
}

}  // namespace

Epilogue read_epilogue(const KernelSpec& spec) {
  int next = 2;
  const auto place_of = [&](std::string_view flag) {
    return spec.has(flag) && spec.integer(flag) ? next++ : -1;
  };
  Epilogue epilogue{place_of("has_shift"), place_of("has_scale"), place_of("has_bias"),
                    place_of("has_residual")};
  if (next != std::ssize(spec.inputs)) {
    throw Error(spec.name + " expects " + std::to_string(next) + " inputs, but received " +
                std::to_string(spec.inputs.size()));
  }
  if (spec.has("activation")) {
    const auto found = std::ranges::find(kActivationNames, spec.text("activation"));
    if (found == std::end(kActivationNames))
      throw Error(spec.name + " has no activation " + spec.text("activation"));
    epilogue.activation = static_cast<Activation>(found - kActivationNames);
  }
  return epilogue;
}

Matmul read_matmul(const KernelSpec& spec) {
  const TensorDesc &a = spec.inputs.at(0), &b = spec.inputs.at(1), &out = spec.outputs.at(0);
  const int64_t rows = out.rank() - 2, columns = rows + 1;
  if (rows < 0 || a.rank() != out.rank() || b.rank() != out.rank()) {
    throw Error("matmul expects operands of one rank, of at least two");
  }
  Matmul problem{.dtype = a.dtype,
                 .batch = {},
                 .rows = out.shape[rows],
                 .columns = out.shape[columns],
                 .depth = a.shape[columns],
                 .a = {{}, a.strides[rows], a.shape[columns] > 1 ? a.strides[columns] : 1},
                 .b = {{}, b.strides[rows], b.shape[columns] > 1 ? b.strides[columns] : 1},
                 .constant_b = b.constant,
                 .epilogue = read_epilogue(spec)};
  require_dense(spec, out, false);
  require_dense_epilogue(spec, problem.epilogue, false);
  for (int64_t i = rows - 1; i >= 0; --i) {
    if (out.shape[i] == 1) continue;
    const int64_t a_stride = a.shape[i] == 1 ? 0 : a.strides[i],
                  b_stride = b.shape[i] == 1 ? 0 : b.strides[i];
    // Batches that continue A's rows and share B are just more rows.
    if (problem.batch.empty() && b_stride == 0 &&
        (problem.rows == 1 || a_stride == problem.rows * problem.a.row_stride)) {
      if (problem.rows == 1) problem.a.row_stride = a_stride;
      problem.rows *= out.shape[i];
      continue;
    }
    problem.batch.insert(problem.batch.begin(), out.shape[i]);
    problem.a.batch_strides.insert(problem.a.batch_strides.begin(), a_stride);
    problem.b.batch_strides.insert(problem.b.batch_strides.begin(), b_stride);
  }
  return problem;
}

Convolution read_windows(const KernelSpec& spec, const TensorDesc& x, const TensorDesc& y,
                         std::span<const int64_t> taps, int64_t groups) {
  Convolution problem{};
  problem.dtype = y.dtype;
  problem.batch = x.shape[0];
  problem.groups = groups;
  problem.in_channels = x.shape[1] / groups;
  problem.out_channels = y.shape[1] / groups;
  for (size_t i = 0; i < taps.size(); ++i) {
    problem.axes[3 - taps.size() + i] = {.input = x.shape[2 + i],
                                         .output = y.shape[2 + i],
                                         .taps = taps[i],
                                         .stride = spec.ints("strides").at(i),
                                         .dilation = spec.has("dilations") ? spec.ints("dilations").at(i) : 1,
                                         .pad = spec.ints("pads_begin").at(i)};
  }
  return problem;
}

Convolution read_convolution(const KernelSpec& spec) {
  const TensorDesc &first = spec.inputs.at(0), &second = spec.inputs.at(1), &result = spec.outputs.at(0);
  if (spec.name == "conv_grad_data") return read_geometry(spec, result, second, first);
  if (spec.name == "conv_grad_weight") return read_geometry(spec, first, result, second);
  Convolution problem = read_geometry(spec, first, second, result);
  problem.epilogue = read_epilogue(spec);
  require_dense_epilogue(spec, problem.epilogue, true);
  return problem;
}

KernelPtr make_own_convolution(const Convolution& problem) {
  if (KernelPtr kernel = make_special(problem)) return kernel;
  return problem.is_depthwise() ? make_depthwise_convolution(problem) : make_gemm_convolution(problem);
}

Factory find_linear_kernel(std::string_view name) {
  constexpr std::pair<std::string_view, Factory> kFactories[] = {{"conv", make_convolution},
                                                                 {"conv_grad_data", make_data_gradient},
                                                                 {"conv_grad_weight", make_weight_gradient},
                                                                 {"chained_convs", make_convolution_chain},
                                                                 {"matmul", make_matmul},
                                                                 {"attention", make_attention},
                                                                 {"recurrent", make_recurrent}};
  for (const auto& [known, factory] : kFactories) {
    if (name == known) return factory;
  }
  return nullptr;
}

}  // namespace mxgluon::cpu
