// The fused kernel's conversions between dtypes.
#include "cpu/fused/tile_loops.h"
#include "cpu/simd/doubles.h"
#include "runtime/half.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

#if defined(__F16C__)
typedef short EightHalves __attribute__((vector_size(16), aligned(2), may_alias));
typedef float EightFloats __attribute__((vector_size(32), aligned(4)));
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

// AVX2 cannot convert 64-bit integers. Those below 2^51 can be read from, or put in, the low bits of a
// float64.
template <class From, class To>
void convert_long(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  constexpr int kStep = kLanesOf<Wide>;
  typedef From Given __attribute__((vector_size(kStep * sizeof(From))));
  typedef To Results __attribute__((vector_size(kStep * sizeof(To))));
  const auto one = [](From x) -> To {
    if constexpr (std::is_integral_v<To>) {
      if (!(x < 0x1p63f && x > -0x1p63f)) return x != x ? 0 : x > 0 ? INT64_MAX : INT64_MIN;
    }
    return static_cast<To>(x);
  };
  const WideBits offset = bits_of(filled<Wide>(kWideRounder));
  auto* results = static_cast<To*>(out);
  const auto* x = static_cast<const From*>(a);
  for (; count >= kStep; count -= kStep, x += kStep, results += kStep) {
    Given given;
    std::memcpy(&given, x, sizeof given);
    Results some;
    WideInt is_long;
    if constexpr (std::is_integral_v<To>) {
      const Wide whole = rounded<Rounding::to_zero>(__builtin_convertvector(given, Wide));
      some = Results(bits_of(whole + kWideRounder) - offset), is_long = ~(abs(whole) < 0x1p51);
    } else {
      some = __builtin_convertvector(from_bits(WideBits(given) + offset) - kWideRounder, Results);
      is_long = (WideBits(given) + (uint64_t{1} << 51)) >> 52 != 0;
    }
    if (any(is_long)) [[unlikely]] {
      for (int i = 0; i < kStep; ++i) results[i] = one(x[i]);
    } else {
      std::memcpy(results, &some, sizeof some);
    }
  }
  for (int64_t i = 0; i < count; ++i) results[i] = one(x[i]);
}

[[gnu::flatten]] void truncate_doubles(void* out, const void* a, const void*, const void*, int64_t count,
                                       unsigned) {
  constexpr int kStep = kLanesOf<Wide>;
  typedef int32_t Results __attribute__((vector_size(sizeof(Vec) / 2)));
  const auto convert = [](int32_t* to, Wide x, int64_t count) {
    const Wide bounded = at_least(at_most(x, filled<Wide>(INT32_MAX)), filled<Wide>(INT32_MIN));
    const Results some = __builtin_convertvector(x == x ? bounded : Wide{}, Results);
    std::memcpy(to, &some, count * sizeof(int32_t));
  };
  auto* results = static_cast<int32_t*>(out);
  const auto* x = static_cast<const double*>(a);
  for (; count >= kStep; count -= kStep, x += kStep, results += kStep) convert(results, load(x), kStep);
  if (count > 0) convert(results, load_first(x, count), count);
}

template <class From, class To>
constexpr MapLoop kPlainCast = scalars<From>([](From x) { return static_cast<To>(x); });
template <class From, class To>
constexpr MapLoop kTruth = scalars<From>([](From x) { return static_cast<To>(x != 0); });

constexpr CastLoops::Row kCasts[] = {
    {DType::f16, DType::f32, widen_halves},
    {DType::bf16, DType::f32, scalars<uint16_t>([](uint16_t x) { return bfloat16_to_float(x); })},
    {DType::f32, DType::f16, narrow_to_halves},
    {DType::f32, DType::bf16, scalars<float>([](float x) { return float_to_bfloat16(x); })},
    {DType::boolean, DType::f32, kTruth<uint8_t, float>},
    {DType::boolean, DType::f16, scalars<uint8_t>([](uint8_t x) -> uint16_t { return x ? 0x3c00 : 0; })},
    {DType::boolean, DType::bf16, scalars<uint8_t>([](uint8_t x) -> uint16_t { return x ? 0x3f80 : 0; })},
    {DType::boolean, DType::f64, kTruth<uint8_t, double>},
    {DType::boolean, DType::i32, kTruth<uint8_t, int32_t>},
    {DType::boolean, DType::i64, kTruth<uint8_t, int64_t>},
    {DType::f32, DType::boolean, kTruth<float, uint8_t>},
    {DType::f64, DType::boolean, kTruth<double, uint8_t>},
    {DType::u8, DType::f32, kPlainCast<uint8_t, float>},
    {DType::i8, DType::f32, kPlainCast<int8_t, float>},
    {DType::i32, DType::f32, kPlainCast<int32_t, float>},
    {DType::f32, DType::f64, kPlainCast<float, double>},
    {DType::f64, DType::f32, kPlainCast<double, float>},
    {DType::i32, DType::f64, kPlainCast<int32_t, double>},
    {DType::i32, DType::i64, kPlainCast<int32_t, int64_t>},
    {DType::i64, DType::i32, kPlainCast<int64_t, int32_t>},
    {DType::u8, DType::i32, kPlainCast<uint8_t, int32_t>},
    {DType::u8, DType::i64, kPlainCast<uint8_t, int64_t>},
    {DType::i64, DType::f32, convert_long<int64_t, float>},
    {DType::i64, DType::f64, convert_long<int64_t, double>},
    {DType::f32, DType::i64, convert_long<float, int64_t>},
    {DType::f64, DType::i64, convert_long<double, int64_t>},
    {DType::f64, DType::i32, truncate_doubles},
    {DType::f32, DType::u8, truncate<uint8_t>},
    {DType::f32, DType::i8, truncate<int8_t>},
    {DType::f32, DType::i32, truncate<int32_t>},
    {DType::f32, DType::f32, nullptr},
};

}  // namespace

constinit const CastLoops cast_loops = {kCasts};

}  // namespace mxgluon::cpu::MXGLUON_ISA
