#include "cpu/product/gemm.h"

#include <array>
#include <bit>
#include <limits>

#include "runtime/threads.h"

namespace mxgluon::cpu {
namespace {

constexpr int64_t kFewRows = 64;
// Scratch counts toward the arena, which should not grow with the machine.
constexpr int64_t kGatherBytesOfAllWorkers = 2 << 20;
constexpr int64_t kMostRows = 1024;
constexpr double kCyclesPerWorker = 12000;

Region rows_of(const Region& region, Range rows) {
  return {static_cast<const char*>(region.data) + rows.begin * region.stride, rows.size(), region.width,
          region.stride};
}

// Where the rows of a result or an addend lie.
struct Place {
  void* data;
  Storage storage;
  const int64_t* offsets;

  template <class T>
  void* from(int64_t column) const {
    const int64_t item = storage == Storage::plain ? sizeof(T) : storage == Storage::bfloat16 ? 2 : 1;
    return data ? static_cast<char*>(data) + column * item : nullptr;
  }
};

}  // namespace

int workers_for(double cycles) {
  return static_cast<int>(std::clamp<double>(cycles / kCyclesPerWorker, 1, num_threads()));
}

template <class T>
Gemm<T>::Gemm(const GemmShape& shape, int most_workers, const Microkernel<T>& microkernel)
    : shape_(shape), loops_(microkernel) {
  constexpr int64_t kSize = sizeof(T), kLine = kCacheLine / kSize;
  padded_columns_ = round_up(shape.columns, loops_.lanes);
  const int64_t depth = std::max<int64_t>(shape.depth, 1);
  // Deeper blocks pass over the output less often, and shallower ones let a copy serve more rows and columns.
  const int64_t depth_bytes =
      std::bit_floor<uint64_t>(machine().first_cache) / (shape.copies_b && !loops_.prepare ? 32 : 16);
  const auto bytes_of_column = [&](int64_t steps) {
    return divide_up(steps, loops_.group) * loops_.group_bytes;
  };
  depth_step_ = round_up(divide_up(depth, divide_up(bytes_of_column(depth), depth_bytes)),
                         std::max(kLine, loops_.group));
  // A gathered block of A and two pieces of B, the current and the upcoming, share the second cache. Nothing
  // prefetches the first piece, which shows when few rows make use of it. A prepared A is one more block.
  const int64_t quarter = machine().second_cache / 4,
                piece_bytes = shape.rows <= kFewRows || loops_.prepare ? quarter / 2 : quarter;
  column_step_ =
      std::max<int64_t>(piece_bytes / (bytes_of_column(depth_step_) * loops_.panel), 1) * loops_.panel;
  if (shape.rows == 1) column_step_ = round_up(column_step_, 8 * loops_.lanes);  // the width of its tiles

  int64_t most_rows = kMostRows, most_panels = panels();
  const int64_t own_bytes = kGatherBytesOfAllWorkers / most_workers;
  if (shape.copies_a) {
    // Copying B afresh for each block of rows wants taller blocks.
    const int64_t bytes = shape.copies_b ? 2 * quarter : std::min(quarter, own_bytes);
    most_rows = std::clamp<int64_t>(bytes / (depth_step_ * kSize), 2 * loops_.rows, kMostRows);
  } else if (loops_.prepare) {
    const int64_t row_bytes = loops_.prepared_size(loops_.rows, depth_step_) * kSize / loops_.rows;
    most_rows = std::clamp(std::min(2 * quarter, own_bytes) / row_bytes, kFewRows, kMostRows);
  }
  const bool keeps_partial = shape.storage != Storage::plain && depth_blocks() > 1;
  if (keeps_partial) {
    most_rows = std::min(most_rows, 4 * kFewRows);
    most_panels = std::max<int64_t>(
        quarter / (std::clamp<int64_t>(shape.rows, 1, most_rows) * loops_.panel * kSize), 2);
  }
  if (shape.batches > 0 && shape.rows > 0 && shape.columns > 0)
    divide_work(most_workers, most_rows, most_panels);
  if (shape.copies_a) a_buffer_ = block_rows() * buffer_stride(depth_step_);
  if (shape.copies_b)
    b_buffer_ = loops_.height(depth_step_) * buffer_stride(std::min(column_step_, padded_columns_));
  if (loops_.prepare) prepared_size_ = round_up(loops_.prepared_size(block_rows(), depth_step_), kLine);
  if (keeps_partial)
    partial_size_ = round_up(block_rows() * divide_up(panels(), column_parts_) * loops_.panel, kLine);
}

// Finds the grid of chunks with the least estimated time, in cycles per unit of depth. Small chunks fetch
// their operands more often, and large ones leave threads idle at the end.
template <class T>
void Gemm<T>::divide_work(int most_workers, int64_t most_rows, int64_t most_panels) {
  // With many rows and a copied B, as in training, copies cost more than uneven threads do, so chunks are
  // larger. An A that is copied beside it is being transposed.
  const bool is_coarse = shape_.copies_b && shape_.rows > kFewRows;
  const double per_a = (!shape_.copies_a ? 0.1 : is_coarse ? 0.9 : 0.4) + (loops_.prepare ? 0.5 : 0);
  // Narrow weights for many rows arrive behind the arithmetic, so each thread had better keep its own rows.
  const double per_packed = loops_.group > 1 && shape_.rows > kFewRows ? 0.03 : 0.2;
  const double per_b = !shape_.copies_b ? per_packed : (is_coarse ? 0.8 : 0.6) + (loops_.seal ? 0.15 : 0);
  // Threads never run quite evenly, so a part of one more chunk is counted.
  const double lag = loops_.prepare ? 0.04 : is_coarse ? 0.1 : 0.2;
  const double per_chunk = 1000.0 / static_cast<double>(std::max<int64_t>(shape_.depth, 1));
  const auto cycles = [&](double rows, double columns) {
    return rows * columns * loops_.cycles / loops_.lanes + per_a * rows + per_b * columns;
  };
  const double total = cycles(shape_.rows, padded_columns_) * shape_.batches * (shape_.depth + 8);
  workers_ = std::min(most_workers, workers_for(total));
  const int64_t fewest = divide_up(shape_.rows, most_rows), fewest_across = divide_up(panels(), most_panels);
  row_parts_ = fewest, column_parts_ = fewest_across;
  if (workers_ == 1) return;

  double best = std::numeric_limits<double>::infinity();
  const int64_t most = std::min(fewest + 8 * workers_, divide_up(shape_.rows, loops_.rows));
  for (int64_t down = fewest; down <= most; down += 1 + (down - fewest) / 16) {
    for (int64_t across = fewest_across;
         across <= std::min<int64_t>(panels(), fewest_across - 1 + 8 * workers_); across += 1 + across / 16) {
      const int64_t rows = divide_up(shape_.rows, down);
      // Threads that write the same rows take cache lines from each other.
      const double contention = is_coarse && shape_.batches * down < workers_ ? 0.5 * rows : 0;
      const double chunk = cycles(rows, divide_up(panels(), across) * loops_.panel) + per_chunk + contention;
      const double time = (divide_up(shape_.batches * down * across, workers_) + lag) * chunk;
      if (time < best) best = time, row_parts_ = down, column_parts_ = across;
    }
  }
}

template <class T>
auto Gemm<T>::chunk_at(int64_t index, int64_t rows) const -> Chunk {
  const Range part = share(panels(), column_parts_, index % column_parts_);
  index /= column_parts_;
  return {index / row_parts_,
          share(rows, row_parts_, index % row_parts_),
          {part.begin * loops_.panel, std::min(part.end * loops_.panel, shape_.columns)}};
}

template <class T>
void Gemm<T>::run(const GemmOperands<T>& operands, void* scratch, int64_t rows) const {
  if (shape_.columns == 0) return;
  const int64_t chunks = shape_.batches * row_parts_ * column_parts_;
  parallel_for(chunks, workers_, [&](int64_t index, int worker) {
    const Chunk chunk = chunk_at(index, rows);
    if (chunk.rows.size() == 0) return;
    // A thread takes consecutive chunks, which tells what to prefetch at the end of one.
    const Chunk next = index + 1 < chunks ? chunk_at(index + 1, rows) : Chunk{};
    run_chunk(operands, chunk, next, static_cast<T*>(scratch) + worker * worker_size());
  });
}

template <class T>
void Gemm<T>::run_chunk(const GemmOperands<T>& operands, const Chunk& chunk, const Chunk& next,
                        T* buffer) const {
  std::array<int64_t, kMostRows> offsets;
  operands.place(chunk.batch, chunk.rows, offsets.data());
  T *const prepared = buffer + a_buffer_ + b_buffer_, *const partial = prepared + prepared_size_;
  std::array<int64_t, kMostRows> partial_offsets;
  for (int64_t row = 0; partial_size_ > 0 && row < chunk.rows.size(); ++row)
    partial_offsets[row] = row * chunk.columns.size() - chunk.columns.begin;
  const Place result = {operands.out, shape_.storage, offsets.data()},
              residual = {const_cast<void*>(operands.residual), operands.residual_storage, offsets.data()},
              so_far = partial_size_ > 0 ? Place{partial, Storage::plain, partial_offsets.data()} : result;
  const bool reads_all_of_a = shape_.copies_a || loops_.prepare;
  // A smaller A is still in some cache, from where the processor fetches it in time by itself.
  const bool a_is_far =
      !reads_all_of_a && shape_.rows * shape_.depth * int64_t{sizeof(T)} > machine().last_cache / 2;
  const int64_t deepest = std::min(shape_.depth, operands.depth_of(chunk.batch));
  const int64_t blocks = std::max<int64_t>(divide_up(deepest, depth_step_), 1);
  const Channelwise<T> channelwise = operands.channelwise.from(chunk.batch * operands.channel_stride);
  for (int64_t block = 0; block < blocks; ++block) {
    const Range depth = within(depth_block(block), {0, deepest});
    const bool first = block == 0, last = block + 1 == blocks;
    const Chunk& owner = last ? next : chunk;
    const Range then = depth_block(last ? 0 : block + 1);
    const auto a = operands.a(chunk.batch, chunk.rows, depth, buffer);
    if (loops_.prepare) loops_.prepare(a.data, a.stride, chunk.rows.size(), depth.size(), prepared);
    // Of rows that are read in place, only the first tile's are fetched ahead of the product.
    const int64_t rows_ahead = std::min<int64_t>(owner.rows.size(), reads_all_of_a ? kMostRows : kTileRows);
    const Region next_a =
        rows_ahead == 0
            ? Region{}
            : operands.source_of_a(owner.batch, {owner.rows.begin, owner.rows.begin + rows_ahead}, then);

    const int64_t pieces = divide_up(chunk.columns.size(), column_step_);
    for (int64_t index = 0; index < pieces; ++index) {
      const Range piece = piece_of(chunk, index);
      const auto b = shape_.copies_b ? operands.b(chunk.batch, depth, piece, buffer + a_buffer_)
                                     : packed_block(operands, chunk.batch, depth, piece);
      const Region next_b = index + 1 < pieces
                                ? source_of_b(operands, chunk.batch, depth, piece_of(chunk, index + 1))
                                : source_of_b(operands, owner.batch, then, piece_of(owner, 0));
      // The residual joins the first block, before it is overwritten if it is the output itself.
      const Place &addend = first ? residual : so_far, &out = last ? result : so_far;
      const Channelwise<T> of_block = first ? channelwise : Channelwise<T>{.scale = channelwise.scale};
      Coding coding = operands.coding;
      if (!first) coding.addend_scale = 1;
      loops_.multiply({.rows = chunk.rows.size(),
                       .columns = piece.size(),
                       .depth = depth.size(),
                       .a = a.data,
                       .a_stride = a.stride,
                       .a_rows = a.rows,
                       .a_columns = a.columns,
                       .a_is_far = a_is_far && index == 0,
                       .b = b.data,
                       .b_stride = b.stride,
                       .panel_stride = b.panel_stride,
                       .out = out.from<T>(piece.begin),
                       .row_offsets = out.offsets,
                       .channelwise = of_block.from(piece.begin),
                       .addend = addend.from<T>(piece.begin),
                       .activation = last ? operands.activation : Activation::none,
                       .upcoming = {next_b, rows_of(next_a, share(next_a.rows, pieces, index))},
                       .addend_offsets = addend.offsets,
                       .storage = out.storage,
                       .addend_storage = addend.storage,
                       .coding = coding,
                       .prepared_a = prepared,
                       .rowwise = operands.rowwise.from(chunk.rows.begin)});
    }
  }
}

template <class T>
Region Gemm<T>::source_of_b(const GemmOperands<T>& operands, int64_t batch, Range depth,
                            Range columns) const {
  if (columns.size() == 0) return {};
  if (shape_.copies_b) return operands.source_of_b(batch, depth, columns);
  return region_of(packed_block(operands, batch, depth, columns).data, 0, 1, 1,
                   loops_.height(depth.size()) * columns.size());
}

template <class T>
void Gemm<T>::seal(T* packed, int64_t panel, bool lossless) const {
  if (!loops_.seal) return;
  for_each_stretch(packed, panel, {0, shape_.depth}, [&](Range rows, T* block, int64_t width) {
    loops_.seal(block, rows.size(), width, lossless);
  });
}

template <class T>
void Gemm<T>::unpack_column(const T* packed, int64_t column, T* words) const {
  const auto unpack = [&](Range rows, const T* block, int64_t width) {
    const T* const from = block + column % loops_.panel;
    if (loops_.unseal) return loops_.unseal(from, rows.size(), width, words + rows.begin);
    for (int64_t k = 0; k < rows.size(); ++k)
      std::memcpy(words + rows.begin + k, from + k * width, sizeof(T));
  };
  for_each_stretch(const_cast<T*>(packed), column / loops_.panel, {0, shape_.depth}, unpack);
}

template class Gemm<float>;
template class Gemm<double>;
template class Gemm<int32_t>;
template class Gemm<int64_t>;

}  // namespace mxgluon::cpu
