// "narrow_matmul": float32 rows times weights in bfloat16, int8 or int4, on our GEMM.
//
// The inputs are the activations (rows, depth), the codes, the parts of the epilogue and, for integer codes,
// the scales. mxgluon/_core/primitives/narrow_weights.py lays out codes and scales. Constant weights are
// packed once, and any others piece by piece as they are used.
#include "cpu/product/narrow_weights.h"

#include "cpu/product/linear.h"
#include "runtime/threads.h"

namespace mxgluon::cpu {
namespace {

// Activations may be rounded although the scales are float32. With bfloat16 scales they always are.
constexpr Key<bool> kRounds{"rounds", kOptional};
constexpr size_t kCodes = 1;
// Up to so many rows, reading bfloat16 weights takes longer than multiplying them in float32.
constexpr int64_t kMostWidenedRows = 4;

struct Problem {
  explicit Problem(KernelSpec spec);

  DType dtype;
  int64_t rows, units, depth, row_stride;
  bool has_scales, is_constant, rounds;
  size_t scales;                            // their place among the inputs
  int64_t group_bytes, unit_bytes, groups;  // of a unit's codes
  int64_t scale_bytes;
  Epilogue epilogue;
};

Problem::Problem(KernelSpec spec) {
  const TensorDesc &x = spec.inputs.at(0), &codes = spec.inputs.at(kCodes), &out = spec.outputs.at(0);
  dtype = codes.dtype, has_scales = dtype != DType::bf16, scales = spec.inputs.size() - 1;
  const DType of_scales = has_scales ? spec.inputs[scales].dtype : DType::bf16;
  scale_bytes = size_of(of_scales), rounds = spec[kRounds];
  if (x.rank() != 2 || x.dtype != DType::f32 || (x.shape[1] > 1 && x.strides[1] != 1) ||
      (has_scales && dtype != DType::i8 && dtype != DType::u8) ||
      (of_scales != DType::bf16 && of_scales != DType::f32)) {
    throw Error(
        "narrow_matmul expects contiguous float32 rows, and codes in bfloat16, or in bytes with bfloat16 or "
        "float32 scales");
  }
  rows = x.shape[0], depth = x.shape[1], row_stride = x.strides[0], units = out.shape.at(1);
  group_bytes = dtype == DType::u8 ? kWeightGroup / 2 : kWeightGroup * size_of(dtype);
  unit_bytes = divide_up(depth * group_bytes, kWeightGroup), groups = divide_up(depth, kWeightGroup);
  is_constant = depth > 0 && codes.constant && (!has_scales || spec.inputs[scales].constant);
  require_dense(spec, codes), require_dense(spec, out);
  if (has_scales) require_dense(spec, spec.inputs[scales]), spec.inputs.pop_back();
  epilogue = read_epilogue(spec);
}

// The plain microkernels round activations as the others do, so that the debug check can compare them.
const Microkernel<float>& choose(const Problem& problem) {
  const WeightMicrokernels& all = plain_only() ? baseline::weight_microkernels : weight_microkernels();
  if (problem.has_scales) {
    const WeightMicrokernels::Integers& integers = problem.dtype == DType::i8 ? all.int8 : all.int4;
    const bool sums_bytes = machine().sums_bytes && !plain_only();
    if (problem.scale_bytes == 2) return integers.bfloat16_scales[sums_bytes];
    return problem.rounds ? integers.float32_scales[sums_bytes] : integers.widened;
  }
  if (problem.rows <= kMostWidenedRows || !machine().sums_bfloat16) return all.widened;
  return plain_only() ? all.rounded : all.bfloat16;
}

class NarrowMatmul final : public Kernel {
 public:
  explicit NarrowMatmul(const KernelSpec& spec)
      : problem_(spec),
        gemm_({1, problem_.rows, problem_.units, problem_.depth, false, !problem_.is_constant}, num_threads(),
              choose(problem_)),
        width_(gemm_.microkernel().panel),
        code_words_(problem_.group_bytes / sizeof(float) * width_),
        group_words_(gemm_.microkernel().group_bytes * width_ / sizeof(float)),
        flipped_(problem_.dtype == DType::i8 ? 0x80 : 0) {
    implementation = gemm_.name();
    scratch_bytes = gemm_.scratch_bytes();
    if (!problem_.is_constant) return;
    packed_bytes = gemm_.packed_size() * sizeof(float);
    packed_format =
        gemm_.format() + " " + std::to_string(problem_.depth) + "x" + std::to_string(problem_.units);
    packed_inputs = {{kCodes, PackedInput::lossless}};
    if (problem_.has_scales) packed_inputs.push_back({problem_.scales, PackedInput::lossless});
    unpacks_columns = true;
  }

  void pack(const KernelArgs& args) const override {
    if (!problem_.is_constant) return;
    parallel_for(gemm_.panels(), workers_for(packed_bytes), [&](int64_t panel, int) {
      gemm_.for_each_stretch(
          static_cast<float*>(args.packed), panel, {0, problem_.depth},
          [&](Range depth, float* to, int64_t) { fill_panel(args, depth, gemm_.columns_of(panel), to); });
    });
  }

  void unpack(const void* packed, size_t input, void* to) const override {
    const int64_t bytes = input == kCodes ? problem_.unit_bytes : problem_.groups * problem_.scale_bytes;
    parallel_for(gemm_.panels(), workers_for(packed_bytes), [&](int64_t panel, int) {
      const Range units = gemm_.columns_of(panel);
      for (int64_t unit = units.begin; unit < units.end; ++unit)
        read_unit(packed, input, unit, static_cast<uint8_t*>(to) + unit * bytes);
    });
  }

  void unpack_column(const void* packed, int64_t column, void* to) const override {
    read_unit(packed, kCodes, column, static_cast<uint8_t*>(to));
  }

  void run(const KernelArgs& args) const override {
    Operands operands(*this, args);
    set_results(operands, args, problem_.epilogue);
    operands.packed = static_cast<const float*>(args.packed);
    gemm_.run(operands, args.scratch);
  }

 private:
  static Range groups_of(Range depth) {
    return {depth.begin / kWeightGroup, divide_up(depth.end, kWeightGroup)};
  }
  Range bytes_of(int64_t group) const {
    return within({group * problem_.group_bytes, (group + 1) * problem_.group_bytes},
                  {0, problem_.unit_bytes});
  }
  void flip(void* codes, int64_t count) const {
    const uint8_t bit = flipped_;
    for (int64_t i = 0; bit && i < count; ++i) static_cast<uint8_t*>(codes)[i] ^= bit;
  }

  void copy_scale(const void* from, int64_t source, void* to, int64_t place) const {
    const auto copy = [&](auto bytes) {
      std::memcpy(static_cast<char*>(to) + place * bytes, static_cast<const char*>(from) + source * bytes,
                  bytes);
    };
    problem_.scale_bytes == 2 ? copy(std::integral_constant<int, 2>{})
                              : copy(std::integral_constant<int, 4>{});
  }

  void fill_panel(const KernelArgs& args, Range depth, Range units, float* to) const {
    const Range groups = groups_of(depth);
    for (int64_t group = groups.begin; group < groups.end; ++group, to += group_words_) {
      const Range bytes = bytes_of(group);
      if (units.size() < width_ || bytes.size() < problem_.group_bytes) std::fill_n(to, group_words_, 0.0f);
      const uint8_t* const codes =
          args.input<uint8_t>(kCodes) + units.begin * problem_.unit_bytes + bytes.begin;
      Lines<uint8_t>{codes, problem_.unit_bytes, 1, units.size(), bytes.size()}.copy(to, 1, width_);
      flip(to, code_words_ * sizeof(float));
      for (int64_t i = 0; problem_.has_scales && i < units.size(); ++i) {
        copy_scale(args.inputs[problem_.scales], (units.begin + i) * problem_.groups + group,
                   to + code_words_, i);
      }
    }
  }

  // Writes a unit's codes or its scales.
  void read_unit(const void* packed, size_t input, int64_t unit, uint8_t* to) const {
    const int64_t column = unit % width_;
    const auto read = [&](Range depth, const float* from, int64_t) {
      const Range groups = groups_of(depth);
      for (int64_t group = groups.begin; group < groups.end; ++group, from += group_words_) {
        if (input != kCodes) {
          copy_scale(from + code_words_, column, to, group);
          continue;
        }
        float words[kWeightGroup / 2];
        for (int64_t i = 0; i * width_ < code_words_; ++i)
          std::memcpy(words + i, from + i * width_ + column, sizeof(float));
        std::memcpy(to + bytes_of(group).begin, words, bytes_of(group).size());
      }
    };
    gemm_.for_each_stretch(static_cast<float*>(const_cast<void*>(packed)), unit / width_, {0, problem_.depth},
                           read);
    if (input == kCodes) flip(to, problem_.unit_bytes);
  }

  struct Operands final : GemmOperands<float> {
    Operands(const NarrowMatmul& kernel, const KernelArgs& args)
        : kernel(kernel), problem(kernel.problem_), args(args) {}

    Block a(int64_t, Range rows, Range depth, float*) const override {
      return {args.input<float>(0) + rows.begin * problem.row_stride + depth.begin, problem.row_stride};
    }

    Block b(int64_t, Range depth, Range units, float* buffer) const override {
      const int64_t width = kernel.width_, height = kernel.gemm_.microkernel().height(depth.size());
      for (int64_t unit = units.begin; unit < units.end; unit += width)
        kernel.fill_panel(args, depth, within({unit, unit + width}, units),
                          buffer + (unit - units.begin) * height);
      return {buffer, 0, height * width};
    }

    void place(int64_t, Range rows, int64_t* offsets) const override {
      for (int64_t row = rows.begin; row < rows.end; ++row) *offsets++ = row * problem.units;
    }

    const NarrowMatmul& kernel;
    const Problem& problem;
    const KernelArgs& args;
  };

  Problem problem_;
  Gemm<float> gemm_;
  int64_t width_, code_words_, group_words_;  // of a panel, and of one group in it
  uint8_t flipped_;                           // the bit that makes a code unsigned
};

const Registration kRow{
    {.name = "narrow_matmul",
     .attributes = {kEpilogue, kActivation, kRounds},
     .make = make_only<NarrowMatmul>,
     .check =
         [](const KernelSpec& spec) {
           return CheckPolicy{.terms = spec.inputs[0].shape.back(), .shakes_halves = false};
         },
     .flops =
         [](const KernelSpec& spec) { return 2 * spec.outputs[0].size() * spec.inputs[0].shape.back(); }}};

}  // namespace
}  // namespace mxgluon::cpu
