// The gates of a recurrent cell in one pass, with vectors along the units.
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

template <bool IsLstm>
[[gnu::flatten]] void advance(const CellRow<float>& row) {
  advance_row<IsLstm>(row, [units = row.units](auto body) {
    int64_t i = 0;
    for (; i + kLanes <= units; i += kLanes) body(i, Vectors<true>{kLanes});
    if (i < units) body(i, Vectors<false>{units - i});
  });
}

}  // namespace

extern constinit const RecurrentLoops recurrent_loops = {advance<true>, advance<false>};

}  // namespace mxgluon::cpu::MXGLUON_ISA
