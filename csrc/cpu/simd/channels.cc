// Moves channels within pixels. A vector of the result is a blend of a few permuted loads, and each of those
// permutations serves several pixels while it is in a register.
#include "cpu/layers/channel_loops.h"
#include "cpu/simd/permute.h"
#include "cpu/simd/results.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

template <int Pixels>
void pick_block(const PickedPixels& picked, int64_t first) {
  const int64_t channels = picked.channels;
  for (const PickedVector* vector = picked.vectors; vector < picked.end_vector; ++vector) {
    Vec results[Pixels] = {};
    for (int64_t i = vector->first_move; i < vector->end_move; ++i) {
      const ChannelMove& move = picked.moves[i];
      const VecInt lanes = read<VecInt>(move.lanes);
      const float* const from =
          static_cast<const float*>(picked.sources[move.source]) + first * move.pixel_stride + move.first;
      const auto blend = [&](int64_t count) __attribute__((always_inline)) {
        unrolled<Pixels>([&](int pixel) __attribute__((always_inline)) {
          results[pixel] =
              lanes < 0 ? results[pixel]
                        : permuted(load_as(from + pixel * move.pixel_stride, count), lanes & (kLanes - 1));
        });
      };
      move.count == kLanes ? blend(kLanes) : blend(move.count);
    }
    float* const out = picked.out + first * channels + vector->first;
    const auto put = [&](int64_t count) __attribute__((always_inline)) {
      unrolled<Pixels>([&](int pixel) __attribute__((always_inline)) {
        store_as(out + pixel * channels, results[pixel], count);
      });
    };
    vector->count == kLanes ? put(kLanes) : put(vector->count);
  }
}

void pick(const PickedPixels& picked) {
  constexpr int kPixels = 7;
  int64_t pixel = picked.first;
  for (; pixel + kPixels <= picked.end; pixel += kPixels) pick_block<kPixels>(picked, pixel);
  for (; pixel < picked.end; ++pixel) pick_block<1>(picked, pixel);
}

void spread(const float* x, const float* addend, int64_t pixels, int64_t channels, float* out,
            int64_t stride) {
  for (int64_t at = 0; at < pixels * stride; at += stride, x += channels) {
    const auto move = [&](int64_t c, int64_t count) __attribute__((always_inline)) {
      const Vec y = load_as(x + c, count);
      store_as(out + at + c, addend ? y + load_as(addend + at + c, count) : y, count);
    };
    int64_t c = 0;
    for (; c + kLanes <= channels; c += kLanes) move(c, kLanes);
    if (c < channels) move(c, channels - c);
  }
}

}  // namespace

extern constinit const ChannelLoops channel_loops = {pick, spread};

}  // namespace mxgluon::cpu::MXGLUON_ISA
