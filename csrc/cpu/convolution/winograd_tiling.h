// What Winograd's convolution and its weight gradient share: the tiles, and the choice of their size.
#pragma once

#include "cpu/convolution/convolution.h"
#include "cpu/convolution/winograd_outliers.h"

namespace mxgluon::cpu {

// How the output is cut into tiles of `size` by `size`.
struct Tiling {
  Tiling(const Convolution& problem, int size)
      : size(size),
        side(size + 2),
        positions(side * side),
        down(divide_up(problem.axes[1].output, size)),
        across(divide_up(problem.axes[2].output, size)),
        count(problem.batch * down * across),
        transforms(size == 2 ? winograd_loops().two : winograd_loops().four) {}

  Square input_of(const Convolution& problem, int64_t tile) const {
    const WindowAxis &high = problem.axes[1], &wide = problem.axes[2];
    const int64_t top = tile / across % down * size - high.pad, left = tile % across * size - wide.pad;
    const int64_t pixel = problem.in_channels, row = wide.input * pixel;
    return {(tile / (across * down) * high.input + top) * row + left * pixel,
            row,
            pixel,
            bound(-top),
            bound(high.input - top),
            bound(-left),
            bound(wide.input - left)};
  }

  Square output_of(const Convolution& problem, int64_t tile) const {
    const WindowAxis &high = problem.axes[1], &wide = problem.axes[2];
    const int64_t top = tile / across % down * size, left = tile % across * size;
    return {problem.output_offset + tile / (across * down) * problem.output_image_stride +
                top * high.output_stride + left * wide.output_stride,
            high.output_stride,
            wide.output_stride,
            0,
            bound(high.output - top),
            0,
            bound(wide.output - left)};
  }

  // Gives false for a tile that `UnevenTile` must look at.
  bool transform_input(const Convolution& problem, const float* input, int64_t tile, float* to,
                       const Square& cells) const {
    const SquareTransform job = {input, input_of(problem, tile), to, cells, problem.in_channels};
    if (problem.dtype == DType::u8) return winograd_loops().input_of_codes(job), true;
    transforms.input(job);
    return transforms.is_even(job);
  }

  UnevenTile uneven(const Convolution& problem, const float* input, int64_t tile) const {
    return {problem, size, input, input_of(problem, tile), output_of(problem, tile)};
  }

  int bound(int64_t value) const { return static_cast<int>(std::clamp<int64_t>(value, 0, side)); }

  int size, side, positions;
  int64_t down, across, count;
  const WinogradTransforms& transforms;
};

// One matrix for each position.
struct Planes {
  Planes(const Tiling& tiling, int64_t rows, int64_t columns)
      : side(tiling.side), columns(columns), stride(Gemm<float>::buffer_stride(rows * columns)) {}
  Square cells(int64_t offset) const { return {offset, side * stride, stride}; }
  Square row(int64_t index) const { return cells(index * columns); }
  int64_t size() const { return side * side * stride; }

  int64_t side, columns, stride;
};

// The floats that hold a bool for each tile.
inline int64_t flags_size(int64_t tiles) { return round_up(tiles, kCacheLine) / sizeof(float); }

inline double product_cycles(const Convolution& problem, double rows) {
  return rows * problem.in_channels * problem.out_channels / (2 * machine().lanes);
}

inline int workers_of(const Convolution& problem, const Tiling& tiling) {
  return workers_for(product_cycles(problem, tiling.positions * tiling.count));
}

bool suits_winograd(const Convolution& problem);

struct TileChoice {
  int size = 0;            // or zero, if the direct algorithm is nearly as fast
  bool is_packed = false;  // or else the weights, or their gradient, are transformed on each run
};
TileChoice choose_tile(const Convolution& problem, bool may_pack);

}  // namespace mxgluon::cpu
