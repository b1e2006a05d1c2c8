// float32 convolution, its gradients and matmul on oneDNN.
#include "cpu/linear.h"

#include "cpu/gemm.h"
#include "cpu/onednn/product.h"

namespace mxgluon::cpu::onednn {
namespace {

// Adds the parts of the epilogue that oneDNN is not given: the scale, which goes into the packed weights, and
// ReLU or ReLU6.
class WithEpilogue final : public Product {
 public:
  WithEpilogue(const dnnl::primitive_desc_base& descriptor, const Layout& weights, bool constant,
               const Epilogue& epilogue)
      : Product(descriptor, weights, constant, epilogue),
        output_size_(descriptor.dst_desc(0).get_size() / sizeof(float)),
        weight_count_(weights.get_size() / sizeof(float)),
        filters_(descriptor.dst_desc(0).get_dims()[1]) {}

  void pack(const KernelArgs& args) const override {
    const float* scale = optional_input<float>(args, epilogue_.scale);
    if (!scale) return Product::pack(args);
    std::vector<float> scaled(args.input<float>(1), args.input<float>(1) + weight_count_);
    const int64_t length = weight_count_ / filters_;
    for (int64_t filter = 0; filter < filters_; ++filter) {
      for (float& weight : std::span(scaled).subspan(filter * length, length)) weight *= scale[filter];
    }
    reorder(scaled.data(), args.packed, args.packed);
  }

  void run(const KernelArgs& args) const override {
    Product::run(args);
    if (epilogue_.activation != Activation::relu && epilogue_.activation != Activation::relu6) return;
    const int workers = workers_for(output_size_ / 4);
    parallel_for(workers, workers, [&](int64_t chunk, int) {
      const Range part = share(output_size_, workers, chunk);
      gemm_loops<float>().activate(args.output<float>(0) + part.begin, part.size(), epilogue_.activation);
    });
  }

 private:
  int64_t output_size_, weight_count_, filters_;
};

Geometry geometry_of(const Convolution& problem, int rank) {
  return {problem, rank, Type::f32, Type::f32, Type::f32};
}

KernelPtr make_gradient(const dnnl::primitive_desc_base& descriptor, const Layout& weights, bool constant) {
  if (!is_fast_convolution(descriptor)) return nullptr;
  return std::make_unique<Product>(descriptor, weights, constant, Epilogue{});
}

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
  if (epilogue.scale >= 0 && !problem.constant_weights) return nullptr;
  const Geometry geometry = geometry_of(problem, rank);
  const auto descriptor = geometry.forward(epilogue.bias >= 0, attributes_with(post_ops_of(epilogue)));
  if (!is_fast_convolution(descriptor)) return nullptr;
  return std::make_unique<WithEpilogue>(descriptor, geometry.w, problem.constant_weights, epilogue);
}

KernelPtr make_data_gradient(const Convolution& problem, int rank) {
  const Geometry geometry = geometry_of(problem, rank);
  return make_gradient(geometry.data_gradient(), geometry.w, problem.constant_weights);
}

KernelPtr make_weight_gradient(const Convolution& problem, int rank) {
  const Geometry geometry = geometry_of(problem, rank);
  return make_gradient(geometry.weight_gradient(), geometry.w, false);
}

KernelPtr make_matmul(const Matmul& problem) {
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
                                                attributes_with(post_ops_of(problem.epilogue)), true);
  if (!is_optimized(descriptor)) return nullptr;
  return std::make_unique<WithEpilogue>(descriptor, b, problem.constant_b, problem.epilogue);
}

}  // namespace mxgluon::cpu::onednn
