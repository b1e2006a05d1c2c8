// The loops of `cpu/arrays/row_loops.h`. A weighted sum keeps a block of its columns in registers.
#include <type_traits>

#include "cpu/arrays/row_loops.h"
#include "cpu/simd/vector.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

// One row of a sparse matrix.
template <class T>
struct Row {
  const int64_t* sources;
  const T* weights;
  int64_t end, step;
};

// Sums `kCount` vectors of `kBytes`.
template <int kBytes, int kCount, class T>
[[gnu::always_inline]] inline void combine_block(T* out, const T* x, int64_t width, const Row<T>& row) {
  typedef T Lanes __attribute__((vector_size(kBytes), aligned(sizeof(T))));
  Lanes sums[kCount] = {};
  for (int64_t term = 0; term < row.end; term += row.step) {
    const Lanes* source = reinterpret_cast<const Lanes*>(x + row.sources[term] * width);
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) sums[i] += source[i] * row.weights[term];
  }
#pragma GCC unroll 8
  for (int i = 0; i < kCount; ++i) reinterpret_cast<Lanes*>(out)[i] = sums[i];
}

// With the widest blocks that fit. What they leave is one more block, which overlaps the one before it.
template <int kBytes, int kCount, class T>
void combine_rows(T* out, const T* x, int64_t width, const Terms<T>& given, int64_t first, int64_t last) {
  constexpr int64_t kBlock = kBytes / sizeof(T) * kCount;
  if constexpr (kBlock > 1) {
    if (width < kBlock || (kCount > 1 && width % kBlock && width < 4 * kBlock)) {
      constexpr int kFewer = kCount > 1 ? kCount / 2 : 1;
      return combine_rows<(kCount > 1 ? kBytes : kBytes / 2), kFewer>(out, x, width, given, first, last);
    }
  }
  const Terms<T> terms = given;
  for (int64_t i = first; i < last; ++i) {
    const int64_t start = terms.starts ? terms.starts[i] : i;
    const int64_t end = terms.starts ? terms.starts[i + 1] - start : terms.count * terms.step;
    const Row<T> row{terms.sources + start, terms.weights + start, end, terms.step};
    for (int64_t next = 0; next < width; next += kBlock) {
      const int64_t column = next + kBlock <= width ? next : width - kBlock;
      combine_block<kBytes, kCount>(out + i * width + column, x + column, width, row);
    }
  }
}

template <class T>
void spread(T* sums, int64_t pitch, const T* x, int64_t width, const Terms<T>& terms) {
  for (int64_t term = 0; term < terms.count; ++term) {
    T* row = sums + terms.sources[term] * pitch;
    const T weight = terms.weights[term];
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) row[i] += x[i] * weight;
  }
}

template <class T>
void peaks(int64_t* out, const T* x, int64_t width, int64_t first, int64_t rows, int64_t pitch, int64_t run) {
  constexpr int64_t kBlock = 256;
  using Offset = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  for (int64_t column = 0; column < width; column += kBlock) {
    const int64_t count = width - column < kBlock ? width - column : kBlock;
    alignas(64) T best[kBlock];
    alignas(64) Offset places[kBlock];
    for (int64_t i = 0; i < count; ++i) best[i] = -kInfinity, places[i] = 0;
    for (int64_t row = 0; row < rows; ++row) {
      for (Offset place = row * pitch; place < row * pitch + run; ++place) {
        const T* values = x + (first + place) * width + column;
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) {
          const T value = values[i], old = best[i];
          const Offset wins = -static_cast<Offset>(value > old);
          places[i] = (place & wins) | (places[i] & ~wins);
          best[i] = value > old ? value : old;
        }
      }
    }
    for (int64_t i = 0; i < count; ++i) out[column + i] = first + places[i];
  }
}

// Reads up to a vector beyond `count`.
template <class T>
bool is_beaten(const BoxFields<T>& boxes, int64_t count, T threshold) {
  typedef T Lanes __attribute__((vector_size(sizeof(Vec)), aligned(sizeof(T))));
  constexpr int kWidth = sizeof(Vec) / sizeof(T);
  const Lanes zero{};
  for (int64_t first = 0; first < count; first += kWidth) {
    const auto shared_side = [&](const T* lows, const T* highs) {
      const Lanes low = *reinterpret_cast<const Lanes*>(lows + first), own_low = zero + lows[count];
      const Lanes high = *reinterpret_cast<const Lanes*>(highs + first), own_high = zero + highs[count];
      const Lanes side = (high < own_high ? high : own_high) - (low > own_low ? low : own_low);
      return side < zero ? zero : side;
    };
    const Lanes shared = shared_side(boxes.left, boxes.right) * shared_side(boxes.top, boxes.bottom);
    const Lanes whole = *reinterpret_cast<const Lanes*>(boxes.area + first) + boxes.area[count] - shared;
    const auto overlaps = shared / (shared > zero ? whole : zero + 1) >= threshold;
    if (!any(reinterpret_cast<VecInt>(overlaps))) continue;
    bool found = false;
    for (int i = 0; i < kWidth; ++i)
      found |= (overlaps[i] != 0) & (first + i < count) & (boxes.label[first + i] == boxes.label[count]);
    if (found) return true;
  }
  return false;
}

template <class T>
constexpr RowLoops<T> kLoops = {combine_rows<sizeof(Vec), 8, T>, spread<T>, peaks<T>, is_beaten<T>};

}  // namespace

constinit const AllRowLoops all_row_loops = {kLoops<float>, kLoops<double>};

}  // namespace mxgluon::cpu::MXGLUON_ISA
