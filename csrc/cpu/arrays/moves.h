// Copies between strided tiles.
#pragma once

#include "cpu/fused/tile_loops.h"

namespace mxgluon::cpu {

struct MoveLoops {
  MoveLoop of_size[4];  // for elements of 1, 2, 4 and 8 bytes
};
MXGLUON_PER_ISA(MoveLoops, move_loops)

}  // namespace mxgluon::cpu
