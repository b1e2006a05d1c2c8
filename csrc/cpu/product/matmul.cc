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

template <class Number>
class GemmMatmul final : public Kernel {
  using T = WordOf<Number>;

 public:
  explicit GemmMatmul(const Matmul& problem)
      : problem_(problem),
        shares_b_(std::ranges::all_of(problem.b.batch_strides, [](int64_t stride) { return stride == 0; })),
        // Packing a B that is broadcast along some of the batch axes would repeat it.
        packs_b_(problem.constant_b && problem.depth > 0 &&
                 (shares_b_ || std::ranges::count(problem.b.batch_strides, 0) == 0)),
        copies_a_(problem.a.column_stride != 1 || problem.depth % kInWord<Number> != 0 ||
                  problem.a.row_stride % kInWord<Number> != 0),
        gemm_({count_batches(problem), problem.rows, problem.columns, words_in<Number>(problem.depth),
               copies_a_, !packs_b_, problem.epilogue.storage},
              num_threads(),
              choose_microkernel<Number>(
                  {problem.rows, problem.columns, problem.depth, packs_b_, problem.of_layer})) {
    implementation = gemm_.name();
    scratch_bytes = gemm_.scratch_bytes();
    if (packs_b_) {
      packed_bytes = packed_matrices() * gemm_.packed_size() * sizeof(T);
      packed_format = gemm_.format() + " " + std::to_string(packed_matrices()) + "x" +
                      std::to_string(problem.depth) + "x" + std::to_string(problem.columns);
      packed_inputs = {{1, PackedInput::lossless}};
      unpacks_columns = shares_b_;
    }
  }

  void pack(const KernelArgs& args) const override {
    if (!packs_b_) return;
    for_each_panel([&](int64_t packed_at, int64_t panel, int64_t matrix) {
      const Matmul::Operand& b = problem_.b;
      T* const packed = static_cast<T*>(args.packed) + packed_at;
      gemm_.pack(packed, panel, {0, problem_.depth},
                 args.input<Number>(1) + matrix + gemm_.columns_of(panel).begin * b.column_stride,
                 b.row_stride, b.column_stride);
      gemm_.seal(packed, panel, true);
    });
  }

  void unpack(const void* packed, size_t, void* to) const override {
    for_each_panel([&](int64_t packed_at, int64_t panel, int64_t matrix) {
      const Range columns = gemm_.columns_of(panel);
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        write_column(static_cast<const T*>(packed) + packed_at, column,
                     static_cast<Number*>(to) + matrix + column * problem_.b.column_stride,
                     problem_.b.row_stride);
      }
    });
  }

  void unpack_column(const void* packed, int64_t column, void* to) const override {
    write_column(static_cast<const T*>(packed), column, static_cast<Number*>(to), 1);
  }

  void run(const KernelArgs& args) const override {
    Operands operands(*this, args);
    set_results(operands, args, problem_.epilogue);
    operands.packed = static_cast<const T*>(args.packed);
    operands.packed_stride = shares_b_ ? 0 : gemm_.packed_size();
    gemm_.run(operands, args.scratch);
  }

 private:
  // Calls `body(place in the packed form, panel, place in B)` for the panels of each matrix.
  template <class Body>
  void for_each_panel(Body body) const {
    const int64_t panels = gemm_.panels();
    parallel_for(packed_matrices() * panels, workers_for(packed_bytes), [&](int64_t chunk, int) {
      const int64_t batch = chunk / panels;
      body(batch * gemm_.packed_size(), chunk % panels,
           offset_of(batch, problem_.batch, problem_.b.batch_strides));
    });
  }

  void write_column(const T* packed, int64_t column, Number* to, int64_t stride) const {
    std::vector<T> words(words_in<Number>(problem_.depth));
    gemm_.unpack_column(packed, column, words.data());
    scatter_words(words.data(), problem_.depth, to, stride);
  }

  struct Operands final : GemmOperands<T> {
    using Block = GemmOperands<T>::Block;
    Operands(const GemmMatmul& kernel, const KernelArgs& args)
        : kernel(kernel), problem(kernel.problem_), args(args) {}

    Range numbers_of(Range words) const {
      return within({words.begin * kInWord<Number>, words.end * kInWord<Number>}, {0, problem.depth});
    }
    const Number* corner(int input, const Matmul::Operand& of, int64_t batch, Range rows,
                         Range columns) const {
      return args.input<Number>(input) + offset_of(batch, problem.batch, of.batch_strides) +
             rows.begin * of.row_stride + columns.begin * of.column_stride;
    }

    Block a(int64_t batch, Range rows, Range words, T* buffer) const override {
      const Matmul::Operand& a = problem.a;
      const Range depth = numbers_of(words);
      const Number* from = corner(0, a, batch, rows, depth);
      if (!kernel.copies_a_) return {as_words(from), a.row_stride / kInWord<Number>};
      const int64_t stride = Gemm<T>::buffer_stride(words.size());
      Lines<Number>{from, a.row_stride, a.column_stride, rows.size(), depth.size()}.copy(buffer, stride, 1);
      return {buffer, stride};
    }

    Block b(int64_t batch, Range words, Range columns, T* buffer) const override {
      const Matmul::Operand& b = problem.b;
      const Microkernel<T>& microkernel = kernel.gemm_.microkernel();
      const Range depth = numbers_of(words);
      const Number* from = corner(1, b, batch, depth, columns);
      // One row of tiles reads B once, so a copy would gain nothing.
      if (kInWord<Number> == 1 && !microkernel.seal && problem.rows <= kTileRows && b.column_stride == 1 &&
          b.row_stride != 0 && columns.size() % microkernel.lanes == 0) {
        return {as_words(from), b.row_stride, microkernel.panel};
      }
      return copy_panels(from, b.row_stride, b.column_stride, depth.size(), columns.size(), buffer,
                         microkernel);
    }

    Region source_of_a(int64_t batch, Range rows, Range words) const override {
      return source(0, problem.a, batch, rows, numbers_of(words));
    }
    Region source_of_b(int64_t batch, Range words, Range columns) const override {
      return source(1, problem.b, batch, numbers_of(words), columns);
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

    const GemmMatmul& kernel;
    const Matmul& problem;
    const KernelArgs& args;
  };

  int64_t packed_matrices() const { return shares_b_ ? 1 : count_batches(problem_); }

  Matmul problem_;
  bool shares_b_, packs_b_, copies_a_;
  Gemm<T> gemm_;
};

}  // namespace

KernelPtr make_gemm_matmul(const Matmul& problem) {
  if (problem.dtype == DType::bf16) return std::make_unique<GemmMatmul<uint16_t>>(problem);
  if (problem.dtype == DType::i32) return std::make_unique<GemmMatmul<int32_t>>(problem);
  if (problem.dtype == DType::i64) return std::make_unique<GemmMatmul<int64_t>>(problem);
  return make_floating<GemmMatmul>(problem.dtype, problem);
}

}  // namespace mxgluon::cpu
