// A first layer's convolution. It has few filters, so a tile is tall: up to fourteen pixels of a row by two
// vectors. For each tap the pixels' inputs are adjacent, so one address serves them all.
#include "cpu/convolution/direct_loops.h"
#include "cpu/simd/results.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

template <class Number>
void gather(const void* data, int64_t stride, int64_t count, float* to) {
  const Number* const from = static_cast<const Number*>(data);
  int64_t i = 0;
  if (stride == 1) {
    for (; i + kLanes <= count; i += kLanes) store(to + i, load_as(from + i));
  } else if (stride == 2 && count >= kLanes) {
    // The second load starts one early, so that it ends at the last number that is wanted.
    const auto evens = [&]<int... I>(int64_t at, std::integer_sequence<int, I...>) {
      const Vec low = load_as(from + 2 * at), high = load_as(from + 2 * at + kLanes - 1);
      store(to + at, __builtin_shufflevector(low, high, (2 * I + (2 * I >= kLanes))...));
    };
    for (; i < count; i += kLanes)
      evens(i < count - kLanes ? i : count - kLanes, std::make_integer_sequence<int, kLanes>{});
  }
  for (; i < count; ++i) {
    const Number x = from[i * stride];
    if constexpr (std::is_same_v<Number, uint16_t>) {
      write(to + i, uint32_t{x} << 16);
    } else {
      to[i] = x;
    }
  }
}

void round_to_bfloat16(float* data, int64_t count) {
  const auto round_some = [=](int64_t first, int64_t lanes) __attribute__((always_inline)) {
    uint16_t narrow[kLanes];
    store_as(narrow, load_as(data + first, lanes));
    store_as(data + first, load_as(narrow), lanes);
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) round_some(i, kLanes);
  if (i < count) round_some(i, count - i);
}

template <class Number, int Pixels, int Vectors, bool IsPart>
[[gnu::noinline]] void convolve_tiles(const StemRows& stem, const Results& results, int64_t row,
                                      int64_t filter, int64_t first, int64_t end) {
  const int64_t filters = stem.filters;
  for (; first < end; first += Pixels) {
    Sums<Number, Pixels, Vectors, IsPart> sums{filter, filters % kLanes};
    sums.start(results);
    const float *const input = stem.input + row * stem.input_row_stride + first,
                       *weights = stem.weights + filter * stem.taps;
    for (const int64_t *tap = stem.tap_offsets, *const end = tap + stem.taps; tap < end;
         ++tap, weights += Vectors * kLanes) {
      const float* from = input + *tap;
      asm("" : "+r"(from));
      sums.each([&](Vec& sum, int pixel, int v)
                    __attribute__((always_inline)) { sum += from[pixel] * load(weights + v * kLanes); });
    }
    const int64_t at = stem.output_offset + (row * stem.pixels + first) * filters;
    sums.finish(results, [=](int pixel) { return at + pixel * filters; });
  }
}

template <class Number, int Vectors, bool IsPart>
void convolve_row(const StemRows& stem, const Results& results, int64_t row, int64_t filter) {
  constexpr int kTall = kVectorRegisters == 32 ? 14 : 12 / Vectors;
  const int64_t width = stem.pixels, tall = width / kTall * kTall;
  const int64_t whole = tall + (width - tall) / kStemPixels * kStemPixels;
  convolve_tiles<Number, kTall, Vectors, IsPart>(stem, results, row, filter, 0, tall);
  constexpr auto short_tiles = convolve_tiles<Number, kStemPixels, Vectors, IsPart>;
  if (tall < whole) short_tiles(stem, results, row, filter, tall, whole);
  // The last moves back, and computes some pixels again.
  if (whole < width) short_tiles(stem, results, row, filter, width - kStemPixels, width);
}

template <class Number>
void convolve(const StemRows& stem, const Results& results) {
  for (int64_t row = 0; row < stem.rows; ++row) {
    for (int64_t filter = 0; filter < stem.filters; filter += 2 * kLanes) {
      const int64_t rest = stem.filters - filter;
      const auto loop = rest >= 2 * kLanes ? convolve_row<Number, 2, false>
                        : rest > kLanes    ? convolve_row<Number, 2, true>
                        : rest == kLanes   ? convolve_row<Number, 1, false>
                                           : convolve_row<Number, 1, true>;
      loop(stem, results, row, filter);
    }
  }
}

}  // namespace

extern constinit const StemLoops stem_loops = {
    {gather<float>, gather<uint16_t>}, round_to_bfloat16, {convolve<float>, convolve<uint16_t>}};

}  // namespace mxgluon::cpu::MXGLUON_ISA
