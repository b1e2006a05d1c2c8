// Microkernels whose words hold two bfloat16 numbers, four bytes or two shorts.
//
// Where the processor has an instruction that sums the products of two such words, a step is that
// instruction. They are written in assembly, so that one build of AVX-512 or NEON serves processors with and
// without them. Elsewhere a word is taken apart in registers.
#include "cpu/simd/tiles.h"

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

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
  static void add(Lanes& sum, Lanes a, Lanes b) {
#if defined(__AVX512F__)
    Shorts::add(sum, Lanes(_mm512_maddubs_epi16(__m512i(a), __m512i(b))), Lanes{} + 0x00010001u);
#else
    Shorts::add(sum, Lanes(_mm256_maddubs_epi16(__m256i(a), __m256i(b))), Lanes{} + 0x00010001u);
#endif
  }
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

constexpr Microkernel<float> kBytes = describe<Bytes>("int8 gemm", "bytes", 0.5);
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

constexpr Microkernel<float> kBytes = [] {
  Microkernel<float> kernel = describe<Bytes>("int8 gemm", "bytes and sums", 0.5);
  kernel.extra_rows = 1, kernel.seal = Bytes::seal;
  return kernel;
}();
#else
constexpr Microkernel<float> kBytes = {};
#endif

}  // namespace

extern constinit const NarrowMicrokernels narrow_microkernels = {
#if defined(__AVX512F__)
    .bfloat16 = describe<Bfloat16>("bfloat16 gemm", "bfloat16", 0.5),
#else
    .bfloat16 = {},
#endif
    .widened_bfloat16 = describe<WidenedBfloat16>("widened bfloat16 gemm", "bfloat16", 1.2),
    .bytes = kBytes,
#if defined(__AVX2__)
    .small_bytes = describe<SmallBytes>("7-bit gemm", "bytes", 1),
#else
    .small_bytes = {},
#endif
    .widened_bytes = describe<WidenedBytes>("16-bit gemm", "bytes", 1.6),
    .shorts = describe<Shorts>("16-bit gemm", "shorts", 0.6)};

}  // namespace mxgluon::cpu::MXGLUON_ISA
