// Our blocked, threaded matrix product, on which matmul and the convolutions are built.
//
// Each thread takes a rectangle of the output and walks the depth in blocks. For a block it asks for A's
// rows, in place or gathered, and then passes over B in pieces that stay in the second-level cache. While one
// piece is multiplied, what the next needs of both operands is prefetched: weights at small batches, and
// activations in backward, come from main memory.
//
// Packed B is [depth block][panel][row][column of the panel], the last panel padded with zeros to whole
// vectors. That depends on neither the rows nor the threads. The order of a sum does not depend on the
// threads.
//
// The depth is counted in words, as `Product` explains, and a `Microkernel` computes the tiles.
#pragma once

#include <string>

#include "cpu/product/choice.h"

namespace mxgluon::cpu {

// How many threads repay their start on work of so many cycles.
int workers_for(double cycles);

struct GemmShape {
  int64_t batches, rows, columns, depth;
  bool copies_a;                     // whether `GemmOperands::a` uses its buffer
  bool copies_b;                     // whether B comes from `GemmOperands::b` rather than `packed`
  Storage storage = Storage::plain;  // of the result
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

  void* out = nullptr;
  const void* residual = nullptr;
  Storage residual_storage = Storage::plain;
  Coding coding;
  Channelwise<T> channelwise;
  Rowwise rowwise;  // the same for all batches
  const T* packed = nullptr;
  int64_t channel_stride = 0, packed_stride = 0;  // from one batch to the next
  Activation activation = Activation::none;

 protected:
  ~GemmOperands() = default;
};

template <class T>
class Gemm {
 public:
  Gemm(const GemmShape& shape, int most_workers, const Microkernel<T>& microkernel = gemm_loops<T>());

  const Microkernel<T>& microkernel() const { return loops_; }
  // For `Kernel::implementation` and `Kernel::packed_format`.
  std::string name() const { return std::string(loops_.name) + " " + machine().isa_name; }
  std::string format() const { return std::string(loops_.format) + " " + std::to_string(loops_.panel); }

  void run(const GemmOperands<T>& operands, void* scratch) const { run(operands, scratch, shape_.rows); }
  // For fewer rows than planned.
  void run(const GemmOperands<T>& operands, void* scratch, int64_t rows) const;

  // The largest block that `GemmOperands::a` is asked for, and a way to give it a buffer of another size.
  int64_t block_rows() const { return divide_up(shape_.rows, row_parts_); }
  int64_t block_depth() const { return std::min(depth_step_, shape_.depth); }
  void set_buffer_of_a(int64_t elements) { a_buffer_ = buffer_stride(elements); }

  // A multiple of 64.
  int64_t scratch_bytes() const { return workers_ * worker_size() * sizeof(T); }

  // An odd number of cache lines, so that the rows fall in different sets.
  static constexpr int64_t buffer_stride(int64_t length) {
    constexpr int64_t kLine = kCacheLine / sizeof(T);
    return (divide_up(length, kLine) | 1) * kLine;
  }

  // In elements, for one batch.
  int64_t packed_size() const {
    const int64_t whole = shape_.depth / depth_step_, rest = shape_.depth % depth_step_;
    return (whole * loops_.height(depth_step_) + (rest ? loops_.height(rest) : 0)) * padded_columns_;
  }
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

  // Packs `depth` of one panel, counted in numbers from the start of a word. `from` is that part's first.
  template <class Number>
  void pack(T* packed, int64_t panel, Range depth, const Number* from, int64_t row_stride,
            int64_t column_stride) const {
    constexpr int64_t kGroup = kInWord<Number>;
    const Range words = {depth.begin / kGroup, words_in<Number>(depth.end)};
    for_each_stretch(packed, panel, words, [&](Range rows, T* to, int64_t width) {
      const Range part = within({rows.begin * kGroup, rows.end * kGroup}, depth);
      Lines<Number>{from + (part.begin - depth.begin) * row_stride, column_stride, row_stride,
                    columns_of(panel).size(), part.size()}
          .copy_to_panel(to, width);
    });
  }
  // Ends the packing of a panel. If `lossless`, `unpack_column` then gives all the words of any of its
  // columns.
  void seal(T* packed, int64_t panel, bool lossless) const;
  void unpack_column(const T* packed, int64_t column, T* words) const;

 private:
  struct Chunk {
    int64_t batch;
    Range rows, columns;
  };
  void divide_work(int most_workers, int64_t most_rows, int64_t most_panels);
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
            loops_.height(depth.size()) * loops_.panel};
  }
  int64_t depth_blocks() const { return divide_up(shape_.depth, depth_step_); }
  int64_t worker_size() const { return a_buffer_ + b_buffer_ + prepared_size_ + partial_size_; }
  Range depth_block(int64_t index) const {
    return {index * depth_step_, std::min((index + 1) * depth_step_, shape_.depth)};
  }
  int64_t packed_offset(Range depth, int64_t column) const {
    return depth.begin / depth_step_ * loops_.height(depth_step_) * padded_columns_ +
           column * loops_.height(depth.size());
  }

  GemmShape shape_;
  const Microkernel<T>& loops_;
  int64_t padded_columns_, depth_step_, column_step_;
  int64_t row_parts_ = 1, column_parts_ = 1, a_buffer_ = 0, b_buffer_ = 0;
  // For A as the microkernel reads it, and for a narrow result until its last block of the depth.
  int64_t prepared_size_ = 0, partial_size_ = 0;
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
  Lines<T>{from, column_stride, row_stride, columns, rows}.copy_to_panel(to, width);
}

// Copies a block of B into as many panels as it needs. Its rows are counted in numbers.
template <class Number, class T>
GemmOperands<T>::Block copy_panels(const Number* from, int64_t row_stride, int64_t column_stride,
                                   int64_t rows, int64_t columns, T* to,
                                   const Microkernel<T>& microkernel = gemm_loops<T>()) {
  const int64_t words = words_in<Number>(rows), height = microkernel.height(words);
  for (int64_t column = 0; column < columns; column += microkernel.panel) {
    const int64_t count = std::min(microkernel.panel, columns - column),
                  width = round_up(count, microkernel.lanes);
    Lines<Number>{from + column * column_stride, column_stride, row_stride, count, rows}.copy_to_panel(
        to + column * height, width);
    if (microkernel.seal) microkernel.seal(to + column * height, words, width, false);
  }
  return {to, 0, microkernel.panel * height};
}

}  // namespace mxgluon::cpu
