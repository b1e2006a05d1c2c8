// A chain of edits to an image, which computes only the pixels that its result depends on.
//
// The chain is walked twice: backwards, to find the box that each edit needs of the one before it, and then
// forwards from the decoder. The results are those of the `image` operators, which the tests compare.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "cpu/image/pixels.h"

namespace mxgluon::cpu {

// By OpenCV's numbers.
enum class Interpolation { nearest, linear, cubic, area, lanczos };

class Edit {
 public:
  virtual ~Edit() = default;
  // The part of the input that the part `wanted` of the result depends on.
  virtual Box needs(const Box& wanted) const = 0;
  // At least `wanted`, from at least what that needs.
  virtual Pixels apply(Pixels input, const Box& wanted) const = 0;
};

std::unique_ptr<Edit> resizing(const Box& from, const Box& to, Interpolation method);
// `inverse` has two rows, and takes (x, y, 1) in the result to a place in `from`.
std::unique_ptr<Edit> warping(const Box& from, const std::array<double, 6>& inverse, Interpolation method,
                              uint8_t fill);

class Edits {
 public:
  Edits(int64_t width, int64_t height, int channels);
  Edits(const Edits&) = delete;

  const Box& source() const { return source_; }
  const Box& result() const { return result_; }
  int channels() const { return channels_; }

  // Crops to `box`. What lies outside the image becomes `fill`.
  void window(const Box& box, uint8_t fill);
  void resize(int64_t width, int64_t height, Interpolation method);
  void warp(int64_t width, int64_t height, const std::array<double, 6>& inverse, Interpolation method,
            uint8_t fill);
  void flip(bool left_right);
  // A sum of each colour, the pixel's grey, the image's mean grey and `shift`, rounded down.
  void mix(float factor, float grey_factor, float mean_factor, const std::array<float, 3>& shift);
  // See `HlsShift`. A grey image stays as it is.
  void shift_hls(float hue, float lightness, float saturation, bool wraps, float bias);

  // What each edit must be given, and last the whole result.
  std::vector<Box> needs() const;
  Pixels apply(Pixels pixels, const std::vector<Box>& needs) const;

 private:
  Box source_, result_;
  int channels_;
  std::vector<std::unique_ptr<Edit>> edits_;
};

}  // namespace mxgluon::cpu
