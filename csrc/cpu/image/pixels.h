// Images of 8 bits and up to four channels, on their way from a file to a batch.
//
// A pixel is one 32-bit word, whose first byte in memory is the first channel. So a vector of words is a
// vector of pixels, and geometry never looks at channels.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

namespace mxgluon::cpu {

struct Box {
  int64_t x = 0, y = 0, width = 0, height = 0;

  int64_t right() const { return x + width; }
  int64_t bottom() const { return y + height; }
  bool empty() const { return width <= 0 || height <= 0; }
  bool operator==(const Box&) const = default;

  Box moved(int64_t dx, int64_t dy) const { return {x + dx, y + dy, width, height}; }
  Box within(const Box& other) const {
    const int64_t left = std::max(x, other.x), top = std::max(y, other.y);
    return {left, top, std::min(right(), other.right()) - left, std::min(bottom(), other.bottom()) - top};
  }
};

// The part `box` of an image. A whole vector may be read and written from any of its pixels.
class Pixels {
 public:
  explicit Pixels(const Box& box)
      : box_(box), stride_(box.width + kSlack), words_(new uint32_t[stride_ * box.height]) {}

  int64_t stride() const { return stride_; }
  uint32_t* at(int64_t x, int64_t y) const { return words_.get() + (y - box_.y) * stride_ + (x - box_.x); }
  void move(int64_t dx, int64_t dy) { box_ = box_.moved(dx, dy); }

 private:
  static constexpr int64_t kSlack = 16;

  Box box_;
  int64_t stride_;
  std::unique_ptr<uint32_t[]> words_;
};

}  // namespace mxgluon::cpu
