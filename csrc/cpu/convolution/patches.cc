#include "cpu/convolution/patches.h"

#include <numeric>

namespace mxgluon::cpu {
namespace {

bool reads_padding(const WindowAxis& axis) {
  const Range interior = interior_outputs(axis);
  return interior.begin > 0 || interior.end < axis.output;
}

}  // namespace

bool is_pointwise(const Convolution& problem) {
  return std::ranges::all_of(problem.axes, [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.pad == 0 && axis.input == axis.output &&
           (axis.stride == 1 || axis.input == 1);
  });
}

// Along a row of the output one tap's elements form a strided matrix, which is copied in one call.
template <class T>
void gather_patches(const Convolution& problem, const T* input, Range pixels, Range part, T* to,
                    int64_t stride) {
  if (part.size() == 0) return;
  const WindowAxis &high = problem.axes[1], &wide = problem.axes[2];
  const int64_t channels = problem.in_channels, pixel_stride = problem.input_pixel_stride();
  const int64_t line = wide.taps * channels;
  const auto copy_matrix = gemm_loops<T>().copy_matrix;
  const Range lines = {part.begin / line, divide_up(part.end, line)};
  // Where a whole line of taps is inside the input and contiguous, it is copied as one.
  const Range interior = problem.groups == 1 && wide.dilation == 1 ? interior_outputs(wide) : Range{0, 0};

  for (PixelCursor pixel(problem, pixels.begin); pixels.size() > 0;) {
    const Range row = {pixel.column(), std::min(wide.output, pixel.column() + pixels.size())};
    const auto place = [&](int64_t column, Range elements) {
      return to + (column - row.begin) * stride + (elements.begin - part.begin);
    };
    const auto clear = [&](Range columns, Range elements) {
      for (int64_t i = columns.begin; i < columns.end; ++i)
        std::fill_n(place(i, elements), elements.size(), T{});
    };
    // `origin` is the offset that element zero of the row's first patch would have.
    const auto copy = [&](Range columns, Range elements, int64_t origin) {
      if (columns.size() == 0) return;
      const int64_t step = wide.stride * pixel_stride;
      copy_matrix(input + (origin + (columns.begin - row.begin) * step + elements.begin), step, 1,
                  columns.size(), elements.size(), place(columns.begin, elements), stride);
    };

    const Range planes = pixel.taps_inside(0), rows = pixel.taps_inside(1), whole = within(interior, row);
    for (int64_t index = lines.begin; index < lines.end; ++index) {
      const int64_t d = index / high.taps, h = index % high.taps, first = index * line;
      const Range elements = within({first, first + line}, part);
      if (d < planes.begin || d >= planes.end || h < rows.begin || h >= rows.end) {
        clear(row, elements);
        continue;
      }
      const int64_t origin = pixel.input_offset() + pixel.line_offset(d, h) - first;
      copy(whole, elements, origin);
      for (int64_t tap = 0; tap < wide.taps && whole.size() < row.size(); ++tap) {
        const Range of_tap = within({first + tap * channels, first + (tap + 1) * channels}, part);
        if (of_tap.size() == 0) continue;
        const Range reached = outputs_reached(wide, tap);
        for (Range edge : {Range{row.begin, whole.begin}, Range{whole.end, row.end}}) {
          const Range inside = within(reached, edge);
          clear({edge.begin, inside.begin}, of_tap);
          copy(inside, of_tap, origin + tap * (wide.dilation * pixel_stride - channels));
          clear({inside.end, edge.end}, of_tap);
        }
      }
    }
    pixel.advance(row.size());
    pixels.begin += row.size();
    to += row.size() * stride;
  }
}

template <class T>
auto IndexedPatches<T>::plan(const Convolution& problem, int64_t pixels, int64_t elements)
    -> std::optional<IndexedPatches> {
  if (pixels == 0 || elements == 0) return {};
  if (std::ranges::none_of(problem.axes, reads_padding)) return IndexedPatches(problem, pixels, 0);
  const WindowAxis& wide = problem.axes[2];
  const int64_t line = wide.taps * problem.in_channels, run = std::min(pixels, wide.output);
  // A block copies the whole of each line that it touches.
  const int64_t lines = std::min(divide_up(elements - 1, line) + 1, problem.taps() / wide.taps);
  const double width = static_cast<double>(run - 1) * wide.stride + std::max(wide.span(), wide.stride);
  if (lines * width * problem.in_channels > static_cast<double>(run) * elements) return {};
  return IndexedPatches(problem, pixels, lines);
}

template <class T>
IndexedPatches<T>::IndexedPatches(const Convolution& problem, int64_t pixels, int64_t lines)
    : problem_(problem),
      lines_(lines),
      table_size_(round_up(pixels * sizeof(int64_t), kCacheLine) / sizeof(T)),
      overlap_(std::max<int64_t>(problem.axes[2].span() - problem.axes[2].stride, 0)),
      pixel_stride_(lines ? problem.in_channels : problem.input_pixel_stride()),
      elements_(problem.taps() * problem.in_channels) {
  const WindowAxis &high = problem.axes[1], &wide = problem.axes[2];
  const int64_t runs = divide_up(pixels - 1, wide.output) + 1;
  // A weight gradient walks from pixel to pixel, and they should fall in different sets of the cache.
  if (lines && pixel_stride_ * sizeof(T) % (4 * kCacheLine) == 0) pixel_stride_ += kCacheLine / sizeof(T);
  line_stride_ = lines ? Gemm<T>::buffer_stride((pixels * wide.stride + runs * overlap_) * pixel_stride_) : 0;
  const PixelCursor corner(problem_, 0);
  for (int64_t tap = 0; tap < problem.taps(); ++tap) {
    const int64_t line = tap / wide.taps;
    const int64_t start =
        lines ? line * line_stride_ : corner.line_offset(line / high.taps, line % high.taps);
    const auto channels = elements_.begin() + tap * problem.in_channels;
    std::iota(channels, channels + problem.in_channels,
              start + tap % wide.taps * wide.dilation * pixel_stride_);
  }
}

template <class T>
auto IndexedPatches<T>::block(const T* input, Range pixels, Range part, T* buffer) const -> Block {
  const WindowAxis& wide = problem_.axes[2];
  const int64_t line = wide.taps * problem_.in_channels, step = wide.stride * pixel_stride_;
  const Range lines = {part.begin / line, divide_up(part.end, line)};
  int64_t* const table = reinterpret_cast<int64_t*>(buffer);
  T* const copies = buffer + table_size_;
  // The offsets of the elements count lines from the first of the whole window.
  int64_t *offset = table, origin = -lines.begin * line_stride_;
  for (PixelCursor pixel(problem_, pixels.begin); pixels.size() > 0;) {
    const int64_t count = std::min(wide.output - pixel.column(), pixels.size());
    if (lines_ == 0) origin = pixel.input_offset();
    for (int64_t i = 0; i < count; ++i) *offset++ = origin + i * step;
    if (lines_ > 0) copy_lines(input, pixel, count, lines, copies + (origin + lines.begin * line_stride_));
    origin += width_of(count) * pixel_stride_;
    pixel.advance(count);
    pixels.begin += count;
  }
  return {lines_ ? copies : input, table, elements_.data() + part.begin};
}

// The lines of one plane of the window are evenly spaced, so each plane is copied in one call if it can be.
template <class T>
void IndexedPatches<T>::copy_lines(const T* input, const PixelCursor& first, int64_t count, Range lines,
                                   T* to) const {
  const WindowAxis &high = problem_.axes[1], &wide = problem_.axes[2];
  const int64_t stride = problem_.input_pixel_stride(), channels = problem_.in_channels;
  const int64_t left = first.column() * wide.stride - wide.pad, width = width_of(count);
  const Range inside = within({-left, wide.input - left}, {0, width});
  const Range planes = first.taps_inside(0), rows = first.taps_inside(1);
  const auto copy_matrix = gemm_loops<T>().copy_matrix;
  const auto place = [&](int64_t line, int64_t column) {
    return to + (line - lines.begin) * line_stride_ + column * pixel_stride_;
  };
  const auto clear = [&](Range some, Range columns) {
    if (some.size() > 0 && columns.size() > 0) {
      gemm_loops<T>().clear_matrix(some.size(), columns.size() * pixel_stride_,
                                   place(some.begin, columns.begin), line_stride_);
    }
  };

  clear(lines, {0, inside.begin});
  clear(lines, {inside.end, width});
  int64_t done = lines.begin;
  for (int64_t plane = planes.begin; plane < planes.end && inside.size() > 0; ++plane) {
    const int64_t top = plane * high.taps;
    const Range wanted = within({top + rows.begin, top + rows.end}, lines);
    if (wanted.size() == 0) continue;
    clear({done, wanted.begin}, inside);
    done = wanted.end;
    const int64_t step = first.line_offset(0, 1);
    const T* from =
        input + (first.input_offset() + first.line_offset(plane, wanted.begin - top) + inside.begin * stride);
    if (stride == channels && pixel_stride_ == channels) {
      copy_matrix(from, step, 1, wanted.size(), inside.size() * channels, place(wanted.begin, inside.begin),
                  line_stride_);
      continue;
    }
    for (int64_t line = wanted.begin; line < wanted.end; ++line, from += step)
      copy_matrix(from, stride, 1, inside.size(), channels, place(line, inside.begin), pixel_stride_);
  }
  clear({done, lines.end}, inside);
}

template void gather_patches(const Convolution&, const float*, Range, Range, float*, int64_t);
template void gather_patches(const Convolution&, const double*, Range, Range, double*, int64_t);
template class IndexedPatches<float>;
template class IndexedPatches<double>;

}  // namespace mxgluon::cpu
