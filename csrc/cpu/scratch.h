// The layout of a kernel's scratch.
#pragma once

#include <cstdint>
#include <utility>

#include "cpu/product/gemm.h"

namespace mxgluon::cpu {

// Hands out parts of a scratch area, each aligned to a cache line.
struct Carving {
  template <class T>
  struct Part {
    int64_t offset;
    T* in(void* area) const { return reinterpret_cast<T*>(static_cast<char*>(area) + offset); }
  };

  template <class T>
  Part<T> take(int64_t count) {
    return {std::exchange(bytes, bytes + round_up(count * sizeof(T), kCacheLine))};
  }

  int64_t bytes = 0;
};

}  // namespace mxgluon::cpu
