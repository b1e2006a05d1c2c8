// 8-bit loops. A vector holds one 32-bit lane for each of `kLanes` consecutive channels.
#include "cpu/quantized/loops.h"
#include "cpu/simd/storage.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

using VecByte = uint8_t __attribute__((vector_size(4 * kLanes)));

// Calls `body(first, count)` for each vector of channels. Only for the last is `count` not a constant.
template <class Body>
[[gnu::always_inline]] inline void each_vector(int64_t channels, Body body) {
  int64_t first = 0;
  for (; first + kLanes <= channels; first += kLanes) body(first, std::integral_constant<int64_t, kLanes>{});
  if (first < channels) body(first, channels - first);
}

void pool(const Taps& given, bool largest, float factor, float offset, uint8_t* out) {
  const Taps taps = given;
  int64_t done = 0;
  // Where the grid stays the same, a code need not leave its byte.
  for (; largest && factor == 1 && offset == 0 && done + 4 * kLanes <= taps.channels; done += 4 * kLanes) {
    VecByte result = {};
    for (int64_t i = 0; i < taps.count; ++i) {
      const auto codes = read<VecByte>(taps.data + taps.offsets[i] + done);
      result = codes > result ? codes : result;
    }
    write(out + done, result);
  }
  each_vector(taps.channels - done, [=](int64_t first, auto count) {
    VecInt result = {};
    for (int64_t i = 0; i < taps.count; ++i) {
      const auto codes = VecInt(load_widened(taps.data + taps.offsets[i] + done + first, count));
      result = largest ? (codes > result ? codes : result) : result + codes;
    }
    store_as(out + done + first, to_float(result) * factor + offset, count);
  });
}

// A code in the low byte of each lane. The zero point is added after rounding, so that ties fall as defined.
[[gnu::always_inline]] inline VecBits encoded(Vec x, float scale, float zero) {
  const Vec steps = x / scale, lowest = splat(-zero);
  return bits_of(at_most(steps > lowest ? steps : lowest, lowest + 255.0f) + detail::kRounder) +
         static_cast<uint32_t>(zero);
}

void encode(const float* x, float scale, float zero, int64_t size, uint8_t* out) {
  each_vector(size, [=](int64_t first, auto count) {
    store_narrowed(out + first, encoded(load_as(x + first, count), scale, zero), count);
  });
}

void encode_planes(const float* x, int64_t planes, int64_t plane_stride, float scale, float zero,
                   int64_t size, uint8_t* out) {
  each_vector(size, [=](int64_t first, auto count) {
    VecBits words = {};
    for (int64_t plane = planes; plane-- > 0;)
      words = words << 8 | (encoded(load_as(x + plane * plane_stride + first, count), scale, zero) & 0xffu);
    std::memcpy(out + 4 * first, &words, 4 * count);
  });
}

// Comparing bits finds NaN too: as a signed number it is beyond infinity, or if negative, as an unsigned one.
Extremes extremes(const float* x, int64_t size) {
  VecInt above = {};
  VecBits below = VecBits{} + kSignBit;
  const auto take = [&](Vec numbers) {
    const VecBits bits = bits_of(numbers);
    above = VecInt(bits) > above ? VecInt(bits) : above, below = bits > below ? bits : below;
  };
  each_vector(size, [&](int64_t first, auto count) { take(load_as(x + first, count)); });
  const float high = max_lanes(from_bits(VecBits(above))), depth = max_lanes(-from_bits(below));
  return high != high || depth != depth ? Extremes{kNaN, kNaN} : Extremes{-depth, high};
}

void sum(const uint8_t* a, float a_factor, const uint8_t* b, float b_factor, float offset, int64_t size,
         uint8_t* out) {
  each_vector(size, [=](int64_t first, auto count) {
    const Vec partial = load_as(a + first, count) * a_factor + offset;
    store_as(out + first, load_as(b + first, count) * b_factor + partial, count);
  });
}

}  // namespace

constinit const QuantizedLoops quantized_loops = {pool, encode, encode_planes, extremes, sum};

}  // namespace mxgluon::cpu::MXGLUON_ISA
