// Reads convolutions and matrix products from their specs, and chooses each one's implementation.
#include "cpu/linear.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>

#include "cpu/gemm.h"
#include "cpu/kernels.h"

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
  if (epilogue.scale >= 0) require_dense(spec, spec.inputs[epilogue.scale], false);
  if (epilogue.bias >= 0) require_dense(spec, spec.inputs[epilogue.bias], false);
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
  Convolution problem{};
  problem.dtype = x.dtype;
  problem.batch = x.shape[0];
  problem.groups = spec.integer("groups");
  problem.in_channels = w.shape[1];
  problem.out_channels = w.shape[0] / problem.groups;
  problem.constant_weights = w.constant;
  int64_t weight_stride = 1, output_stride = pixel_stride(y);
  for (int i = rank - 1; i >= 0; --i) {
    problem.axes[3 - rank + i] = {.input = x.shape[2 + i],
                                  .output = y.shape[2 + i],
                                  .taps = w.shape[2 + i],
                                  .stride = spec.ints("strides").at(i),
                                  .dilation = spec.ints("dilations").at(i),
                                  .pad = spec.ints("pads_begin").at(i),
                                  .weight_stride = weight_stride,
                                  .output_stride = output_stride};
    weight_stride *= w.shape[2 + i];
    output_stride *= y.shape[2 + i];
  }
  problem.weight_in_stride = weight_stride;
  problem.weight_out_stride = weight_stride * problem.in_channels;
  problem.weight_group_stride = problem.weight_out_stride * problem.out_channels;
  problem.output_image_stride = output_stride;
  return problem;
}

// Strides so far beyond the window that a kernel for each remainder would cost more than the work.
bool has_wide_gaps(const Convolution& forward) {
  double count = 1;
  for (const WindowAxis& axis : forward.axes) count *= static_cast<double>(std::min(axis.stride, axis.input));
  return count > static_cast<double>(std::max<int64_t>(1024, forward.taps()));
}

// The first input of each remainder by the stride; with `reached_only`, of those that some tap reaches.
std::set<int64_t> phase_starts(const WindowAxis& axis, bool reached_only) {
  std::set<int64_t> starts;
  for (int64_t i = 0; i < (reached_only ? axis.taps : std::min(axis.stride, axis.input)); ++i) {
    const int64_t start = (reached_only ? i * axis.dilation - axis.pad : i) % axis.stride;
    starts.insert(start < 0 ? start + axis.stride : start);
  }
  starts.erase(starts.lower_bound(axis.input), starts.end());
  return starts;
}

// The inputs whose positions leave the same remainders by the strides are all reached by the same taps. So
// their gradient is a convolution of stride one with those taps reversed, and no multiplication by a zero.
std::vector<Convolution> data_gradient_phases(const Convolution& forward, bool reached_only) {
  Convolution whole = forward;
  std::swap(whole.in_channels, whole.out_channels);
  std::swap(whole.weight_in_stride, whole.weight_out_stride);
  std::vector<Convolution> phases = {whole};
  int64_t output_stride = forward.input_pixel_stride();
  for (int i = 2; i >= 0; --i) {
    const WindowAxis& axis = forward.axes[i];
    const int64_t common = std::gcd(axis.stride, axis.dilation), tap_step = axis.stride / common;
    std::vector<Convolution> finer;
    for (const int64_t start : phase_starts(axis, reached_only)) {
      int64_t last = axis.taps - 1;
      while (last >= 0 && (start + axis.pad - last * axis.dilation) % axis.stride != 0) --last;
      for (Convolution phase : phases) {
        phase.axes[i] = {.input = axis.output,
                         .output = divide_up(axis.input - start, axis.stride),
                         .taps = last < 0 ? 0 : last / tap_step + 1,
                         .stride = 1,
                         .dilation = axis.dilation / common,
                         .pad = (last * axis.dilation - start - axis.pad) / axis.stride,
                         .weight_stride = -tap_step * axis.weight_stride,
                         .output_stride = axis.stride * output_stride};
        phase.weight_offset += last * axis.weight_stride;
        phase.output_offset += start * output_stride;
        finer.push_back(phase);
      }
    }
    phases = std::move(finer);
    output_stride *= axis.input;
  }
  for (Convolution& phase : phases) phase.output_image_stride = output_stride;
  return phases;
}

// Kernels that each write a part of the output. They share the scratch and divide the packed data.
class Phases final : public Kernel {
 public:
  // If the phases leave gaps, `cleared_bytes` is the size of the output.
  explicit Phases(int64_t cleared_bytes) : cleared_bytes_(cleared_bytes) {}

  void add(KernelPtr phase) {
    implementation = phase->implementation;
    scratch_bytes = std::max(scratch_bytes, phase->scratch_bytes);
    if (phase->packed_bytes > 0) packed_format += phase->packed_format + ";";
    packed_bytes += phase->packed_bytes;
    phases_.push_back(std::move(phase));
  }

  void pack(const KernelArgs& args) const override { each(&Kernel::pack, args); }
  void run(const KernelArgs& args) const override {
    if (cleared_bytes_ > 0) std::memset(args.outputs[0], 0, cleared_bytes_);
    each(&Kernel::run, args);
  }

 private:
  void each(void (Kernel::*step)(const KernelArgs&) const, KernelArgs args) const {
    for (const KernelPtr& phase : phases_) {
      (phase.get()->*step)(args);
      args.packed = static_cast<char*>(args.packed) + phase->packed_bytes;
    }
  }

  int64_t cleared_bytes_;
  std::vector<KernelPtr> phases_;
};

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

bool onednn_may_run(const KernelSpec& spec) {
  const auto is_empty = [](const TensorDesc& tensor) { return tensor.size() == 0; };
  return !plain_only() && spec.inputs[0].dtype == DType::f32 && std::ranges::none_of(spec.inputs, is_empty) &&
         std::ranges::none_of(spec.outputs, is_empty);
}

// With fewer channels than this, gathering patches costs our GEMM more than it can win.
bool is_wide(const Convolution& problem) { return problem.in_channels >= 16 && problem.out_channels >= 16; }

// The kernels that beat all others where they apply.
KernelPtr make_special(const Convolution& problem) {
  KernelPtr kernel = make_winograd_convolution(problem);
  return kernel ? std::move(kernel) : make_grouped_convolution(problem);
}

KernelPtr make_direct(const Convolution& problem) {
  return problem.is_depthwise() ? make_depthwise_convolution(problem) : make_gemm_convolution(problem);
}

KernelPtr make_convolution(const KernelSpec& spec) {
  const Convolution problem = read_convolution(spec);
  if (KernelPtr kernel = make_special(problem)) return kernel;
  if constexpr (kHasOneDnn) {
    // Ours gains by prefetching packed weights, and by fusing every epilogue.
    const bool has_epilogue =
        problem.epilogue.residual >= 0 || problem.epilogue.activation != Activation::none;
    const bool suits_ours =
        problem.is_depthwise() ? problem.groups % gemm_loops<float>().lanes == 0 : is_wide(problem);
    const bool is_dense = pixel_stride(spec.outputs[0]) == spec.outputs[0].shape[1];
    if (onednn_may_run(spec) && is_dense && !(suits_ours && (problem.constant_weights || has_epilogue))) {
      if (KernelPtr kernel = onednn::make_convolution(problem, spatial_rank(spec))) return kernel;
    }
  }
  return make_direct(problem);
}

KernelPtr make_data_gradient(const KernelSpec& spec) {
  const Convolution forward = read_convolution(spec);
  const bool has_gaps = has_wide_gaps(forward);
  const std::vector<Convolution> phases = data_gradient_phases(forward, has_gaps);
  if (!has_gaps && phases.size() == 1) {
    if (KernelPtr kernel = make_special(phases[0])) return kernel;
  }
  if constexpr (kHasOneDnn) {
    if (!has_gaps && onednn_may_run(spec) && !(is_wide(forward) && phases.size() > 1)) {
      if (KernelPtr kernel = onednn::make_data_gradient(forward, spatial_rank(spec))) return kernel;
    }
  }
  auto kernel =
      std::make_unique<Phases>(has_gaps ? spec.outputs[0].size() * size_of(spec.outputs[0].dtype) : 0);
  for (const Convolution& phase : phases) kernel->add(make_direct(phase));
  return kernel;
}

KernelPtr make_weight_gradient(const KernelSpec& spec) {
  const Convolution forward = read_convolution(spec);
  if (KernelPtr kernel = make_winograd_weight_gradient(forward)) return kernel;
  if constexpr (kHasOneDnn) {
    // oneDNN has depthwise code only for small windows, and for the rest better code on AVX-512 than below
    // it.
    const bool ours_is_faster = forward.is_depthwise()
                                    ? forward.groups % gemm_loops<float>().lanes == 0 || forward.taps() > 9
                                    : active_isa() != Isa::avx512 && forward.out_channels >= 32 &&
                                          forward.in_channels * forward.taps() >= 128;
    if (onednn_may_run(spec) && !ours_is_faster) {
      if (KernelPtr kernel = onednn::make_weight_gradient(forward, spatial_rank(spec))) return kernel;
    }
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
  constexpr std::array<std::string_view, 6> kActivations = {"", "relu", "relu6", "gelu", "tanh", "sigmoid"};
  int next = 2;
  const auto place_of = [&](std::string_view flag) {
    return spec.has(flag) && spec.integer(flag) ? next++ : -1;
  };
  Epilogue epilogue{place_of("has_scale"), place_of("has_bias"), place_of("has_residual")};
  if (next != std::ssize(spec.inputs)) {
    throw Error(spec.name + " expects " + std::to_string(next) + " inputs, but received " +
                std::to_string(spec.inputs.size()));
  }
  if (spec.has("activation")) {
    const auto found = std::ranges::find(kActivations, spec.text("activation"));
    if (found == kActivations.end()) throw Error(spec.name + " has no activation " + spec.text("activation"));
    epilogue.activation = static_cast<Activation>(found - kActivations.begin());
  }
  return epilogue;
}

Convolution read_convolution(const KernelSpec& spec) {
  const TensorDesc &first = spec.inputs.at(0), &second = spec.inputs.at(1), &result = spec.outputs.at(0);
  if (spec.name == "conv_grad_data") return read_geometry(spec, result, second, first);
  if (spec.name == "conv_grad_weight") return read_geometry(spec, first, result, second);
  Convolution problem = read_geometry(spec, first, second, result);
  problem.epilogue = read_epilogue(spec);
  require_dense_epilogue(spec, problem.epilogue, true);
  if (problem.epilogue.scale >= 0) problem.constant_weights &= spec.inputs[problem.epilogue.scale].constant;
  return problem;
}

KernelPtr make_own_convolution(const Convolution& problem) {
  KernelPtr kernel = make_special(problem);
  return kernel ? std::move(kernel) : make_direct(problem);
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
