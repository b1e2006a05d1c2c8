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

inline constexpr int kCacheLine = 64;

// Rows of memory. The width and the stride are in bytes.
struct Region {
  const void* data = nullptr;
  int64_t rows = 0, width = 0, stride = 0;
};

// out = activation(a * b + bias + addend), for operands that fit the cache. Strides are in elements.
template <class T>
struct Product {
  int64_t rows, columns, depth;
  const T* a;  // row-major
  int64_t a_stride;
  bool a_is_far = false;  // not likely to be in the cache
  // In panels of `panel` columns, readable up to a whole number of vectors. A `b_stride` of zero says that
  // each panel is dense at its own width.
  const T* b;
  int64_t b_stride = 0, panel_stride;
  T* out;
  const int64_t* row_offsets;  // of each row of `out` and of `addend`
  const T* bias = nullptr;     // or null
  const T* addend = nullptr;   // or null, or `out` itself
  Activation activation = Activation::none;
  // Memory to bring into the cache meanwhile.
  Region upcoming[2] = {};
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
  // For `convolve_threes` only: whether the first pixel's first tap along the row, and the last pixel's last,
  // fall in the padding. `input` and `weights` are at that first tap even so.
  bool overhangs_left = false, overhangs_right = false;
  int64_t members = 1;  // for `convolve_group`: the input channels of a group
};

struct LinearLoops {
  GemmLoops<float> f32;
  GemmLoops<double> f64;
  GemmLoops<int32_t> i32;
  GemmLoops<int64_t> i64;
};

MXGLUON_PER_ISA(LinearLoops, linear_loops)

struct DepthwiseLoops {
  // For whole vectors of channels.
  void (*convolve)(const DepthwiseRun&);
  // Also for one plane, and three adjacent taps along a row whose stride is one or two.
  void (*convolve_threes)(const DepthwiseRun&);
  // The same for one vector of the filters of a grouped convolution, with a vector of weights for each
  // member. That is a part of one group, or `is_narrow`: several whole groups, with as many filters as
  // members.
  void (*convolve_group)(const DepthwiseRun&, bool is_narrow);
};

MXGLUON_PER_ISA(DepthwiseLoops, depthwise_loops)

}  // namespace mxgluon::cpu
