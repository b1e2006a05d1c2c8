// The vector loops of local response normalization.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mxgluon::cpu {

// A dense tile of `count` elements, in which neighbouring channels lie `step` apart. `x` and `ratios` have
// zeros for `reach` channels before it, and for that many and a vector after it.
struct ResponseTile {
  const float* x;
  float *result, *ratios;
  int64_t count, step, reach;
  float factor, beta, knorm;
};

struct ResponseLoops {
  void (*forward)(ResponseTile tile);
  void (*backward)(ResponseTile tile);  // `result` comes with the head's gradient
};
MXGLUON_PER_ISA(ResponseLoops, response_loops)

}  // namespace mxgluon::cpu
