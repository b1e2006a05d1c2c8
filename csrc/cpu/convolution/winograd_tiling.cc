#include "cpu/convolution/winograd_tiling.h"

#include "runtime/programs/packing_limit.h"

namespace mxgluon::cpu {
namespace {

// Rounding errors grow with the number of channels summed.
constexpr int64_t kMostChannels = 2048;
// Transformed weights are up to four times the size of the originals.
constexpr double kMostWeightBytes = 64 << 20;
// Of one vector through either transform, for each position.
constexpr double kTransformCycles = 5;
// Of one transformed weight, when they are made on each run.
constexpr double kWeightCycles = 0.5;

}  // namespace

bool suits_winograd(const Convolution& problem) {
  if (!allows_winograd()) return false;
  const WindowAxis &high = problem.axes[1], &wide = problem.axes[2];
  const auto has_three_taps = [](const WindowAxis& axis) {
    // `is_even` counts on every window holding a pixel.
    const bool meets_data = axis.pad < 3 && axis.output - axis.pad <= axis.input;
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && meets_data;
  };
  const auto suits = [](int64_t channels) {
    return channels >= 16 && channels <= kMostChannels && channels % machine().lanes == 0;
  };
  // The nine weights must be adjacent, which those of a strided gradient's phase are not.
  return problem.groups == 1 && problem.pixels() > 0 && problem.is_flat() && has_three_taps(high) &&
         has_three_taps(wide) && std::min(problem.weight_in_stride, problem.weight_out_stride) == 9 &&
         suits(problem.in_channels) && suits(problem.out_channels);
}

TileChoice choose_tile(const Convolution& problem, bool may_pack) {
  if (problem.dtype != DType::f32 || !suits_winograd(problem)) return {};

  // Weights from main memory arrive at about one a cycle, while the products are computed.
  const double pairs = problem.in_channels * problem.out_channels;
  double best = 0.85 * 9 * std::max(product_cycles(problem, problem.pixels()), pairs);
  TileChoice chosen;
  for (int size : {2, 4}) {
    const Tiling tiling(problem, size);
    const double vectors =
        static_cast<double>(tiling.count) * (problem.in_channels + problem.out_channels) / machine().lanes;
    const double bytes = tiling.positions * pairs * sizeof(float),
                 products = product_cycles(problem, tiling.count);
    const bool is_packed = may_pack && bytes <= PackingLimit::bytes();
    const double with_weights = is_packed ? std::max(products, pairs) : products + kWeightCycles * pairs;
    const double cycles = std::max(tiling.positions * (with_weights + kTransformCycles * vectors), 9 * pairs);
    if (bytes <= kMostWeightBytes && cycles < best) best = cycles, chosen = {size, is_packed};
  }
  return chosen;
}

// Tiles of four take a quarter of the products, and bfloat16 halves their time. That leaves a gain where the
// tiles are nearly full, and enough to repay their larger weights.
bool winograd_beats_bfloat16(const Convolution& problem) {
  if (!suits_winograd(problem)) return false;
  const int64_t tiles = Tiling(problem, 4).count;
  return std::min(problem.in_channels, problem.out_channels) >= 128 && tiles >= 64 &&
         36 * problem.in_channels * problem.out_channels * int64_t{sizeof(float)} <= PackingLimit::bytes() &&
         3 * problem.pixels() >= 2 * 16 * tiles;
}

}  // namespace mxgluon::cpu
