// Loops over rows of pixels. Colour is computed with a pixel in each lane, and resampling with a channel in
// each. Loops that only convert are left to the compiler.
#include "cpu/image/loops.h"
#include "cpu/simd/doubles.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

typedef uint32_t Words __attribute__((vector_size(4 * kLanes), aligned(4)));
typedef float Quad __attribute__((vector_size(16), aligned(4)));
using QuadInt = int32_t __attribute__((vector_size(16)));

void widen(const uint8_t* __restrict bytes, int channels, int64_t count, uint32_t* __restrict pixels) {
  if (channels == 1) {
    for (int64_t i = 0; i < count; ++i) pixels[i] = bytes[i];
    return;
  }
  // A word reaches into the next pixel, which the last does not have.
  for (int64_t i = 0; i + 1 < count; ++i) memcpy(pixels + i, bytes + i * channels, 4);
  pixels[count - 1] = 0;
  memcpy(pixels + count - 1, bytes + (count - 1) * channels, channels);
}

void byte_plane(const uint32_t* __restrict pixels, int channel, int64_t count, uint8_t* __restrict out) {
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<uint8_t>(pixels[i] >> 8 * channel);
}

void narrow(const uint32_t* __restrict pixels, int channels, int64_t count, uint8_t* __restrict bytes) {
  if (channels == 1) return byte_plane(pixels, 0, count, bytes);
  for (int64_t i = 0; i + 1 < count; ++i) memcpy(bytes + i * channels, pixels + i, 4);
  memcpy(bytes + (count - 1) * channels, pixels + count - 1, channels);
}

void reverse(const uint32_t* __restrict pixels, int64_t count, uint32_t* __restrict out) {
  for (int64_t i = 0; i < count; ++i) out[i] = pixels[count - 1 - i];
}

Vec channel_of(const uint32_t* pixels, int channel) {
  return to_float(reinterpret_cast<VecInt>(*reinterpret_cast<const Words*>(pixels) >> 8 * channel & 255));
}

void float_plane(const uint32_t* pixels, int channel, int64_t count, float shift, float divisor, float* out) {
  const auto values = [&](int64_t i) { return (channel_of(pixels + i, channel) - shift) / divisor; };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(out + i, values(i));
  if (i < count) store_first(out + i, values(i), count - i);
}

struct Colours {
  explicit Colours(const uint32_t* pixels)
      : red(channel_of(pixels, 0)), green(channel_of(pixels, 1)), blue(channel_of(pixels, 2)) {}

  Vec grey(const float (&luma)[3]) const { return red * luma[0] + green * luma[1] + blue * luma[2]; }

  // The fourth channel stays.
  void write(uint32_t* pixels) const {
    const auto byte = [](Vec x) {
      return reinterpret_cast<VecBits>(__builtin_convertvector(at_most(relu(x), splat(255)), VecInt));
    };
    Words& words = *reinterpret_cast<Words*>(pixels);
    words = (words & 0xff000000u) | byte(red) | byte(green) << 8 | byte(blue) << 16;
  }

  Vec red, green, blue;
};

float grey_sum(const uint32_t* pixels, int64_t count, const ColourMix& mix) {
  Vec sum = {};
  for (int64_t i = 0; i < count; i += kLanes) {
    sum += lane_numbers() < static_cast<int32_t>(count - i) ? Colours(pixels + i).grey(mix.luma) : Vec{};
  }
  return sum_lanes(sum);
}

void mix(uint32_t* pixels, int64_t count, const ColourMix& given) {
  const ColourMix mix = given;
  for (int64_t i = 0; i < count; i += kLanes) {
    Colours x(pixels + i);
    const Vec grey = x.grey(mix.luma) * mix.grey_factor;
    x.red = x.red * mix.factor + (grey + mix.shift[0]);
    x.green = x.green * mix.factor + (grey + mix.shift[1]);
    x.blue = x.blue * mix.factor + (grey + mix.shift[2]);
    x.write(pixels + i);
  }
}

void shift_hls(uint32_t* pixels, int64_t count, const HlsShift& given) {
  const HlsShift shift = given;
  const auto clamp = [](Vec x, float most) { return at_most(relu(x), splat(most)); };
  const auto wrapped = [](Vec sixths) { return sixths - 6.0f * floor(sixths * (1.0f / 6)); };
  const auto most_chroma = [](Vec lightness) { return 255.0f - abs(2.0f * lightness - 255.0f); };
  for (int64_t i = 0; i < count; i += kLanes) {
    Colours x(pixels + i);
    Vec top = at_least(at_least(x.red, x.green), x.blue);
    Vec chroma = top - at_most(at_most(x.red, x.green), x.blue);
    const Vec lean = top == x.red     ? x.green - x.blue
                     : top == x.green ? x.blue - x.red + 2.0f * chroma
                                      : x.red - x.green + 4.0f * chroma;
    Vec hue = lean / at_least(chroma, splat(1));
    hue = (hue < 0.0f ? hue + 6.0f : hue) + shift.hue;
    if (!shift.wraps) hue = clamp(hue, 6);
    if (shift.lightness != 0 || shift.saturation != 0) {
      const Vec old = top - 0.5f * chroma, lightness = clamp(old + shift.lightness, 255);
      chroma = clamp(chroma / at_least(most_chroma(old), splat(1)) + shift.saturation, 1);
      chroma *= most_chroma(lightness);
      top = lightness + 0.5f * chroma;
    }
    // Each colour is the same trapezium of the hue, a third of a turn apart.
    const auto colour = [&](float lead) {
      const Vec phase = wrapped(hue + lead);
      return top - chroma * clamp(at_most(phase, 4.0f - phase), 1) + shift.bias;
    };
    x.red = colour(5), x.green = colour(3), x.blue = colour(1);
    x.write(pixels + i);
  }
}

void blend_rows(const uint32_t* const* rows, const float* weights, int64_t taps, int64_t count,
                float* __restrict out) {
  for (int64_t tap = 0; tap < taps; tap += 2) {
    const bool paired = tap + 1 < taps;
    const uint8_t* __restrict const upper = reinterpret_cast<const uint8_t*>(rows[tap]);
    const uint8_t* __restrict const lower = reinterpret_cast<const uint8_t*>(rows[tap + paired]);
    const float a = weights[tap], b = paired ? weights[tap + 1] : 0;
    if (tap == 0) {
      for (int64_t i = 0; i < 4 * count; ++i) out[i] = upper[i] * a + lower[i] * b;
    } else {
      for (int64_t i = 0; i < 4 * count; ++i) out[i] += upper[i] * a + lower[i] * b;
    }
  }
}

void blend_columns(const float* row, const TapSpan& taps, int64_t count, float* out) {
  const auto blend = [&](int64_t each) __attribute__((always_inline)) {
    const int32_t* place = taps.places;
    const float* weight = taps.weights;
    for (int64_t i = 0; i < count; ++i) {
      Quad sum = reinterpret_cast<const Quad*>(row)[*place++] * *weight++;
      for (int64_t tap = 1; tap < each; ++tap)
        sum += reinterpret_cast<const Quad*>(row)[*place++] * *weight++;
      reinterpret_cast<Quad*>(out)[i] = sum;
    }
  };
  taps.count == 2 ? blend(2) : taps.count == 4 ? blend(4) : blend(taps.count);
}

void blend_square(const uint32_t* corner, int64_t stride, const float* across, const float* down,
                  int64_t taps, float* out) {
  Quad sum = {};
  for (int64_t y = 0; y < taps; ++y, corner += stride) {
    Quad row = {};
    for (int64_t x = 0; x < taps; ++x) {
      const QuadInt channels = (static_cast<int32_t>(corner[x]) + QuadInt{}) >> QuadInt{0, 8, 16, 24} & 255;
      row += __builtin_convertvector(channels, Quad) * across[x];
    }
    sum += row * down[y];
  }
  *reinterpret_cast<Quad*>(out) = sum;
}

void round(const float* __restrict values, int64_t count, uint32_t* pixels) {
  uint8_t* __restrict const bytes = reinterpret_cast<uint8_t*>(pixels);
  for (int64_t i = 0; i < 4 * count; ++i) {
    const int32_t whole = static_cast<int32_t>(values[i] + 0.5f), positive = whole < 0 ? 0 : whole;
    bytes[i] = static_cast<uint8_t>(positive > 255 ? 255 : positive);
  }
}

}  // namespace

extern constinit const ImageLoops image_loops = {widen,      narrow,        float_plane,  byte_plane,
                                                 reverse,    grey_sum,      mix,          shift_hls,
                                                 blend_rows, blend_columns, blend_square, round};

}  // namespace mxgluon::cpu::MXGLUON_ISA
