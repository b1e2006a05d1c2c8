// The passes of `cpu/arrays/sorting.cc` that vectorize.
#include <type_traits>

#include "cpu/arrays/sorting_loops.h"
#include "cpu/simd/vector.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

template <class Bits, class KeyOf>
void map_keys(void* keys, const void* elements, int64_t count, bool descending, KeyOf key_of) {
  using Key = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;
  const Key flip = descending ? ~Key{} : 0;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i)
    static_cast<Key*>(keys)[i] = key_of(static_cast<const Bits*>(elements)[i]) ^ flip;
}

template <class Bits>
constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);

template <class Bits, Bits kInfinite>
void float_keys(void* keys, const void* elements, int64_t count, bool descending) {
  map_keys<Bits>(keys, elements, count, descending, [](Bits bits) -> Bits {
    const Bits size = bits & (kSign<Bits> - 1), offset = bits & kSign<Bits> ? -size : size;
    return kSign<Bits> + (size > kInfinite ? kInfinite + 1 : offset);
  });
}

template <class Bits, Bits kOffset = kSign<Bits>>
void integer_keys(void* keys, const void* elements, int64_t count, bool descending) {
  map_keys<Bits>(keys, elements, count, descending, [](Bits bits) -> Bits { return bits ^ kOffset; });
}

void boolean_keys(void* keys, const void* elements, int64_t count, bool descending) {
  map_keys<uint8_t>(keys, elements, count, descending, [](uint8_t bits) -> uint8_t { return bits != 0; });
}

KeyRange range(const uint64_t* keys, int64_t count) {
  uint64_t least = ~uint64_t{}, greatest = 0;
  for (int64_t i = 0; i < count; ++i) {
    least = keys[i] < least ? keys[i] : least;
    greatest = keys[i] > greatest ? keys[i] : greatest;
  }
  return {least, greatest};
}

void shorten(uint32_t* keys, const uint64_t* wide, int64_t count, uint64_t least, int shift) {
  for (int64_t i = 0; i < count; ++i) keys[i] = (wide[i] - least) >> shift;
}

VecBits load_keys(const uint32_t* keys) {
  VecBits result;
  std::memcpy(&result, keys, sizeof(result));
  return result;
}

void minima(Entry* entries, const uint32_t* keys, int64_t count, int64_t groups) {
  for (int64_t group = 0; group < groups; group += kLanes) {
    VecBits least = ~VecBits{};
    for (int64_t i = group; i + kLanes <= count; i += groups) {
      const VecBits next = load_keys(keys + i);
      least = next < least ? next : least;
    }
    for (int lane = 0; lane < kLanes; ++lane)
      entries[group + lane] = Entry{least[lane]} << 32 | (group + lane);
  }
}

unsigned lane_bits(VecInt mask) {
#if defined(__AVX512F__)
  return __builtin_ia32_cvtd2mask512(mask);
#elif defined(__AVX2__)
  return __builtin_ia32_movmskps256(reinterpret_cast<Vec>(mask));
#else
  return (mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8);
#endif
}

int64_t collect(Entry* entries, const uint32_t* keys, int64_t count, uint32_t bound) {
  if (bound == ~uint32_t{}) {
    for (int64_t i = 0; i < count; ++i) entries[i] = Entry{keys[i]} << 32 | i;
    return count;
  }
  int64_t found = 0;
  for (int64_t first = 0; first < count; first += kLanes) {
    for (unsigned bits = lane_bits(load_keys(keys + first) <= bound); bits; bits &= bits - 1) {
      if (const int64_t i = first + __builtin_ctz(bits); i < count)
        entries[found++] = Entry{keys[i]} << 32 | i;
    }
  }
  return found;
}

void sort_few(Entry* sorted, const Entry* entries, int64_t count) {
  using Entries = Entry __attribute__((vector_size(sizeof(Vec))));
  constexpr int kWidth = kLanes / 2;
  for (int64_t first = 0; first < count; first += 2 * kWidth) {
    Entries mine[2], ranks[2] = {};
    std::memcpy(mine, entries + first, sizeof(mine));
    for (int64_t i = 0; i < count; ++i) {
      for (int half = 0; half < 2; ++half)
        ranks[half] = entries[i] < mine[half] ? ranks[half] + 1 : ranks[half];
    }
    Entry places[2 * kWidth];
    std::memcpy(places, ranks, sizeof(places));
    for (int i = 0; i < 2 * kWidth && first + i < count; ++i) sorted[places[i]] = entries[first + i];
  }
}

}  // namespace

constinit const SortingLoops sorting_loops = {
    {float_keys<uint32_t, 0x7f800000u>, float_keys<uint64_t, uint64_t{0x7ff} << 52>,
     float_keys<uint16_t, 0x7c00>, float_keys<uint16_t, 0x7f80>, integer_keys<uint8_t>,
     integer_keys<uint8_t, 0>, integer_keys<uint32_t>, integer_keys<uint64_t>, boolean_keys},
    range,
    shorten,
    minima,
    collect,
    sort_few};

}  // namespace mxgluon::cpu::MXGLUON_ISA
