#include "cpu/onednn/product.h"

#include <algorithm>
#include <cstring>

#include "cpu/product/gemm.h"

namespace mxgluon::cpu::onednn {
namespace {

constexpr auto kDirect = dnnl::algorithm::convolution_direct;

// The epilogue's vectors, as oneDNN's arguments and their places among the kernel's inputs. Its own bias
// comes first, and so is our shift if there is a scale.
std::vector<std::pair<int, int>> vectors_of(const Epilogue& epilogue) {
  const auto of_step = [](int step) { return DNNL_ARG_ATTR_MULTIPLE_POST_OP(step) | DNNL_ARG_SRC_1; };
  std::vector<std::pair<int, int>> vectors = {{DNNL_ARG_BIAS, epilogue.first_addend()}};
  if (epilogue.scale >= 0)
    vectors.insert(vectors.end(), {{of_step(0), epilogue.scale}, {of_step(1), epilogue.bias}});
  std::erase_if(vectors, [](const auto& vector) { return vector.second < 0; });
  return vectors;
}

// The two operands, the result and the vectors.
std::vector<int> arguments_of(const dnnl::primitive_desc_base& descriptor, const Epilogue& epilogue) {
  if (!descriptor.diff_weights_desc(0).is_zero())
    return {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS};
  if (!descriptor.diff_src_desc(0).is_zero()) return {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC};
  std::vector<int> arguments = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  for (const auto& [argument, place] : vectors_of(epilogue)) arguments.push_back(argument);
  return arguments;
}

WorkSplit split_of(const Layout& layout) {
  const int64_t count = layout.get_size() / (layout.get_data_type() == Type::bf16 ? 2 : 4);
  return {count, count};
}

}  // namespace

std::string name_of(const Layout& layout) {
  std::string name = "onednn " + std::to_string(layout.get_size());
  for (const Ints& numbers : {layout.get_strides(), layout.get_inner_blks(), layout.get_inner_idxs()}) {
    name += ";";
    for (int64_t number : numbers) name.append(" ").append(std::to_string(number));
  }
  return name;
}

bool is_addressable(std::initializer_list<Layout> layouts) {
  return std::ranges::all_of(
      layouts, [](const Layout& layout) { return layout.get_size() > 0 && layout.get_size() < 1u << 31; });
}

Layout describe_matrices(const Ints& shape, const Ints& strides, Type type) {
  if (shape.size() > DNNL_MAX_NDIMS) return {};
  std::vector<std::pair<int64_t, int64_t>> inner_to_outer;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] > 1) inner_to_outer.emplace_back(strides[i], shape[i]);
  }
  std::ranges::sort(inner_to_outer);
  int64_t reach = 1;
  for (const auto& [stride, extent] : inner_to_outer) {
    if (stride < reach) return {};
    reach = stride * extent;
  }
  const Ints settled = describe(shape, strides).get_strides();
  return settled.back() == 1 || settled.end()[-2] == 1 ? Layout(shape, type, settled) : Layout();
}

dnnl::primitive_attr attributes_for(const Epilogue& epilogue, const Layout& vector) {
  constexpr std::tuple<std::string_view, dnnl::algorithm, float, float> kSmooth[] = {
      {"gelu", dnnl::algorithm::eltwise_gelu_erf, 0, 0},
      {"gelu_tanh", dnnl::algorithm::eltwise_gelu_tanh, 0, 0},
      {"tanh", dnnl::algorithm::eltwise_tanh, 0, 0},
      {"sigmoid", dnnl::algorithm::eltwise_logistic, 0, 0},
      {"silu", dnnl::algorithm::eltwise_swish, 1, 0},
      {"hard_swish", dnnl::algorithm::eltwise_hardswish, 1.0f / 6, 0.5f}};
  static_assert(std::size(kSmooth) == std::tuple_size_v<decltype(kSmoothActivations)>,
                "each smooth activation needs its equivalent here");
  dnnl::post_ops after;
  if (epilogue.scale >= 0) after.append_binary(dnnl::algorithm::binary_mul, vector);
  if (epilogue.scale >= 0 && epilogue.bias >= 0) after.append_binary(dnnl::algorithm::binary_add, vector);
  if (epilogue.residual >= 0) after.append_sum();
  for (const auto& [name, algorithm, alpha, beta] : kSmooth) {
    if (kActivationNames[static_cast<int>(epilogue.activation)] == name)
      after.append_eltwise(algorithm, alpha, beta);
  }
  dnnl::primitive_attr result = attributes();
  result.set_post_ops(after);
  return result;
}

Geometry::Geometry(const Convolution& problem, int rank, Type of_x, Type of_w, Type of_y) {
  Ints in = {problem.batch, problem.groups * problem.in_channels};
  Ints out = {problem.batch, problem.groups * problem.out_channels};
  Ints filters = {problem.out_channels, problem.in_channels};
  if (problem.groups > 1) filters.insert(filters.begin(), problem.groups);
  for (const WindowAxis& axis : std::span(problem.axes).last(rank)) {
    in.push_back(axis.input);
    out.push_back(axis.output);
    filters.push_back(axis.taps);
    strides_.push_back(axis.stride);
    gaps_.push_back(axis.dilation - 1);
    const int64_t after = (axis.output - 1) * axis.stride + axis.span() - axis.input - axis.pad;
    pads_begin_.push_back(axis.pad);
    pads_end_.push_back(std::max<int64_t>(after, 0));
  }
  constexpr Tag kChannelsLast[] = {Tag::nwc, Tag::nhwc, Tag::ndhwc};
  x = Layout(in, of_x, kChannelsLast[rank - 1]);
  w = Layout(filters, of_w, Ints{});
  y = Layout(out, of_y, kChannelsLast[rank - 1]);
  is_addressable_ = is_addressable({x, w, y});
}

dnnl::primitive_desc Geometry::forward(bool has_bias, const dnnl::primitive_attr& settings) const {
  if (!is_addressable_) return {};
  const Layout bias = has_bias ? Layout({y.get_dims()[1]}, Type::f32, Tag::a) : Layout();
  return dnnl::convolution_forward::primitive_desc(engine(), dnnl::prop_kind::forward_inference, kDirect, x,
                                                   any_like(w), bias, y, strides_, gaps_, pads_begin_,
                                                   pads_end_, settings, true);
}

// A gradient may be float32 where the convolution that it belongs to has narrow operands.
dnnl::convolution_forward::primitive_desc Geometry::hint() const {
  if (!is_addressable_) return {};
  const Type type = y.get_data_type();
  const Layout data(x.get_dims(), type, x.get_strides()), weights(w.get_dims(), type, Tag::any);
  return dnnl::convolution_forward::primitive_desc(engine(), dnnl::prop_kind::forward_training, kDirect, data,
                                                   weights, y, strides_, gaps_, pads_begin_, pads_end_,
                                                   attributes(), true);
}

dnnl::primitive_desc Geometry::data_gradient() const {
  const auto forward = hint();
  if (!forward) return {};
  return dnnl::convolution_backward_data::primitive_desc(engine(), kDirect, x, any_like(w), y, strides_,
                                                         gaps_, pads_begin_, pads_end_, forward, attributes(),
                                                         true);
}

dnnl::primitive_desc Geometry::weight_gradient() const {
  const auto forward = hint();
  if (!forward) return {};
  return dnnl::convolution_backward_weights::primitive_desc(engine(), kDirect, x, any_like(w), y, strides_,
                                                            gaps_, pads_begin_, pads_end_, forward,
                                                            attributes(), true);
}

bool is_fast_convolution(const dnnl::primitive_desc_base& descriptor) {
  if (!is_optimized(descriptor)) return false;
  const std::string_view name = descriptor.impl_info_str();
  return name.find("gemm:") == name.npos && name.find("sse41") == name.npos;
}

Product::Product(const dnnl::primitive_desc_base& descriptor, const Layout& weights, bool constant,
                 const Epilogue& epilogue)
    : epilogue_(epilogue),
      vectors_(vectors_of(epilogue)),
      gives_weights_(!descriptor.diff_weights_desc(0).is_zero()),
      gives_bfloat16_(descriptor.dst_desc(0).get_data_type() == Type::bf16),
      primitive_(descriptor, arguments_of(descriptor, epilogue)),
      results_(split_of(descriptor.dst_desc(0))) {
  implementation = primitive_.implementation();
  opens_threads = true;
  held_bytes = kPrimitiveBytes;
  scratch_bytes = primitive_.scratch_bytes();
  const Layout blocked = gives_weights_ ? descriptor.diff_weights_desc(0) : descriptor.weights_desc(0);
  if (blocked == weights) return;
  const Layout &from = gives_weights_ ? blocked : weights, &to = gives_weights_ ? weights : blocked;
  reorder_.emplace(dnnl::reorder::primitive_desc(engine(), from, engine(), to, attributes()),
                   std::vector{DNNL_ARG_FROM, DNNL_ARG_TO});
  // `pack` gets no scratch, so what the reorder needs lies behind the weights.
  blocked_bytes_ = round_up(blocked.get_size(), 64);
  const bool packs = constant && !gives_weights_;
  (packs ? packed_bytes : scratch_bytes) += blocked_bytes_ + reorder_->scratch_bytes();
  if (packs) packed_format = name_of(blocked);
}

void Product::pack(const KernelArgs& args) const {
  if (packed_bytes > 0) reorder(args.inputs[1], args.packed, args.packed);
}

void Product::run(const KernelArgs& args) const {
  const char* residual = optional_input<char>(args, epilogue_.residual);
  if (residual && residual != args.outputs[0]) {
    results_.run([&, item = gives_bfloat16_ ? 2 : 4](int64_t begin, int64_t end, int) {
      std::memcpy(args.output<char>(0) + begin * item, residual + begin * item, (end - begin) * item);
    });
  }
  void* room = packed_bytes > 0 ? args.packed : static_cast<char*>(args.scratch) + primitive_.scratch_bytes();
  const void* addresses[6] = {args.inputs[0], args.inputs[1], args.outputs[0]};
  for (size_t i = 0; i < vectors_.size(); ++i) addresses[3 + i] = args.inputs[vectors_[i].second];
  if (reorder_) addresses[gives_weights_ ? 2 : 1] = room;
  if (reorder_ && !gives_weights_ && packed_bytes == 0) reorder(args.inputs[1], room, room);
  primitive_.run(std::span(addresses, 3 + vectors_.size()), args.scratch);
  if (reorder_ && gives_weights_) reorder(room, args.outputs[0], room);
  if (!is_clamp(epilogue_.activation)) return;
  results_.run([&](int64_t begin, int64_t end, int) {
    gives_bfloat16_
        ? linear_loops().clamp_bfloat16(args.output<int16_t>(0) + begin, end - begin, epilogue_.activation)
        : gemm_loops<float>().activate(args.output<float>(0) + begin, end - begin, epilogue_.activation);
  });
}

void Product::reorder(const void* from, void* to, void* room) const {
  reorder_->run({from, to}, static_cast<char*>(room) + blocked_bytes_);
}

}  // namespace mxgluon::cpu::onednn
