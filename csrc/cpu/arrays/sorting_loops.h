// The vector loops of sorting and selection.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mxgluon::cpu {

// A 32-bit key above a position. No two are equal, so any sort of them is stable.
using Entry = uint64_t;
// Arrays of keys and of entries are read a whole vector at a time, and so this far beyond their ends.
inline constexpr int64_t kSortSlack = 16;

struct KeyRange {
  uint64_t least, greatest;
};

struct SortingLoops {
  // For each dtype: unsigned keys that order as the elements do, with both zeros equal and every NaN last.
  // They have 64 bits for 8-byte elements, and otherwise 32.
  void (*keys[9])(void* keys, const void* elements, int64_t count, bool descending);
  KeyRange (*range)(const uint64_t* keys, int64_t count);
  // (wide - least) >> shift
  void (*shorten)(uint32_t* keys, const uint64_t* wide, int64_t count, uint64_t least, int shift);
  // An entry for each of `groups`, a multiple of 16, with the least of the keys at its positions modulo that.
  void (*minima)(Entry* entries, const uint32_t* keys, int64_t count, int64_t groups);
  // An entry for each key that is at most `bound`. Gives their number.
  int64_t (*collect)(Entry* entries, const uint32_t* keys, int64_t count, uint32_t bound);
  // Puts each entry after as many as are below it. That takes quadratic time, but has no branches.
  void (*sort_few)(Entry* sorted, const Entry* entries, int64_t count);
};
MXGLUON_PER_ISA(SortingLoops, sorting_loops)

}  // namespace mxgluon::cpu
