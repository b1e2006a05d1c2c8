// Loops over a row of pixels, each of which is a word; see pixels.h.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mxgluon::cpu {

// Each colour becomes `colour * factor + grey * grey_factor + shift`, rounded down into a byte.
struct ColourMix {
  float factor, grey_factor, shift[3];
  float luma[3];  // the share of each colour in the grey
};

// What is added in the HLS model: sixths of a turn, a level up to 255, and a share up to 1.
struct HlsShift {
  float hue, lightness, saturation;
  bool wraps;  // Otherwise the hue stops at red.
  float bias;  // added before a colour is rounded down
};

// Results are sums of `count` neighbours along an axis. Both arrays have `count` entries for each result.
struct TapSpan {
  const int32_t* places;
  const float* weights;
  int64_t count;
};

struct ImageLoops {
  // From and to `channels` bytes a pixel.
  void (*widen)(const uint8_t* bytes, int channels, int64_t count, uint32_t* pixels);
  void (*narrow)(const uint32_t* pixels, int channels, int64_t count, uint8_t* bytes);
  // One channel, as `(value - shift) / divisor` or as it is.
  void (*float_plane)(const uint32_t* pixels, int channel, int64_t count, float shift, float divisor,
                      float* out);
  void (*byte_plane)(const uint32_t* pixels, int channel, int64_t count, uint8_t* out);
  void (*reverse)(const uint32_t* pixels, int64_t count, uint32_t* out);

  float (*grey_sum)(const uint32_t* pixels, int64_t count, const ColourMix& mix);
  void (*mix)(uint32_t* pixels, int64_t count, const ColourMix& mix);
  void (*shift_hls)(uint32_t* pixels, int64_t count, const HlsShift& shift);

  // Resampling keeps four floats for each pixel, until `round` makes words of them again.
  void (*blend_rows)(const uint32_t* const* rows, const float* weights, int64_t taps, int64_t count,
                     float* out);
  void (*blend_columns)(const float* row, const TapSpan& taps, int64_t count, float* out);
  // One pixel from a square of `taps` by `taps`.
  void (*blend_square)(const uint32_t* corner, int64_t stride, const float* across, const float* down,
                       int64_t taps, float* out);
  void (*round)(const float* values, int64_t count, uint32_t* pixels);
};

MXGLUON_PER_ISA(ImageLoops, image_loops)

}  // namespace mxgluon::cpu
