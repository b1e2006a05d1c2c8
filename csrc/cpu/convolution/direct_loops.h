// The inner loops of the convolutions that are not matrix products, built once per instruction set.
//
// The input is float32, bfloat16 or codes, and a table has one loop for each, in the order of `Storage`. It
// is widened as it is loaded, so weights and sums are float32 for all three. Strides are in elements.
#pragma once

#include "cpu/product/results.h"

namespace mxgluon::cpu {

// Consecutive outputs of a depthwise convolution whose windows have the same taps inside the input.
struct DepthwiseRun {
  struct Axis {
    int64_t taps, input_stride, weight_stride;
  };
  Axis axes[3];
  int64_t pixels, channels;
  const void* input;  // at the first of those taps, as are the weights
  const float* weights;
  int64_t output_offset;
  int64_t input_step, output_step;  // from one pixel to the next
  // For `threes` only: whether the first pixel's first tap along the row, and the last pixel's last,
  // fall in the padding. `input` and `weights` are at that first tap even so.
  bool overhangs_left = false, overhangs_right = false;
};

// The filters of a grouped convolution that share a vector: a part of one group, or several whole groups.
struct Bundle {
  int64_t first_filter, filters;
  int64_t members;  // the input channels of a group
  // For several groups: a vector of input channels starts here, and each filter's first member is in the lane
  // `sources` of it. For one group, its members start here.
  int64_t first_input;
  bool has_several_groups;
  int32_t sources[16];
};

// Consecutive outputs of a grouped convolution, and the inputs that one tap of their windows reads.
struct TapRun {
  const float *input, *gradient;
  int64_t pixels, input_step, gradient_step;
};

// Some rows and channels of one image of a depthwise convolution.
struct DepthwiseBand {
  struct Axis {
    int64_t input, taps, stride, pad;
    int64_t first, end;  // of the outputs
    int64_t input_stride, output_stride;
  };
  Axis high, wide;
  int64_t first_channel, end_channel;
  const void* input;
  const float* weights;  // [vector of channels][tap][lane]
  int64_t output_offset;
};

struct DepthwiseLoops {
  void (*convolve[3])(const DepthwiseRun&, const Results&);
  // For one vector of filters in narrow groups, with a vector of weights for each member. `threes` is for
  // three adjacent taps along a row whose stride is one or two.
  void (*convolve_bundle)(const DepthwiseRun&, const Results&, const Bundle&, bool threes);
  // Adds to a tap's weight gradient, [bundle][member][lane], for bundles of several groups.
  void (*add_tap_gradient)(const TapRun&, const Bundle* bundles, int64_t count, float* sums);
};

MXGLUON_PER_ISA(DepthwiseLoops, depthwise_loops)

// For 3, 5 or 7 adjacent taps along a row whose stride is one or two. No window's middle is in the padding.
struct BandLoops {
  void (*convolve[3])(const DepthwiseBand&, const Results&);
};

MXGLUON_PER_ISA(BandLoops, band_loops)

// Rows of a first layer's output. For each tap, the inputs of a row's pixels are adjacent floats.
struct StemRows {
  const float* input;
  const int64_t* tap_offsets;
  const float* weights;  // [pair of vectors][tap][filter]; the last may be a single vector
  int64_t taps, filters, rows, pixels;
  int64_t input_row_stride, output_offset;
};

// The fewest pixels in a row of `StemRows`.
inline constexpr int kStemPixels = 4;

// Not for codes.
struct StemLoops {
  // Widens `count` numbers that are `stride` apart.
  void (*gather[2])(const void* from, int64_t stride, int64_t count, float* to);
  void (*round_to_bfloat16)(float* data, int64_t count);
  void (*convolve[2])(const StemRows&, const Results&);
};

MXGLUON_PER_ISA(StemLoops, stem_loops)

}  // namespace mxgluon::cpu
