// Tiles that Winograd's algorithm would spoil, and the direct products that take its place there.
//
// The transforms mix all the pixels of a tile. One that is infinite, NaN or huge would so reach outputs whose
// windows do not hold it. The input transform is followed by a quick test, `WinogradTransforms::is_even`, and
// only a tile that fails it is looked at here.
#pragma once

#include "cpu/convolution/problem.h"
#include "cpu/convolution/winograd_loops.h"

namespace mxgluon::cpu {

class UnevenTile {
 public:
  // The tile of `size` by `size` outputs that has these cells in the input and in the output.
  UnevenTile(const Convolution& problem, int size, const float* input, const Square& input_cells,
             const Square& output_cells)
      : problem_(problem), size_(size), input_(input), in_(input_cells), out_(output_cells) {}

  // Does the job of `transforms.output`, or where that would be spoilt computes its results directly.
  void transform(const WinogradTransforms& transforms, const float* weights,
                 const SquareTransform& job) const;

  // Whether the transforms would spoil its part of the weight gradient, given the gradient of the output.
  bool spoils_weight_gradient(const float* gradient) const;
  // Adds that part, for some of the channels.
  void add_weight_gradient(const float* gradient, int64_t first_channel, int64_t channels, float* to) const;

  // The most channels for `add_weight_gradient`.
  static constexpr int64_t kChannels = 32;

 private:
  static constexpr int kMostCells = 16, kTaps = 9;

  // The largest magnitudes: in the whole tile, and in the window of each output.
  struct Peaks {
    float tile = 0, windows[kMostCells] = {};
  };
  Peaks find_peaks() const;
  void gather(int64_t first_channel, int64_t channels, float* to, int64_t cell_stride,
              int64_t element_stride) const;
  void convolve(const float* weights, float* sums, const Square& cells) const;

  // Calls `visit(cell, row, column)` for the outputs that are inside the image.
  template <class Visit>
  void for_each_output(Visit visit) const {
    for (int row = 0, cell = 0; row < size_ && row < out_.bottom; ++row) {
      for (int column = 0; column < size_ && column < out_.right; ++column) visit(cell++, row, column);
    }
  }

  const Convolution& problem_;
  int size_;
  const float* input_;
  Square in_, out_;
};

}  // namespace mxgluon::cpu
