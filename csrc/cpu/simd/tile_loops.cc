// The fused kernel's float32 loops.
//
// A tile is dense and row-major. A loop's last vector is partial, because a tile may be the caller's own
// memory. Sums run in float32 inside a tile, where they are short, and in float64 from tile to tile.
#include "cpu/fused/tile_loops.h"

#include <math.h>

#include "cpu/simd/vector.h"
#include "runtime/half.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

static_assert(kRepeats >= kLanes);

template <class Function>
void map_one(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  auto* results = static_cast<float*>(out);
  const auto* x = static_cast<const float*>(a);
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes <= count; i += kLanes) store(results + i, Function{}(load(x + i)));
  if (i < count) store_first(results + i, Function{}(load_first(x + i, count - i, 1)), count - i);
}

template <class Function>
void map_two(void* out, const void* a, const void* b, const void*, int64_t count, unsigned repeated) {
  auto* results = static_cast<float*>(out);
  const auto *x = static_cast<const float*>(a), *y = static_cast<const float*>(b);
  const int64_t whole = count & -kLanes;
  const auto sweep = [=](auto left, auto right) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < whole; i += kLanes) store(results + i, Function{}(left(i), right(i)));
  };
  const auto varying = [](const float* from) { return [from](int64_t i) { return load(from + i); }; };
  const auto fixed = [](const float* from) { return [value = splat(*from)](int64_t) { return value; }; };
  if (repeated & 1) {
    sweep(fixed(x), varying(y));
  } else if (repeated & 2) {
    sweep(varying(x), fixed(y));
  } else {
    sweep(varying(x), varying(y));
  }
  if (const int64_t rest = count - whole) {
    const Vec left = load_first(repeated & 1 ? x : x + whole, rest, 1);
    const Vec right = load_first(repeated & 2 ? y : y + whole, rest, 1);
    store_first(results + whole, Function{}(left, right), rest);
  }
}

template <class Function>
constexpr MapLoop unary(Function) {
  return map_one<Function>;
}

template <class Function>
constexpr MapLoop binary(Function) {
  return map_two<Function>;
}

// Loops that mix element sizes are left to the compiler's vectorizer.
template <class... Operands, class Function>
constexpr MapLoop scalars(Function) {
  return map_scalars<Function, Operands...>;
}

// The exponent is known only at run time, and is nearly always one of a few.
void power(void* out, const void* a, const void* b, const void* c, int64_t count, unsigned repeated) {
  const float exponent = repeated & 2 ? *static_cast<const float*>(b) : kNaN;
  const MapLoop loop = exponent == 1    ? unary([](Vec x) { return x; })
                       : exponent == 2  ? unary([](Vec x) { return x * x; })
                       : exponent == 3  ? unary([](Vec x) { return x * x * x; })
                       : exponent == -1 ? unary([](Vec x) { return 1.0f / x; })
                       : exponent == 0.5f
                           ? unary([](Vec x) { return x == -kInfinity ? -x : sqrt(x) + 0.0f; })
                           : scalars<float, float>([](float x, float y) { return powf(x, y); });
  loop(out, a, b, c, count, repeated);
}

// sin(x + quarters * pi / 2). The angle is reduced in float64, which is exact enough up to a million.
template <int quarters>
Vec sine(Vec x) {
  if (any(abs(x) > 1e6f)) {
    for (int lane = 0; lane < kLanes; ++lane) x[lane] = quarters ? cosf(x[lane]) : sinf(x[lane]);
    return x;
  }
  using Doubles = double __attribute__((vector_size(8 * kLanes)));
  const Vec rounded = x * 0.636619772f + detail::kRounder;
  const Doubles turns = __builtin_convertvector(rounded - detail::kRounder, Doubles);
  const Doubles reduced =
      (__builtin_convertvector(x, Doubles) - turns * 0x1.921fb544p0) - turns * 0x1.0b4611a626331p-34;
  const Vec angle = __builtin_convertvector(reduced, Vec), square = angle * angle;
  const Vec odd =
      angle * square * polynomial(square, -1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880) + angle;
  const Vec even = polynomial(square, 1.0f, -0.5f, 1.0f / 24, -1.0f / 720, 1.0f / 40320, -1.0f / 3628800);
  const VecBits quadrant = bits_of(rounded) + quarters;
  return from_bits(bits_of((quadrant & 1) != 0 ? even : copysign(odd, angle)) ^ (quadrant & 2) << 30);
}

constexpr VectorLoops::Map kMaps[] = {
    {"add", binary([](Vec a, Vec b) { return a + b; })},
    {"mul", binary([](Vec a, Vec b) { return a * b; })},
    {"sub", binary([](Vec a, Vec b) { return a - b; })},
    {"div", binary([](Vec a, Vec b) { return a / b; }), 3},
    {"maximum", binary([](Vec a, Vec b) { return maximum(a, b); })},
    {"minimum", binary([](Vec a, Vec b) { return minimum(a, b); })},
    {"relu", unary([](Vec x) { return relu(x); })},
    {"neg", unary([](Vec x) { return -x; })},
    {"abs", unary([](Vec x) { return abs(x); })},
    {"sign", unary([](Vec x) { return x != x      ? x
                                      : x == 0.0f ? Vec{}
                                                  : copysign(splat(1), x); })},
    {"sqrt", unary([](Vec x) { return sqrt(x); }), 4},
    {"floor", unary([](Vec x) { return floor(x); }), 2},
    {"ceil", unary([](Vec x) { return ceil(x); }), 2},
    {"trunc", unary([](Vec x) { return trunc(x); }), 2},
    {"round", unary([](Vec x) { return round(x); }), 2},
    {"exp", unary([](Vec x) { return exp(x); }), 8},
    {"expm1", unary([](Vec x) { return expm1(x); }), 8},
    {"log", unary([](Vec x) { return log(x); }), 10},
    {"log1p", unary([](Vec x) { return log1p(x); }), 14},
    {"tanh", unary([](Vec x) { return tanh(x); }), 10},
    {"sigmoid", unary([](Vec x) { return sigmoid(x); }), 10},
    {"erf", unary([](Vec x) { return erf(x); }), 8},
    {"sin", unary([](Vec x) { return sine<0>(x); }), 12},
    {"cos", unary([](Vec x) { return sine<1>(x); }), 12},
    {"pow", power, 10},
    {"eq", scalars<float, float>([](float a, float b) -> uint8_t { return a == b; })},
    {"ne", scalars<float, float>([](float a, float b) -> uint8_t { return a != b; })},
    {"lt", scalars<float, float>([](float a, float b) -> uint8_t { return a < b; })},
    {"le", scalars<float, float>([](float a, float b) -> uint8_t { return a <= b; })},
    {"where",
     scalars<uint8_t, float, float>([](uint8_t condition, float a, float b) { return condition ? a : b; })},
    {nullptr, nullptr},
};

#if defined(__F16C__)
using EightHalves = short __attribute__((vector_size(16), aligned(2), may_alias));
using EightFloats = float __attribute__((vector_size(32), aligned(4)));
#endif

void widen_halves(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  auto* floats = static_cast<float*>(out);
  const auto* halves = static_cast<const uint16_t*>(a);
#if defined(__F16C__)
  for (; count >= 8; count -= 8, floats += 8, halves += 8) {
    *reinterpret_cast<EightFloats*>(floats) =
        __builtin_ia32_vcvtph2ps256(*reinterpret_cast<const EightHalves*>(halves));
  }
#endif
  for (int64_t i = 0; i < count; ++i) floats[i] = half_to_float(halves[i]);
}

void narrow_to_halves(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  auto* halves = static_cast<uint16_t*>(out);
  const auto* floats = static_cast<const float*>(a);
#if defined(__F16C__)
  constexpr int kToNearestEven = 0;
  for (; count >= 8; count -= 8, floats += 8, halves += 8) {
    *reinterpret_cast<EightHalves*>(halves) =
        __builtin_ia32_vcvtps2ph256(*reinterpret_cast<const EightFloats*>(floats), kToNearestEven);
  }
#endif
  for (int64_t i = 0; i < count; ++i) halves[i] = float_to_half(floats[i]);
}

// As `convert` in cpu/fused/scalars.h, but with no branch: it saturates at int32's limits, and NaN gives 0.
template <class To>
void truncate(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  using Results [[gnu::vector_size(sizeof(To) * kLanes)]] = To;
  using Between = std::conditional_t<sizeof(To) == 1, int16_t, To>;
  using Halfway [[gnu::vector_size(sizeof(Between) * kLanes)]] = Between;
  const auto convert = [](Vec x) {
    const VecInt whole = __builtin_convertvector(abs(x) < 0x1p31f ? x : splat(0), VecInt);
    const VecInt limits = ((x >= 0x1p31f) & INT32_MAX) | ((x <= -0x1p31f) & INT32_MIN);
    // GCC packs vectors only to half their width at a time, and otherwise goes lane by lane.
    return __builtin_convertvector(__builtin_convertvector(whole | limits, Halfway), Results);
  };
  auto* results = static_cast<To*>(out);
  const auto* x = static_cast<const float*>(a);
  for (; count >= kLanes; count -= kLanes, x += kLanes, results += kLanes) {
    const Results some = convert(load(x));
    __builtin_memcpy(results, &some, sizeof some);
  }
  if (count == 0) return;
  const Results last = convert(load_first(x, count, 0));
  __builtin_memcpy(results, &last, count * sizeof(To));
}

constexpr VectorLoops::Cast kCasts[] = {
    {DType::f16, DType::f32, widen_halves},
    {DType::bf16, DType::f32, scalars<uint16_t>([](uint16_t x) { return bfloat16_to_float(x); })},
    {DType::f32, DType::f16, narrow_to_halves},
    {DType::f32, DType::bf16, scalars<float>([](float x) { return float_to_bfloat16(x); })},
    {DType::boolean, DType::f32, scalars<uint8_t>([](uint8_t x) { return static_cast<float>(x != 0); })},
    {DType::u8, DType::f32, scalars<uint8_t>([](uint8_t x) -> float { return x; })},
    {DType::i8, DType::f32, scalars<int8_t>([](int8_t x) -> float { return x; })},
    {DType::i32, DType::f32, scalars<int32_t>([](int32_t x) { return static_cast<float>(x); })},
    {DType::f32, DType::u8, truncate<uint8_t>},
    {DType::f32, DType::i8, truncate<int8_t>},
    {DType::f32, DType::i32, truncate<int32_t>},
    {DType::f32, DType::f32, nullptr},
};

// Each combines floats, doubles and vectors alike.
struct Sum {
  static constexpr float kIdentity = 0;
  auto operator()(auto a, auto b) const { return a + b; }
};

struct Max {
  static constexpr float kIdentity = -kInfinity;
  auto operator()(auto a, auto b) const { return b != b ? b : b > a ? b : a; }
};

struct Min {
  static constexpr float kIdentity = kInfinity;
  auto operator()(auto a, auto b) const { return b != b ? b : b < a ? b : a; }
};

// Folds `count` vectors that lie `pitch` apart, in four chains so that their latencies overlap.
template <class Combine>
[[gnu::always_inline]] inline Vec fold_vectors(const float* x, int64_t count, int64_t pitch, auto read) {
  constexpr Combine combine;
  Vec a = splat(Combine::kIdentity);
  if (count >= 4) {
    Vec b = a, c = a, d = a;
    for (; count >= 4; count -= 4, x += 4 * pitch) {
      a = combine(a, read(x));
      b = combine(b, read(x + pitch));
      c = combine(c, read(x + 2 * pitch));
      d = combine(d, read(x + 3 * pitch));
    }
    a = combine(combine(a, b), combine(c, d));
  }
  for (; count > 0; --count, x += pitch) a = combine(a, read(x));
  return a;
}

constexpr auto read_whole = [](const float* from) { return load(from); };

template <class Combine>
void fold_each_row(void* totals, const void* tile, int64_t rows, int64_t columns) {
  constexpr Combine combine;
  const auto* x = static_cast<const float*>(tile);
  auto* total = static_cast<double*>(totals);
  const int64_t whole = columns & -kLanes;
  for (int64_t row = 0; row < rows; ++row, x += columns) {
    Vec partial = fold_vectors<Combine>(x, whole / kLanes, kLanes, read_whole);
    if (whole < columns)
      partial = combine(partial, load_first(x + whole, columns - whole, Combine::kIdentity));
    total[row] = combine(total[row], double{fold_lanes(partial, combine)});
  }
}

template <class Combine>
void fold_each_column(void* totals, const void* tile, int64_t rows, int64_t columns) {
  const auto* x = static_cast<const float*>(tile);
  auto* total = static_cast<double*>(totals);
  const auto absorb = [](double* into, const float* partial, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) into[i] = Combine{}(into[i], double{partial[i]});
  };
  if (rows == 1) return absorb(total, x, columns);
  float partial[kLanes];
  int64_t i = 0;
  for (; i + kLanes <= columns; i += kLanes) {
    store(partial, fold_vectors<Combine>(x + i, rows, columns, read_whole));
    absorb(total + i, partial, kLanes);
  }
  if (const int64_t rest = columns - i) {
    store(partial, fold_vectors<Combine>(x + i, rows, columns,
                                         [rest](const float* from) { return load_first(from, rest); }));
    absorb(total + i, partial, rest);
  }
}

constexpr VectorLoops::Fold kFolds[] = {
    {"sum", {fold_each_row<Sum>, fold_each_column<Sum>}},
    {"max", {fold_each_row<Max>, fold_each_column<Max>}},
    {"min", {fold_each_row<Min>, fold_each_column<Min>}},
    {nullptr, {}},
};

}  // namespace

constinit const VectorLoops vector_loops = {kMaps, kFolds, kCasts};

}  // namespace mxgluon::cpu::MXGLUON_ISA
