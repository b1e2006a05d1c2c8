// Choosing, at run time, among the builds of `cpu/simd/*.cc`, each of which is compiled once per instruction
// set.
//
//   // cpu/things.h, in mxgluon::cpu
//   struct ThingLoops { void (*scale)(float*, int64_t); };
//   MXGLUON_PER_ISA(ThingLoops, thing_loops)
//
//   // cpu/simd/things.cc, in mxgluon::cpu::MXGLUON_ISA
//   constinit const ThingLoops thing_loops = {scale};
//
//   // any other file
//   thing_loops().scale(data, count);
//
// `constinit` keeps wide instructions from running while the library loads. The linker keeps one copy of each
// inline function or template instance, whichever it meets first, so a file in `cpu/simd` uses only those of
// its own namespace: no `std::vector`, `std::min`, `std::exp` or `parallel_for`. C functions (`memcpy`,
// `expf`) and builtins are safe.
#pragma once

#include "runtime/machine.h"

#if defined(__x86_64__)
#define MXGLUON_PER_ISA(Table, name)                                                           \
  namespace baseline {                                                                         \
  extern const Table name;                                                                     \
  }                                                                                            \
  namespace avx2 {                                                                             \
  extern const Table name;                                                                     \
  }                                                                                            \
  namespace avx512 {                                                                           \
  extern const Table name;                                                                     \
  }                                                                                            \
  static inline const Table& name() {                                                          \
    const Isa isa = machine().isa;                                                             \
    return isa == Isa::avx512 ? avx512::name : isa == Isa::avx2 ? avx2::name : baseline::name; \
  }
#else
#define MXGLUON_PER_ISA(Table, name) \
  namespace baseline {               \
  extern const Table name;           \
  }                                  \
  static inline const Table& name() { return baseline::name; }
#endif
