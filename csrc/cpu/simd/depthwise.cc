// Depthwise convolution with any window, on channels-last data. A block of sums, four pixels by two vectors
// of channels, stays in registers across the taps, so that each vector of weights is loaded once for four
// pixels. Narrow groups take one vector by up to twelve pixels, since spreading an input over the lanes costs
// more than a load. The usual depthwise windows have a faster loop, in depthwise_bands.cc.
#include "cpu/convolution/direct_loops.h"
#include "cpu/simd/permute.h"
#include "cpu/simd/results.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

// Reads and writes a whole vector of channels, or with `IsPart` only the first `count`.
template <bool IsPart>
struct Channels {
  int64_t count = kLanes;

  Vec get(const float* from) const { return IsPart ? load_first(from, count) : load(from); }
  Vec get_or(const float* from, float absent) const { return from ? get(from) : splat(absent); }
  void put(float* to, Vec x) const { IsPart ? store_first(to, x, count) : store(to, x); }
};

template <class Number, int Pixels, int Vectors, bool IsPart = false>
[[gnu::always_inline]] inline void convolve_block(const DepthwiseRun& run, const Results& results,
                                                  int64_t first, int64_t channel) {
  const auto& [deep, high, wide] = run.axes;
  Sums<Number, Pixels, Vectors, IsPart> sums{channel, run.channels - channel};
  sums.start(results);
  for (int64_t d = 0; d < deep.taps; ++d) {
    for (int64_t h = 0; h < high.taps; ++h) {
      const Number* input = static_cast<const Number*>(run.input) + first * run.input_step +
                            d * deep.input_stride + h * high.input_stride + channel;
      const float* weights = run.weights + d * deep.weight_stride + h * high.weight_stride + channel;
      for (int64_t w = 0; w < wide.taps; ++w, input += wide.input_stride, weights += wide.weight_stride) {
        sums.each([&](Vec& sum, int pixel, int v) __attribute__((always_inline)) {
          sum += load_as(input + pixel * run.input_step + v * kLanes, sums.lanes(v)) *
                 load_as(weights + v * kLanes, sums.lanes(v));
        });
      }
    }
  }
  sums.finish(results, [&](int pixel) { return run.output_offset + (first + pixel) * run.output_step; });
}

template <class Number, int Pixels, int Vectors>
[[gnu::always_inline]] inline void convolve_channels(const DepthwiseRun& run, const Results& results,
                                                     int64_t first) {
  int64_t channel = 0;
  for (; channel + Vectors * kLanes <= run.channels; channel += Vectors * kLanes)
    convolve_block<Number, Pixels, Vectors>(run, results, first, channel);
  for (; channel + kLanes <= run.channels; channel += kLanes)
    convolve_block<Number, Pixels, 1>(run, results, first, channel);
  if (channel < run.channels) convolve_block<Number, Pixels, 1, true>(run, results, first, channel);
}

template <class Number>
void convolve(const DepthwiseRun& given, const Results& given_results) {
  // Copies, since a store could otherwise change them as far as the compiler knows.
  const DepthwiseRun run = given;
  const Results results = given_results;
  int64_t pixel = 0;
  // One vector of channels needs more pixels to keep as many sums in flight.
  for (; run.channels < kLanes && pixel + 8 <= run.pixels; pixel += 8)
    convolve_block<Number, 8, 1, true>(run, results, pixel, 0);
  for (; pixel + 4 <= run.pixels; pixel += 4) convolve_channels<Number, 4, 2>(run, results, pixel);
  if constexpr (kIsFloat<Number>) {
    if (run.pixels - pixel == 3) return convolve_channels<Number, 3, 2>(run, results, pixel);
  }
  for (; pixel < run.pixels; ++pixel) convolve_channels<Number, 1, 4>(run, results, pixel);
}

constexpr int kMostGroupPixels = 12;

inline VecInt sources_of(const Bundle& bundle) {
  VecInt sources;
  memcpy(&sources, bundle.sources, sizeof sources);
  return sources;
}

// One member of the group at a time is spread over its group's lanes. With a `Stride` it serves three pixels.
template <bool IsSeveral, int Stride, int Pixels = kMostGroupPixels>
void convolve_members(const DepthwiseRun& run, const Results& results, const Bundle& bundle, int64_t first,
                      int64_t count) {
  if constexpr (Pixels > 1) {
    if (count < Pixels)
      return convolve_members<IsSeveral, Stride, Pixels - 1>(run, results, bundle, first, count);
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
  each([&, shift = filters.get_or(results.channelwise.shift, 0)](int pixel) { sums[pixel] = shift; });
  for (int64_t d = 0; d < deep.taps; ++d) {
    for (int64_t h = 0; h < high.taps; ++h) {
      VecInt lanes = sources_of(bundle);
      const auto spread = [&](const float* at) { return IsSeveral ? permuted(load(at), lanes) : splat(*at); };
      for (int64_t member = 0; member < members; ++member, lanes += 1) {
        const float* input = static_cast<const float*>(run.input) + first * run.input_step +
                             d * deep.input_stride + h * high.input_stride + (IsSeveral ? 0 : member);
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
  const Vec scale = filters.get_or(results.channelwise.scale, 1),
            bias = filters.get_or(results.channelwise.bias, 0);
  float* const out = static_cast<float*>(results.out);
  const float* const addend = static_cast<const float*>(results.addend);
  const auto finish = [&](auto lanes) __attribute__((always_inline)) {
    each([&](int pixel) {
      const int64_t at = run.output_offset + (first + pixel) * run.output_step;
      const Vec sum = sums[pixel] * scale + bias;
      lanes.put(out + at, clamp(addend ? sum + lanes.get(addend + at) : sum, results.activation));
    });
  };
  bundle.filters < kLanes ? finish(filters) : finish(Channels<false>{});
}

void convolve_bundle(const DepthwiseRun& run, const Results& results, const Bundle& bundle, bool threes) {
  const bool skips = run.input_step != run.axes[2].input_stride;
  const auto block = !bundle.has_several_groups
                         ? (skips ? convolve_members<false, 2> : convolve_members<false, 1>)
                     : !threes ? convolve_members<true, 0>
                     : skips   ? convolve_members<true, 2>
                               : convolve_members<true, 1>;
  // Evenly, because a block of few pixels waits on the latency of its sums.
  for (int64_t left = (run.pixels + kMostGroupPixels - 1) / kMostGroupPixels, first = 0; left > 0; --left) {
    const int64_t count = (run.pixels - first) / left;
    block(run, results, bundle, first, count);
    first += count;
  }
  for (int64_t pixel = 0; is_smooth(results.activation) && pixel < run.pixels; ++pixel) {
    activate(static_cast<float*>(results.out) + run.output_offset + pixel * run.output_step, run.channels,
             results.activation);
  }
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

extern constinit const DepthwiseLoops depthwise_loops = {
    {convolve<float>, convolve<uint16_t>, convolve<uint8_t>}, convolve_bundle, add_tap_gradient<>};

}  // namespace mxgluon::cpu::MXGLUON_ISA
