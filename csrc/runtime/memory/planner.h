// Places buffers of known lifetimes in one arena.
#pragma once

#include <cstdint>
#include <span>

namespace mxgluon {

inline constexpr int64_t kAlignment = 64;

struct Allocation {
  int64_t bytes;    // rounded up to the alignment by `place`
  int first, last;  // steps, inclusive
  int64_t offset = 0;
};

// Sets the offsets so that no two that are alive together overlap, and gives the arena's size.
int64_t place(std::span<Allocation> allocations);

}  // namespace mxgluon
