// Copies a tile from one pair of strides to another, with elements of any dtype moved as bits.
//
// The tile is first turned so that the target is contiguous along its columns, if it is along either side.
// Where a short side or a stride is a constant, the compiler's vectorizer writes the shuffles.
#include "cpu/arrays/moves.h"

#include "cpu/simd/vector.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

constexpr int64_t kVectorBytes = sizeof(Vec);

template <class T>
struct Tile {
  T* to;
  const T* from;
  TileStrides write, read;
  int64_t rows, columns;

  Tile turned() const {
    return {to, from, {write.column, write.row}, {read.column, read.row}, columns, rows};
  }

  template <class Body>
  void each_row(Body body) const {
    const Tile tile = *this;  // For all the compiler knows, a store could change the original.
    for (int64_t row = 0; row < tile.rows; ++row)
      body(tile.to + row * tile.write.row, tile.from + row * tile.read.row, tile.columns);
  }
};

// In pieces, of which the last overlaps the one before it. Tiles have too many short rows to call `memcpy`.
template <int64_t kPiece, class T>
void copy_rows(const Tile<T>& tile) {
  constexpr int64_t kStep = kPiece / sizeof(T);
  if constexpr (kStep > 1) {
    if (tile.columns < kStep) return copy_rows<kPiece / 2>(tile);
  }
  tile.each_row([](auto* to, const auto* from, int64_t count) {
    if constexpr (kPiece == kVectorBytes) {
      if (count * sizeof(T) >= 1024) return static_cast<void>(std::memcpy(to, from, count * sizeof(T)));
      for (int64_t i = kStep; i < count - kStep; i += kStep) std::memcpy(to + i, from + i, kPiece);
    }
    std::memcpy(to, from, kPiece);
    std::memcpy(to + count - kStep, from + count - kStep, kPiece);
  });
}

template <int64_t kPiece, class T>
void fill_rows(const Tile<T>& tile) {
  constexpr int64_t kStep = kPiece / sizeof(T);
  if constexpr (kStep > 1) {
    if (tile.columns < kStep) return fill_rows<kPiece / 2>(tile);
  }
  tile.each_row([](auto* to, const auto* from, int64_t count) {
    typedef T Copies __attribute__((vector_size(kPiece)));
    T value;
    std::memcpy(&value, from, sizeof(T));
    const Copies copies = Copies{} + value;
    for (int64_t i = 0; i < count - kStep; i += kStep) std::memcpy(to + i, &copies, kPiece);
    std::memcpy(to + count - kStep, &copies, kPiece);
  });
}

// Each row takes every `kStride`-th element, a vector at a time, out of those that it spans.
template <int kStride, int kCount, class T>
void thin_rows(const Tile<T>& tile) {
  typedef T Lanes __attribute__((vector_size(kCount * sizeof(T))));
  tile.each_row([](auto* to, const auto* from, int64_t count) {
    for (int64_t next = 0; next < count; next += kCount) {
      const int64_t i = next + kCount <= count ? next : count - kCount;
      Lanes first, second;
      [&]<int... I>(std::integer_sequence<int, I...>) {
        if constexpr (kStride == -1) {
          std::memcpy(&first, from - i - (kCount - 1), sizeof(Lanes));
          first = __builtin_shufflevector(first, first, (kCount - 1 - I)...);
        } else {
          // The second vector starts one element early, so that it ends with the last that is wanted.
          std::memcpy(&first, from + 2 * i, sizeof(Lanes));
          std::memcpy(&second, from + 2 * i + kCount - 1, sizeof(Lanes));
          first = __builtin_shufflevector(first, second, (2 * I + (2 * I >= kCount))...);
        }
      }(std::make_integer_sequence<int, kCount>{});
      std::memcpy(to + i, &first, sizeof(Lanes));
    }
  });
}

// The planes of an image to channels-last. With no distance between the planes, it repeats each element.
template <int kCount, class T>
void interleave(const Tile<T>& tile) {
  [](auto* __restrict pixels, const auto* __restrict planes, int64_t pitch, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
#pragma GCC unroll 8
      for (int plane = 0; plane < kCount; ++plane) pixels[kCount * i + plane] = planes[plane * pitch + i];
    }
  }(tile.to, tile.from, tile.read.column, tile.rows);
}

template <int kStride, class T>
void deinterleave(const Tile<T>& tile) {
  tile.each_row([](auto* __restrict plane, const auto* __restrict pixels, int64_t count) {
    for (int64_t i = 0; i < count; ++i) plane[i] = pixels[kStride * i];
  });
}

// In squares of `kSide`, each transposed by interleaving its halves once for each bit of a lane's number. The
// last square of each direction overlaps the one before it.
template <int kSide, class T>
void transpose_squares(const Tile<T> tile) {
  typedef T Lanes __attribute__((vector_size(kSide * sizeof(T))));
  for (int64_t next_row = 0; next_row < tile.rows; next_row += kSide) {
    const int64_t row = next_row + kSide <= tile.rows ? next_row : tile.rows - kSide;
    for (int64_t next_column = 0; next_column < tile.columns; next_column += kSide) {
      const int64_t column = next_column + kSide <= tile.columns ? next_column : tile.columns - kSide;
      [&]<int... I>(std::integer_sequence<int, I...>) {
        Lanes square[kSide];
        (std::memcpy(&square[I], tile.from + (column + I) * tile.read.column + row, sizeof(Lanes)), ...);
#pragma GCC unroll 4
        for (int bit = 1; bit < kSide; bit *= 2) {
          const Lanes before[kSide] = {square[I]...};
#pragma GCC unroll 8
          for (int i = 0; i < kSide / 2; ++i) {
            const Lanes a = before[i], b = before[i + kSide / 2];
            square[2 * i] = __builtin_shufflevector(a, b, (I / 2 + I % 2 * kSide)...);
            square[2 * i + 1] = __builtin_shufflevector(a, b, (kSide / 2 + I / 2 + I % 2 * kSide)...);
          }
        }
        (std::memcpy(tile.to + (row + I) * tile.write.row + column, &square[I], sizeof(Lanes)), ...);
      }(std::make_integer_sequence<int, kSide>{});
    }
  }
}

// Short rows that lie close together, such as the pixels of a mirrored image, into a dense target. One
// shuffle moves as many as a vector spans. Gives the rows that are left, near which a vector would leave the
// tile.
template <int kCount, class T>
Tile<T> shuffle_rows(const Tile<T> tile) {
  typedef T Lanes __attribute__((vector_size(kCount * sizeof(T))));
  const auto [read_row, read_column] = tile.read;
  const int64_t columns = tile.columns, pitch = read_row < 0 ? -read_row : read_row;
  const int64_t across = (columns - 1) * read_column, width = (across < 0 ? -across : across) + 1;
  if (pitch == 0 || width > kCount) return tile;
  const int64_t fitting = (kCount - width) / pitch + 1;
  const int64_t group = fitting < kCount / columns ? fitting : kCount / columns;
  if (group < 2) return tile;
  // A vector starts at the end of its rows from which the walk leads away.
  const int64_t low = across < 0 ? across : 0, start = read_row > 0 ? low : low + width - kCount;
  Lanes lanes{};
  for (int64_t row = 0, i = 0; row < group; ++row) {
    for (int64_t column = 0; column < columns; ++column)
      lanes[i++] = row * read_row + column * read_column - start;
  }
  const int64_t reach = kCount / (pitch < columns ? pitch : columns) + 2;
  int64_t row = 0;
  for (; row + reach <= tile.rows; row += group) {
    Lanes read, written;
    std::memcpy(&read, tile.from + row * read_row + start, sizeof read);
#if defined(__clang__)
    for (int i = 0; i < kCount; ++i) written[i] = read[lanes[i]];
#else
    written = __builtin_shuffle(read, lanes);
#endif
    std::memcpy(tile.to + row * columns, &written, sizeof written);
  }
  return {
      tile.to + row * columns, tile.from + row * read_row, tile.write, tile.read, tile.rows - row, columns};
}

// Whether some vector loop has moved a tile whose target is contiguous along the columns.
template <class T>
bool move_vectors(const Tile<T>& tile) {
  // Narrow elements have no shuffles across a wide vector on most processors.
  constexpr int kFew = 16 / sizeof(T), kMany = sizeof(T) < 4 ? kFew : kVectorBytes / sizeof(T);
  const auto [read_row, read_column] = tile.read;
  const int64_t columns = tile.columns;
  if (read_column == 1) return copy_rows<kVectorBytes>(tile), true;
  if (read_row == 1 && tile.write.row == columns && tile.rows >= 8) {
    if (columns == 2) return interleave<2>(tile), true;
    if (columns == 3) return interleave<3>(tile), true;
    if (columns == 4) return interleave<4>(tile), true;
  }
  if (read_column == 0) return fill_rows<kVectorBytes>(tile), true;
  if (columns < kFew) return false;
  const bool wide = columns >= kMany;
  if (read_column == -1) return (wide ? thin_rows<-1, kMany>(tile) : thin_rows<-1, kFew>(tile)), true;
  if (read_column == 2) return (wide ? thin_rows<2, kMany>(tile) : thin_rows<2, kFew>(tile)), true;
  if (read_row == 1 && wide && tile.rows >= kMany) return transpose_squares<kMany>(tile), true;
  if (read_column == 3 && columns >= 32) return deinterleave<3>(tile), true;
  if (read_column == 4 && columns >= 32) return deinterleave<4>(tile), true;
  if (read_row == 1 && tile.rows >= kFew) return transpose_squares<kFew>(tile), true;
  return false;
}

template <class T>
void move(void* to, TileStrides write, const void* from, TileStrides read, int64_t rows, int64_t columns) {
  if (rows == 0 || columns == 0) return;
  Tile<T> tile{static_cast<T*>(to), static_cast<const T*>(from), write, read, rows, columns};
  if (columns == 1 || (write.column != 1 && write.row == 1 && rows > 1)) tile = tile.turned();
#if defined(__AVX2__) || defined(__aarch64__)
  const bool is_dense = tile.write.column == 1 && tile.write.row == tile.columns;
  if (is_dense && tile.rows >= 32 && tile.read.row != 1)
    tile = shuffle_rows<(sizeof(T) < 4 ? 16 : kVectorBytes) / sizeof(T)>(tile);
#endif
  if (tile.write.column == 1 && move_vectors(tile)) return;
  if (tile.columns < 16 && tile.rows > tile.columns) tile = tile.turned();
  tile.each_row([step = tile.write.column, stride = tile.read.column](auto* to, const auto* from, int64_t n) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < n; ++i) std::memcpy(to + i * step, from + i * stride, sizeof(T));
  });
}

}  // namespace

constinit const MoveLoops move_loops = {{move<uint8_t>, move<uint16_t>, move<uint32_t>, move<uint64_t>}};

}  // namespace mxgluon::cpu::MXGLUON_ISA
