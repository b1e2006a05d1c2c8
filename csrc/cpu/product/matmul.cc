// Batched matrix products on our GEMM. A is read in place when its rows are contiguous. A constant B is
// packed once; any other is packed piece by piece as it is used, so it never leaves the cache.
#include "cpu/product/gemm.h"
#include "cpu/product/linear.h"
#include "runtime/threads.h"

namespace mxgluon::cpu {
namespace {

int64_t count_batches(const Matmul& problem) {
  int64_t count = 1;
  for (int64_t extent : problem.batch) count *= extent;
  return count;
}

template <class T>
class GemmMatmul final : public Kernel {
 public:
  explicit GemmMatmul(const Matmul& problem)
      : problem_(problem),
        shares_b_(std::ranges::all_of(problem.b.batch_strides, [](int64_t stride) { return stride == 0; })),
        // Packing a B that is broadcast along some of the batch axes would repeat it.
        packs_b_(problem.constant_b && problem.depth > 0 &&
                 (shares_b_ || std::ranges::count(problem.b.batch_strides, 0) == 0)),
        gemm_({count_batches(problem), problem.rows, problem.columns, problem.depth,
               problem.a.column_stride != 1, !packs_b_},
              num_threads()) {
    implementation = "gemm " + std::string(instruction_set());
    scratch_bytes = gemm_.scratch_bytes();
    if (packs_b_) {
      packed_bytes = packed_matrices() * gemm_.packed_size() * sizeof(T);
      packed_format = "gemm " + std::to_string(packed_matrices()) + "x" + std::to_string(problem.depth) +
                      "x" + std::to_string(problem.columns);
    }
  }

  void pack(const KernelArgs& args) const override {
    if (!packs_b_) return;
    const int64_t panels = gemm_.panels();
    parallel_for(packed_matrices() * panels, workers_for(packed_bytes), [&](int64_t chunk, int) {
      const int64_t batch = chunk / panels, panel = chunk % panels;
      const Matmul::Operand& b = problem_.b;
      const T* from = args.input<T>(1) + offset_of(batch, problem_.batch, b.batch_strides) +
                      gemm_.columns_of(panel).begin * b.column_stride;
      gemm_.pack(static_cast<T*>(args.packed) + batch * gemm_.packed_size(), panel, {0, problem_.depth}, from,
                 b.row_stride, b.column_stride);
    });
  }

  void run(const KernelArgs& args) const override {
    Operands operands(problem_, args);
    operands.out = args.output<T>(0);
    operands.channelwise = channelwise_of<T>(args, problem_.epilogue);
    operands.residual = optional_input<T>(args, problem_.epilogue.residual);
    operands.activation = problem_.epilogue.activation;
    operands.packed = static_cast<const T*>(args.packed);
    operands.packed_stride = shares_b_ ? 0 : gemm_.packed_size();
    gemm_.run(operands, args.scratch);
  }

 private:
  struct Operands final : GemmOperands<T> {
    using Block = GemmOperands<T>::Block;
    Operands(const Matmul& problem, const KernelArgs& args) : problem(problem), args(args) {}

    const T* corner(int input, const Matmul::Operand& of, int64_t batch, Range rows, Range columns) const {
      return args.input<T>(input) + offset_of(batch, problem.batch, of.batch_strides) +
             rows.begin * of.row_stride + columns.begin * of.column_stride;
    }

    Block a(int64_t batch, Range rows, Range depth, T* buffer) const override {
      const Matmul::Operand& a = problem.a;
      const T* from = corner(0, a, batch, rows, depth);
      if (a.column_stride == 1) return {from, a.row_stride};
      const int64_t stride = Gemm<T>::buffer_stride(depth.size());
      gemm_loops<T>().copy_matrix(from, a.row_stride, a.column_stride, rows.size(), depth.size(), buffer,
                                  stride);
      return {buffer, stride};
    }

    Block b(int64_t batch, Range depth, Range columns, T* buffer) const override {
      const Matmul::Operand& b = problem.b;
      const GemmLoops<T>& loops = gemm_loops<T>();
      const T* from = corner(1, b, batch, depth, columns);
      // One row of tiles reads B once, so a copy would gain nothing.
      if (problem.rows <= kTileRows && b.column_stride == 1 && b.row_stride != 0 &&
          columns.size() % loops.lanes == 0) {
        return {from, b.row_stride, loops.panel};
      }
      return copy_panels(from, b.row_stride, b.column_stride, depth.size(), columns.size(), buffer);
    }

    Region source_of_a(int64_t batch, Range rows, Range depth) const override {
      return source(0, problem.a, batch, rows, depth);
    }
    Region source_of_b(int64_t batch, Range depth, Range columns) const override {
      return source(1, problem.b, batch, depth, columns);
    }
    Region source(int input, const Matmul::Operand& of, int64_t batch, Range rows, Range columns) const {
      return region_of(corner(input, of, batch, rows, columns), of.row_stride, of.column_stride, rows.size(),
                       columns.size());
    }

    void place(int64_t batch, Range rows, int64_t* offsets) const override {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        *offsets++ = (batch * problem.rows + row) * problem.columns;
      }
    }

    const Matmul& problem;
    const KernelArgs& args;
  };

  int64_t packed_matrices() const { return shares_b_ ? 1 : count_batches(problem_); }

  Matmul problem_;
  bool shares_b_, packs_b_;
  Gemm<T> gemm_;
};

}  // namespace

KernelPtr make_gemm_matmul(const Matmul& problem) {
  if (problem.dtype == DType::i32) return std::make_unique<GemmMatmul<int32_t>>(problem);
  if (problem.dtype == DType::i64) return std::make_unique<GemmMatmul<int64_t>>(problem);
  return make_floating<GemmMatmul>(problem.dtype, problem);
}

}  // namespace mxgluon::cpu
