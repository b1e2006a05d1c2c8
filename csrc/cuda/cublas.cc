// Matrix products through cuBLASLt. It is column-major, so it computes the transpose: y' = b' a'. A bias then
// runs along its rows, as it expects.
#include <numeric>

#include "cuda/products.h"

namespace mxgluon::cuda {
namespace {

constexpr uint64_t kMaxWorkspaceBytes = 32 << 20;

// A column-major matrix as it is stored.
struct Layout {
  int64_t rows, columns, leading, batch_stride;
  int32_t operation;
};

// The layout that gives the transpose of a (rows, columns) operand, if it has one.
std::optional<Layout> transposed(const Matmul::Operand& x, int64_t rows, int64_t columns) {
  if ((x.column_stride == 1 || columns == 1) && (x.row_stride >= columns || rows == 1)) {
    return Layout{columns, rows, rows == 1 ? columns : x.row_stride, x.batch_stride, CUBLAS_OP_N};
  }
  if ((x.row_stride == 1 || rows == 1) && (x.column_stride >= rows || columns == 1)) {
    return Layout{rows, columns, columns == 1 ? rows : x.column_stride, x.batch_stride, CUBLAS_OP_T};
  }
  return std::nullopt;
}

template <class T>
void set(const Entry<void*, int, const void*, size_t>& setter, void* object, int attribute, T value) {
  setter(object, attribute, &value, sizeof value);
}

struct Descriptors {
  explicit Descriptors(const BlasLt& lt)
      : operation(lt.cublasLtMatmulDescDestroy),
        layouts{Owned(lt.cublasLtMatrixLayoutDestroy), Owned(lt.cublasLtMatrixLayoutDestroy),
                Owned(lt.cublasLtMatrixLayoutDestroy)} {}
  Owned operation;
  std::array<Owned, 3> layouts;  // of b, a and the result
};

}  // namespace

std::vector<Method> cublas_methods(Gpu& gpu, const std::string& file, const Matmul& problem,
                                   Epilogue epilogue, const Ints& alignments, int count) {
  const auto b = transposed(problem.b, problem.depth, problem.columns);
  const auto a = transposed(problem.a, problem.rows, problem.depth);
  if (!a || !b || std::max({problem.batches, problem.rows, problem.columns, problem.depth}) > INT32_MAX)
    return {};
  if (epilogue.bias >= 0 && alignments[epilogue.bias] < 16) return {};
  const Layout layouts[] = {
      *b, *a, {problem.columns, problem.rows, problem.columns, problem.rows * problem.columns, 0}};

  Libraries& libraries = *gpu.libraries;
  const std::lock_guard lock(libraries.mutex);
  const BlasLt& lt = libraries.lt ? *libraries.lt : libraries.lt.emplace(file);
  if (void* handle = nullptr; !libraries.lt_handle) {
    lt.cublasLtCreate(&handle);
    libraries.lt_handle = handle;
  }

  const int type =
      std::array{CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_16BF}.at(static_cast<size_t>(problem.dtype));
  const bool doubles = problem.dtype == DType::f64, tf32 = problem.dtype == DType::f32 && gpu.settings.tf32;
  const auto made = std::make_shared<Descriptors>(lt);
  lt.cublasLtMatmulDescCreate(&made->operation.handle,
                              doubles ? CUBLAS_COMPUTE_64F
                              : tf32  ? CUBLAS_COMPUTE_32F_FAST_TF32
                                      : CUBLAS_COMPUTE_32F,
                              doubles ? CUDA_R_64F : CUDA_R_32F);
  const uint32_t parts =
      (epilogue.bias >= 0 ? CUBLASLT_EPILOGUE_BIAS : 0) | (epilogue.relu ? CUBLASLT_EPILOGUE_RELU : 0);
  set(lt.cublasLtMatmulDescSetAttribute, made->operation, CUBLASLT_MATMUL_DESC_TRANSA, b->operation);
  set(lt.cublasLtMatmulDescSetAttribute, made->operation, CUBLASLT_MATMUL_DESC_TRANSB, a->operation);
  set<uint32_t>(lt.cublasLtMatmulDescSetAttribute, made->operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
                parts ? parts : CUBLASLT_EPILOGUE_DEFAULT);
  if (epilogue.bias >= 0) {  // The heuristics judge the bias's alignment by its address.
    set<uintptr_t>(lt.cublasLtMatmulDescSetAttribute, made->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 16);
  }
  for (size_t i = 0; i < 3; ++i) {
    Owned& layout = made->layouts[i];
    lt.cublasLtMatrixLayoutCreate(&layout.handle, type, layouts[i].rows, layouts[i].columns,
                                  layouts[i].leading);
    if (problem.batches == 1) continue;
    set<int32_t>(lt.cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                 problem.batches);
    set(lt.cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        layouts[i].batch_stride);
  }

  Owned wishes(lt.cublasLtMatmulPreferenceDestroy);
  lt.cublasLtMatmulPreferenceCreate(&wishes.handle);
  const auto wish = [&](int attribute, auto value) {
    set(lt.cublasLtMatmulPreferenceSetAttribute, wishes, attribute, value);
  };
  const auto align = [&](int attribute, int64_t bytes, const Layout& layout) {
    const int64_t step = std::gcd(layout.leading, problem.batches > 1 ? layout.batch_stride : 0);
    wish(attribute, static_cast<uint32_t>(std::gcd(bytes, step * size_of(problem.dtype))));
  };
  wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspaceBytes);
  if (size_of(problem.dtype) == 2) {  // Partial sums stay in float32.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[problem.b.input], layouts[0]);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[problem.a.input], layouts[1]);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        epilogue.residual < 0 ? alignments.back() : alignments[epilogue.residual], layouts[2]);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments.back(), layouts[2]);

  std::vector<cublasLtMatmulHeuristicResult_t> results(count);
  const auto& [first, second, result] = made->layouts;
  if (lt.cublasLtMatmulAlgoGetHeuristic.attempt(libraries.lt_handle, made->operation, first, second, result,
                                                result, wishes, count, results.data(), &count) != 0) {
    return {};
  }
  std::vector<Method> methods;
  for (int i = 0; i < count; ++i) {
    if (results[i].state != 0) continue;
    const auto enqueue = [=, &libraries, &lt, chosen = results[i]](const KernelArgs& args, Stream stream) {
      const bool adds = epilogue.residual >= 0;
      const double wide[] = {1, static_cast<double>(adds)};
      const float narrow[] = {1, static_cast<float>(adds)};
      const auto factor = [&](int which) {
        return doubles ? static_cast<const void*>(wide + which) : narrow + which;
      };
      const std::lock_guard lock(libraries.mutex);
      if (epilogue.bias >= 0) {
        set(lt.cublasLtMatmulDescSetAttribute, made->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
            args.inputs[epilogue.bias]);
      }
      lt.cublasLtMatmul(libraries.lt_handle, made->operation, factor(0), args.inputs[problem.b.input],
                        made->layouts[0], args.inputs[problem.a.input], made->layouts[1], factor(1),
                        adds ? args.inputs[epilogue.residual] : args.outputs[0], made->layouts[2],
                        args.outputs[0], made->layouts[2], chosen.algo, args.scratch, chosen.workspaceSize,
                        stream);
    };
    methods.push_back(
        {"cuBLASLt " + std::to_string(i), static_cast<int64_t>(results[i].workspaceSize), enqueue});
  }
  return methods;
}

}  // namespace mxgluon::cuda
