// The loops of `cpu/layers/local_response.h`.
#include "cpu/layers/local_response.h"

#include "cpu/simd/elementary.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

Vec scale_at(const ResponseTile& tile, int64_t i) {
  Vec squares{};
  for (int64_t offset = -tile.reach; offset <= tile.reach; ++offset) {
    const Vec x = load(tile.x + i + offset * tile.step);
    squares += x * x;
  }
  return tile.knorm + squares * tile.factor;
}

Vec inverse_power(Vec scale, float beta) {
  if (beta != 0.75f) return exp(log(scale) * -beta);
  const Vec root = sqrt(scale);
  return 1 / (root * sqrt(root));
}

void forward(const ResponseTile tile) {
  for (int64_t i = 0; i < tile.count; i += kLanes)
    store(tile.result + i, load(tile.x + i) * inverse_power(scale_at(tile, i), tile.beta));
}

void backward(const ResponseTile tile) {
  for (int64_t i = 0; i < tile.count; i += kLanes) {
    const Vec scale = scale_at(tile, i), direct = load(tile.result + i) * inverse_power(scale, tile.beta);
    store(tile.result + i, direct);
    store(tile.ratios + i, direct * load(tile.x + i) / scale);
  }
  store(tile.ratios + tile.count, Vec{});
  for (int64_t i = 0; i < tile.count; i += kLanes) {
    Vec ratios{};
    for (int64_t offset = -tile.reach; offset <= tile.reach; ++offset)
      ratios += load(tile.ratios + i + offset * tile.step);
    store(tile.result + i, load(tile.result + i) - 2 * tile.factor * tile.beta * load(tile.x + i) * ratios);
  }
}

}  // namespace

constinit const ResponseLoops response_loops = {forward, backward};

}  // namespace mxgluon::cpu::MXGLUON_ISA
