// The fused kernel's operations, on vectors of floats and of 32-bit and 64-bit integers.
//
// A tile is dense. A loop's last vector is partial, because a tile may be the caller's own memory.
#include "cpu/fused/selections.h"
#include "cpu/fused/tile_loops.h"
#include "cpu/simd/special.h"
#include "cpu/simd/storage.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

static_assert(kRepeats >= kLanes);

// Integers travel as the floats of their size.
template <class V>
using Carrier = std::conditional_t<sizeof(V{}[0]) == sizeof(float), float, double>;

template <class V, class Function>
[[gnu::always_inline]] inline void map_each(void* out, const void* a, int64_t count, Function function) {
  using T = Carrier<V>;
  constexpr int kStep = kLanesOf<FloatsOf<T>>;
  const auto apply = [function](FloatsOf<T> x) { return FloatsOf<T>(function(V(x))); };
  auto* results = static_cast<T*>(out);
  const auto* x = static_cast<const T*>(a);
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kStep <= count; i += kStep) store(results + i, apply(load(x + i)));
  if (i < count) store_first(results + i, apply(load_first(x + i, count - i, 1)), count - i);
}

template <class V, class Function>
[[gnu::flatten]] void map_one(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  map_each<V>(out, a, count, Function{});
}

template <class V, class Function, bool IsShort>
[[gnu::flatten]] void map_two(void* out, const void* a, const void* b, const void*, int64_t count,
                              unsigned repeated) {
  using T = Carrier<V>;
  constexpr int kStep = kLanesOf<FloatsOf<T>>;
  const auto apply = [](FloatsOf<T> x, FloatsOf<T> y) { return FloatsOf<T>(Function{}(V(x), V(y))); };
  auto* results = static_cast<T*>(out);
  const auto *x = static_cast<const T*>(a), *y = static_cast<const T*>(b);
  const int64_t whole = count & -kStep, x_moves = repeated & 1 ? 0 : -1, y_moves = repeated & 2 ? 0 : -1;
  if constexpr (IsShort) {
    const auto sweep = [=](auto left, auto right) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < whole; i += kStep) store(results + i, apply(left(i), right(i)));
    };
    const auto varying = [](const T* from) { return [from](int64_t i) { return load(from + i); }; };
    const auto fixed = [](const T* from) { return [value = load(from)](int64_t) { return value; }; };
    !x_moves   ? sweep(fixed(x), varying(y))
    : !y_moves ? sweep(varying(x), fixed(y))
               : sweep(varying(x), varying(y));
  } else {
    for (int64_t i = 0; i < whole; i += kStep)
      store(results + i, apply(load(x + (i & x_moves)), load(y + (i & y_moves))));
  }
  if (const int64_t rest = count - whole) {
    const auto left = load_first(x + (whole & x_moves), rest, 1);
    store_first(results + whole, apply(left, load_first(y + (whole & y_moves), rest, 1)), rest);
  }
}

template <class V, class Function>
constexpr MapLoop unary(Function) {
  return map_one<V, Function>;
}

// For a function of a few instructions, whose loop is worth a copy for each repeated operand.
template <class V, class Function>
constexpr MapLoop binary(Function) {
  return map_two<V, Function, true>;
}

template <class V, class Function>
constexpr MapLoop long_binary(Function) {
  return map_two<V, Function, false>;
}

// For one base that is positive, finite and not 1. Its logarithm is taken once.
[[gnu::flatten]] void raise_base(void* out, float base, const void* exponents, int64_t count) {
  const Wide factor = detail::short_log2(filled<Wide>(base));
  const auto power = [factor](Wide y) { return detail::short_exp2(y * factor); };
  map_each<Vec>(out, exponents, count, [power](Vec y) { return in_doubles(power, y); });
}

// The exponent is known only at run time, and is nearly always one of a few.
template <class V>
void power(void* out, const void* a, const void* b, const void* c, int64_t count, unsigned repeated) {
  if (repeated & 1) {
    const auto base = *static_cast<const ScalarOf<V>*>(a);
    if (base == 2 && !(repeated & 2)) return unary<V>([](V y) { return exp2(y); })(out, b, b, c, count, 0);
    if (!kIsWide<V> && base > 0 && base < kInfinity && base != 1) return raise_base(out, base, b, count);
  }
  const double exponent = repeated & 2 ? *static_cast<const ScalarOf<V>*>(b) : kNaN;
  constexpr auto root = [](V x) { return x == -kInfinity ? -x : sqrt(x) + 0.0f; };
  const MapLoop loop = exponent == 1      ? unary<V>([](V x) { return x; })
                       : exponent == 2    ? unary<V>([](V x) { return x * x; })
                       : exponent == 3    ? unary<V>([](V x) { return x * x * x; })
                       : exponent == -1   ? unary<V>([](V x) { return 1.0f / x; })
                       : exponent == 0.5  ? unary<V>(root)
                       : exponent == -0.5 ? unary<V>([](V x) { return 1.0f / decltype(root){}(x); })
                                          : long_binary<V>([](V x, V y) { return pow(x, y); });
  loop(out, a, b, c, count, repeated);
}

// Costs are those of float32.
template <class V>
constexpr MapLoops::Row kFloatMaps[] = {
    {"add", binary<V>([](V a, V b) { return a + b; })},
    {"mul", binary<V>([](V a, V b) { return a * b; })},
    {"sub", binary<V>([](V a, V b) { return a - b; })},
    {"div", binary<V>([](V a, V b) { return a / b; }), 3},
    {"maximum", binary<V>([](V a, V b) { return maximum(a, b); })},
    {"minimum", binary<V>([](V a, V b) { return minimum(a, b); })},
    {"copysign", binary<V>([](V a, V b) { return copysign(a, b); })},
    {"relu", unary<V>([](V x) { return at_least(x, V{}); })},
    {"neg", unary<V>([](V x) { return -x; })},
    {"abs", unary<V>([](V x) { return abs(x); })},
    {"sign", unary<V>([](V x) { return x != x   ? x
                                       : x == 0 ? V{}
                                                : copysign(filled<V>(1), x); })},
    {"sqrt", unary<V>([](V x) { return sqrt(x); }), 4},
    {"floor", unary<V>([](V x) { return floor(x); })},
    {"ceil", unary<V>([](V x) { return rounded<Rounding::up>(x); })},
    {"trunc", unary<V>([](V x) { return rounded<Rounding::to_zero>(x); })},
    {"round", unary<V>([](V x) { return round(x); })},
    {"exp", unary<V>([](V x) { return exp(x); }), 8},
    {"expm1", unary<V>([](V x) { return expm1(x); }), 8},
    {"log", unary<V>([](V x) { return log(x); }), 10},
    {"log2", unary<V>([](V x) { return log2(x); }), 10},
    {"log10", unary<V>([](V x) { return log10(x); }), 10},
    {"log1p", unary<V>([](V x) { return log1p(x); }), 14},
    {"tanh", unary<V>([](V x) { return tanh(x); }), 10},
    {"sigmoid", unary<V>([](V x) { return sigmoid(x); }), 10},
    {"erf", unary<V>([](V x) { return erf(x); }), 8},
    {"sin", unary<V>([](V x) { return sin(x); }), 12},
    {"cos", unary<V>([](V x) { return cos(x); }), 12},
    {"tan", unary<V>([](V x) { return tan(x); }), 14},
    {"asin", unary<V>([](V x) { return asin(x); }), 14},
    {"acos", unary<V>([](V x) { return acos(x); }), 14},
    {"atan", unary<V>([](V x) { return atan(x); }), 14},
    {"sinh", unary<V>([](V x) { return sinh(x); }), 12},
    {"cosh", unary<V>([](V x) { return cosh(x); }), 12},
    {"asinh", unary<V>([](V x) { return asinh(x); }), 24},
    {"acosh", unary<V>([](V x) { return acosh(x); }), 24},
    {"atanh", unary<V>([](V x) { return atanh(x); }), 20},
    {"erfinv", unary<V>([](V x) { return erfinv(x); }), 20},
    {"lgamma", unary<V>([](V x) { return lgamma(x); }), 50},
    {"digamma", unary<V>([](V x) { return digamma(x); }), 50},
    {"atan2", long_binary<V>([](V a, V b) { return atan2(a, b); }), 20},
    {"mod", long_binary<V>([](V a, V b) { return mod(a, b); }), 10},
    {"pow", power<V>, 10},
    {nullptr, nullptr},
};

// `Bits` is unsigned, so that it wraps.
template <class V, class Bits>
constexpr MapLoops::Row kIntegerMaps[] = {
    {"add", binary<Bits>([](Bits a, Bits b) { return a + b; })},
    {"sub", binary<Bits>([](Bits a, Bits b) { return a - b; })},
    {"mul", binary<Bits>([](Bits a, Bits b) { return a * b; })},
    {"maximum", binary<V>([](V a, V b) { return b > a ? b : a; })},
    {"minimum", binary<V>([](V a, V b) { return b < a ? b : a; })},
    {"relu", unary<V>([](V x) { return x > 0 ? x : V{}; })},
    {"abs", unary<V>([](V x) { return x < 0 ? V(-Bits(x)) : x; })},
    {"sign", unary<V>([](V x) { return (x < 0) - (x > 0); })},
    {"neg", unary<Bits>([](Bits x) { return -x; })},
    {"invert", unary<Bits>([](Bits x) { return ~x; })},
    {"bit_and", binary<Bits>([](Bits a, Bits b) { return a & b; })},
    {"bit_or", binary<Bits>([](Bits a, Bits b) { return a | b; })},
    {"bit_xor", binary<Bits>([](Bits a, Bits b) { return a ^ b; })},
    {nullptr, nullptr},
};

// These follow cpu/fused/scalars.h. The quotient of two int32 is never rounded to a whole float64.
VecInt divide(VecInt a, VecInt b) {
  using Doubles = double __attribute__((vector_size(2 * sizeof(Vec))));
  const VecInt divisor = ((b == 0) | (b == -1)) ? VecInt{} + 1 : b;
  const VecInt quotient = __builtin_convertvector(
      __builtin_convertvector(a, Doubles) / __builtin_convertvector(divisor, Doubles), VecInt);
  return b == -1 ? VecInt(-VecBits(a)) : quotient & (b != 0);
}

VecInt modulo(VecInt a, VecInt b) {
  const VecInt rest = VecInt(VecBits(a) - VecBits(divide(a, b)) * VecBits(b)) & (b != 0);
  return rest + (b & (rest != 0) & ((rest ^ b) < 0));
}

VecInt whole_power(VecInt base, VecInt exponent) {
  VecBits result = VecBits{} + 1, square = VecBits(base);
  for (VecInt bits = exponent < 0 ? exponent & 1 : exponent; any(bits != 0); bits >>= 1, square *= square)
    result = (bits & 1) != 0 ? result * square : result;
  return VecInt(result) & ((exponent >= 0) | (base == 1) | (base == -1));
}

constexpr MapLoops::Row kInt32Maps[] = {
    {"div", long_binary<VecInt>([](VecInt a, VecInt b) { return divide(a, b); }), 8},
    {"mod", long_binary<VecInt>([](VecInt a, VecInt b) { return modulo(a, b); }), 10},
    {"pow", long_binary<VecInt>([](VecInt a, VecInt b) { return whole_power(a, b); }), 10},
    {nullptr, nullptr},
};

// No processor divides vectors of int64. Below 2^52, float64 gives the same quotient.
WideInt divide(WideInt a, WideInt b) {
  constexpr uint64_t kBound = uint64_t{1} << 52;
  const WideInt is_unusual = (((WideBits(a) + kBound) | (WideBits(b) + kBound)) >= 2 * kBound) | (b == 0);
  if (!any(VecInt(is_unusual)))
    return __builtin_convertvector(__builtin_convertvector(a, Wide) / __builtin_convertvector(b, Wide),
                                   WideInt);
  for (int i = 0; i < kLanesOf<Wide>; ++i)
    a[i] = b[i] == 0 ? 0 : b[i] == -1 ? static_cast<int64_t>(-static_cast<uint64_t>(a[i])) : a[i] / b[i];
  return a;
}

WideInt modulo(WideInt a, WideInt b) {
  const WideInt rest = WideInt(WideBits(a) - WideBits(divide(a, b)) * WideBits(b)) & (b != 0);
  return rest + (b & (rest != 0) & ((rest ^ b) < 0));
}

constexpr MapLoops::Row kInt64Maps[] = {
    {"div", long_binary<WideInt>([](WideInt a, WideInt b) { return divide(a, b); }), 8},
    {"mod", long_binary<WideInt>([](WideInt a, WideInt b) { return modulo(a, b); }), 10},
    {nullptr, nullptr},
};

template <class T>
auto vector_at(const T* from) {
  typedef T Lanes __attribute__((vector_size(sizeof(Vec))));
  Lanes x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

template <class T, class Compare>
[[gnu::flatten]] void compare(void* out, const void* a, const void* b, const void* c, int64_t count,
                              unsigned repeated) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // The compiler would mask and reorder the lanes at each of its steps.
  constexpr int kBlock = sizeof(Vec), kStep = kBlock / sizeof(T);
  const int64_t a_step = repeated & 1 ? 0 : kBlock, b_step = repeated & 2 ? 0 : kBlock;
  auto* bools = static_cast<uint8_t*>(out);
  const T *x = static_cast<const T*>(a), *y = static_cast<const T*>(b);
  for (; count >= kBlock; count -= kBlock, x += a_step, y += b_step, bools += kBlock) {
    const auto test = [=](int i) { return Vec(Compare{}(vector_at(x + i), vector_at(y + i))); };
    const auto eight = [=](int i) {
      if (kStep == 8) return __m256i(test(i));
      return _mm256_permute4x64_epi64(__m256i(_mm256_shuffle_ps(test(i), test(i + 4), 0x88)), 0xd8);
    };
    const __m256i packed =
        _mm256_packs_epi16(_mm256_packs_epi32(eight(0), eight(8)), _mm256_packs_epi32(eight(16), eight(24)));
    write(bools,
          _mm256_permutevar8x32_epi32(_mm256_abs_epi8(packed), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
  out = bools, a = x, b = y;
#endif
  scalars<T, T>([](T x, T y) -> uint8_t { return Compare{}(x, y); })(out, a, b, c, count, repeated);
}

// -1 for each of the next lanes whose bool is false.
template <class T>
auto falsehoods(const uint8_t* bools) {
  if constexpr (sizeof(T) == sizeof(float)) {
    return load_widened(bools) == 0;
  } else {
    return [bools]<int... I>(std::integer_sequence<int, I...>) {
      uint64_t bytes = 0;
      std::memcpy(&bytes, bools, sizeof...(I));
      return (bytes & WideBits{uint64_t{0xff} << 8 * I...}) == 0;
    }(std::make_integer_sequence<int, kLanesOf<Wide>>{});
  }
}

template <class T>
[[gnu::flatten]] void choose(void* out, const void* a, const void* b, const void* c, int64_t count,
                             unsigned repeated) {
  constexpr int kStep = sizeof(Vec) / sizeof(T);
  const auto step = [repeated](unsigned bit) -> int64_t { return repeated & bit ? 0 : kRepeats; };
  T* results = static_cast<T*>(out);
  const auto* bools = static_cast<const uint8_t*>(a);
  const T *x = static_cast<const T*>(b), *y = static_cast<const T*>(c);
  for (; count >= kRepeats;
       count -= kRepeats, results += kRepeats, bools += step(1), x += step(2), y += step(4)) {
#pragma GCC unroll 16
    for (int i = 0; i < kRepeats; i += kStep) {
      const auto first = vector_at(x + i), second = vector_at(y + i),
                 chosen = falsehoods<T>(bools + i) ? second : first;
      std::memcpy(results + i, &chosen, sizeof chosen);
    }
  }
  for (int64_t i = 0; i < count; ++i) std::memmove(results + i, (bools[i] ? x : y) + i, sizeof(T));
}

template <class T, class Compare>
[[gnu::flatten]] void select(void* out, const void* a, const void* b, const void* c, const void* d,
                             int64_t count, unsigned repeated) {
  constexpr int kStep = sizeof(Vec) / sizeof(T);
  const auto step = [repeated](unsigned bit) -> int64_t { return repeated & bit ? 0 : kRepeats; };
  T* results = static_cast<T*>(out);
  const T *left = static_cast<const T*>(a), *right = static_cast<const T*>(b);
  const T *x = static_cast<const T*>(c), *y = static_cast<const T*>(d);
  for (; count >= kRepeats; count -= kRepeats, results += kRepeats) {
#pragma GCC unroll 16
    for (int i = 0; i < kRepeats; i += kStep) {
      const auto first = vector_at(x + i), second = vector_at(y + i),
                 chosen = Compare{}(vector_at(left + i), vector_at(right + i)) ? first : second;
      std::memcpy(results + i, &chosen, sizeof chosen);
    }
    left += step(1), right += step(2), x += step(4), y += step(8);
  }
  for (int64_t i = 0; i < count; ++i)
    std::memmove(results + i, (Compare{}(left[i], right[i]) ? x : y) + i, sizeof(T));
}

using Equal = decltype([](auto a, auto b) { return a == b; });
using Unequal = decltype([](auto a, auto b) { return a != b; });
using Less = decltype([](auto a, auto b) { return a < b; });
using AtMost = decltype([](auto a, auto b) { return a <= b; });

template <class T, DType dtype>
constexpr std::array<SelectLoops::Row, 4> kSelections = {{{"eq", dtype, select<T, Equal>},
                                                          {"ne", dtype, select<T, Unequal>},
                                                          {"lt", dtype, select<T, Less>},
                                                          {"le", dtype, select<T, AtMost>}}};

template <class T>
constexpr MapLoops::Row kChoices[] = {
    {"eq", compare<T, Equal>},
    {"ne", compare<T, Unequal>},
    {"lt", compare<T, Less>},
    {"le", compare<T, AtMost>},
    {"where", choose<std::conditional_t<sizeof(T) == sizeof(float), float, double>>},
    {nullptr, nullptr},
};

constexpr MapLoops::OfType kTables[] = {
    {DType::f32, kFloatMaps<Vec>},
    {DType::f32, kChoices<float>},
    {DType::f64, kFloatMaps<Wide>},
    {DType::f64, kChoices<double>},
    {DType::i32, kIntegerMaps<VecInt, VecBits>},
    {DType::i32, kInt32Maps},
    {DType::i32, kChoices<int32_t>},
    {DType::i64, kIntegerMaps<WideInt, WideBits>},
    {DType::i64, kInt64Maps},
    {DType::i64, kChoices<int64_t>},
    {DType::f32, nullptr},
};

}  // namespace

constinit const MapLoops map_loops = {kTables};
constinit const SelectLoops select_loops = {{kSelections<float, DType::f32>, kSelections<double, DType::f64>,
                                             kSelections<int32_t, DType::i32>,
                                             kSelections<int64_t, DType::i64>}};

}  // namespace mxgluon::cpu::MXGLUON_ISA
