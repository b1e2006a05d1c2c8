// The inner loops of the 8-bit kernels, built once per instruction set. Data are unsigned codes, and a result
// becomes one by rounding half to even and saturating at 0 and 255.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mxgluon::cpu {

// The taps of one window that fall inside the data.
struct Taps {
  const uint8_t* data;
  const int64_t* offsets;
  int64_t count, channels;
};

// Of some numbers and zero. Both are NaN if any number is.
struct Extremes {
  float low, high;
};

struct QuantizedLoops {
  // out = (largest or sum) * factor + offset
  void (*pool)(const Taps& taps, bool largest, float factor, float offset, uint8_t* out);
  // out = round(x / scale) + zero
  void (*encode)(const float* x, float scale, float zero, int64_t count, uint8_t* out);
  // The same for up to four planes, each of which gives one byte of every word. The other bytes are zero.
  void (*encode_planes)(const float* x, int64_t planes, int64_t plane_stride, float scale, float zero,
                        int64_t count, uint8_t* words);
  Extremes (*extremes)(const float* x, int64_t count);
  // out = a * a_factor + b * b_factor + offset
  void (*sum)(const uint8_t* a, float a_factor, const uint8_t* b, float b_factor, float offset, int64_t count,
              uint8_t* out);
};

MXGLUON_PER_ISA(QuantizedLoops, quantized_loops)

}  // namespace mxgluon::cpu
