// The patches of a convolution as a matrix, [pixel of the output][element], for one group.
//
// Activations are channels-last, and a patch's elements are ordered by tap and then by channel. So each line
// of the window, the taps along the last axis, is one run of the input unless it is dilated or grouped.
#pragma once

#include <optional>
#include <vector>

#include "cpu/convolution/convolution.h"

namespace mxgluon::cpu {

// Whether the patches are the input itself.
bool is_pointwise(const Convolution& problem);

// Writes the elements `part` of each pixel's patch as a row of `to`. `input` is at the group's first channel.
template <class T>
void gather_patches(const Convolution& problem, const T* input, Range pixels, Range part, T* to,
                    int64_t stride);

// What is worth prefetching. Other patches overlap, so most of what they read is in the cache already.
template <class T>
Region source_of_patches(const Convolution& problem, const T* input, Range pixels, Range part) {
  if (!is_pointwise(problem)) return {};
  const int64_t stride = problem.input_pixel_stride();
  return region_of(input + pixels.begin * stride + part.begin, stride, 1, pixels.size(), part.size());
}

// Patches that are not gathered, but described by two tables of offsets, one by pixel and one by element.
// Without padding the offsets lead into the input. With it they lead into a padded copy of each line, which
// neighbouring pixels share.
template <class T>
class IndexedPatches {
 public:
  struct Block {
    const T* data;
    const int64_t *pixels, *elements;
  };

  // For blocks of at most this size. Nothing, if it would copy about as much as gathering does.
  static std::optional<IndexedPatches> plan(const Convolution& problem, int64_t pixels, int64_t elements);

  // In elements.
  int64_t buffer_size() const { return table_size_ + lines_ * line_stride_; }
  Block block(const T* input, Range pixels, Range part, T* buffer) const;

 private:
  IndexedPatches(const Convolution& problem, int64_t pixels, int64_t lines);
  void copy_lines(const T* input, const PixelCursor& first, int64_t count, Range lines, T* to) const;
  // Of the input pixels under a run of outputs.
  int64_t width_of(int64_t count) const { return count * problem_.axes[2].stride + overlap_; }

  Convolution problem_;
  int64_t lines_;  // in the buffer: none, if the input is read in place
  int64_t table_size_, overlap_, pixel_stride_, line_stride_;
  std::vector<int64_t> elements_;
};

}  // namespace mxgluon::cpu
