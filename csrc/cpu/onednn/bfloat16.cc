// bfloat16 convolution, its gradients and matmul on oneDNN's AVX512-BF16 and AMX kernels, which take weights
// interleaved in pairs. Bias, residual and activation are applied to the float32 sums, so a result is rounded
// once.
#include "cpu/product/bfloat16.h"

#include "cpu/onednn/allow_list.h"
#include "cpu/onednn/product.h"

namespace mxgluon::cpu::onednn {
namespace {

Type type_of(const TensorDesc& tensor) { return tensor.dtype == DType::bf16 ? Type::bf16 : Type::f32; }

KernelPtr make_convolution(const KernelSpec& spec) {
  const bool of_data = spec.name == "conv_grad_data", of_weights = spec.name == "conv_grad_weight";
  const Convolution problem = read_convolution(spec);
  const Operation operation = of_data      ? Operation::data_gradient
                              : of_weights ? Operation::weight_gradient
                                           : Operation::forward;
  if (!is_allowed(operation, DType::bf16, problem)) return nullptr;
  const Type narrow = type_of(spec.inputs[0]), result = type_of(spec.outputs[0]);
  const Geometry geometry(problem, spec.outputs[0].rank() - 2, of_data ? result : narrow,
                          of_weights ? result : narrow, of_data || of_weights ? narrow : result);
  const auto descriptor =
      of_data      ? geometry.data_gradient()
      : of_weights ? geometry.weight_gradient()
                   : geometry.forward(problem.epilogue.bias >= 0, attributes_for(problem.epilogue));
  if (!is_fast_convolution(descriptor)) return nullptr;
  return std::make_unique<Product>(descriptor, geometry.w, problem.constant_weights, problem.epilogue);
}

// Without the batch axes in which `result` has one matrix.
Layout describe_operand(const TensorDesc& tensor, const TensorDesc& result) {
  Ints shape, strides;
  for (int64_t i = 0; i < tensor.rank(); ++i) {
    const bool is_batch = i < tensor.rank() - 2;
    if (is_batch && result.shape[i] == 1) continue;
    shape.push_back(is_batch && tensor.strides[i] == 0 ? 1 : tensor.shape[i]);
    strides.push_back(tensor.strides[i]);
  }
  return describe_matrices(shape, strides, type_of(tensor));
}

KernelPtr make_matmul(const KernelSpec& spec) {
  const Matmul problem = read_matmul(spec);
  if (!is_allowed(DType::bf16, problem)) return nullptr;
  const Epilogue& epilogue = problem.epilogue;
  const TensorDesc& y = spec.outputs[0];
  const Layout a = describe_operand(spec.inputs[0], y), b = describe_operand(spec.inputs[1], y);
  const Layout result = describe_operand(y, y);
  if (!is_addressable({a, b, result})) return nullptr;
  Ints bias_shape(result.get_ndims(), 1);
  bias_shape.back() = y.shape.back();
  const Layout bias = epilogue.bias >= 0 ? Layout(bias_shape, Type::f32, Ints{}) : Layout();
  const bool packs = spec.inputs[1].constant && b.get_ndims() == 2;
  const dnnl::matmul::primitive_desc descriptor(engine(), a, packs ? any_like(b) : b, bias, result,
                                                attributes_for(epilogue), true);
  if (!is_optimized(descriptor)) return nullptr;
  return std::make_unique<Product>(descriptor, b, spec.inputs[1].constant, epilogue);
}

}  // namespace

// Plain AVX-512 only emulates bfloat16, slowly.
bool has_bfloat16() { return may_use(dnnl_cpu_isa_avx512_core_bf16); }

KernelPtr make_typed_product(const KernelSpec& spec) {
  // A bfloat16 operand has float32 sums, whose offsets must fit in 32 bits too.
  const auto suits = [](const TensorDesc& tensor) { return tensor.size() > 0 && tensor.size() < 1 << 29; };
  if (!std::ranges::all_of(spec.inputs, suits) || !suits(spec.outputs.at(0))) return nullptr;
  try {
    return spec.name == "matmul" ? make_matmul(spec) : make_convolution(spec);
  } catch (const dnnl::error&) {  // It may accept a description, and then fail to generate the code.
    return nullptr;
  }
}

}  // namespace mxgluon::cpu::onednn
