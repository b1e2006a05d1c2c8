// Depthwise convolution on channels-last data. A block of sums, four pixels by two vectors of channels, stays
// in registers across the taps, so that each vector of weights is loaded once for four pixels.
#include "cpu/simd/activation.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

template <int Pixels, int Vectors>
inline void convolve_block(const DepthwiseRun& run, int64_t first, int64_t channel) {
  const auto each = [](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int i = 0; i < Pixels * Vectors; ++i) body(i / Vectors, i % Vectors);
  };
  const auto& [deep, high, wide] = run.axes;
  Vec sums[Pixels][Vectors];
  each([&](int pixel, int v) { sums[pixel][v] = run.bias ? load(run.bias + channel + v * kLanes) : Vec{}; });
  for (int64_t d = 0; d < deep.taps; ++d) {
    for (int64_t h = 0; h < high.taps; ++h) {
      const float* input =
          run.input + first * run.input_step + d * deep.input_stride + h * high.input_stride + channel;
      const float* weights = run.weights + d * deep.weight_stride + h * high.weight_stride + channel;
      for (int64_t w = 0; w < wide.taps; ++w, input += wide.input_stride, weights += wide.weight_stride) {
        each([&](int pixel, int v) {
          sums[pixel][v] += load(input + pixel * run.input_step + v * kLanes) * load(weights + v * kLanes);
        });
      }
    }
  }
  const auto offset = [at = first * run.output_step + channel, step = run.output_step](int pixel, int v) {
    return at + pixel * step + v * kLanes;
  };
  if (run.addend) each([&](int pixel, int v) { sums[pixel][v] += load(run.addend + offset(pixel, v)); });
  each([&](int pixel, int v) { store(run.out + offset(pixel, v), clamp(sums[pixel][v], run.activation)); });
}

template <int Pixels, int Vectors>
inline void convolve_channels(const DepthwiseRun& run, int64_t first, int64_t channel = 0) {
  for (; channel + Vectors * kLanes <= run.channels; channel += Vectors * kLanes) {
    convolve_block<Pixels, Vectors>(run, first, channel);
  }
  if constexpr (Vectors > 1) convolve_channels<Pixels, 1>(run, first, channel);
}

void convolve(const DepthwiseRun& run) {
  int64_t pixel = 0;
  for (; pixel + 4 <= run.pixels; pixel += 4) convolve_channels<4, 2>(run, pixel);
  for (; pixel < run.pixels; ++pixel) convolve_channels<1, 4>(run, pixel);
  for (pixel = 0; is_smooth(run.activation) && pixel < run.pixels; ++pixel) {
    activate(run.out + pixel * run.output_step, run.channels, run.activation);
  }
}

}  // namespace

extern constinit const DepthwiseLoops depthwise_loops = {convolve};

}  // namespace mxgluon::cpu::MXGLUON_ISA
