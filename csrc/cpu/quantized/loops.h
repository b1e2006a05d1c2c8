// The inner loops of the 8-bit kernels, built once per instruction set. Data are unsigned codes, and a result
// becomes one by rounding half to even and saturating at 0 and 255.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mxgluon::cpu {

// Where the sums of some channels go: out = sum * scale + bias.
struct Rescaled {
  const float *scale, *bias;
  void* out;
  bool as_codes;  // or else float32
};

// The taps of one window that fall inside the data.
struct Taps {
  const uint8_t* data;
  const int64_t *offsets, *numbers;
  int64_t count, channels;
};

// In one call of `multiply`, and of `multiply_tiles`.
inline constexpr int kMostRows = 96, kMostTiles = 30;

struct QuantizedLoops {
  int64_t panel;  // filters that `multiply` takes at once

  void (*widen)(const uint8_t* codes, int64_t count, int16_t* out);
  // `a` is [rows][2 * pairs], and `weights` is [pairs][panel][2], of which `columns` count.
  void (*multiply)(const int16_t* a, int64_t rows, int64_t pairs, const int8_t* weights, int64_t columns,
                   const Rescaled& result, int64_t out_stride);
  // Winograd's transform of 4×4 pixels, written to 16 positions and padded with zeros to whole panels.
  void (*transform_tile)(const uint8_t* const* pixels, int64_t channels, int16_t* out,
                         int64_t position_stride);
  // `multiply` at each position, and the transform back. A tile's four pixels go to `places`, unless
  // negative.
  void (*multiply_tiles)(const int16_t* a, int64_t position_stride, int64_t tiles, int64_t pairs,
                         const int16_t* weights, int64_t columns, const Rescaled& result,
                         const int64_t (*places)[4]);
  // `weights` is [tap][channel].
  void (*depthwise)(const Taps& taps, const int8_t* weights, const Rescaled& result);
  // out = (largest or sum) * factor + offset
  void (*pool)(const Taps& taps, bool largest, float factor, float offset, uint8_t* out);
  // out = round(x / scale) + zero
  void (*encode)(const float* x, float scale, float zero, int64_t count, uint8_t* out);
  // out = a * a_factor + b * b_factor + offset
  void (*sum)(const uint8_t* a, float a_factor, const uint8_t* b, float b_factor, float offset, int64_t count,
              uint8_t* out);
};

MXGLUON_PER_ISA(QuantizedLoops, quantized_loops)

}  // namespace mxgluon::cpu
