// Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (SC 2011).
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mxgluon::cpu {

struct Philox {
  // Fills `out` with floats in [0, 1): the top 24 bits of each of the four words of consecutive blocks. The
  // key is `seed`, and the counter is the block's number followed by `stream`, each with its low half first.
  void (*uniform)(float* out, int64_t count, uint64_t seed, uint64_t stream, uint64_t first_block);
};
MXGLUON_PER_ISA(Philox, philox)

}  // namespace mxgluon::cpu
