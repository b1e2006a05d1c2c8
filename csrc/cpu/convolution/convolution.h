// What our convolution kernels share: walking the output's pixels, preparing weights, summing their gradient.
#pragma once

#include <memory>

#include "cpu/convolution/problem.h"
#include "cpu/product/gemm.h"
#include "runtime/threads.h"

namespace mxgluon::cpu {

template <class Body>
void for_each_in_parallel(int64_t count, int workers, Body body) {
  const int64_t chunks = std::min<int64_t>(count, 4 * workers);
  parallel_for(chunks, workers, [&](int64_t chunk, int) {
    const Range range = share(count, chunks, chunk);
    for (int64_t i = range.begin; i < range.end; ++i) body(i);
  });
}

// The outputs along an axis for which a tap falls inside the input. The range may overhang the output.
inline Range outputs_reached(const WindowAxis& axis, int64_t tap) {
  const int64_t before = axis.pad - tap * axis.dilation;
  if (axis.stride == 1) return {before, axis.input + before};
  return {divide_up(before, axis.stride), divide_up(axis.input + before, axis.stride)};
}

// Those for which every tap does.
inline Range interior_outputs(const WindowAxis& axis) {
  return {outputs_reached(axis, 0).begin, outputs_reached(axis, axis.taps - 1).end};
}

// The taps that fall inside the input for one output.
inline Range taps_inside(const WindowAxis& axis, int64_t output) {
  const int64_t before = axis.pad - output * axis.stride, room = axis.input + before;
  if (before <= 0 && (axis.taps - 1) * axis.dilation < room) return {0, axis.taps};
  const int64_t end = std::clamp<int64_t>(divide_up(room, axis.dilation), 0, axis.taps);
  return {std::clamp<int64_t>(divide_up(before, axis.dilation), 0, end), end};
}

// Steps through the output's pixels in row-major order.
class PixelCursor {
 public:
  PixelCursor(const Convolution& problem, int64_t index) : problem_(problem) {
    for (int i = 2; i >= 0; index /= problem.axes[i--].output) at_[i] = index % problem.axes[i].output;
    image_ = index;
  }

  // By at most the rest of the row.
  void advance(int64_t count = 1) {
    at_[2] += count - 1;
    for (int i = 2; i >= 0; at_[i--] = 0) {
      if (++at_[i] < problem_.axes[i].output) return;
    }
    ++image_;
  }

  int64_t column() const { return at_[2]; }

  int64_t output_offset() const {
    int64_t offset = problem_.output_offset + image_ * problem_.output_image_stride;
    for (int i = 0; i < 3; ++i) offset += at_[i] * problem_.axes[i].output_stride;
    return offset;
  }

  // Of the window's first tap, which may lie in the padding.
  int64_t input_offset() const {
    int64_t pixel = image_;
    for (int i = 0; i < 3; ++i) pixel = pixel * problem_.axes[i].input + start(i);
    return pixel * problem_.input_pixel_stride();
  }

  Range taps_inside(int i) const { return cpu::taps_inside(problem_.axes[i], at_[i]); }

  // From the window's first tap to the first of another of its lines.
  int64_t line_offset(int64_t plane, int64_t row) const {
    const auto& [deep, high, wide] = problem_.axes;
    return (plane * deep.dilation * high.input + row * high.dilation) * wide.input *
           problem_.input_pixel_stride();
  }

  // Calls `visit(tap, offset)` for each tap inside the input.
  template <class Visit>
  void for_each_tap(Visit visit) const {
    const auto& [deep, high, wide] = problem_.axes;
    const int64_t corner = input_offset(), step = wide.dilation * problem_.input_pixel_stride();
    const Range planes = taps_inside(0), rows = taps_inside(1), columns = taps_inside(2);
    for (int64_t d = planes.begin; d < planes.end; ++d) {
      for (int64_t h = rows.begin; h < rows.end; ++h) {
        const int64_t first = (d * high.taps + h) * wide.taps, offset = corner + line_offset(d, h);
        for (int64_t w = columns.begin; w < columns.end; ++w) visit(first + w, offset + w * step);
      }
    }
  }

 private:
  int64_t start(int i) const { return at_[i] * problem_.axes[i].stride - problem_.axes[i].pad; }

  const Convolution& problem_;
  int64_t image_;
  std::array<int64_t, 3> at_;
};

// A convolution that wants its weights in a form of its own: packed once if they are constant, and otherwise
// at the start of the scratch on every run.
template <class T>
class PreparedConvolution : public Kernel {
 public:
  void pack(const KernelArgs& args) const final {
    if (packed_bytes > 0) prepare(args, static_cast<T*>(args.packed));
  }

  void run(const KernelArgs& args) const final {
    T* weights = static_cast<T*>(problem_.constant_weights ? args.packed : args.scratch);
    if (weights_in_scratch_ > 0) prepare(args, weights);
    convolve(args, weights, static_cast<char*>(args.scratch) + weights_in_scratch_);
  }

 protected:
  explicit PreparedConvolution(const Convolution& problem) : problem_(problem) {}

  void reserve(const std::string& format, int64_t weights, int64_t working_bytes) {
    (problem_.constant_weights ? packed_bytes : weights_in_scratch_) = round_up(weights * sizeof(T), 64);
    scratch_bytes = weights_in_scratch_ + working_bytes;
    if (packed_bytes == 0) return;
    // Which taps a gradient's phase takes can depend on the size of the image.
    packed_format = format + " from " + std::to_string(problem_.weight_offset);
    for (const WindowAxis& axis : problem_.axes) packed_format.append(" ").append(std::to_string(axis.taps));
  }

  const Convolution problem_;

 private:
  virtual void prepare(const KernelArgs& args, T* weights) const = 0;
  virtual void convolve(const KernelArgs& args, const T* weights, void* scratch) const = 0;

  int64_t weights_in_scratch_ = 0;
};

// Finishes a weight gradient: sums `parts` arrays of [matrix][row][column], in order, into one of
// [matrix][column][row]. The first part is overwritten.
template <class T>
void sum_and_transpose(T* partial, int64_t parts, int64_t matrices, int64_t rows, int64_t columns,
                       T* gradient) {
  constexpr int64_t kBandRows = 32;
  const int64_t size = matrices * rows * columns, bands = std::max<int64_t>(rows / kBandRows, 1);
  const int workers = workers_for(static_cast<double>(size) * (1 + 0.25 * parts));
  for_each_in_parallel(matrices * bands, workers, [&](int64_t item) {
    const int64_t matrix = item / bands * rows * columns, top = item % bands * kBandRows;
    const int64_t count = item % bands + 1 == bands ? rows - top : kBandRows;
    T* const band = partial + matrix + top * columns;
    for (int64_t part = 1; part < parts; ++part) {
      for (int64_t i = 0; i < count * columns; ++i) band[i] += band[part * size + i];
    }
    gemm_loops<T>().copy_matrix(band, 1, columns, columns, count, gradient + matrix + top, rows);
  });
}

}  // namespace mxgluon::cpu
