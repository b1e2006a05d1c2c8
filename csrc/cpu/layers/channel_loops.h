// The loops that move channels within each pixel of channels-last float32 data. Strides are in elements.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mxgluon::cpu {

// One load that gives some lanes of a vector of the result.
struct ChannelMove {
  int64_t source, pixel_stride;
  int64_t first, count;  // the channels that it loads
  int32_t lanes[16];     // where each lane of the result is among those, or -1 if another move gives it
};

// Up to a vector of the result's channels.
struct PickedVector {
  int64_t first, count;
  int64_t first_move, end_move;
};

struct PickedPixels {
  void* const* sources;
  const ChannelMove* moves;
  const PickedVector *vectors, *end_vector;
  float* out;
  int64_t channels, first, end;
};

struct ChannelLoops {
  void (*pick)(const PickedPixels&);
  // out = x + addend, from dense pixels to pixels that are `stride` apart. The addend lies as `out`, or is
  // null.
  void (*spread)(const float* x, const float* addend, int64_t pixels, int64_t channels, float* out,
                 int64_t stride);
};

MXGLUON_PER_ISA(ChannelLoops, channel_loops)

}  // namespace mxgluon::cpu
