// Depthwise convolution on channels-last data. A block of sums, four pixels by two vectors of channels, stays
// in registers across the taps, so that each vector of weights is loaded once for four pixels. Narrow groups
// take one vector by up to twelve pixels, since spreading an input over the lanes costs more than a load.
#include "cpu/simd/activation.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

// Reads and writes a whole vector of channels, or with `IsPart` only the first `count`.
template <bool IsPart>
struct Channels {
  int64_t count = kLanes;

  Vec get(const float* from) const { return IsPart ? load_first(from, count) : load(from); }
  Vec get_or(const float* from, int64_t at, float absent) const {
    return from ? get(from + at) : splat(absent);
  }
  void put(float* to, Vec x) const { IsPart ? store_first(to, x, count) : store(to, x); }
};

// A `Stride` of zero stands for any window. Otherwise a row has three adjacent taps, and neighbouring pixels
// share the inputs that they load.
template <int Stride, int Pixels, int Vectors, bool IsPart = false>
[[gnu::always_inline]] inline void convolve_block(const DepthwiseRun& run, int64_t first, int64_t channel) {
  const Channels<IsPart> lanes{run.channels - channel};
  const auto& [shift, scale, bias] = run.channelwise;
  const auto each = [](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int i = 0; i < Pixels * Vectors; ++i) body(i / Vectors, i % Vectors);
  };
  const auto& [deep, high, wide] = run.axes;
  Vec sums[Pixels][Vectors];
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) {
    const Vec start = lanes.get_or(shift, channel + v * kLanes, 0);
#pragma GCC unroll 8
    for (int pixel = 0; pixel < Pixels; ++pixel) sums[pixel][v] = start;
  }
  for (int64_t d = 0; d < (Stride ? 1 : deep.taps); ++d) {
    for (int64_t h = 0; h < high.taps; ++h) {
      const float* input =
          run.input + first * run.input_step + d * deep.input_stride + h * high.input_stride + channel;
      const float* weights = run.weights + d * deep.weight_stride + h * high.weight_stride + channel;
      if constexpr (Stride == 0) {
        for (int64_t w = 0; w < wide.taps; ++w, input += wide.input_stride, weights += wide.weight_stride) {
          each([&](int pixel, int v) {
            sums[pixel][v] +=
                lanes.get(input + pixel * run.input_step + v * kLanes) * lanes.get(weights + v * kLanes);
          });
        }
      } else {
        constexpr int kLast = (Pixels - 1) * Stride + 2;
        const int64_t step = run.channels;
        Vec taps[3][Vectors];
#pragma GCC unroll 6
        for (int i = 0; i < 3 * Vectors; ++i)
          taps[i / Vectors][i % Vectors] = lanes.get(weights + i / Vectors * step + i % Vectors * kLanes);
#pragma GCC unroll 17
        for (int column = 0; column <= kLast; ++column, input += step) {
          if (column == 0 && first == 0 && run.overhangs_left) continue;
          if (column == kLast && first + Pixels == run.pixels && run.overhangs_right) continue;
          each([&](int pixel, int v) {
            const int tap = column - pixel * Stride;
            if (tap >= 0 && tap < 3) sums[pixel][v] += lanes.get(input + v * kLanes) * taps[tap][v];
          });
        }
      }
    }
  }
  const auto offset = [at = first * run.output_step + channel, step = run.output_step](int pixel, int v) {
    return at + pixel * step + v * kLanes;
  };
  if (scale || bias) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const int64_t at = channel + v * kLanes;
      const Vec factor = lanes.get_or(scale, at, 1), term = lanes.get_or(bias, at, 0);
#pragma GCC unroll 8
      for (int pixel = 0; pixel < Pixels; ++pixel) sums[pixel][v] = sums[pixel][v] * factor + term;
    }
  }
  if (run.addend) each([&](int pixel, int v) { sums[pixel][v] += lanes.get(run.addend + offset(pixel, v)); });
  if (is_clamp(run.activation)) each([&](int pixel, int v) { sums[pixel][v] = relu(sums[pixel][v]); });
  if (has_ceiling(run.activation))
    each([&](int pixel, int v) { sums[pixel][v] = at_most(sums[pixel][v], splat(kCeiling)); });
  each([&, out = run.out](int pixel, int v) { lanes.put(out + offset(pixel, v), sums[pixel][v]); });
}

template <int Stride, int Pixels, int Vectors>
[[gnu::always_inline]] inline void convolve_channels(const DepthwiseRun& run, int64_t first) {
  int64_t channel = 0;
  for (; channel + Vectors * kLanes <= run.channels; channel += Vectors * kLanes) {
    convolve_block<Stride, Pixels, Vectors>(run, first, channel);
  }
  for (; channel + kLanes <= run.channels; channel += kLanes)
    convolve_block<Stride, Pixels, 1>(run, first, channel);
  if (channel < run.channels) convolve_block<Stride, Pixels, 1, true>(run, first, channel);
}

void activate_smoothly(const DepthwiseRun& run) {
  for (int64_t pixel = 0; is_smooth(run.activation) && pixel < run.pixels; ++pixel) {
    activate(run.out + pixel * run.output_step, run.channels, run.activation);
  }
}

template <int Stride>
void convolve(const DepthwiseRun& given) {
  // A copy, since a store could otherwise change it as far as the compiler knows.
  const DepthwiseRun run = given;
  int64_t pixel = 0;
  // One vector of channels needs more pixels to keep as many sums in flight.
  for (; run.channels <= kLanes && pixel + 8 <= run.pixels; pixel += 8)
    convolve_block<Stride, 8, 1, true>(run, pixel, 0);
  for (; pixel + 4 <= run.pixels; pixel += 4) convolve_channels<Stride, 4, 2>(run, pixel);
  if (run.pixels - pixel == 3) convolve_channels<Stride, 3, 2>(run, pixel);
  if (run.pixels - pixel == 2) convolve_channels<Stride, 2, 2>(run, pixel);
  if (run.pixels - pixel == 1) convolve_channels<Stride, 1, Stride ? 2 : 4>(run, pixel);
  activate_smoothly(given);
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

inline VecInt sources_of(const Bundle& bundle) {
  VecInt sources;
  memcpy(&sources, bundle.sources, sizeof sources);
  return sources;
}

// One member of the group at a time is spread over its group's lanes. With a `Stride` it serves three pixels.
template <bool IsSeveral, int Stride, int Pixels = kMostGroupPixels>
void convolve_members(const DepthwiseRun& run, const Bundle& bundle, int64_t first, int64_t count) {
  if constexpr (Pixels > 1) {
    if (count < Pixels) return convolve_members<IsSeveral, Stride, Pixels - 1>(run, bundle, first, count);
  }
  constexpr int kLast = (Pixels - 1) * Stride + 2;
  const auto each = [](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 12
    for (int pixel = 0; pixel < Pixels; ++pixel) body(pixel);
  };
  const DepthwiseRun::Axis deep = run.axes[0], high = run.axes[1], wide = run.axes[2];
  const bool skips_left = first == 0 && run.overhangs_left;
  const bool skips_right = first + Pixels == run.pixels && run.overhangs_right;
  const Channels<true> filters{bundle.filters};
  const int64_t members = bundle.members;
  Vec sums[Pixels];
  each([&, shift = filters.get_or(run.channelwise.shift, 0, 0)](int pixel) { sums[pixel] = shift; });
  for (int64_t d = 0; d < deep.taps; ++d) {
    for (int64_t h = 0; h < high.taps; ++h) {
      VecInt lanes = sources_of(bundle);
      const auto spread = [&](const float* at) { return IsSeveral ? permuted(load(at), lanes) : splat(*at); };
      for (int64_t member = 0; member < members; ++member, lanes += 1) {
        const float* input = run.input + first * run.input_step + d * deep.input_stride +
                             h * high.input_stride + (IsSeveral ? 0 : member);
        const float* weights =
            run.weights + d * deep.weight_stride + h * high.weight_stride + member * kLanes;
        if constexpr (Stride == 0) {
          for (int64_t w = 0; w < wide.taps; ++w, input += wide.input_stride, weights += wide.weight_stride)
            each([&](int pixel) { sums[pixel] += spread(input + pixel * run.input_step) * load(weights); });
        } else {
          const Vec taps[3] = {load(weights), load(weights + wide.weight_stride),
                               load(weights + 2 * wide.weight_stride)};
#pragma GCC unroll 25
          for (int column = 0; column <= kLast; ++column, input += wide.input_stride) {
            // The compiler would otherwise keep an address for each column, on the stack.
            asm("" : "+r"(input));
            if ((column == 0 && skips_left) || (column == kLast && skips_right)) continue;
            const Vec x = spread(input);
            each([&](int pixel) {
              const int tap = column - pixel * Stride;
              if (tap >= 0 && tap < 3) sums[pixel] += x * taps[tap];
            });
          }
        }
      }
    }
  }
  const Vec scale = filters.get_or(run.channelwise.scale, 0, 1),
            bias = filters.get_or(run.channelwise.bias, 0, 0);
  const auto finish = [&](auto lanes) __attribute__((always_inline)) {
    each([&](int pixel) {
      const int64_t at = (first + pixel) * run.output_step;
      const Vec sum = sums[pixel] * scale + bias;
      lanes.put(run.out + at, clamp(run.addend ? sum + lanes.get(run.addend + at) : sum, run.activation));
    });
  };
  bundle.filters < kLanes ? finish(filters) : finish(Channels<false>{});
}

void convolve_bundle(const DepthwiseRun& run, const Bundle& bundle, bool threes) {
  const bool skips = run.input_step != run.axes[2].input_stride;
  const auto block = !bundle.has_several_groups
                         ? (skips ? convolve_members<false, 2> : convolve_members<false, 1>)
                     : !threes ? convolve_members<true, 0>
                     : skips   ? convolve_members<true, 2>
                               : convolve_members<true, 1>;
  // Evenly, because a block of few pixels waits on the latency of its sums.
  for (int64_t left = (run.pixels + kMostGroupPixels - 1) / kMostGroupPixels, first = 0; left > 0; --left) {
    const int64_t count = (run.pixels - first) / left;
    block(run, bundle, first, count);
    first += count;
  }
  activate_smoothly(run);
}

template <int Members = kLanes / 2>
void add_tap_gradient(const TapRun& run, const Bundle* bundles, int64_t count, float* sums) {
  if constexpr (Members > 1) {
    if (bundles->members < Members) return add_tap_gradient<Members - 1>(run, bundles, count, sums);
  }
  const auto each = [](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int member = 0; member < Members; ++member) body(member);
  };
  for (const Bundle* bundle = bundles; bundle < bundles + count; ++bundle, sums += Members * kLanes) {
    const VecInt sources = sources_of(*bundle);
    const float *input = run.input + bundle->first_input, *gradient = run.gradient + bundle->first_filter;
    Vec totals[Members] = {};
    for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
      const Vec x = load(input + pixel * run.input_step);
      const Vec dy = load_first(gradient + pixel * run.gradient_step, bundle->filters);
      each([&](int member) { totals[member] += permuted(x, sources + member) * dy; });
    }
    each([&](int member) { store(sums + member * kLanes, load(sums + member * kLanes) + totals[member]); });
  }
}

}  // namespace

extern constinit const DepthwiseLoops depthwise_loops = {convolve<0>, convolve_threes, convolve_bundle,
                                                         add_tap_gradient<>};

}  // namespace mxgluon::cpu::MXGLUON_ISA
