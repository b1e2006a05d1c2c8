// Our blocked, threaded matrix product, on which matmul and the convolutions are built.
//
// Each thread takes a rectangle of the output and walks the depth in blocks. For a block it asks for A's
// rows, in place or gathered, and then passes over B in pieces that stay in the second-level cache. While one
// piece is multiplied, what the next needs of both operands is prefetched: weights at small batches, and
// activations in backward, come from main memory.
//
// Packed B is [depth block][panel][row][column of the panel], the last panel padded with zeros to whole
// vectors. That depends on neither the rows nor the threads, and nor does the order of any sum.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "cpu/product/loops.h"

namespace mxgluon::cpu {

constexpr int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t step) { return divide_up(value, step) * step; }

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// The part of `range` that is inside `bounds`, or an empty range that is.
constexpr Range within(Range range, Range bounds) {
  const int64_t begin = std::clamp(range.begin, bounds.begin, bounds.end);
  return {begin, std::clamp(range.end, begin, bounds.end)};
}

// One of `parts` nearly equal pieces of [0, total).
constexpr Range share(int64_t total, int64_t parts, int64_t index) {
  const int64_t least = total / parts, extra = total % parts;
  return {index * least + std::min(index, extra), (index + 1) * least + std::min(index + 1, extra)};
}

// How many threads repay their start on work of so many cycles.
int workers_for(double cycles);

template <class T>
const GemmLoops<T>& gemm_loops() {
  if constexpr (std::is_same_v<T, float>) return linear_loops().f32;
  if constexpr (std::is_same_v<T, double>) return linear_loops().f64;
  if constexpr (std::is_same_v<T, int32_t>) return linear_loops().i32;
  if constexpr (std::is_same_v<T, int64_t>) return linear_loops().i64;
}

struct GemmShape {
  int64_t batches, rows, columns, depth;
  bool copies_a;  // whether `GemmOperands::a` uses its buffer
  bool copies_b;  // whether B comes from `GemmOperands::b` rather than `packed`
};

// Where one run finds its data.
template <class T>
struct GemmOperands {
  // As in `Product`: `panel_stride` is for B, and the tables are for A.
  struct Block {
    const T* data;
    int64_t stride, panel_stride = 0;
    const int64_t *rows = nullptr, *columns = nullptr;
  };
  // A buffer holds its block with rows `Gemm::buffer_stride` apart.
  virtual Block a(int64_t batch, Range rows, Range depth, T* buffer) const = 0;
  virtual Block b(int64_t /*batch*/, Range /*depth*/, Range /*columns*/, T* /*buffer*/) const { return {}; }
  // The memory that those two will read, if it is worth prefetching.
  virtual Region source_of_a(int64_t /*batch*/, Range /*rows*/, Range /*depth*/) const { return {}; }
  virtual Region source_of_b(int64_t /*batch*/, Range /*depth*/, Range /*columns*/) const { return {}; }
  // A batch may be less deep than the shape says.
  virtual int64_t depth_of(int64_t /*batch*/) const { return INT64_MAX; }
  // Each row's offset in `out` and in `residual`.
  virtual void place(int64_t batch, Range rows, int64_t* offsets) const = 0;

  T* out = nullptr;
  const T* residual = nullptr;
  Channelwise<T> channelwise;
  const T* packed = nullptr;
  int64_t channel_stride = 0, packed_stride = 0;  // from one batch to the next
  Activation activation = Activation::none;

 protected:
  ~GemmOperands() = default;
};

template <class T>
class Gemm {
 public:
  Gemm(const GemmShape& shape, int most_workers);

  void run(const GemmOperands<T>& operands, void* scratch) const { run(operands, scratch, shape_.rows); }
  // For fewer rows than planned.
  void run(const GemmOperands<T>& operands, void* scratch, int64_t rows) const;

  // The largest block that `GemmOperands::a` is asked for, and a way to give it a buffer of another size.
  int64_t block_rows() const { return divide_up(shape_.rows, row_parts_); }
  int64_t block_depth() const { return std::min(depth_step_, shape_.depth); }
  void set_buffer_of_a(int64_t elements) { a_buffer_ = buffer_stride(elements); }

  // A multiple of 64.
  int64_t scratch_bytes() const { return workers_ * (a_buffer_ + b_buffer_) * sizeof(T); }

  // An odd number of cache lines, so that the rows fall in different sets.
  static constexpr int64_t buffer_stride(int64_t length) {
    constexpr int64_t kLine = kCacheLine / sizeof(T);
    return (divide_up(length, kLine) | 1) * kLine;
  }

  // In elements, for one batch.
  int64_t packed_size() const { return shape_.depth * padded_columns_; }
  int64_t panels() const { return divide_up(shape_.columns, loops_.panel); }
  Range columns_of(int64_t panel) const {
    return {panel * loops_.panel, std::min((panel + 1) * loops_.panel, shape_.columns)};
  }

  // Calls `fill(rows, to, width)` for each stretch of `depth` that is contiguous in the packed panel.
  template <class Fill>
  void for_each_stretch(T* packed, int64_t panel, Range depth, Fill fill) const {
    const Range columns = columns_of(panel);
    const int64_t width = round_up(columns.size(), loops_.lanes);
    for (int64_t k = depth.begin; k < depth.end;) {
      const Range block = depth_block(k / depth_step_), rows = {k, std::min(block.end, depth.end)};
      fill(rows, packed + packed_offset(block, columns.begin) + (k - block.begin) * width, width);
      k = rows.end;
    }
  }

  // Packs `depth` of one panel. `from` is that part's first element.
  void pack(T* packed, int64_t panel, Range depth, const T* from, int64_t row_stride,
            int64_t column_stride) const;

 private:
  struct Chunk {
    int64_t batch;
    Range rows, columns;
  };
  void divide_work(int most_workers, int64_t most_rows);
  Chunk chunk_at(int64_t index, int64_t rows) const;
  void run_chunk(const GemmOperands<T>& operands, const Chunk& chunk, const Chunk& next, T* buffer) const;
  Region source_of_b(const GemmOperands<T>& operands, int64_t batch, Range depth, Range columns) const;

  Range piece_of(const Chunk& chunk, int64_t index) const {
    const int64_t begin = chunk.columns.begin + index * column_step_;
    return {begin, std::min(begin + column_step_, chunk.columns.end)};
  }
  GemmOperands<T>::Block packed_block(const GemmOperands<T>& operands, int64_t batch, Range depth,
                                      Range columns) const {
    return {operands.packed + batch * operands.packed_stride + packed_offset(depth, columns.begin), 0,
            depth.size() * loops_.panel};
  }
  Range depth_block(int64_t index) const {
    return {index * depth_step_, std::min((index + 1) * depth_step_, shape_.depth)};
  }
  int64_t packed_offset(Range depth, int64_t column) const {
    return depth.begin * padded_columns_ + column * depth.size();
  }

  GemmShape shape_;
  const GemmLoops<T>& loops_;
  int64_t padded_columns_, depth_step_, column_step_;
  int64_t row_parts_ = 1, column_parts_ = 1, a_buffer_ = 0, b_buffer_ = 0;
  int workers_ = 1;
};

// The memory of a matrix with one stride of one, or else nothing.
template <class T>
Region region_of(const T* data, int64_t row_stride, int64_t column_stride, int64_t rows, int64_t columns) {
  constexpr int64_t kSize = sizeof(T);
  if (column_stride != 1) std::swap(row_stride, column_stride), std::swap(rows, columns);
  if (column_stride != 1 || columns == 0) return {};
  if (row_stride == columns || rows == 1)
    return {data, divide_up(rows * columns * kSize, kCacheLine), kCacheLine, kCacheLine};
  return {data, rows, columns * kSize, row_stride * kSize};
}

// Copies a matrix into one panel, which it pads with zeros up to `width`.
template <class T>
void copy_panel(const T* from, int64_t row_stride, int64_t column_stride, int64_t rows, int64_t columns,
                T* to, int64_t width) {
  if (columns < width) std::fill_n(to, rows * width, T{});
  gemm_loops<T>().copy_matrix(from, row_stride, column_stride, rows, columns, to, width);
}

// Copies a block of B into as many panels as it needs.
template <class T>
GemmOperands<T>::Block copy_panels(const T* from, int64_t row_stride, int64_t column_stride, int64_t rows,
                                   int64_t columns, T* to) {
  const GemmLoops<T>& loops = gemm_loops<T>();
  for (int64_t column = 0; column < columns; column += loops.panel) {
    const int64_t count = std::min(loops.panel, columns - column);
    copy_panel(from + column * column_stride, row_stride, column_stride, rows, count, to + column * rows,
               round_up(count, loops.lanes));
  }
  return {to, 0, loops.panel * rows};
}

}  // namespace mxgluon::cpu
