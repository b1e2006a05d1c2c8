// Moving the lanes of a vector by numbers that are known only at run time.
#pragma once

#include "cpu/simd/vector.h"

namespace mxgluon::cpu::MXGLUON_ISA {

inline Vec permuted(Vec x, VecInt lanes) {
#if defined(__clang__)
  Vec result;
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = x[lanes[lane]];
  return result;
#else
  return __builtin_shuffle(x, lanes);
#endif
}

}  // namespace mxgluon::cpu::MXGLUON_ISA
