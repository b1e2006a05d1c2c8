// The epilogue of every product: from the sums of a tile to the output, in any storage.
#pragma once

#include <type_traits>

#include "cpu/product/loops.h"
#include "cpu/simd/vector.h"

namespace mxgluon::cpu::MXGLUON_ISA {

template <class T>
inline constexpr bool kIsFloat = std::is_same_v<T, float>;
template <class T>
inline constexpr int kWidth = sizeof(Vec) / sizeof(T);
template <class T>
inline constexpr int kMostVectors = kIsFloat<T> && kVectorRegisters == 32 ? 4 : 2;
template <class T>
inline constexpr int kPanel = kWidth<T> * kMostVectors<T>;

// Integers are summed unsigned, so that overflow wraps.
template <class T>
struct VectorOf {
  using Scalar =
      std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;
  typedef Scalar type __attribute__((vector_size(sizeof(Vec))));
};
template <class T>
using Vector = VectorOf<T>::type;

constexpr int64_t pieces(int64_t total, int64_t each) { return (total + each - 1) / each; }

template <class Value>
[[gnu::always_inline]] inline Value read(const void* from) {
  Value x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

template <class Value>
[[gnu::always_inline]] inline void write(void* to, Value x) {
  __builtin_memcpy(to, &x, sizeof x);
}

// Finishes a product's tiles, some rows and one panel at a time.
template <class T>
class Finisher {
 public:
  // With `sums_integers`, float32 results come from sums that are int32.
  Finisher(const Product<T>& product, bool sums_integers);

  // If it `looks_ahead`, each tile prefetches the one that lies below it.
  void take_rows(int64_t first, int64_t count, bool looks_ahead = true) {
    first_ = first, rows_ = count, looks_ahead_ = looks_ahead && first + count < product_.rows;
  }
  // The sums are readable up to whole vectors, and may be overwritten.
  void finish(T* sums, int64_t column, int64_t stride = kPanel<T>) const {
    (column + kPanel<T> <= product_.columns ? whole_ : last_)(*this, sums, stride, column);
  }

 private:
  template <class>
  friend struct FinishLoops;
  using Loop = void (*)(const Finisher&, T* sums, int64_t stride, int64_t column);

  const Product<T>& product_;
  Loop whole_, last_;
  int64_t first_ = 0, rows_ = 0;
  bool looks_ahead_ = false;
};

}  // namespace mxgluon::cpu::MXGLUON_ISA
