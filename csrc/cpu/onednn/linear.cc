// float32 convolution and matmul on oneDNN.
#include "cpu/product/linear.h"

#include "cpu/onednn/allow_list.h"
#include "cpu/onednn/product.h"

namespace mxgluon::cpu::onednn {
namespace {

Layout describe_operand(const Matmul& problem, const Matmul::Operand& operand, int64_t rows,
                        int64_t columns) {
  if (operand.row_stride != 1 && operand.column_stride != 1) return {};
  Ints shape = problem.batch, strides = operand.batch_strides;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (strides[i] == 0) shape[i] = 1;
  }
  shape.insert(shape.end(), {rows, columns});
  strides.insert(strides.end(), {operand.row_stride, operand.column_stride});
  return describe_matrices(shape, strides, Type::f32);
}

}  // namespace

KernelPtr make_convolution(const Convolution& problem, int rank) {
  const Epilogue& epilogue = problem.epilogue;
  if (epilogue.shift >= 0 || epilogue.scale >= 0 || !is_allowed(Operation::forward, DType::f32, problem))
    return nullptr;
  const Geometry geometry(problem, rank, Type::f32, Type::f32, Type::f32);
  const auto descriptor = geometry.forward(epilogue.bias >= 0, attributes_for(epilogue));
  if (!is_fast_convolution(descriptor)) return nullptr;
  return std::make_unique<Product>(descriptor, geometry.w, problem.constant_weights, epilogue);
}

KernelPtr make_matmul(const Matmul& problem) {
  if (!is_allowed(DType::f32, problem)) return nullptr;
  const Layout a = describe_operand(problem, problem.a, problem.rows, problem.depth);
  const Layout b = describe_operand(problem, problem.b, problem.depth, problem.columns);
  if (a.is_zero() || b.is_zero()) return nullptr;
  Ints shape = problem.batch, bias_shape(shape.size() + 2, 1);
  shape.insert(shape.end(), {problem.rows, problem.columns});
  bias_shape.back() = problem.columns;
  const Layout out(shape, Type::f32, Ints{});
  const Layout bias = problem.epilogue.bias < 0 ? Layout() : Layout(bias_shape, Type::f32, Ints{});
  if (!is_addressable({a, b, out})) return nullptr;
  const dnnl::matmul::primitive_desc descriptor(engine(), a, problem.constant_b ? any_like(b) : b, bias, out,
                                                attributes_for(problem.epilogue), true);
  if (!is_optimized(descriptor)) return nullptr;
  return std::make_unique<Product>(descriptor, b, problem.constant_b, problem.epilogue);
}

}  // namespace mxgluon::cpu::onednn
