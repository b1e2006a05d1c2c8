// The gates of LSTM and GRU cells, written once for single numbers and for each instruction set's vectors.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mxgluon::cpu {

// One sample at one step. The two products hold each gate's `units` in turn.
template <class T>
struct CellRow {
  int64_t units;
  const T *fed, *looped;
  const T* before;  // an LSTM's cell, or a GRU's output
  T *out, *cell;    // `cell` is an LSTM's, and may be `before`
};

// `each(body)` calls `body(i, math)` along the row. `math` has `get(address)`, `put(address, value)`,
// `sigmoid` and `tanh`, for what starts at unit `i`.
template <bool IsLstm, class T, class Each>
[[gnu::always_inline]] inline void advance_row(const CellRow<T> row, Each each) {
  const auto fed = [=](int gate, int64_t i, auto math) { return math.get(row.fed + gate * row.units + i); };
  const auto looped = [=](int gate, int64_t i, auto math) {
    return math.get(row.looped + gate * row.units + i);
  };
  const auto sum = [=](int gate, int64_t i, auto math) { return fed(gate, i, math) + looped(gate, i, math); };
  if constexpr (IsLstm) {
    // In two passes, since one long chain of dependent steps would leave the processor waiting.
    each([=](int64_t i, auto math) {
      const auto kept = math.sigmoid(sum(1, i, math)) * math.get(row.before + i);
      math.put(row.cell + i, kept + math.sigmoid(sum(0, i, math)) * math.tanh(sum(2, i, math)));
    });
    each([=](int64_t i, auto math) {
      math.put(row.out + i, math.sigmoid(sum(3, i, math)) * math.tanh(math.get(row.cell + i)));
    });
  } else {
    each([=](int64_t i, auto math) {
      const auto candidate = math.tanh(fed(2, i, math) + math.sigmoid(sum(0, i, math)) * looped(2, i, math));
      math.put(row.out + i,
               candidate + math.sigmoid(sum(1, i, math)) * (math.get(row.before + i) - candidate));
    });
  }
}

struct RecurrentLoops {
  void (*lstm)(const CellRow<float>&);
  void (*gru)(const CellRow<float>&);
};

MXGLUON_PER_ISA(RecurrentLoops, recurrent_loops)

}  // namespace mxgluon::cpu
