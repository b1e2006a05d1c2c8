// The inner loops of convolution and matrix products, built once per instruction set.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mxgluon::cpu {

enum class Activation { none, relu, relu6, gelu, tanh, sigmoid };

// The most rows of a tile of the output, on every instruction set.
inline constexpr int kTileRows = 6;
// And the most columns.
inline constexpr int kWidestPanel = 64;

// out = activation(a * b + bias + addend), for operands that fit the cache. Strides are in elements.
template <class T>
struct Product {
  int64_t rows, columns, depth;
  const T* a;  // row-major
  int64_t a_stride;
  // In panels of `panel` columns, readable up to a whole number of vectors. A `b_stride` of zero says that
  // each panel is dense at its own width.
  const T* b;
  int64_t b_stride, panel_stride;
  T* out;
  const int64_t* row_offsets;  // of each row of `out` and of `addend`
  const T* bias;               // or null
  const T* addend;             // or null, or `out` itself
  Activation activation;
  // Memory to bring into the cache meanwhile.
  const T* upcoming;
  int64_t upcoming_size;
};

template <class T>
struct GemmLoops {
  int64_t lanes;  // elements in a vector
  int64_t panel;  // columns of a tile
  void (*multiply)(const Product<T>&);
  // From any strides to row-major.
  void (*copy_matrix)(const T* from, int64_t row_stride, int64_t column_stride, int64_t rows, int64_t columns,
                      T* to, int64_t to_stride);
  void (*activate)(T* data, int64_t count, Activation);
};

// Consecutive outputs of a depthwise convolution whose windows have the same taps inside the input.
struct DepthwiseRun {
  struct Axis {
    int64_t taps, input_stride, weight_stride;
  };
  Axis axes[3];
  int64_t pixels, channels;
  const float* input;  // at the first of those taps, as are the weights
  const float* weights;
  float* out;
  int64_t input_step, output_step;  // from one pixel to the next
  const float* bias;                // or null
  const float* addend;              // or null, or `out` itself
  Activation activation;
};

struct LinearLoops {
  GemmLoops<float> f32;
  GemmLoops<double> f64;
  GemmLoops<int32_t> i32;
  GemmLoops<int64_t> i64;
};

MXGLUON_PER_ISA(LinearLoops, linear_loops)

struct DepthwiseLoops {
  void (*convolve)(const DepthwiseRun&);  // for whole vectors of channels
};

MXGLUON_PER_ISA(DepthwiseLoops, depthwise_loops)

}  // namespace mxgluon::cpu
