// Decodes part of a JPEG image, with libjpeg-turbo.
//
// Rows below the part are never read. For the rest of what lies outside it, only the Huffman codes are.
#pragma once

#include <optional>
#include <span>

#include "cpu/image/pixels.h"

namespace mxgluon::cpu {

// Both calls give nothing for a file that is damaged, or is neither grey nor YCbCr, and may run in any
// thread.
class Libjpeg {
 public:
  using File = std::span<const uint8_t>;

  // The copy that the loaded library `user` calls, if its functions can be reached.
  static std::optional<Libjpeg> used_by(const char* user);

  // The width and height.
  std::optional<Box> measure(File file) const;
  // At least the part `wanted` of an image of the size `whole`.
  std::optional<Pixels> decode(File file, const Box& whole, const Box& wanted, bool colour) const;

 private:
  class Session;

  void* (*std_error_)(void*);
  void (*create_)(void*, int, size_t);
  void (*destroy_)(void*);
  void (*mem_src_)(void*, const uint8_t*, unsigned long);
  int (*read_header_)(void*, int);
  int (*start_)(void*);
  void (*crop_)(void*, unsigned*, unsigned*);
  unsigned (*skip_)(void*, unsigned);
  unsigned (*read_)(void*, uint8_t**, unsigned);
  // The library checks both against its own.
  int version_ = 0;
  size_t state_bytes_ = 0;
};

}  // namespace mxgluon::cpu
