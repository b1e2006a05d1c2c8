// The steps of tiles whose words hold two bfloat16 numbers, four bytes or two shorts.
//
// Where the processor has an instruction that sums the products of two such words, a step is that
// instruction. They are written in assembly, so that one build of AVX-512 or NEON serves processors with and
// without them. Elsewhere a word is taken apart in registers.
#pragma once

#include "cpu/simd/tiles.h"

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace mxgluon::cpu::MXGLUON_ISA {

using VecShort = int16_t __attribute__((vector_size(sizeof(Vec))));
using VecShortBits = uint16_t __attribute__((vector_size(sizeof(Vec))));

struct WordStep : PlainStep<float> {
  static void conclude(auto&, const float*, const Tiles<float>&) {}
};

// Products of bfloat16 numbers are exact in float32.
struct WidenedBfloat16 : WordStep {
  static constexpr int kPhases = 2;
  static constexpr bool kIsTuned = false;
  static Vec of_a(Vec words, int phase) {
    return from_bits(phase ? bits_of(words) & 0xffff0000u : bits_of(words) << 16);
  }
  static Vec of_b(Vec words, int phase) { return of_a(words, phase); }
};

struct IntegerStep : WordStep {
  using Lanes = VecBits;
  static constexpr bool kSumsIntegers = true;
  static Lanes of_a(Lanes word, int) { return word; }
  static Lanes of_b(Lanes words, int) { return words; }
};

struct Shorts : IntegerStep {
  static constexpr bool kIsTuned = kLanes == 8;
  static void add(Lanes& sum, Lanes a, Lanes b) {
#if defined(__AVX512F__)
    sum += Lanes(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
    sum += Lanes(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif defined(__SSE2__)
    sum += Lanes(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
    sum += Lanes((VecInt(a << 16) >> 16) * (VecInt(b << 16) >> 16)) +
           Lanes((VecInt(a) >> 16) * (VecInt(b) >> 16));
#endif
#if defined(__SSE2__)
    // Otherwise GCC gathers the products first, and runs out of registers.
    asm("" : "+v"(sum));
#endif
  }
};

// The even bytes as shorts, and then the odd ones.
struct WidenedBytes : Shorts {
  static constexpr int kPhases = 2;
  static constexpr bool kIsTuned = false;
  static Lanes of_a(Lanes word, int phase) {
    return phase ? Lanes(VecShortBits(word) >> 8) : word & 0x00ff00ffu;
  }
  static Lanes of_b(Lanes words, int phase) { return Lanes(VecShort(phase ? words : words << 8) >> 8); }
};

#if defined(__AVX2__)
// Two products are added in 16 bits with saturation, which is exact for weights within ±64.
struct SmallBytes : Shorts {
  static Lanes pairs(Lanes a, Lanes b) {
#if defined(__AVX512F__)
    return Lanes(_mm512_maddubs_epi16(__m512i(a), __m512i(b)));
#else
    return Lanes(_mm256_maddubs_epi16(__m256i(a), __m256i(b)));
#endif
  }
  static void add_pairs(Lanes& sum, Lanes pairs) { Shorts::add(sum, pairs, Lanes{} + 0x00010001u); }
  static void add(Lanes& sum, Lanes a, Lanes b) { add_pairs(sum, pairs(a, b)); }
};
#endif

#if defined(__AVX512F__)
// It reads subnormal numbers as zero.
struct Bfloat16 : WordStep {
  static void add(Vec& sum, Vec a, Vec b) { asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b)); }
};

struct Bytes : IntegerStep {
  static void add(Lanes& sum, Lanes a, Lanes b) { asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b)); }
};
#elif defined(__aarch64__)
// Both operands must be signed, so a code loses 128. A row after the panel makes up for that.
struct Bytes : IntegerStep {
  static Lanes of_a(Lanes word, int) { return word ^ 0x80808080u; }
  static void add(Lanes& sum, Lanes a, Lanes b) {
    asm(".arch armv8.2-a+dotprod\nsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
  }
  static void conclude(Lanes& sum, const float* extra, const Tiles<float>&) { sum += read<Lanes>(extra); }

  static void seal(float* panel, int64_t depth, int64_t width, bool) {
    for (int64_t column = 0; column < width; column += kLanes) {
      Lanes sum{};
      for (int64_t k = 0; k < depth; ++k)
        add(sum, Lanes{} + 0x01010101u, read<Lanes>(panel + k * width + column));
      write(panel + depth * width + column, sum << 7);
    }
  }
};
#endif

}  // namespace mxgluon::cpu::MXGLUON_ISA
