// The transforms of Winograd convolution, built once per instruction set.
#pragma once

#include "cpu/product/loops.h"

namespace mxgluon::cpu {

// A small square of cells, each a contiguous run of channels. Cells outside the bounds read as zero and are
// not written.
struct Square {
  int64_t offset, row_stride, column_stride;
  int top = 0, bottom = 6, left = 0, right = 6;
};

struct SquareTransform {
  const float* from;
  Square from_cells;
  float* to;
  Square to_cells;
  int64_t channels;  // whole vectors
};

// The transforms round every output of a tile in proportion to its largest pixel, be that in the output's
// window or not. This is the most by which that pixel may exceed a window's largest.
inline constexpr float kMostUnevenness = 256;
// Beyond this the transforms may overflow where a direct sum would not.
inline constexpr float kLargestPixel = 1e30f;

// For output tiles of one size. With Y = A' [(G g G') * (B' d B)] A, each applies one matrix on both sides.
struct WinogradTransforms {
  using Function = void (*)(const SquareTransform&);
  Function input;            // B'
  Function weights;          // G
  Function output;           // A'
  Function output_gradient;  // A
  Function weight_gradient;  // G'
  // After `input`, with the same job: false if a window of the tile may be far smaller than its largest
  // pixel, or if a pixel may not be finite. It reads only eight cells.
  bool (*is_even)(const SquareTransform&);
};

struct WinogradLoops {
  WinogradTransforms two, four;
  // `two.input`, from codes to words of two shorts. The cells count codes on one side, and words on the
  // other.
  WinogradTransforms::Function input_of_codes;
  // The largest magnitude among whole vectors, or NaN if there is one.
  float (*peak)(const float* from, int64_t count);
};

MXGLUON_PER_ISA(WinogradLoops, winograd_loops)

}  // namespace mxgluon::cpu
