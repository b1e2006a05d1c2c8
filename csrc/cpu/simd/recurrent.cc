// The gates of a recurrent cell and their gradients, with vectors along the units.
#include "cpu/layers/recurrent_loops.h"
#include "cpu/simd/vector.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

template <bool Whole>
struct Vectors {
  int64_t count;

  Vec get(const float* from) const { return Whole ? load(from) : load_first(from, count); }
  void put(float* to, Vec x) const { Whole ? store(to, x) : store_first(to, x, count); }
  // A gate has no use for values below e^-80, which cost the general function half its time.
  static Vec sigmoid(Vec x) {
    const Vec opening =
        1.0f / (2.0f + detail::bounded_expm1(at_most(at_least(-x, splat(-80.0f)), splat(80.0f))));
    return x < -80.0f ? Vec{} : opening;
  }
  static Vec tanh(Vec x) { return MXGLUON_ISA::tanh(x); }
};

auto along(int64_t units) {
  return [units](auto body) {
    int64_t i = 0;
    for (; i + kLanes <= units; i += kLanes) body(i, Vectors<true>{kLanes});
    if (i < units) body(i, Vectors<false>{units - i});
  };
}

template <Cell Kind>
[[gnu::flatten]] void advance(const CellRow<float>& row) {
  advance_row<Kind>(row, along(row.units));
}

template <Cell Kind>
[[gnu::flatten]] void retreat(const CellGradientRow<float>& row) {
  retreat_row<Kind>(row, along(row.units));
}

template <Cell Kind>
constexpr CellLoops<float> kLoops = {advance<Kind>, retreat<Kind>};

}  // namespace

extern constinit const RecurrentLoops recurrent_loops = {
    {kLoops<Cell::lstm>, kLoops<Cell::gru>, kLoops<Cell::rnn_tanh>, kLoops<Cell::rnn_relu>}};

}  // namespace mxgluon::cpu::MXGLUON_ISA
