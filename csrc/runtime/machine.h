// What kernels know of the processor. It is the only source of their tile and block sizes.
#pragma once

#include <cstdint>

namespace mxgluon {

// `baseline` is SSE2 on x86-64 and NEON on Arm.
enum class Isa { baseline, avx2, avx512 };

struct Machine {
  Isa isa;  // the best that the processor has and MXGLUON_MAX_ISA allows
  const char* isa_name;
  int64_t lanes, registers;  // of float32 in a vector, and of vectors
  // In bytes. The first two are a core's own, and the last is its share. MXGLUON_CACHES overrides them.
  int64_t first_cache, second_cache, last_cache;
  int cores;  // the physical ones that the affinity mask and the control group allow
  // Instructions beyond `isa` that sum products of narrow numbers: AVX512-VNNI or Arm's dot product, and
  // AVX512-BF16.
  bool sums_bytes = false, sums_bfloat16 = false;
  bool is_zen5 = false;
};

// The same for the life of the process.
const Machine& machine();

}  // namespace mxgluon
