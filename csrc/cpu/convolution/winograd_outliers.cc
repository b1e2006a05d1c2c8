#include "cpu/convolution/winograd_outliers.h"

#include <cmath>

#include "cpu/product/gemm.h"

namespace mxgluon::cpu {
namespace {

bool contains(const Square& square, int row, int column) {
  return row >= square.top && row < square.bottom && column >= square.left && column < square.right;
}

int64_t offset_in(const Square& square, int row, int column) {
  return square.offset + row * square.row_stride + column * square.column_stride;
}

}  // namespace

auto UnevenTile::find_peaks() const -> Peaks {
  Peaks peaks;
  float pixels[6][6] = {};
  for (int row = in_.top; row < in_.bottom && row < size_ + 2; ++row) {
    for (int column = in_.left; column < in_.right && column < size_ + 2; ++column) {
      const float peak = winograd_loops().peak(input_ + offset_in(in_, row, column), problem_.in_channels);
      pixels[row][column] = std::isnan(peak) ? INFINITY : peak;
      peaks.tile = std::max(peaks.tile, pixels[row][column]);
    }
  }
  for_each_output([&](int cell, int row, int column) {
    for (int tap = 0; tap < kTaps; ++tap)
      peaks.windows[cell] = std::max(peaks.windows[cell], pixels[row + tap / 3][column + tap % 3]);
  });
  return peaks;
}

// Writes each output's patch, ordered by channel and then by tap. Padding is left as it is.
void UnevenTile::gather(int64_t first_channel, int64_t channels, float* to, int64_t cell_stride,
                        int64_t element_stride) const {
  for_each_output([&](int cell, int row, int column) {
    for (int tap = 0; tap < kTaps; ++tap) {
      if (!contains(in_, row + tap / 3, column + tap % 3)) continue;
      const float* from = input_ + offset_in(in_, row + tap / 3, column + tap % 3) + first_channel;
      for (int64_t i = 0; i < channels; ++i)
        to[cell * cell_stride + (i * kTaps + tap) * element_stride] = from[i];
    }
  });
}

// [filters, patch] x [patch, outputs], so that the weights are read as they are stored.
void UnevenTile::convolve(const float* weights, float* sums, const Square& cells) const {
  constexpr int64_t kFilters = 256;
  alignas(kCacheLine) float patches[kChannels * kTaps * kMostCells] = {}, products[kFilters * kMostCells];
  int64_t elements[kChannels * kTaps], filters[kFilters], rows[kFilters];
  for (int64_t i = 0; i < kChannels * kTaps; ++i)
    elements[i] = i / kTaps * problem_.weight_in_stride + problem_.weight_offset_of(i % kTaps);
  for (int64_t i = 0; i < kFilters; ++i)
    filters[i] = i * problem_.weight_out_stride, rows[i] = i * kMostCells;

  for (int64_t filter = 0; filter < problem_.out_channels; filter += kFilters) {
    const int64_t count = std::min(kFilters, problem_.out_channels - filter);
    for (int64_t channel = 0; channel < problem_.in_channels; channel += kChannels) {
      const int64_t channels = std::min(kChannels, problem_.in_channels - channel);
      gather(channel, channels, patches, 1, kMostCells);
      gemm_loops<float>().multiply(
          {.rows = count,
           .columns = size_ * size_,
           .depth = channels * kTaps,
           .a = weights + filter * problem_.weight_out_stride + channel * problem_.weight_in_stride,
           .a_rows = filters,
           .a_columns = elements,
           .b = patches,
           .b_stride = kMostCells,
           .panel_stride = gemm_loops<float>().panel,
           .out = products,
           .row_offsets = rows,
           .addend = channel > 0 ? products : nullptr});
    }
    for_each_output([&](int cell, int row, int column) {
      float* to = sums + offset_in(cells, row, column) + filter;
      for (int64_t i = 0; i < count; ++i) to[i] = products[rows[i] + cell];
    });
  }
}

void UnevenTile::transform(const WinogradTransforms& transforms, const float* weights,
                           const SquareTransform& job) const {
  const Peaks peaks = find_peaks();
  bool is_spoilt = peaks.tile >= kLargestPixel;
  for_each_output([&](int cell, int, int) {
    is_spoilt |= peaks.windows[cell] > 0 && peaks.windows[cell] * kMostUnevenness < peaks.tile;
  });
  if (is_spoilt) return convolve(weights, job.to, job.to_cells);
  transforms.output(job);
  // Windows of zeros are common, at the edges of masks, and need no product.
  for_each_output([&](int cell, int row, int column) {
    if (peaks.windows[cell] == 0)
      std::fill_n(job.to + offset_in(job.to_cells, row, column), job.channels, 0.0f);
  });
}

// A huge pixel may rightly add nothing, because a mask has zeroed the gradients of the outputs around it.
bool UnevenTile::spoils_weight_gradient(const float* gradient) const {
  const Peaks peaks = find_peaks();
  double largest_gradient = 0, largest_term = 0;
  for_each_output([&](int cell, int row, int column) {
    const double peak = winograd_loops().peak(gradient + offset_in(out_, row, column), problem_.out_channels);
    largest_gradient = std::max(largest_gradient, peak);
    largest_term = std::max(largest_term, peak * peaks.windows[cell]);
  });
  return peaks.tile >= kLargestPixel || largest_term * kMostUnevenness < largest_gradient * peaks.tile;
}

// [filters, outputs] x [outputs, patch].
void UnevenTile::add_weight_gradient(const float* gradient, int64_t first_channel, int64_t channels,
                                     float* to) const {
  constexpr int64_t kFilters = 256, kWidth = kChannels * kTaps;
  alignas(kCacheLine) float patches[kMostCells * kWidth] = {};
  gather(first_channel, channels, patches, kWidth, 1);
  int64_t outputs[kMostCells], filters[kFilters], rows[kFilters], depth = 0;
  for_each_output([&](int, int row, int column) { outputs[depth++] = offset_in(out_, row, column); });
  for (int64_t i = 0; i < kFilters; ++i) filters[i] = i, rows[i] = i * problem_.patch();
  for (int64_t filter = 0; filter < problem_.out_channels; filter += kFilters) {
    float* const out = to + filter * problem_.patch() + first_channel * kTaps;
    gemm_loops<float>().multiply({.rows = std::min(kFilters, problem_.out_channels - filter),
                                  .columns = channels * kTaps,
                                  .depth = depth,
                                  .a = gradient + filter,
                                  .a_rows = filters,
                                  .a_columns = outputs,
                                  .b = patches,
                                  .b_stride = kWidth,
                                  .panel_stride = gemm_loops<float>().panel,
                                  .out = out,
                                  .row_offsets = rows,
                                  .addend = out});
  }
}

}  // namespace mxgluon::cpu
