// Depthwise convolution with a usual window, on channels-last data.
//
// A block is seven pixels of a row by one vector of channels, and its pixels share the inputs that they load.
// Blocks go down a few rows before they move on to the next channels. So an input comes from beyond the first
// cache only once, however wide a row is, and the weights of one vector stay there.
#include "cpu/convolution/direct_loops.h"
#include "cpu/simd/results.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

constexpr int kMostPixels = 7, kMostRows = 8;

// Where some blocks are, one below the other.
struct Stack {
  int64_t top, bottom, column, channel;
};

template <class Number, int Taps, int Stride, int Pixels, bool IsPart>
[[gnu::noinline]] void convolve_stack(const DepthwiseBand& band, const Results& results, const Stack& stack) {
  constexpr int kColumns = (Pixels - 1) * Stride + Taps;
  const DepthwiseBand::Axis &high = band.high, &wide = band.wide;
  const int64_t start = stack.column * Stride - wide.pad, step = wide.input_stride,
                output_step = wide.output_stride;
  // Of the columns that a block reads, those inside the input.
  const int64_t first = -start, end = wide.input - start;
  const Number* const corner = static_cast<const Number*>(band.input) + start * step + stack.channel;
  const float* const weights = band.weights + stack.channel * high.taps * Taps;
  const int64_t output = band.output_offset + stack.column * output_step;

  for (int64_t row = stack.top; row < stack.bottom; ++row) {
    Sums<Number, Pixels, 1, IsPart> sums{stack.channel, band.end_channel - stack.channel};
    sums.start(results);
    const int64_t top = row * high.stride - high.pad, above = top < 0 ? -top : 0;
    const Number* line = corner + (top + above) * high.input_stride;
    const float* of_line = weights + above * Taps * kLanes;
    for (int64_t left = (high.input - top < high.taps ? high.input - top : high.taps) - above; left > 0;
         --left) {
      Vec taps[Taps];
      unrolled<Taps>([&](int tap) { taps[tap] = load(of_line + tap * kLanes); });
      const Number* input = line;
      unrolled<kColumns>([&](int column) __attribute__((always_inline)) {
        const Number* const from = input;
        input += step;
        // The compiler would otherwise keep an address for each column, on the stack.
        asm("" : "+r"(input));
        if ((column < Taps / 2 && column < first) || (column >= kColumns - Taps / 2 && column >= end)) return;
        Vec x = load_as(from, sums.lanes(0));
#if defined(__SSE2__)
        asm("" : "+v"(x));  // Or it loads it again for each product.
#endif
        sums.each([&](Vec& sum, int pixel, int) __attribute__((always_inline)) {
          if (const int tap = column - pixel * Stride; tap >= 0 && tap < Taps) sum += x * taps[tap];
        });
      });
      line += high.input_stride, of_line += Taps * kLanes;
    }
    const int64_t at = output + row * high.output_stride;
    sums.finish(results, [=](int pixel) { return at + pixel * output_step; });
  }
}

template <class Number, int Taps, int Stride, int Pixels>
void convolve_columns(const DepthwiseBand& band, const Results& results, Stack& stack) {
  for (; stack.column + Pixels <= band.wide.end; stack.column += Pixels) {
    // Eight are two fours, where a seven would leave a slow single one.
    if (Pixels == kMostPixels && stack.column + 8 == band.wide.end) return;
    for (stack.channel = band.first_channel; stack.channel + kLanes <= band.end_channel;
         stack.channel += kLanes)
      convolve_stack<Number, Taps, Stride, Pixels, false>(band, results, stack);
    if (stack.channel < band.end_channel)
      convolve_stack<Number, Taps, Stride, Pixels, true>(band, results, stack);
  }
}

template <class Number, int Taps, int Stride>
void convolve_band(const DepthwiseBand& band, const Results& results) {
  for (int64_t top = band.high.first, left = pieces(band.high.end - top, kMostRows); left > 0; --left) {
    Stack stack = {top, top + (band.high.end - top) / left, band.wide.first, 0};
    convolve_columns<Number, Taps, Stride, kMostPixels>(band, results, stack);
    convolve_columns<Number, Taps, Stride, 4>(band, results, stack);
    convolve_columns<Number, Taps, Stride, 1>(band, results, stack);
    top = stack.bottom;
  }
}

template <class Number>
void convolve(const DepthwiseBand& band, const Results& results) {
  constexpr decltype(&convolve<Number>) kLoops[3][2] = {
      {convolve_band<Number, 3, 1>, convolve_band<Number, 3, 2>},
      {convolve_band<Number, 5, 1>, convolve_band<Number, 5, 2>},
      {convolve_band<Number, 7, 1>, convolve_band<Number, 7, 2>}};
  kLoops[band.wide.taps / 2 - 1][band.wide.stride - 1](band, results);
}

}  // namespace

extern constinit const BandLoops band_loops = {{convolve<float>, convolve<uint16_t>, convolve<uint8_t>}};

}  // namespace mxgluon::cpu::MXGLUON_ISA
