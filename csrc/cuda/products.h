// Matrix products and convolutions: the ways in which the libraries can do one, and the choice among them.
#pragma once

#include "cuda/libraries.h"

namespace mxgluon::cuda {

enum class ProductKind { matmul, convolution, data_gradient, weight_gradient };

// Nothing for a kernel that is no product.
std::optional<ProductKind> product_kind(const KernelSpec& spec);

// result = relu(product + bias + residual), by the operands' places among a kernel's inputs.
struct Epilogue {
  int bias = -1, residual = -1;
  bool relu = false;
};

// The result is dense and row-major.
struct Matmul {
  struct Operand {
    int input;
    int64_t batch_stride, row_stride, column_stride;
  };
  DType dtype;
  int64_t batches, rows, columns, depth;
  Operand a, b;
};

// Each gives up to `count` methods, the likeliest first. `alignments` has each operand's, in bytes.
std::vector<Method> cublas_methods(Gpu& gpu, const std::string& file, const Matmul& problem,
                                   Epilogue epilogue, const Ints& alignments, int count);
std::vector<Method> cudnn_convolutions(Gpu& gpu, const KernelSpec& spec, Epilogue epilogue,
                                       const Ints& alignments, int count);

KernelPtr make_product(Gpu& gpu, const KernelSpec& spec);

}  // namespace mxgluon::cuda
