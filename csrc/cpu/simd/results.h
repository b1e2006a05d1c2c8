// The epilogue of a tile whose sums are still in registers. It is for kernels with so few terms to a sum that
// a trip through `finish.h`'s buffer would cost as much as the sums do.
#pragma once

#include "cpu/product/results.h"
#include "cpu/simd/activation.h"
#include "cpu/simd/storage.h"

namespace mxgluon::cpu::MXGLUON_ISA {

// Calls `body(0)` to `body(Count - 1)`, unrolled, so that the arrays which it indexes can stay in registers.
template <int Count, class Body>
[[gnu::always_inline]] inline void unrolled(Body body) {
#pragma GCC unroll 32
  for (int i = 0; i < Count; ++i) body(i);
}

// Out of line, so that the formulas are compiled once.
[[gnu::noinline]] inline void activate_vectors(Vec* vectors, int count, Activation activation) {
  activate(reinterpret_cast<float*>(vectors), count * kLanes, activation);
}

// The sums of `Rows` pixels, for `Vectors` of channels from `channel` on. `Number` is the type of the
// kernel's input. If the tile `IsPart`, only `last` lanes of its last vector are inside the output.
template <class Number, int Rows, int Vectors, bool IsPart>
struct Sums {
  int64_t channel, last = kLanes;
  Vec at[Rows][Vectors] = {};

  [[gnu::always_inline]] int64_t lanes(int v) const {
    if (!IsPart || v + 1 < Vectors) return kLanes;
    if (last >= kLanes) __builtin_unreachable();
    return last;
  }

  template <class Body>
  [[gnu::always_inline]] void each(Body body) {
    unrolled<Rows * Vectors>([&](int i) __attribute__((always_inline)) {
      body(at[i / Vectors][i % Vectors], i / Vectors, i % Vectors);
    });
  }

  // Calls `body(sum, number)` with each sum's number among `numbers`, if there are any.
  template <class Body>
  [[gnu::always_inline]] void with(const float* numbers, Body body) {
    if (!numbers) return;
    unrolled<Vectors>([&](int v) __attribute__((always_inline)) {
      const Vec number = load_as(numbers + channel + v * kLanes, lanes(v));
      unrolled<Rows>([&](int row) __attribute__((always_inline)) { body(at[row][v], number); });
    });
  }

  // Before the first term.
  [[gnu::always_inline]] void start(const Results& results) {
    with(results.channelwise.shift, [](Vec& sum, Vec shift) { sum = shift; });
  }

  // `offset(row)` is that of the pixel's first channel.
  template <class Offset>
  [[gnu::always_inline]] void finish(const Results& results, Offset offset) {
    constexpr bool kIsNarrow = !kIsFloat<Number>;
    const Channelwise<float>& channelwise = results.channelwise;
    if (channelwise.scale || channelwise.bias) {
      unrolled<Vectors>([&](int v) __attribute__((always_inline)) {
        const int64_t first = channel + v * kLanes;
        const Vec scale = channelwise.scale ? load_as(channelwise.scale + first, lanes(v)) : splat(1);
        const Vec bias = channelwise.bias ? load_as(channelwise.bias + first, lanes(v)) : Vec{};
        unrolled<Rows>([&](int row)
                           __attribute__((always_inline)) { at[row][v] = at[row][v] * scale + bias; });
      });
    }
    const auto each_place = [&](auto* data, auto body) __attribute__((always_inline)) {
      data += channel;
      unrolled<Rows>([&](int row) __attribute__((always_inline)) {
        auto* const line = data + offset(row);
        unrolled<Vectors>(
            [&](int v) __attribute__((always_inline)) { body(at[row][v], line + v * kLanes, lanes(v)); });
      });
    };
    if (results.addend) {
      const auto add = [](Vec& sum, auto* from, int64_t count)
                           __attribute__((always_inline)) { sum += load_as(from, count); };
      kIsNarrow&& results.addend_storage != Storage::plain
          ? each_place(static_cast<const Number*>(results.addend), add)
          : each_place(static_cast<const float*>(results.addend), add);
    }
    apply(results.activation);
    const auto put = [](Vec& sum, auto* to, int64_t count)
                         __attribute__((always_inline)) { store_as(to, sum, count); };
    if (!kIsNarrow || results.storage == Storage::plain)
      return each_place(static_cast<float*>(results.out), put);
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<Number, uint16_t>) {
      if (results.rounds_natively) return each_place(static_cast<Number*>(results.out), store_rounded);
    }
#endif
    each_place(static_cast<Number*>(results.out), put);
  }

 private:
  [[gnu::always_inline]] void apply(Activation activation) {
    if (activation == Activation::none) return;
    if (is_smooth(activation)) [[unlikely]] {
      Vec copies[Rows * Vectors];
      each([&](Vec& sum, int row, int v) { copies[row * Vectors + v] = sum; });
      activate_vectors(copies, Rows * Vectors, activation);
      return each([&](Vec& sum, int row, int v) { sum = copies[row * Vectors + v]; });
    }
    // Where it knows the bounds, the compiler compares and blends.
    Vec low = {}, high = splat(kCeiling);
#if defined(__SSE2__)
    asm("" : "+v"(low), "+v"(high));
#endif
    each([=](Vec& sum, int, int) { sum = at_least(sum, low); });
    if (has_ceiling(activation)) each([=](Vec& sum, int, int) { sum = at_most(sum, high); });
  }

#if defined(__AVX512F__)
  // One instruction of AVX512-BF16, which gives zero for a subnormal number.
  static constexpr auto store_rounded = [](Vec& sum, uint16_t* to,
                                           int64_t count) __attribute__((always_inline)) {
    __m256i rounded;
    asm("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(sum));
    count == kLanes ? write(to, rounded) : _mm256_mask_storeu_epi16(to, (1u << count) - 1, rounded);
  };
#endif
};

}  // namespace mxgluon::cpu::MXGLUON_ISA
