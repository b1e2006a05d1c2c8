// Reads a matrix product from its spec, and chooses its implementation.
#include "cpu/product/linear.h"

#include <algorithm>

#include "cpu/product/bfloat16.h"
#include "cpu/product/small_matrices.h"
#include "cpu/work_split.h"

namespace mxgluon::cpu {

#if !defined(MXGLUON_WITH_ONEDNN)
std::string onednn_version() { return ""; }
KernelPtr onednn::make_product(const KernelSpec&, ProductKind, DType) { return nullptr; }
#endif

namespace {

bool is_batch_of_small(const KernelSpec& spec, const Matmul& problem) {
  const bool is_bare = spec.inputs.size() == 2 && problem.epilogue.activation == Activation::none;
  const bool is_one_row = problem.rows == 1 && problem.b.column_stride == 1 && problem.columns >= kSmallSide;
  const int64_t side = std::max({problem.rows, problem.columns, problem.depth});
  return is_bare && has_one_float_type(spec) && !problem.batch.empty() && !problem.constant_b &&
         problem.depth > 0 && side <= (is_one_row ? kSmallSideOfOneRow : kSmallSide);
}

// Walks the batch in runs along its last axis.
KernelPtr make_small_products(const Matmul& problem) {
  int64_t count = 1;
  for (int64_t extent : problem.batch) count *= extent;
  const WorkSplit split(count,
                        count * (40 + problem.rows * problem.depth * std::max<int64_t>(problem.columns, 8)));
  const int64_t bytes = size_of(problem.dtype);
  const auto& loops = small_matrix_loops();
  const auto multiply = problem.dtype == DType::f32 ? loops.of_singles : loops.of_doubles;
  KernelPtr kernel = make_kernel([=](const KernelArgs& args) {
    split.run([&](int64_t begin, int64_t end, int) {
      const auto operand = [&](int input, const Matmul::Operand& of) {
        const int64_t offset = offset_of(begin, problem.batch, of.batch_strides);
        return SmallProducts::Operand{args.input<char>(input) + offset * bytes, of.batch_strides.back(),
                                      of.row_stride, of.column_stride};
      };
      for (int64_t run; begin < end; begin += run) {
        run = std::min(end - begin, problem.batch.back() - begin % problem.batch.back());
        multiply({run, problem.rows, problem.columns, problem.depth, operand(0, problem.a),
                  operand(1, problem.b),
                  args.output<char>(0) + begin * problem.rows * problem.columns * bytes});
      }
    });
  });
  kernel->implementation = "small matrices " + std::string(instruction_set());
  return kernel;
}

KernelPtr make_matmul(const KernelSpec& spec) {
  const Matmul problem = read_matmul(spec);
  if (!plain_only() && is_batch_of_small(spec, problem)) return make_small_products(problem);
  // Ours must pack B and works on whole vectors of columns, which a thin product does not repay. Calling
  // oneDNN costs more than a tiny one.
  const bool is_thin = !problem.constant_b && (problem.columns < 8 || problem.rows < 32);
  const bool is_tiny =
      static_cast<double>(problem.rows + 8) * (problem.columns + 8) * problem.depth < 1 << 16;
  if (problem.dtype == DType::f32 && is_thin && !is_tiny) {
    if (KernelPtr kernel = onednn::make_product(spec, ProductKind::matmul, DType::f32)) return kernel;
  }
  return make_gemm_matmul(problem);
}

KernelPtr make_own_matmul(const KernelSpec& spec) { return make_gemm_matmul(read_matmul(spec)); }

const Registration kRow{
    {.name = "matmul",
     .attributes = {kEpilogue, kActivation, kOfLayer},
     .make = or_bfloat16<ProductKind::matmul, make_matmul, make_own_matmul>,
     .check =
         [](const KernelSpec& spec) {
           return CheckPolicy{.in_float64 = true, .terms = spec.inputs[0].shape.back()};
         },
     .flops =
         [](const KernelSpec& spec) { return 2 * spec.outputs[0].size() * spec.inputs[0].shape.back(); }}};

}  // namespace

Storage storage_of(DType dtype) {
  return dtype == DType::bf16 ? Storage::bfloat16 : dtype == DType::u8 ? Storage::codes : Storage::plain;
}

Epilogue read_epilogue(const KernelSpec& spec, bool channels_last) {
  int next = 2;
  const auto place_of = [&](std::string_view part) {
    return std::ranges::count(spec[kEpilogue], part) ? next++ : -1;
  };
  Epilogue epilogue{place_of("shift"),  place_of("scale"),     place_of("bias"),    place_of("residual"),
                    place_of("coding"), place_of("row_scale"), place_of("row_zero")};
  if (next != std::ssize(spec.inputs)) {
    throw Error(spec.name + " expects " + std::to_string(next) + " inputs, but received " +
                std::to_string(spec.inputs.size()));
  }
  for (int i = 2; i < next; ++i) require_dense(spec, spec.inputs[i], channels_last && i == epilogue.residual);
  const auto found = std::ranges::find(kActivationNames, spec[kActivation]);
  if (found == std::end(kActivationNames)) throw Error(spec.name + " has no activation " + spec[kActivation]);
  if (!spec.outputs.empty()) epilogue.storage = storage_of(spec.outputs[0].dtype);
  if (epilogue.residual >= 0) epilogue.residual_storage = storage_of(spec.inputs[epilogue.residual].dtype);
  epilogue.activation = static_cast<Activation>(found - kActivationNames.begin());
  return epilogue;
}

Matmul read_matmul(const KernelSpec& spec) {
  const TensorDesc &a = spec.inputs.at(0), &b = spec.inputs.at(1), &out = spec.outputs.at(0);
  const int64_t rows = out.rank() - 2, columns = rows + 1;
  if (rows < 0 || a.rank() != out.rank() || b.rank() != out.rank()) {
    throw Error("matmul expects operands of one rank, of at least two");
  }
  Matmul problem{.dtype = a.dtype,
                 .batch = {},
                 .rows = out.shape[rows],
                 .columns = out.shape[columns],
                 .depth = a.shape[columns],
                 .a = {{}, a.strides[rows], a.shape[columns] > 1 ? a.strides[columns] : 1},
                 .b = {{}, b.strides[rows], b.shape[columns] > 1 ? b.strides[columns] : 1},
                 .constant_b = b.constant,
                 .epilogue = read_epilogue(spec),
                 .of_layer = spec[kOfLayer]};
  require_dense(spec, out);
  for (int64_t i = rows - 1; i >= 0; --i) {
    if (out.shape[i] == 1) continue;
    const int64_t a_stride = a.shape[i] == 1 ? 0 : a.strides[i],
                  b_stride = b.shape[i] == 1 ? 0 : b.strides[i];
    // Batches that continue A's rows and share B are just more rows.
    if (problem.batch.empty() && b_stride == 0 &&
        (problem.rows == 1 || a_stride == problem.rows * problem.a.row_stride)) {
      if (problem.rows == 1) problem.a.row_stride = a_stride;
      problem.rows *= out.shape[i];
      continue;
    }
    problem.batch.insert(problem.batch.begin(), out.shape[i]);
    problem.a.batch_strides.insert(problem.a.batch_strides.begin(), a_stride);
    problem.b.batch_strides.insert(problem.b.batch_strides.begin(), b_stride);
  }
  return problem;
}

}  // namespace mxgluon::cpu
