// The precompiled loops from which a fused kernel is assembled. Each makes one pass over one tile.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "cpu/isa.h"
#include "runtime/dtype.h"

namespace mxgluon::cpu {

// out[i] = f(a[i], b[i], c[i]) for i < count; `out` may be an operand of its own element size. An operand
// whose bit is set in `repeated` is one value for the whole tile, given as `kRepeats` copies.
using MapLoop = void (*)(void* out, const void* a, const void* b, const void* c, int64_t count,
                         unsigned repeated);
inline constexpr int64_t kRepeats = 32;

// In elements.
struct TileStrides {
  int64_t row, column;
};

using MoveLoop = void (*)(void* to, TileStrides to_strides, const void* from, TileStrides from_strides,
                          int64_t rows, int64_t columns);

// Folds a dense tile into running totals, which are float64 for floats and int64 for the rest.
using FoldLoop = void (*)(void* totals, const void* tile, int64_t rows, int64_t columns);

struct Folds {
  FoldLoop each_row, each_column;
};

struct Operation {
  MapLoop loop = nullptr;
  int arity = 0;
  DType result = DType::f32;
  int cost = 1;  // per element, in float32 additions
};

struct Reducer {
  Folds folds;
  DType total;        // of the running totals
  uint64_t identity;  // the bits of a total that has seen nothing
};

// These throw for a name or type that they lack. Operations and reducers take no 16-bit floats, which
// `find_cast` widens only to float32. For `where`, `operands` is the type of the two choices.
Operation find_operation(std::string_view name, DType operands);
Reducer find_reducer(std::string_view name, DType operands);
MapLoop find_cast(DType from, DType to);
MoveLoop find_move(DType dtype);

// The loops that are worth compiling for each instruction set. Each list ends with a null.
struct MapLoops {
  struct Row {
    const char* name;
    MapLoop loop;
    int cost = 1;  // per four bytes
  };
  struct OfType {
    DType operands;
    const Row* rows;
  };
  const OfType* tables;
};
MXGLUON_PER_ISA(MapLoops, map_loops)

struct FoldLoops {
  struct Row {
    const char* name;
    DType operands;
    Folds folds;
  };
  const Row* rows;
};
MXGLUON_PER_ISA(FoldLoops, fold_loops)

struct CastLoops {
  struct Row {
    DType from, to;
    MapLoop loop;
  };
  const Row* rows;
};
MXGLUON_PER_ISA(CastLoops, cast_loops)

// The `MapLoop` of a function on scalars. It is `static` so that each instruction set has its own.
template <class Function, class A, class B = void, class C = void>
static void map_scalars(void* out, const void* a, const void* b, const void* c, int64_t count,
                        unsigned repeated) {
  const auto apply = [](const A* x, const B* y, const C* z, int64_t i) {
    if constexpr (std::is_void_v<B>) {
      return Function{}(x[i]);
    } else if constexpr (std::is_void_v<C>) {
      return Function{}(x[i], y[i]);
    } else {
      return Function{}(x[i], y[i], z[i]);
    }
  };
  using Result = decltype(apply(nullptr, nullptr, nullptr, 0));
  const auto operand = [repeated]<class T>(const T* first, int64_t start, unsigned bit) {
    if constexpr (std::is_void_v<T>) {
      return first;
    } else {
      return repeated & bit ? first : first + start;
    }
  };
  const int64_t block = repeated ? kRepeats : count;
  for (int64_t start = 0; start < count; start += block) {
    const A* x = operand(static_cast<const A*>(a), start, 1);
    const B* y = operand(static_cast<const B*>(b), start, 2);
    const C* z = operand(static_cast<const C*>(c), start, 4);
    Result* results = static_cast<Result*>(out) + start;
    const int64_t length = count - start < block ? count - start : block;
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) results[i] = apply(x, y, z, i);
  }
}

// For loops that are left to the compiler's vectorizer.
template <class... Operands, class Function>
static constexpr MapLoop scalars(Function) {
  return map_scalars<Function, Operands...>;
}

}  // namespace mxgluon::cpu
