// Walks a convolution's output in runs along its rows, for the kernels whose vectors hold channels of a
// pixel.
#pragma once

#include "cpu/convolution/convolution.h"
#include "cpu/convolution/direct_loops.h"
#include "runtime/half.h"

namespace mxgluon::cpu {

inline Results results_of(const KernelArgs& args, const Epilogue& epilogue) {
  return {.out = args.outputs[0],
          .addend = optional_input<void>(args, epilogue.residual),
          .channelwise = channelwise_of<float>(args, epilogue),
          .activation = epilogue.activation,
          .storage = epilogue.storage,
          .addend_storage = epilogue.residual_storage};
}

// The place in a table of loops of the one for this type of input.
inline int place_of(DType dtype) { return static_cast<int>(storage_of(dtype)); }

// A weight that goes with this type of input: float32, bfloat16, or for codes int8.
inline float weight_at(const void* weights, int64_t index, DType input) {
  if (input == DType::u8) return static_cast<const int8_t*>(weights)[index];
  if (input == DType::bf16) return bfloat16_to_float(static_cast<const uint16_t*>(weights)[index]);
  return static_cast<const float*>(weights)[index];
}

// Of the last start, for a window of three to end inside the row.
inline int64_t reach_of(const WindowAxis& wide) { return wide.input + wide.pad - 3; }

// Whether a row of the window is three adjacent taps, of which at most one at either end is padding.
inline bool has_rows_of_three(const Convolution& problem) {
  const WindowAxis& wide = problem.axes[2];
  return wide.taps == 3 && wide.dilation == 1 && wide.stride <= 2 && wide.pad >= 0 && wide.pad <= 1 &&
         (wide.output - 1) * wide.stride <= reach_of(wide) + 1;
}

// Some of the filters, and where their operands are.
struct RunOperands {
  Range channels;
  const void* input;  // at their first channel
  const float* weights;
  int64_t weights_per_tap;
  int64_t channels_per_tap = 0;  // if each tap reads channels of its own
  bool threes = false;
};

// The interior of a row is one run, and each pixel at its edges another. With `threes` a whole row is one.
template <class Loop>
void convolve_runs(const Convolution& problem, const KernelArgs& args, const RunOperands& of, Range pixels,
                   Loop loop) {
  const auto& [deep, high, wide] = problem.axes;
  const int64_t step = problem.input_pixel_stride();
  Results results = results_of(args, problem.epilogue);
  results.channelwise = results.channelwise.from(of.channels.begin);
  const Range interior = interior_outputs(wide);
  const auto axis = [&](Range taps, int64_t input_stride, int64_t taps_apart) {
    return DepthwiseRun::Axis{taps.size(), input_stride + taps_apart * of.channels_per_tap,
                              taps_apart * of.weights_per_tap};
  };
  for (PixelCursor pixel(problem, pixels.begin); pixels.size() > 0;) {
    const Range planes = pixel.taps_inside(0), rows = pixel.taps_inside(1),
                columns = of.threes ? Range{0, 3} : pixel.taps_inside(2);
    const int64_t room = of.threes ? wide.output - pixel.column()
                         : pixel.column() >= interior.begin
                             ? std::min(interior.end, wide.output) - pixel.column()
                             : 1;
    const int64_t count = std::clamp<int64_t>(room, 1, pixels.size());
    const int64_t tap = (planes.begin * high.taps + rows.begin) * wide.taps + columns.begin;
    loop({.axes = {axis(planes, pixel.line_offset(1, 0), high.taps * wide.taps),
                   axis(rows, pixel.line_offset(0, 1), wide.taps), axis(columns, wide.dilation * step, 1)},
          .pixels = count,
          .channels = of.channels.size(),
          .input =
              static_cast<const char*>(of.input) +
              size_of(problem.dtype) * (pixel.input_offset() + pixel.line_offset(planes.begin, rows.begin) +
                                        columns.begin * wide.dilation * step + tap * of.channels_per_tap),
          .weights = of.weights + tap * of.weights_per_tap,
          .output_offset = pixel.output_offset() + of.channels.begin,
          .input_step = wide.stride * step,
          .output_step = wide.output_stride,
          .overhangs_left = pixel.column() < wide.pad,
          .overhangs_right = (pixel.column() + count - 1) * wide.stride > reach_of(wide)},
         results);
    pixel.advance(count);
    pixels.begin += count;
  }
}

// For a weight gradient. For each row of the output and each column of taps, calls `visit(tap, rows, input,
// outputs)`: `rows` taps, from `tap` down, are inside the input for all of `outputs`, and the first of them
// starts reading at the offset `input`.
template <class Visit>
void for_each_tap_run(const Convolution& problem, Range pixels, Visit visit) {
  const auto& [deep, high, wide] = problem.axes;
  for (PixelCursor pixel(problem, pixels.begin); pixels.size() > 0;) {
    const int64_t first = pixel.column(), count = std::min(wide.output - first, pixels.size());
    const Range planes = pixel.taps_inside(0), rows = pixel.taps_inside(1);
    for (int64_t w = 0; w < wide.taps && rows.size() > 0; ++w) {
      const Range run = within(outputs_reached(wide, w), {first, first + count});
      const int64_t along =
          ((run.begin - first) * wide.stride + w * wide.dilation) * problem.input_pixel_stride();
      for (int64_t d = planes.begin; d < planes.end && run.size() > 0; ++d) {
        visit((d * high.taps + rows.begin) * wide.taps + w, rows.size(),
              pixel.input_offset() + pixel.line_offset(d, rows.begin) + along,
              Range{pixels.begin + run.begin - first, pixels.begin + run.end - first});
      }
    }
    pixel.advance(count);
    pixels.begin += count;
  }
}

// Into how many partial sums to split the pixels. Many short sums also round less than one long one.
inline int64_t count_partial_sums(const Convolution& problem, int workers) {
  return std::max<int64_t>(workers, std::min<int64_t>(problem.pixels() / 1024, 64));
}

}  // namespace mxgluon::cpu
