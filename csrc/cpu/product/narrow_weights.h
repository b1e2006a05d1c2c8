// Microkernels for float32 activations and weights in bfloat16, int8 or int4.
//
// The depth counts activations, and is filled up with zeros to whole groups. A panel is two vectors wide. For
// each group it holds the columns' codes, as [word][column], and then their scales, if they have
// any. So a thread reads one stream of memory from its first column to its last. Integer codes are unsigned:
// int8 has 128 added, and int4 has 8.
#pragma once

#include "cpu/product/loops.h"

namespace mxgluon::cpu {

// The steps of the depth that share a scale: `WEIGHT_GROUP` in mxgluon/_core/primitives/narrow_weights.py.
inline constexpr int kWeightGroup = 32;

// Those that need an instruction which the build lacks have no `multiply`.
struct WeightMicrokernels {
  // `widened` multiplies float32 activations as they are. The others round them to bfloat16.
  Microkernel<float> widened, rounded, bfloat16;
  struct Integers {
    // These round each group of activations to int8. The first of a pair runs on any processor, and the
    // second needs `Machine::sums_bytes`.
    Microkernel<float> bfloat16_scales[2], float32_scales[2];
    Microkernel<float> widened;  // with float32 scales
  } int8, int4;
};

MXGLUON_PER_ISA(WeightMicrokernels, weight_microkernels)

}  // namespace mxgluon::cpu
