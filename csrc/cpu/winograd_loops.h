// The transforms of Winograd convolution, built once per instruction set.
#pragma once

#include "cpu/linear_loops.h"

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
  // For outputs only. The residual is laid out like `to`, and may be the same memory.
  const float* bias = nullptr;
  const float* residual = nullptr;
  Activation activation = Activation::none;
};

// For output tiles of one size. With Y = A' [(G g G') * (B' d B)] A, each applies one matrix on both sides.
struct WinogradTransforms {
  using Function = void (*)(const SquareTransform&);
  Function input;            // B'
  Function weights;          // G
  Function output;           // A'
  Function output_gradient;  // A
  Function weight_gradient;  // G'
};

struct WinogradLoops {
  WinogradTransforms two, four;
};

MXGLUON_PER_ISA(WinogradLoops, winograd_loops)

}  // namespace mxgluon::cpu
