// Convolution, its gradients and matmul on oneDNN, in float32, and in bfloat16 with AVX512-BF16 or AMX. The
// epilogue is applied to the float32 sums, so a result is rounded once.
#include "cpu/onednn/allow_list.h"
#include "cpu/onednn/product.h"
#include "cpu/product/bfloat16.h"

namespace mxgluon::cpu::onednn {
namespace {

Type type_of(const TensorDesc& tensor) { return tensor.dtype == DType::bf16 ? Type::bf16 : Type::f32; }

Layout describe_operand(const Matmul& problem, const Matmul::Operand& operand, int64_t rows, int64_t columns,
                        Type type) {
  if (operand.row_stride != 1 && operand.column_stride != 1) return {};
  Ints shape = problem.batch, strides = operand.batch_strides;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (strides[i] == 0) shape[i] = 1;
  }
  shape.insert(shape.end(), {rows, columns});
  strides.insert(strides.end(), {operand.row_stride, operand.column_stride});
  return describe_matrices(shape, strides, type);
}

KernelPtr make_convolution(const KernelSpec& spec, ProductKind kind, DType listed) {
  const bool of_data = kind == ProductKind::data_gradient, of_weights = kind == ProductKind::weight_gradient;
  const Convolution problem = read_convolution(spec, kind);
  const Epilogue& epilogue = problem.epilogue;
  const Operation operation = of_data      ? Operation::data_gradient
                              : of_weights ? Operation::weight_gradient
                                           : Operation::forward;
  // In float32, ours is faster with a scale.
  if ((listed == DType::f32 && epilogue.scale >= 0) || !is_allowed(operation, listed, problem))
    return nullptr;
  const Type given = type_of(spec.inputs[0]), result = type_of(spec.outputs[0]);
  const Geometry geometry(problem, spec.outputs[0].rank() - 2, of_data ? result : given,
                          of_weights ? result : given, of_data || of_weights ? given : result);
  Ints channels(spec.outputs[0].rank(), 1);
  channels[1] = spec.outputs[0].shape[1];
  const auto descriptor = of_data ? geometry.data_gradient()
                          : of_weights
                              ? geometry.weight_gradient()
                              : geometry.forward(epilogue.first_addend() >= 0,
                                                 attributes_for(epilogue, {channels, Type::f32, Ints{}}));
  if (!is_fast_convolution(descriptor)) return nullptr;
  return std::make_unique<Product>(descriptor, geometry.w, problem.constant_weights, epilogue);
}

KernelPtr make_matmul(const KernelSpec& spec, DType listed) {
  const Matmul problem = read_matmul(spec);
  if (problem.epilogue.scale >= 0 || !is_allowed(listed, problem)) return nullptr;
  const Type given = type_of(spec.inputs[0]);
  const Layout a = describe_operand(problem, problem.a, problem.rows, problem.depth, given);
  const Layout b = describe_operand(problem, problem.b, problem.depth, problem.columns, given);
  if (a.is_zero() || b.is_zero()) return nullptr;
  Ints shape = problem.batch, bias_shape(shape.size() + 2, 1);
  shape.insert(shape.end(), {problem.rows, problem.columns});
  bias_shape.back() = problem.columns;
  const Layout out(shape, type_of(spec.outputs[0]), Ints{});
  const Layout bias = problem.epilogue.bias < 0 ? Layout() : Layout(bias_shape, Type::f32, Ints{});
  if (!is_addressable({a, b, out})) return nullptr;
  const bool packs = problem.constant_b && (listed == DType::f32 || problem.batch.empty());
  const dnnl::matmul::primitive_desc descriptor(engine(), a, packs ? any_like(b) : b, bias, out,
                                                attributes_for(problem.epilogue), true);
  if (!is_optimized(descriptor)) return nullptr;
  return std::make_unique<Product>(descriptor, b, problem.constant_b, problem.epilogue);
}

}  // namespace

KernelPtr make_product(const KernelSpec& spec, ProductKind kind, DType listed) {
  const auto is_empty = [](const TensorDesc& tensor) { return tensor.size() == 0; };
  if (plain_only() || std::ranges::any_of(spec.inputs, is_empty) || is_empty(spec.outputs.at(0)))
    return nullptr;
  try {
    return kind == ProductKind::matmul ? make_matmul(spec, listed) : make_convolution(spec, kind, listed);
  } catch (const dnnl::error&) {  // It may accept a description, and then fail to generate the code.
    return nullptr;
  }
}

}  // namespace mxgluon::cpu::onednn
