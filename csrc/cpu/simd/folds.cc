// The fused kernel's reductions of a dense, row-major tile.
//
// Sums of float32 stay float32 inside a tile, where they are short, and are float64 from tile to tile. Short
// rows are folded a vector of rows at a time, so that they share the shuffles that fold their lanes.
#include <limits>

#include "cpu/fused/tile_loops.h"
#include "cpu/simd/doubles.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

template <class T>
using Limits = std::numeric_limits<T>;

// Each combines scalars and vectors alike.
struct Sum {
  template <class T>
  static constexpr T kIdentity = 0;
  auto operator()(auto a, auto b) const { return a + b; }
};

struct Product {
  template <class T>
  static constexpr T kIdentity = 1;
  auto operator()(auto a, auto b) const { return a * b; }
};

struct Max {
  template <class T>
  static constexpr T kIdentity = Limits<T>::has_infinity ? -Limits<T>::infinity() : Limits<T>::min();
  auto operator()(auto a, auto b) const { return b != b ? b : b > a ? b : a; }
};

struct Min {
  template <class T>
  static constexpr T kIdentity = Limits<T>::has_infinity ? Limits<T>::infinity() : Limits<T>::max();
  auto operator()(auto a, auto b) const { return b != b ? b : b < a ? b : a; }
};

// Reads a tile of `T` into vectors of `Lane`, and folds them.
template <class T, class Lane, class Combine>
struct Folder {
  static constexpr int kWidth = sizeof(Vec) / sizeof(Lane);
  static constexpr Combine combine{};
  using Total = std::conditional_t<std::is_floating_point_v<T>, double,
                                   std::conditional_t<std::is_signed_v<Lane>, int64_t, uint64_t>>;
  typedef Lane V __attribute__((vector_size(sizeof(Vec))));
  typedef T Stored __attribute__((vector_size(kWidth * sizeof(T))));
  using Numbers = std::conditional_t<sizeof(Lane) == 4, VecInt, WideInt>;

  static V identity() { return Combine::template kIdentity<Lane> - V{}; }

  static V read(const T* x) {
    Stored stored;
    std::memcpy(&stored, x, sizeof stored);
    return __builtin_convertvector(stored, V);
  }

  // It may read on into the next row, but not beyond the tile's `end`.
  static V read_first(const T* x, int count, const T* end) {
    T few[kWidth];
    if (end - x < kWidth) [[unlikely]] {
      for (int i = 0; i < kWidth; ++i) few[i] = x[i < count ? i : 0];
      x = few;
    }
    const Numbers lanes = []<int... I>(std::integer_sequence<int, I...>) {
      return Numbers{I...};
    }(std::make_integer_sequence<int, kWidth>{});
    return lanes < count ? read(x) : identity();
  }

  // Folds `count` vectors that lie `pitch` apart, in four chains so that their latencies overlap.
  static V fold_vectors(const T* x, int64_t count, int64_t pitch, auto reader) {
    V a = identity();
    if (count >= 4) {
      V b = a, c = a, d = a;
      for (; count >= 4; count -= 4, x += 4 * pitch) {
        a = combine(a, reader(x));
        b = combine(b, reader(x + pitch));
        c = combine(c, reader(x + 2 * pitch));
        d = combine(d, reader(x + 3 * pitch));
      }
      a = combine(combine(a, b), combine(c, d));
    }
    for (; count > 0; --count, x += pitch) a = combine(a, reader(x));
    return a;
  }

  static void absorb(Total* totals, const auto* parts, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) totals[i] = combine(totals[i], static_cast<Total>(parts[i]));
  }

  static void absorb(Total* totals, V x, int64_t count) {
    Lane parts[kWidth];
    std::memcpy(parts, &x, sizeof x);
    absorb(totals, parts, count);
  }

  [[gnu::flatten]] static void each_row(void* totals, const void* tile, int64_t rows, int64_t columns) {
    const T *x = static_cast<const T*>(tile), *const end = x + rows * columns;
    auto* total = static_cast<Total*>(totals);
    const int64_t whole = columns & -kWidth;
    const int rest = columns - whole;
    const auto fold_row = [=](const T* row) {
      const V partial = fold_vectors(row, whole / kWidth, kWidth, read);
      return rest ? combine(partial, read_first(row + whole, rest, end)) : partial;
    };
    for (; rows >= kWidth; rows -= kWidth, x += kWidth * columns, total += kWidth) {
      V partials[kWidth];
      if (columns <= kWidth) {
#pragma GCC unroll 16
        for (int row = 0; row < kWidth; ++row) partials[row] = read_first(x + row * columns, columns, end);
      } else {
#pragma GCC unroll 1
        for (int row = 0; row < kWidth; ++row) partials[row] = fold_row(x + row * columns);
      }
      absorb(total, fold_each(partials, combine), kWidth);
    }
    for (; rows > 0; --rows, x += columns, ++total)
      *total = combine(*total, static_cast<Total>(fold_all(fold_row(x), combine)));
  }

  [[gnu::flatten]] static void each_column(void* totals, const void* tile, int64_t rows, int64_t columns) {
    const T *const x = static_cast<const T*>(tile), *const end = x + rows * columns;
    auto* total = static_cast<Total*>(totals);
    if (rows == 1) return absorb(total, x, columns);
    int64_t i = 0;
    for (; i + kWidth <= columns; i += kWidth)
      absorb(total + i, fold_vectors(x + i, rows, columns, read), kWidth);
    if (const int rest = columns - i) {
      const auto reader = [=](const T* from) { return read_first(from, rest, end); };
      absorb(total + i, fold_vectors(x + i, rows, columns, reader), rest);
    }
  }
};

template <class T, class Lane, class Combine>
constexpr Folds kFolds = {Folder<T, Lane, Combine>::each_row, Folder<T, Lane, Combine>::each_column};

// A product of float32 is taken in float64, where a part of it seldom overflows. Integers wrap.
constexpr FoldLoops::Row kRows[] = {
    {"sum", DType::f32, kFolds<float, float, Sum>},
    {"max", DType::f32, kFolds<float, float, Max>},
    {"min", DType::f32, kFolds<float, float, Min>},
    {"prod", DType::f32, kFolds<float, double, Product>},
    {"sum", DType::f64, kFolds<double, double, Sum>},
    {"max", DType::f64, kFolds<double, double, Max>},
    {"min", DType::f64, kFolds<double, double, Min>},
    {"prod", DType::f64, kFolds<double, double, Product>},
    {"sum", DType::i32, kFolds<uint32_t, uint32_t, Sum>},
    {"max", DType::i32, kFolds<int32_t, int32_t, Max>},
    {"min", DType::i32, kFolds<int32_t, int32_t, Min>},
    {"prod", DType::i32, kFolds<uint32_t, uint32_t, Product>},
    {"sum", DType::i64, kFolds<uint64_t, uint64_t, Sum>},
    {"max", DType::i64, kFolds<int64_t, int64_t, Max>},
    {"min", DType::i64, kFolds<int64_t, int64_t, Min>},
    {nullptr, DType::f32, {}},
};

}  // namespace

constinit const FoldLoops fold_loops = {kRows};

}  // namespace mxgluon::cpu::MXGLUON_ISA
