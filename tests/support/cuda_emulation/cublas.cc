// A cuBLASLt for tests, with one algorithm for float32. It multiplies on the host, by the documented meanings
// of its column-major layouts and epilogues.
#include <algorithm>
#include <map>

#include "library.h"

namespace {

constexpr int kNotSupported = 15;

struct Object {
  int type = 0;
  int64_t rows = 0, columns = 0, leading = 0;
  std::map<int, int64_t> attributes = {};

  int64_t get(int name, int64_t otherwise = 0) const {
    return attributes.contains(name) ? attributes.at(name) : otherwise;
  }
  float& at(const void* data, int64_t batch, int64_t row, int64_t column) const {
    const int64_t start = batch * get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    return static_cast<float*>(emulated_host_address(data))[start + row + column * leading];
  }
};

int set(Object* object, int name, const void* value, size_t bytes) {
  return std::memcpy(&(object->attributes[name] = 0), value, bytes), 0;
}

}  // namespace

extern "C" {

const char* cublasLtGetStatusString(int) { return "CUBLAS_STATUS_NOT_SUPPORTED"; }
int cublasLtCreate(Object** handle) { return has_fault("start") ? kNotSupported : (*handle = new Object, 0); }
int cublasLtMatmulDescCreate(Object** made, int, int) { return *made = new Object, 0; }
int cublasLtMatmulPreferenceCreate(Object** made) { return *made = new Object, 0; }
int cublasLtMatrixLayoutCreate(Object** made, int type, int64_t rows, int64_t columns, int64_t leading) {
  return leading < rows ? kNotSupported : (*made = new Object{type, rows, columns, leading}, 0);
}
int cublasLtMatmulDescDestroy(Object* object) { return delete object, 0; }
int cublasLtMatmulPreferenceDestroy(Object* object) { return delete object, 0; }
int cublasLtMatrixLayoutDestroy(Object* object) { return delete object, 0; }
int cublasLtMatmulDescSetAttribute(Object* object, int name, const void* value, size_t bytes) {
  return set(object, name, value, bytes);
}
int cublasLtMatmulPreferenceSetAttribute(Object* object, int name, const void* value, size_t bytes) {
  return set(object, name, value, bytes);
}
int cublasLtMatrixLayoutSetAttribute(Object* object, int name, const void* value, size_t bytes) {
  return set(object, name, value, bytes);
}

int cublasLtMatmulAlgoGetHeuristic(void*, void*, Object* of_a, void*, void*, void*, void*, int,
                                   cublasLtMatmulHeuristicResult_t* results, int* count) {
  return *results = {}, *count = of_a->type == CUDA_R_32F, 0;
}

int cublasLtMatmul(void*, Object* operation, const float* alpha, const void* a, Object* of_a, const void* b,
                   Object* of_b, const float* beta, const void* c, Object* of_c, void* d, Object* of_d, void*,
                   void*, size_t, void* stream) {
  if (declines(stream)) return kNotSupported;
  return emulated_submit(stream, [=, how = *operation, alpha = *alpha, beta = *beta, A = *of_a, B = *of_b,
                                  C = *of_c, D = *of_d] {
    const bool turns_a = how.get(CUBLASLT_MATMUL_DESC_TRANSA), turns_b = how.get(CUBLASLT_MATMUL_DESC_TRANSB);
    const int64_t epilogue = how.get(CUBLASLT_MATMUL_DESC_EPILOGUE), depth = turns_a ? A.rows : A.columns;
    const auto* bias = reinterpret_cast<void*>(how.get(CUBLASLT_MATMUL_DESC_BIAS_POINTER));
    for (int64_t n = 0; n < D.get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1); ++n) {
      for (int64_t j = 0; j < D.columns; ++j) {
        const float factor = has_fault("wrong") && j + 1 == D.columns ? 2 * alpha : alpha;
        for (int64_t i = 0; i < D.rows; ++i) {
          float y = 0;
          for (int64_t k = 0; k < depth; ++k) {
            y += (turns_a ? A.at(a, n, k, i) : A.at(a, n, i, k)) *
                 (turns_b ? B.at(b, n, j, k) : B.at(b, n, k, j));
          }
          y = factor * y + (beta ? beta * C.at(c, n, i, j) : 0);
          if (epilogue & CUBLASLT_EPILOGUE_BIAS) y += D.at(bias, 0, i, 0);
          D.at(d, n, i, j) = epilogue & CUBLASLT_EPILOGUE_RELU ? std::max(y, 0.f) : y;
        }
      }
    }
  });
}
}
