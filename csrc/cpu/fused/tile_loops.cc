// The plain loops: each operation is a function on scalars, instantiated for the types that it accepts. They
// define the results, and `maps.cc`, `folds.cc` and `casts.cc` in cpu/simd replace those that matter.
#include "cpu/fused/tile_loops.h"

#include <array>
#include <string>

#include "cpu/arrays/moves.h"
#include "cpu/fused/scalars.h"
#include "cpu/kernels.h"

namespace mxgluon::cpu {
namespace {

enum Kinds {
  kFloats = 1,
  kIntegers = 2,
  kBools = 4,
  kNumbers = kFloats | kIntegers,
  kAll = kNumbers | kBools
};

constexpr int kPlainCost = 2, kLibraryCost = 60;

struct Row {
  std::string_view name;
  int arity, cost;
  bool compares;
  std::array<MapLoop, kDTypeNames.size()> loops;
};

template <class Function, class T>
constexpr MapLoop loop_over() {
  if constexpr (std::invocable<Function, T>) {
    return map_scalars<Function, T>;
  } else if constexpr (std::invocable<Function, T, T>) {
    return map_scalars<Function, T, T>;
  } else {
    return map_scalars<Function, uint8_t, T, T>;
  }
}

template <int kinds, class Function>
constexpr Row row(std::string_view name, Function, int cost = kPlainCost) {
  using Sample = std::conditional_t<kinds & kFloats, float, uint8_t>;
  Row made{name,
           std::invocable<Function, Sample>           ? 1
           : std::invocable<Function, Sample, Sample> ? 2
                                                      : 3,
           cost,
           false,
           {}};
  if constexpr (std::invocable<Function, Sample, Sample>) {
    made.compares = std::same_as<std::invoke_result_t<Function, Sample, Sample>, bool>;
  }
  const auto loop = [&made](DType dtype) -> MapLoop& { return made.loops[static_cast<size_t>(dtype)]; };
  if constexpr (kinds & kFloats) {
    loop(DType::f32) = loop_over<Function, float>();
    loop(DType::f64) = loop_over<Function, double>();
  }
  if constexpr ((kinds & kIntegers) != 0) {
    loop(DType::i8) = loop_over<Function, int8_t>();
    loop(DType::u8) = loop_over<Function, uint8_t>();
    loop(DType::i32) = loop_over<Function, int32_t>();
    loop(DType::i64) = loop_over<Function, int64_t>();
  }
  if constexpr ((kinds & kBools) != 0) loop(DType::boolean) = loop_over<Function, uint8_t>();
  return made;
}

template <class Function>
constexpr Row library_row(std::string_view name, Function function) {
  return row<kFloats>(name, function, kLibraryCost);
}

constexpr auto add = []<class T>(T a, T b) { return static_cast<T>(wrapping(a) + wrapping(b)); };
constexpr auto multiply = []<class T>(T a, T b) { return static_cast<T>(wrapping(a) * wrapping(b)); };
constexpr auto maximum = []<class T>(T a, T b) { return b > a || b != b ? b : a; };
constexpr auto minimum = []<class T>(T a, T b) { return b < a || b != b ? b : a; };
constexpr auto unchanged = [](auto x) { return x; };

// A name may have several rows, for different kinds of operand.
constexpr Row kRows[] = {
    row<kNumbers>("add", add),
    row<kNumbers>("sub", []<class T>(T a, T b) { return static_cast<T>(wrapping(a) - wrapping(b)); }),
    row<kNumbers>("mul", multiply),
    row<kFloats>("div", [](auto a, auto b) { return a / b; }),
    row<kIntegers>(
        "div", [](auto a, auto b) { return divide(a, b); }, kLibraryCost),
    row<kNumbers>(
        "mod", [](auto a, auto b) { return modulo(a, b); }, kLibraryCost),
    row<kIntegers>(
        "pow", [](auto a, auto b) { return power(a, b); }, kLibraryCost),
    row<kAll>("maximum", maximum),
    row<kAll>("minimum", minimum),
    row<kAll>("eq", [](auto a, auto b) { return a == b; }),
    row<kAll>("ne", [](auto a, auto b) { return a != b; }),
    row<kAll>("lt", [](auto a, auto b) { return a < b; }),
    row<kAll>("le", [](auto a, auto b) { return a <= b; }),
    row<kAll>("where", [](uint8_t condition, auto a, auto b) { return condition ? a : b; }),
    row<kIntegers | kBools>("bit_and", []<class T>(T a, T b) { return static_cast<T>(a & b); }),
    row<kIntegers | kBools>("bit_or", []<class T>(T a, T b) { return static_cast<T>(a | b); }),
    row<kIntegers | kBools>("bit_xor", []<class T>(T a, T b) { return static_cast<T>(a ^ b); }),
    row<kIntegers>("invert", []<class T>(T x) { return static_cast<T>(~x); }),
    row<kBools>("invert", [](uint8_t x) -> uint8_t { return x == 0; }),
    row<kNumbers>("neg", [](auto x) { return negate(x); }),
    row<kFloats>("abs", [](auto x) { return std::abs(x); }),
    row<kIntegers>("abs", [](auto x) { return x > 0 ? x : negate(x); }),
    row<kNumbers>("sign", []<class T>(T x) { return x != x   ? x
                                                    : x > 0  ? T(1)
                                                    : x == 0 ? T(0)
                                                             : T(-1); }),
    row<kNumbers>("relu", []<class T>(T x) { return maximum(x, T{0}); }),
    row<kFloats>("copysign", [](auto a, auto b) { return std::copysign(a, b); }),
    row<kFloats>("sqrt", [](auto x) { return std::sqrt(x); }),
    row<kIntegers>("floor", unchanged),
    row<kIntegers>("ceil", unchanged),
    row<kIntegers>("trunc", unchanged),
    row<kIntegers>("round", unchanged),
    library_row("floor", [](auto x) { return std::floor(x); }),
    library_row("ceil", [](auto x) { return std::ceil(x); }),
    library_row("trunc", [](auto x) { return std::trunc(x); }),
    library_row("round", [](auto x) { return std::nearbyint(x); }),
    library_row("exp", [](auto x) { return std::exp(x); }),
    library_row("expm1", [](auto x) { return std::expm1(x); }),
    library_row("log", [](auto x) { return std::log(x); }),
    library_row("log2", [](auto x) { return std::log2(x); }),
    library_row("log10", [](auto x) { return std::log10(x); }),
    library_row("log1p", [](auto x) { return std::log1p(x); }),
    library_row("sin", [](auto x) { return std::sin(x); }),
    library_row("cos", [](auto x) { return std::cos(x); }),
    library_row("tan", [](auto x) { return std::tan(x); }),
    library_row("asin", [](auto x) { return std::asin(x); }),
    library_row("acos", [](auto x) { return std::acos(x); }),
    library_row("atan", [](auto x) { return std::atan(x); }),
    library_row("sinh", [](auto x) { return std::sinh(x); }),
    library_row("cosh", [](auto x) { return std::cosh(x); }),
    library_row("tanh", [](auto x) { return std::tanh(x); }),
    library_row("asinh", [](auto x) { return std::asinh(x); }),
    library_row("acosh", [](auto x) { return std::acosh(x); }),
    library_row("atanh", [](auto x) { return std::atanh(x); }),
    library_row("erf", [](auto x) { return std::erf(x); }),
    library_row("erfinv", []<class T>(T x) { return static_cast<T>(erfinv(x)); }),
    library_row("lgamma", []<class T>(T x) { return static_cast<T>(log_gamma(x)); }),
    library_row("digamma", []<class T>(T x) { return static_cast<T>(digamma(x)); }),
    library_row("sigmoid",
                []<class T>(T x) {
                  const T decayed = std::exp(-std::abs(x));
                  return (x < 0 ? decayed : T{1}) / (1 + decayed);
                }),
    library_row("pow", [](auto a, auto b) { return std::pow(a, b); }),
    library_row("atan2", [](auto a, auto b) { return std::atan2(a, b); }),
};

template <class T, class Combine>
void fold_each_row(void* totals, const void* tile, int64_t rows, int64_t columns) {
  constexpr Combine combine;
  const auto* x = static_cast<const T*>(tile);
  auto* total = static_cast<Total<T>*>(totals);
  const auto at = [&x](int64_t column) { return convert<Total<T>>(x[column]); };
  for (int64_t row = 0; row < rows; ++row, x += columns) {
    // Summing the tile by itself, four at a time, shortens both the chain of roundings and that of latencies.
    Total<T> partial = at(0);
    int64_t i = 1;
    for (; i + 4 <= columns; i += 4) {
      partial = combine(partial, combine(combine(at(i), at(i + 1)), combine(at(i + 2), at(i + 3))));
    }
    for (; i < columns; ++i) partial = combine(partial, at(i));
    total[row] = combine(total[row], partial);
  }
}

template <class T, class Combine>
void fold_each_column(void* totals, const void* tile, int64_t rows, int64_t columns) {
  const auto* x = static_cast<const T*>(tile);
  auto* total = static_cast<Total<T>*>(totals);
  for (int64_t row = 0; row < rows; ++row, x += columns) {
#pragma omp simd
    for (int64_t i = 0; i < columns; ++i) total[i] = Combine{}(total[i], convert<Total<T>>(x[i]));
  }
}

template <class T, class Combine>
Reducer reducer(Combine, Total<T> identity) {
  return {{fold_each_row<T, Combine>, fold_each_column<T, Combine>},
          std::floating_point<T> ? DType::f64 : DType::i64,
          std::bit_cast<uint64_t>(identity)};
}

template <class T>
Reducer plain_reducer(std::string_view name) {
  if constexpr (std::same_as<T, Half> || std::same_as<T, BFloat>) {
    return {};
  } else {
    using Limits = std::numeric_limits<std::conditional_t<std::same_as<T, Bool>, bool, T>>;
    if (name == "sum") return reducer<T>(add, 0);
    if (name == "prod") return reducer<T>(multiply, 1);
    if (name == "max") return reducer<T>(maximum, Limits::has_infinity ? -Limits::infinity() : Limits::min());
    if (name == "min") return reducer<T>(minimum, Limits::has_infinity ? Limits::infinity() : Limits::max());
    return {};
  }
}

template <class To>
struct ConvertTo {
  To operator()(auto x) const { return convert<To>(x); }
};

[[noreturn]] void fail(std::string_view name, DType dtype) {
  throw Error("the fused kernel has no '" + std::string(name) + "' for " + std::string(name_of(dtype)));
}

}  // namespace

Operation find_operation(std::string_view name, DType operands) {
  for (const Row& row : kRows) {
    const MapLoop loop = row.loops[static_cast<size_t>(operands)];
    if (!loop || row.name != name) continue;
    const DType result = row.compares ? DType::boolean : operands;
    for (const auto* table = map_loops().tables; table->rows && !plain_only(); ++table) {
      for (const auto* map = table->rows; table->operands == operands && map->loop; ++map) {
        if (name == map->name) return {map->loop, row.arity, result, map->cost * int(size_of(operands) / 4)};
      }
    }
    return {loop, row.arity, result, row.cost};
  }
  fail(name, operands);
}

Reducer find_reducer(std::string_view name, DType operands) {
  Reducer found = visit_dtype(operands, [name]<class T>() { return plain_reducer<T>(name); });
  if (!found.folds.each_row) fail(name, operands);
  for (const auto* fold = fold_loops().rows; fold->name && !plain_only(); ++fold) {
    if (operands == fold->operands && name == fold->name) found.folds = fold->folds;
  }
  return found;
}

MapLoop find_cast(DType from, DType to) {
  for (const auto* cast = cast_loops().rows; cast->loop && !plain_only(); ++cast) {
    if (cast->from == from && cast->to == to) return cast->loop;
  }
  return visit_dtype(from, [from, to]<class From>() {
    return visit_dtype(to, [from]<class To>() -> MapLoop {
      if constexpr (sizeof(From) == 2 && !std::same_as<To, float>) {
        fail("cast", from);
      } else {
        return map_scalars<ConvertTo<To>, From>;
      }
    });
  });
}

MoveLoop find_move(DType dtype) {
  return move_loops().of_size[std::countr_zero(static_cast<uint64_t>(size_of(dtype)))];
}

}  // namespace mxgluon::cpu
