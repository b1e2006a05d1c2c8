// Depthwise convolution on channels-last data. A block of sums, four pixels by two vectors of channels, stays
// in registers across the taps, so that each vector of weights is loaded once for four pixels. Narrow groups
// take one vector by up to twelve pixels, since spreading an input over the lanes costs more than a load.
#include "cpu/simd/activation.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

// A `Stride` of zero stands for any window. Otherwise a row has three adjacent taps, and neighbouring pixels
// share the inputs that they load.
template <int Stride, int Pixels, int Vectors>
[[gnu::always_inline]] inline void convolve_block(const DepthwiseRun& run, int64_t first, int64_t channel) {
  const auto each = [](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int i = 0; i < Pixels * Vectors; ++i) body(i / Vectors, i % Vectors);
  };
  const auto& [deep, high, wide] = run.axes;
  Vec sums[Pixels][Vectors];
  each([&](int pixel, int v) { sums[pixel][v] = run.bias ? load(run.bias + channel + v * kLanes) : Vec{}; });
  for (int64_t d = 0; d < (Stride ? 1 : deep.taps); ++d) {
    for (int64_t h = 0; h < high.taps; ++h) {
      const float* input =
          run.input + first * run.input_step + d * deep.input_stride + h * high.input_stride + channel;
      const float* weights = run.weights + d * deep.weight_stride + h * high.weight_stride + channel;
      if constexpr (Stride == 0) {
        for (int64_t w = 0; w < wide.taps; ++w, input += wide.input_stride, weights += wide.weight_stride) {
          each([&](int pixel, int v) {
            sums[pixel][v] += load(input + pixel * run.input_step + v * kLanes) * load(weights + v * kLanes);
          });
        }
      } else {
        constexpr int kLast = (Pixels - 1) * Stride + 2;
        const int64_t step = run.channels;
        Vec taps[3][Vectors];
#pragma GCC unroll 6
        for (int i = 0; i < 3 * Vectors; ++i)
          taps[i / Vectors][i % Vectors] = load(weights + i / Vectors * step + i % Vectors * kLanes);
#pragma GCC unroll 9
        for (int column = 0; column <= kLast; ++column, input += step) {
          if (column == 0 && first == 0 && run.overhangs_left) continue;
          if (column == kLast && first + Pixels == run.pixels && run.overhangs_right) continue;
          each([&](int pixel, int v) {
            const int tap = column - pixel * Stride;
            if (tap >= 0 && tap < 3) sums[pixel][v] += load(input + v * kLanes) * taps[tap][v];
          });
        }
      }
    }
  }
  const auto offset = [at = first * run.output_step + channel, step = run.output_step](int pixel, int v) {
    return at + pixel * step + v * kLanes;
  };
  if (run.addend) each([&](int pixel, int v) { sums[pixel][v] += load(run.addend + offset(pixel, v)); });
  if (run.activation == Activation::relu)
    each([&](int pixel, int v) { sums[pixel][v] = clamp(sums[pixel][v], Activation::relu); });
  if (run.activation == Activation::relu6)
    each([&](int pixel, int v) { sums[pixel][v] = clamp(sums[pixel][v], Activation::relu6); });
  each([&, out = run.out](int pixel, int v) { store(out + offset(pixel, v), sums[pixel][v]); });
}

// By value, since a store could otherwise change it as far as the compiler knows.
template <int Stride, int Pixels, int Vectors>
void convolve_channels(const DepthwiseRun run, int64_t first) {
  int64_t channel = 0;
  for (; channel + Vectors * kLanes <= run.channels; channel += Vectors * kLanes) {
    convolve_block<Stride, Pixels, Vectors>(run, first, channel);
  }
  for (; channel < run.channels; channel += kLanes) convolve_block<Stride, Pixels, 1>(run, first, channel);
}

void activate_smoothly(const DepthwiseRun& run) {
  for (int64_t pixel = 0; is_smooth(run.activation) && pixel < run.pixels; ++pixel) {
    activate(run.out + pixel * run.output_step, run.channels, run.activation);
  }
}

template <int Stride>
void convolve(const DepthwiseRun& run) {
  int64_t pixel = 0;
  for (; pixel + 4 <= run.pixels; pixel += 4) convolve_channels<Stride, 4, 2>(run, pixel);
  if (run.pixels - pixel == 3) convolve_channels<Stride, 3, 2>(run, pixel);
  if (run.pixels - pixel == 2) convolve_channels<Stride, 2, 2>(run, pixel);
  if (run.pixels - pixel == 1) convolve_channels<Stride, 1, Stride ? 2 : 4>(run, pixel);
  activate_smoothly(run);
}

void convolve_threes(const DepthwiseRun& run) {
  run.input_step == run.channels ? convolve<1>(run) : convolve<2>(run);
}

inline Vec permuted(Vec x, VecInt lanes) {
#if defined(__clang__)
  Vec result;
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = x[lanes[lane]];
  return result;
#else
  return __builtin_shuffle(x, lanes);
#endif
}

constexpr int kMostGroupPixels = 12;

// One member of the group at a time is spread over its group's lanes, and serves three pixels.
template <bool IsNarrow, int Stride, int Pixels = kMostGroupPixels>
void convolve_members(const DepthwiseRun& run, int64_t first, int64_t count) {
  if constexpr (Pixels > 1) {
    if (count < Pixels) return convolve_members<IsNarrow, Stride, Pixels - 1>(run, first, count);
  }
  constexpr int kLast = (Pixels - 1) * Stride + 2;
  const auto each = [](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 12
    for (int pixel = 0; pixel < Pixels; ++pixel) body(pixel);
  };
  const DepthwiseRun::Axis high = run.axes[1], wide = run.axes[2];
  const bool skips_left = first == 0 && run.overhangs_left;
  const bool skips_right = first + Pixels == run.pixels && run.overhangs_right;
  const auto members = static_cast<int32_t>(run.members);
  Vec sums[Pixels];
  each([&](int pixel) { sums[pixel] = run.bias ? load(run.bias) : Vec{}; });
  for (int64_t h = 0; h < high.taps; ++h) {
    VecInt lanes = lane_numbers() & -members;
    for (int32_t member = 0; member < members; ++member, lanes += 1) {
      const float* input =
          run.input + first * run.input_step + h * high.input_stride + (IsNarrow ? 0 : member);
      const float* weights = run.weights + h * high.weight_stride + member * kLanes;
      const Vec taps[3] = {load(weights), load(weights + wide.weight_stride),
                           load(weights + 2 * wide.weight_stride)};
#pragma GCC unroll 25
      for (int column = 0; column <= kLast; ++column, input += wide.input_stride) {
        // The compiler would otherwise keep an address for each column, on the stack.
        asm("" : "+r"(input));
        if ((column == 0 && skips_left) || (column == kLast && skips_right)) continue;
        const Vec x = IsNarrow ? permuted(load(input), lanes) : splat(*input);
        each([&](int pixel) {
          const int tap = column - pixel * Stride;
          if (tap >= 0 && tap < 3) sums[pixel] += x * taps[tap];
        });
      }
    }
  }
  each([&](int pixel) {
    const int64_t at = (first + pixel) * run.output_step;
    store(run.out + at,
          clamp(run.addend ? sums[pixel] + load(run.addend + at) : sums[pixel], run.activation));
  });
}

void convolve_group(const DepthwiseRun& run, bool is_narrow) {
  const bool skips = run.input_step != run.axes[2].input_stride;
  const auto block = is_narrow ? (skips ? convolve_members<true, 2> : convolve_members<true, 1>)
                               : (skips ? convolve_members<false, 2> : convolve_members<false, 1>);
  // Evenly, because a block of few pixels waits on the latency of its sums.
  for (int64_t left = (run.pixels + kMostGroupPixels - 1) / kMostGroupPixels, first = 0; left > 0; --left) {
    const int64_t count = (run.pixels - first) / left;
    block(run, first, count);
    first += count;
  }
  activate_smoothly(run);
}

}  // namespace

extern constinit const DepthwiseLoops depthwise_loops = {convolve<0>, convolve_threes, convolve_group};

}  // namespace mxgluon::cpu::MXGLUON_ISA
