// Each lane runs its own block, with one vector for each of the four words. Two batches run side by side,
// because the rounds of one are a single chain of multiplications.
#include "cpu/arrays/philox.h"

#include "cpu/simd/vector.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

using Pairs = uint64_t __attribute__((vector_size(sizeof(Vec))));
using Lanes = std::make_integer_sequence<int, kLanes>;

constexpr int kBatches = 2;
constexpr int64_t kFloatsAtOnce = kBatches * kLanes * 4;

// The 64-bit products of the even lanes. Compilers do not find this instruction by themselves.
VecBits multiply_even_lanes(VecBits x, uint32_t factor) {
  [[maybe_unused]] const auto a = reinterpret_cast<VecInt>(x),
                              b = reinterpret_cast<VecInt>(VecBits{} + factor);
#if defined(__AVX512F__) && !defined(__clang__)
  using Wide = long long __attribute__((vector_size(64)));
  return reinterpret_cast<VecBits>(__builtin_ia32_pmuludq512_mask(a, b, Wide{}, 0xff));
#elif defined(__AVX2__) && !defined(__clang__)
  return reinterpret_cast<VecBits>(__builtin_ia32_pmuludq256(a, b));
#elif defined(__SSE2__) && !defined(__clang__)
  return reinterpret_cast<VecBits>(__builtin_ia32_pmuludq128(a, b));
#else
  return reinterpret_cast<VecBits>((reinterpret_cast<Pairs>(x) & 0xffffffffu) * uint64_t{factor});
#endif
}

struct Product {
  VecBits low, high;
};

template <int... I>
Product multiply(VecBits x, uint32_t factor, std::integer_sequence<int, I...>) {
  const VecBits even = multiply_even_lanes(x, factor);
  const VecBits odd =
      multiply_even_lanes(reinterpret_cast<VecBits>(reinterpret_cast<Pairs>(x) >> 32), factor);
  return {__builtin_shufflevector(even, odd, (I % 2 ? kLanes + I - 1 : I)...),
          __builtin_shufflevector(even, odd, (I % 2 ? kLanes + I : I + 1)...)};
}

// Alternates the lanes of the first (0) or second (1) halves of two vectors.
template <int half, int... I>
Vec interleave(Vec a, Vec b, std::integer_sequence<int, I...>) {
  return __builtin_shufflevector(a, b, (half * kLanes / 2 + I / 2 + I % 2 * kLanes)...);
}

void store_blocks(float* out, const VecBits (&words)[4]) {
  const auto word = [&](int i) { return to_float(reinterpret_cast<VecInt>(words[i] >> 8)) * 0x1p-24f; };
  const Vec even[2] = {interleave<0>(word(0), word(2), Lanes{}), interleave<1>(word(0), word(2), Lanes{})};
  const Vec odd[2] = {interleave<0>(word(1), word(3), Lanes{}), interleave<1>(word(1), word(3), Lanes{})};
  for (int half = 0; half < 2; ++half) {
    store(out + 2 * half * kLanes, interleave<0>(even[half], odd[half], Lanes{}));
    store(out + (2 * half + 1) * kLanes, interleave<1>(even[half], odd[half], Lanes{}));
  }
}

void generate(float* out, uint64_t seed, uint64_t stream, uint64_t block) {
  const auto low = [](uint64_t x) { return VecBits{} + static_cast<uint32_t>(x); };
  VecBits words[kBatches][4];
  for (auto& batch : words) {
    batch[0] = low(block) + reinterpret_cast<VecBits>(lane_numbers());
    batch[1] = low(block >> 32) - reinterpret_cast<VecBits>(batch[0] < low(block));
    batch[2] = low(stream);
    batch[3] = low(stream >> 32);
    block += kLanes;
  }
  VecBits key[2] = {low(seed), low(seed >> 32)};
  for (int round = 0; round < 10; ++round) {
#pragma GCC unroll 2
    for (auto& batch : words) {
      const Product first = multiply(batch[0], 0xd2511f53u, Lanes{}),
                    second = multiply(batch[2], 0xcd9e8d57u, Lanes{});
      batch[0] = second.high ^ batch[1] ^ key[0];
      batch[1] = second.low;
      batch[2] = first.high ^ batch[3] ^ key[1];
      batch[3] = first.low;
    }
    key[0] += 0x9e3779b9u;
    key[1] += 0xbb67ae85u;
  }
  for (int i = 0; i < kBatches; ++i) store_blocks(out + i * kLanes * 4, words[i]);
}

void uniform(float* out, int64_t count, uint64_t seed, uint64_t stream, uint64_t block) {
  for (; count >= kFloatsAtOnce; count -= kFloatsAtOnce, out += kFloatsAtOnce, block += kFloatsAtOnce / 4) {
    generate(out, seed, stream, block);
  }
  if (count == 0) return;
  float last[kFloatsAtOnce];
  generate(last, seed, stream, block);
  std::memcpy(out, last, count * sizeof(float));
}

}  // namespace

constinit const Philox philox = {uniform};

}  // namespace mxgluon::cpu::MXGLUON_ISA
