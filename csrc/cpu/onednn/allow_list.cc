#include "cpu/onednn/allow_list.h"

#include <algorithm>

#include "cpu/onednn/common.h"

namespace mxgluon::cpu::onednn {
namespace {

// Every row asks this of every axis. Outside it, releases 3.2 and 3.13 are both known to fail: on maps
// smaller than the window, and on strides beyond it.
bool is_regular(const WindowAxis& axis) {
  const int64_t span = axis.span(), after = (axis.output - 1) * axis.stride + span - axis.input - axis.pad;
  return axis.input >= span && axis.stride <= std::max<int64_t>(axis.taps, 2) && axis.pad >= 0 &&
         2 * axis.pad <= span && 2 * after <= span && after > -axis.stride;
}

// In floats, they also fail on dilation.
bool is_dilated(const Convolution& problem) {
  return std::ranges::any_of(problem.axes, [](const WindowAxis& axis) { return axis.dilation > 1; });
}

bool skips_inputs(const Convolution& problem) {
  return std::ranges::any_of(problem.axes, [](const WindowAxis& axis) { return axis.stride > axis.taps; });
}

// Classes of geometry. With fewer channels, the threads of a strided 1x1 convolution race.
bool in_sixteens(const Convolution& problem) {
  return problem.in_channels % 16 == 0 && problem.out_channels % 16 == 0 &&
         (problem.is_flat() || !skips_inputs(problem));
}
bool depthwise(const Convolution& problem) {
  return problem.in_channels == 1 && problem.out_channels == 1 && problem.is_flat() && !skips_inputs(problem);
}
bool depthwise_in_eights(const Convolution& problem) { return depthwise(problem) && problem.groups % 8 == 0; }
bool ungrouped(const Convolution& problem) { return problem.groups == 1 && !skips_inputs(problem); }
bool flat_in_eights(const Convolution& problem) {
  return ungrouped(problem) && problem.is_flat() && problem.in_channels % 8 == 0 &&
         problem.out_channels % 8 == 0;
}
// The first layer of a network for colour images.
bool stem(const Convolution& problem) {
  return ungrouped(problem) && problem.is_flat() && problem.in_channels == 3 &&
         problem.out_channels % 16 == 0;
}

// No processor with AMX has been swept, and oneDNN has other code for those.
bool any_without_amx(const Convolution& problem) {
  return !may_use(dnnl_cpu_isa_avx512_core_amx) && !skips_inputs(problem);
}

struct Row {
  Operation operation;
  DType operands;
  bool (*has)(const Convolution&);
  bool may_dilate = false;
};

using enum Operation;
constexpr Row kRows[] = {
    {forward, DType::f32, ungrouped},
    {forward, DType::f32, in_sixteens},
    {average_pool, DType::f32, depthwise},

    {forward, DType::bf16, in_sixteens},
    {forward, DType::bf16, flat_in_eights},
    {forward, DType::bf16, depthwise_in_eights},
    {forward, DType::bf16, stem},
    {data_gradient, DType::bf16, in_sixteens},
    {data_gradient, DType::bf16, flat_in_eights},
    {data_gradient, DType::bf16, depthwise_in_eights},
    {weight_gradient, DType::bf16, in_sixteens},
    {weight_gradient, DType::bf16, flat_in_eights},
    {weight_gradient, DType::bf16, depthwise_in_eights},

    {forward, DType::u8, ungrouped},
    {forward, DType::u8, in_sixteens},
    {forward, DType::u8, depthwise},
    {forward, DType::u8, any_without_amx, true},
};

}  // namespace

bool is_allowed(Operation operation, DType operands, const Convolution& problem) {
  // Its tables for each new length take some 200 bytes and a few microseconds for every position in a row.
  constexpr int64_t kLongestRow = 1024;
  if (problem.axes[2].output > kLongestRow && !problem.is_depthwise()) return false;
  return std::ranges::all_of(problem.axes, is_regular) && std::ranges::any_of(kRows, [&](const Row& row) {
           return row.operation == operation && row.operands == operands && row.has(problem) &&
                  (row.may_dilate || !is_dilated(problem));
         });
}

bool is_allowed(DType operands, const Matmul& problem) {
  // It broadcasts an operand along some batch axes and not others only in its slow or less tried code.
  const auto repeats = [](const Matmul::Operand& operand) {
    return std::ranges::count(operand.batch_strides, 0);
  };
  const bool is_regular =
      repeats(problem.a) == 0 && (repeats(problem.b) == 0 || repeats(problem.b) == std::ssize(problem.batch));
  // bfloat16 is multiplied in pairs along the depth.
  return is_regular && (operands == DType::f32 || (operands == DType::bf16 && problem.depth % 2 == 0));
}

}  // namespace mxgluon::cpu::onednn
