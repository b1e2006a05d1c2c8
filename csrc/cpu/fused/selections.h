// A comparison and the `where` that reads it, in one pass that stores no bools.
#pragma once

#include <array>

#include "cpu/fused/tile_loops.h"

namespace mxgluon::cpu {

// out[i] = compare(a[i], b[i]) ? x[i] : y[i]. All elements have one size. Otherwise like a `MapLoop`.
using SelectLoop = void (*)(void* out, const void* a, const void* b, const void* x, const void* y,
                            int64_t count, unsigned repeated);

struct SelectLoops {
  struct Row {
    const char* comparison;
    DType compared;
    SelectLoop loop;
  };
  std::array<Row, 4> rows[4];  // by dtype and comparison
};
MXGLUON_PER_ISA(SelectLoops, select_loops)

}  // namespace mxgluon::cpu
