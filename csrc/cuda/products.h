// Matrix products and convolutions: the ways in which the libraries can do one, and the choice among them.
#pragma once

#include <functional>
#include <list>
#include <optional>

#include "cuda/device.h"

namespace mxgluon::cuda {

enum class ProductKind { matmul, convolution, data_gradient, weight_gradient };

// Nothing for a kernel that is no product.
std::optional<ProductKind> product_kind(const KernelSpec& spec);

// result = relu(product + bias + residual), by the operands' places among a kernel's inputs.
struct Epilogue {
  int bias = -1, residual = -1;
  bool relu = false;
};

// One algorithm of a library. It holds no state between runs, so steps may share it.
struct Method {
  std::string name;
  int64_t workspace_bytes;
  std::function<void(const KernelArgs&, Stream)> enqueue;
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

// What won for a problem: a library's method, or else the generated kernel with this many splits.
struct Choice {
  std::optional<Method> method;
  bool finishes = false;  // the method leaves the epilogue to a generated kernel
  int64_t splits = 0;
};

// A GPU's library handles, made on first use. A handle serves one thread at a time.
struct Libraries {
  std::mutex mutex;
  std::optional<BlasLt> lt;
  std::optional<Dnn> dnn;
  void *lt_handle = nullptr, *dnn_handle = nullptr;
  std::list<std::pair<std::string, Choice>> choices;  // the most recently used first
};

// Each gives up to `count` methods, the likeliest first. `alignments` has each operand's, in bytes.
std::vector<Method> cublas_methods(Gpu& gpu, const std::string& file, const Matmul& problem,
                                   Epilogue epilogue, const Ints& alignments, int count);
std::vector<Method> cudnn_methods(Gpu& gpu, const KernelSpec& spec, Epilogue epilogue, const Ints& alignments,
                                  int count);

KernelPtr make_product(Gpu& gpu, const KernelSpec& spec);

}  // namespace mxgluon::cuda
