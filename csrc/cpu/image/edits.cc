#include "cpu/image/edits.h"

#include <string>

#include "cpu/image/loops.h"
#include "runtime/errors.h"

namespace mxgluon::cpu {
namespace {

Box image_of(int64_t width, int64_t height) {
  constexpr int64_t kLongest = 1 << 28;
  if (std::min(width, height) < 1 || std::max(width, height) > kLongest) {
    throw Error("expected an image of 1 to " + std::to_string(kLongest) + " pixels each way, but got " +
                std::to_string(width) + " by " + std::to_string(height));
  }
  return {0, 0, width, height};
}

class Window final : public Edit {
 public:
  Window(const Box& image, const Box& box, uint8_t fill) : image_(image), box_(box), fill_(fill) {}

  Box needs(const Box& wanted) const override {
    const Box inside = wanted.moved(box_.x, box_.y).within(image_);
    return inside.empty() ? Box{0, 0, 1, 1} : inside;
  }

  Pixels apply(Pixels input, const Box& wanted) const override {
    input.move(-box_.x, -box_.y);
    const Box inside = wanted.within(image_.moved(-box_.x, -box_.y));
    if (inside == wanted) return input;
    Pixels result(wanted);
    for (int64_t y = wanted.y; y < wanted.bottom(); ++y) {
      std::fill_n(result.at(wanted.x, y), wanted.width, fill_ * 0x01010101u);
      if (!inside.empty() && inside.y <= y && y < inside.bottom())
        std::copy_n(input.at(inside.x, y), inside.width, result.at(inside.x, y));
    }
    return result;
  }

 private:
  Box image_, box_;
  uint8_t fill_;
};

class Flip final : public Edit {
 public:
  Flip(const Box& image, bool left_right) : image_(image), left_right_(left_right) {}

  Box needs(const Box& wanted) const override {
    return left_right_ ? Box{image_.width - wanted.right(), wanted.y, wanted.width, wanted.height}
                       : Box{wanted.x, image_.height - wanted.bottom(), wanted.width, wanted.height};
  }

  Pixels apply(Pixels input, const Box& wanted) const override {
    const Box from = needs(wanted);
    const auto row = [&](int64_t i) { return input.at(from.x, from.y + i); };
    if (left_right_) {
      std::vector<uint32_t> reversed(from.width);
      for (int64_t i = 0; i < from.height; ++i) {
        image_loops().reverse(row(i), from.width, reversed.data());
        std::ranges::copy(reversed, row(i));
      }
    } else {
      for (int64_t i = 0; i < from.height / 2; ++i)
        std::swap_ranges(row(i), row(i) + from.width, row(from.height - 1 - i));
    }
    input.move(wanted.x - from.x, wanted.y - from.y);
    return input;
  }

 private:
  Box image_;
  bool left_right_;
};

class Mix final : public Edit {
 public:
  Mix(const Box& image, const ColourMix& mix, float mean_factor)
      : image_(image), mix_(mix), mean_factor_(mean_factor) {}

  Box needs(const Box& wanted) const override { return mean_factor_ != 0 ? image_ : wanted; }

  Pixels apply(Pixels input, const Box& wanted) const override {
    const ImageLoops& loops = image_loops();
    ColourMix mix = mix_;
    if (mean_factor_ != 0) {
      double sum = 0;
      for (int64_t y = 0; y < image_.height; ++y) sum += loops.grey_sum(input.at(0, y), image_.width, mix);
      for (float& shift : mix.shift) shift += mean_factor_ * sum / (image_.width * image_.height);
    }
    for (int64_t y = wanted.y; y < wanted.bottom(); ++y) loops.mix(input.at(wanted.x, y), wanted.width, mix);
    return input;
  }

 private:
  Box image_;
  ColourMix mix_;
  float mean_factor_;
};

class ShiftHls final : public Edit {
 public:
  explicit ShiftHls(const HlsShift& shift) : shift_(shift) {}

  Box needs(const Box& wanted) const override { return wanted; }

  Pixels apply(Pixels input, const Box& wanted) const override {
    for (int64_t y = wanted.y; y < wanted.bottom(); ++y)
      image_loops().shift_hls(input.at(wanted.x, y), wanted.width, shift_);
    return input;
  }

 private:
  HlsShift shift_;
};

}  // namespace

Edits::Edits(int64_t width, int64_t height, int channels)
    : source_(image_of(width, height)), result_(source_), channels_(channels) {
  if (channels != 1 && channels != 3 && channels != 4) throw Error("expected an image of 1, 3 or 4 channels");
}

void Edits::window(const Box& box, uint8_t fill) {
  const Box to = image_of(box.width, box.height);
  edits_.push_back(std::make_unique<Window>(result_, box, fill));
  result_ = to;
}

void Edits::resize(int64_t width, int64_t height, Interpolation method) {
  const Box to = image_of(width, height);
  if (to != result_) edits_.push_back(resizing(result_, to, method));
  result_ = to;
}

void Edits::warp(int64_t width, int64_t height, const std::array<double, 6>& inverse, Interpolation method,
                 uint8_t fill) {
  const Box to = image_of(width, height);
  edits_.push_back(warping(result_, inverse, method, fill));
  result_ = to;
}

void Edits::flip(bool left_right) { edits_.push_back(std::make_unique<Flip>(result_, left_right)); }

void Edits::mix(float factor, float grey_factor, float mean_factor, const std::array<float, 3>& shift) {
  const ColourMix colour = {factor, grey_factor, {shift[0], shift[1], shift[2]}, {0.299f, 0.587f, 0.114f}};
  const ColourMix grey = {factor + grey_factor, 0, {shift[0], 0, 0}, {1, 0, 0}};
  edits_.push_back(std::make_unique<Mix>(result_, channels_ == 1 ? grey : colour, mean_factor));
}

void Edits::shift_hls(float hue, float lightness, float saturation, bool wraps, float bias) {
  if (channels_ > 1)
    edits_.push_back(std::make_unique<ShiftHls>(HlsShift{hue, lightness, saturation, wraps, bias}));
}

std::vector<Box> Edits::needs() const {
  std::vector<Box> boxes(edits_.size() + 1, result_);
  for (size_t i = edits_.size(); i-- > 0;) boxes[i] = edits_[i]->needs(boxes[i + 1]);
  return boxes;
}

Pixels Edits::apply(Pixels pixels, const std::vector<Box>& needs) const {
  for (size_t i = 0; i < edits_.size(); ++i) pixels = edits_[i]->apply(std::move(pixels), needs[i + 1]);
  return pixels;
}

}  // namespace mxgluon::cpu
