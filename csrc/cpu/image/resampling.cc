// Resizing and affine maps, which sample where OpenCV does.
#include <cmath>
#include <numbers>

#include "cpu/image/edits.h"
#include "cpu/image/loops.h"
#include "runtime/errors.h"

namespace mxgluon::cpu {
namespace {

constexpr int kMostRadius = 4;

// A filter weighs this many pixels on each side of a place.
int radius_of(Interpolation method) {
  return method == Interpolation::lanczos ? kMostRadius : method == Interpolation::cubic ? 2 : 1;
}

double filter(Interpolation method, double t) {
  if (method == Interpolation::cubic)
    return t < 1 ? (1.25 * t - 2.25) * t * t + 1 : -0.75 * (t - 1) * (t - 2) * (t - 2);
  if (method != Interpolation::lanczos) return 1 - t;
  const double angle = std::numbers::pi * std::max(t, 1e-6);
  return std::sin(angle) * std::sin(angle / 4) / (angle * angle);
}

// Of the pixels around a place that lies `fraction` past one of them.
void append_weights(Interpolation method, double fraction, std::vector<float>& weights) {
  const int radius = radius_of(method);
  double values[2 * kMostRadius], total = 0;
  for (int i = 0; i < 2 * radius; ++i)
    total += values[i] = filter(method, std::abs(i + 1 - radius - fraction));
  for (int i = 0; i < 2 * radius; ++i) weights.push_back(static_cast<float>(values[i] / total));
}

// One axis of a resize, from `old` pixels to `fresh` ones.
struct Axis {
  int64_t old, fresh;
  Interpolation method;

  int64_t taps() const {
    if (method == Interpolation::nearest) return 1;
    return method == Interpolation::area ? old / fresh + 2 : 2 * radius_of(method);
  }

  double centre(int64_t i) const { return (i + 0.5) * old / fresh - 0.5; }

  // The pixel that a tap of result `i` reads. The edge stands for what lies beyond it.
  int64_t place(int64_t i, int64_t tap) const {
    const bool is_filter = method != Interpolation::nearest && method != Interpolation::area;
    const int64_t first =
        is_filter ? static_cast<int64_t>(std::floor(centre(i))) + 1 - radius_of(method) : i * old / fresh;
    return std::clamp<int64_t>(first + tap, 0, old - 1);
  }

  void append_weights_of(int64_t i, std::vector<float>& weights) const {
    if (method == Interpolation::nearest) return weights.push_back(1);
    if (method != Interpolation::area)
      return append_weights(method, centre(i) - std::floor(centre(i)), weights);
    // In units of 1 / fresh of an old pixel, every edge is a whole number.
    for (int64_t start = i * old, at = start / fresh, end = at + taps(); at < end; ++at) {
      const int64_t overlap = std::min((at + 1) * fresh, start + old) - std::max(at * fresh, start);
      weights.push_back(static_cast<float>(std::max<int64_t>(overlap, 0)) / old);
    }
  }
};

// Each row of the result is blended from whole rows, and then along itself.
class Resize final : public Edit {
 public:
  Resize(const Box& from, const Box& to, Interpolation method)
      : across_{from.width, to.width, method}, down_{from.height, to.height, method} {}

  Box needs(const Box& wanted) const override {
    const int64_t x = across_.place(wanted.x, 0), y = down_.place(wanted.y, 0);
    return {x, y, across_.place(wanted.right() - 1, across_.taps() - 1) + 1 - x,
            down_.place(wanted.bottom() - 1, down_.taps() - 1) + 1 - y};
  }

  Pixels apply(Pixels input, const Box& wanted) const override {
    const ImageLoops& loops = image_loops();
    const Box from = needs(wanted);
    std::vector<int32_t> places;
    std::vector<float> across, down, blended(4 * from.width), values(4 * wanted.width);
    for (int64_t x = wanted.x; x < wanted.right(); ++x) {
      for (int64_t tap = 0; tap < across_.taps(); ++tap)
        places.push_back(static_cast<int32_t>(across_.place(x, tap) - from.x));
      across_.append_weights_of(x, across);
    }
    Pixels result(wanted);
    std::vector<const uint32_t*> rows(down_.taps());
    for (int64_t y = wanted.y; y < wanted.bottom(); ++y) {
      for (int64_t tap = 0; tap < std::ssize(rows); ++tap) rows[tap] = input.at(from.x, down_.place(y, tap));
      down.clear();
      down_.append_weights_of(y, down);
      loops.blend_rows(rows.data(), down.data(), std::ssize(rows), from.width, blended.data());
      loops.blend_columns(blended.data(), {places.data(), across.data(), across_.taps()}, wanted.width,
                          values.data());
      loops.round(values.data(), wanted.width, result.at(wanted.x, y));
    }
    return result;
  }

 private:
  Axis across_, down_;
};

// Places are rounded to a 32nd of a pixel, so that their weights come from a table.
class Warp final : public Edit {
 public:
  Warp(const Box& from, const std::array<double, 6>& inverse, Interpolation method, uint8_t fill)
      : image_(from),
        inverse_(inverse),
        radius_(radius_of(method)),
        step_(method == Interpolation::nearest ? kPhases : 1),
        fill_(fill * 0x01010101u) {
    for (int phase = 0; phase < kPhases; ++phase) append_weights(method, 1.0 * phase / kPhases, weights_);
  }

  Box needs(const Box& wanted) const override {
    const auto span = [&](int axis) {
      const int64_t left = wanted.x, right = wanted.right(), top = wanted.y, bottom = wanted.bottom();
      const auto [least, most] = std::minmax({place(axis, left, top), place(axis, right, top),
                                              place(axis, left, bottom), place(axis, right, bottom)});
      return std::pair((least >> kBits) - radius_, (most >> kBits) - (least >> kBits) + 2 * radius_ + 2);
    };
    const auto [x, width] = span(0);
    const auto [y, height] = span(1);
    const Box inside = Box{x, y, width, height}.within(image_);
    return inside.empty() ? Box{0, 0, 1, 1} : inside;
  }

  Pixels apply(Pixels input, const Box& wanted) const override {
    const ImageLoops& loops = image_loops();
    const Box from = needs(wanted);
    const int taps = 2 * radius_;
    Pixels result(wanted);
    std::vector<float> values(4 * wanted.width);
    uint32_t edge[4 * kMostRadius * kMostRadius];
    for (int64_t y = wanted.y; y < wanted.bottom(); ++y) {
      for (int64_t i = 0; i < wanted.width; ++i) {
        const int64_t column = place(0, wanted.x + i, y), row = place(1, wanted.x + i, y);
        const Box square = {(column >> kBits) + 1 - radius_, (row >> kBits) + 1 - radius_, taps, taps};
        const Box inside = square.within(from);
        const bool whole = inside == square;
        if (!whole) {
          std::fill_n(edge, taps * taps, fill_);
          for (int64_t at = inside.y; !inside.empty() && at < inside.bottom(); ++at)
            std::copy_n(input.at(inside.x, at), inside.width,
                        edge + (at - square.y) * taps + inside.x - square.x);
        }
        loops.blend_square(whole ? input.at(square.x, square.y) : edge, whole ? input.stride() : taps,
                           &weights_[(column & (kPhases - 1)) * taps],
                           &weights_[(row & (kPhases - 1)) * taps], taps, &values[4 * i]);
      }
      loops.round(values.data(), wanted.width, result.at(wanted.x, y));
    }
    return result;
  }

 private:
  static constexpr int kBits = 5, kPhases = 1 << kBits;

  // In 32nds. Adding a large number makes the cast round down.
  int64_t place(int axis, int64_t x, int64_t y) const {
    constexpr int64_t kFar = int64_t{1} << 36;
    const double* const row = &inverse_[3 * axis];
    const double exact = std::clamp<double>((row[0] * x + row[1] * y + row[2]) * kPhases, -kFar, kFar);
    return (static_cast<int64_t>(exact + (kFar + 0.5 * step_)) - kFar) & -step_;
  }

  Box image_;
  std::array<double, 6> inverse_;
  int radius_;
  int64_t step_;
  uint32_t fill_;
  std::vector<float> weights_;
};

}  // namespace

std::unique_ptr<Edit> resizing(const Box& from, const Box& to, Interpolation method) {
  return std::make_unique<Resize>(from, to, method);
}

std::unique_ptr<Edit> warping(const Box& from, const std::array<double, 6>& inverse, Interpolation method,
                              uint8_t fill) {
  if (!std::ranges::all_of(inverse, [](double x) { return std::abs(x) < 1e30; }))
    throw Error("expected an affine map that has an inverse");
  return std::make_unique<Warp>(from, inverse, method, fill);
}

}  // namespace mxgluon::cpu
