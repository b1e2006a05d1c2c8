// Microkernels whose words hold two bfloat16 numbers, four bytes or two shorts.
#include "cpu/simd/word_steps.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

#if defined(__AVX512F__)
constexpr Microkernel<float> kBytes = describe<Bytes>("int8 gemm", "bytes", 0.5);
#elif defined(__aarch64__)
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
