// The gates of recurrent cells and their gradients, written once for single numbers and for each instruction
// set's vectors.
//
// `each(body)` calls `body(i, math)` along a row of units. `math` has `get(address)`, `put(address, value)`,
// `sigmoid` and `tanh`, for what starts at unit `i`. An array of gates holds each gate's `units` in turn.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mxgluon::cpu {

enum class Cell { lstm, gru, rnn_tanh, rnn_relu };

// One sample at one step.
template <class T>
struct CellRow {
  int64_t units;
  const T *fed, *looped;  // the gates' two products
  T *state, *cell;        // are updated; the second is an LSTM's
  T* sums;                // or null, or `fed`: see `time_loop` in primitives/recurrence.py
};

template <class T>
struct CellGradientRow {
  int64_t units;
  const T *sums, *fed, *before, *g_out;
  // They come as the gradients of the new states, and leave as what reaches the old ones directly.
  T *g_state, *g_cell;
  T *g_sums, *g_fed;  // may be `sums` and `fed`; the second is a GRU's
};

template <Cell Kind, class T, class Each>
[[gnu::always_inline]] inline void advance_row(const CellRow<T> row, Each each) {
  const auto fed = [=](int gate, int64_t i, auto math) { return math.get(row.fed + gate * row.units + i); };
  const auto looped = [=](int gate, int64_t i, auto math) {
    return math.get(row.looped + gate * row.units + i);
  };
  const auto keep = [=](int gate, int64_t i, auto math, auto value) {
    if (row.sums) math.put(row.sums + gate * row.units + i, value);
    return value;
  };
  const auto sum = [=](int gate, int64_t i, auto math) {
    return keep(gate, i, math, fed(gate, i, math) + looped(gate, i, math));
  };
  if constexpr (Kind == Cell::lstm) {
    // In two passes, since one long chain of dependent steps would leave the processor waiting.
    each([=](int64_t i, auto math) {
      const auto kept = math.sigmoid(sum(1, i, math)) * math.get(row.cell + i);
      math.put(row.cell + i, kept + math.sigmoid(sum(0, i, math)) * math.tanh(sum(2, i, math)));
    });
    each([=](int64_t i, auto math) {
      math.put(row.state + i, math.sigmoid(sum(3, i, math)) * math.tanh(math.get(row.cell + i)));
    });
  } else if constexpr (Kind == Cell::gru) {
    each([=](int64_t i, auto math) {
      const auto reset = math.sigmoid(fed(0, i, math) + looped(0, i, math));
      const auto update = math.sigmoid(fed(1, i, math) + looped(1, i, math));
      const auto candidate = math.tanh(fed(2, i, math) + reset * looped(2, i, math));
      math.put(row.state + i, candidate + update * (math.get(row.state + i) - candidate));
      for (int gate = 0; gate < 3; ++gate) keep(gate, i, math, looped(gate, i, math));
    });
  } else {
    each([=](int64_t i, auto math) {
      const auto x = sum(0, i, math);
      math.put(row.state + i, Kind == Cell::rnn_tanh ? math.tanh(x) : x < 0 ? decltype(x){} : x);
    });
  }
}

template <Cell Kind, class T, class Each>
[[gnu::always_inline]] inline void retreat_row(const CellGradientRow<T> row, Each each) {
  each([=](int64_t i, auto math) {
    const auto at = [=](auto* gates, int gate) { return gates + gate * row.units + i; };
    const auto sum = [=](int gate) { return math.get(at(row.sums, gate)); };
    const auto g = math.get(row.g_state + i) + math.get(row.g_out + i);
    decltype(math.get(row.sums)) direct{};
    if constexpr (Kind == Cell::lstm) {
      const auto admit = math.sigmoid(sum(0)), keep = math.sigmoid(sum(1)), candidate = math.tanh(sum(2));
      const auto show = math.sigmoid(sum(3)), before = math.get(row.before + i);
      const auto squashed = math.tanh(keep * before + admit * candidate);
      const auto g_cell = math.get(row.g_cell + i) + g * show * (1 - squashed * squashed);
      math.put(at(row.g_sums, 0), g_cell * candidate * admit * (1 - admit));
      math.put(at(row.g_sums, 1), g_cell * before * keep * (1 - keep));
      math.put(at(row.g_sums, 2), g_cell * admit * (1 - candidate * candidate));
      math.put(at(row.g_sums, 3), g * squashed * show * (1 - show));
      math.put(row.g_cell + i, g_cell * keep);
    } else if constexpr (Kind == Cell::gru) {
      const auto fed = [=](int gate) { return math.get(at(row.fed, gate)); };
      const auto reset = math.sigmoid(fed(0) + sum(0)), update = math.sigmoid(fed(1) + sum(1));
      const auto memory = sum(2), candidate = math.tanh(fed(2) + reset * memory);
      const auto g_candidate = g * (1 - update) * (1 - candidate * candidate);
      const auto g_reset = g_candidate * memory * reset * (1 - reset);
      const auto g_update = g * (math.get(row.before + i) - candidate) * update * (1 - update);
      math.put(at(row.g_sums, 0), g_reset), math.put(at(row.g_fed, 0), g_reset);
      math.put(at(row.g_sums, 1), g_update), math.put(at(row.g_fed, 1), g_update);
      math.put(at(row.g_sums, 2), g_candidate * reset);
      math.put(at(row.g_fed, 2), g_candidate);
      direct = g * update;
    } else if constexpr (Kind == Cell::rnn_tanh) {
      const auto out = math.tanh(sum(0));
      math.put(row.g_sums + i, g * (1 - out * out));
    } else {
      math.put(row.g_sums + i, sum(0) > 0 ? g : direct);
    }
    math.put(row.g_state + i, direct);
  });
}

template <class T>
struct CellLoops {
  void (*advance)(const CellRow<T>&);
  void (*retreat)(const CellGradientRow<T>&);
};

struct RecurrentLoops {
  CellLoops<float> cells[4];  // in the order of `Cell`
};

MXGLUON_PER_ISA(RecurrentLoops, recurrent_loops)

}  // namespace mxgluon::cpu
