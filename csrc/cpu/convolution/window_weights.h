// Rearranges a few channels of a panel's filters, whose taps are interleaved, into [word][tap][filter]. That
// takes transpositions of whole vectors, where packing tap by tap would move one number at a time.
#pragma once

#include <bit>

#include "cpu/convolution/problem.h"

namespace mxgluon::cpu {

template <class Number>
class WindowWeights {
  using T = WordOf<Number>;
  static constexpr int64_t kGroup = kInWord<Number>, kRows = 144;

 public:
  // The taps of a filter as it is stored. A phase of a gradient uses only some of them.
  static int64_t stored_taps(const Convolution& problem) {
    return std::min(problem.weight_in_stride, problem.weight_out_stride);
  }
  static bool suit(const Convolution& problem) {
    const int64_t taps = stored_taps(problem);
    return taps > 1 && taps <= kRows && 3 * problem.taps() >= taps && problem.out_channels >= machine().lanes;
  }
  static int64_t most_channels(const Convolution& problem) { return kRows / stored_taps(problem) * kGroup; }

  // `from` is the first weight of the first filter and channel.
  WindowWeights(const Convolution& problem, const Number* from, int64_t filters, int64_t channels)
      : taps_(stored_taps(problem)), filters_(filters) {
    const int64_t words = words_in<Number>(channels);
    if (problem.weight_in_stride != taps_) {  // As for a data gradient: the filters are the neighbours.
      Lines<Number>{from, 1, problem.weight_in_stride, filters * taps_, channels}.copy(copy_, 1,
                                                                                       filters * taps_);
      for (int64_t at = 0; at < words * taps_ * filters; at += taps_ * filters)
        gemm_loops<T>().copy_matrix(copy_ + at, 1, taps_, taps_, filters, words_ + at, filters);
      return;
    }
    Lines<Number>{from, problem.weight_out_stride, 1, filters, channels * taps_}.copy(
        kGroup == 1 ? words_ : copy_, 1, filters);
    if constexpr (kGroup > 1) {
      for (int64_t row = 0; row < words * taps_; ++row) regroup(row, channels);
    }
  }

  // Of one tap, by its offset in the stored filter.
  const T* words_of(int64_t tap) const { return words_ + tap * filters_; }
  int64_t word_stride() const { return taps_ * filters_; }

 private:
  // The words of the copy hold neighbouring taps, and must hold neighbouring channels.
  void regroup(int64_t row, int64_t channels) {
    constexpr int kBits = 8 * sizeof(Number);
    uint32_t joined[kWidestPanel] = {};
    for (int64_t i = 0, channel = row / taps_ * kGroup; i < kGroup && channel < channels; ++i, ++channel) {
      const int64_t number = channel * taps_ + row % taps_;
      const int down = number % kGroup * kBits, up = i * kBits;
      const T* const from = copy_ + number / kGroup * filters_;
      for (int64_t filter = 0; filter < filters_; ++filter)
        joined[filter] |= (std::bit_cast<uint32_t>(from[filter]) >> down & ((1u << kBits) - 1)) << up;
    }
    std::memcpy(words_ + row * filters_, joined, filters_ * sizeof(T));
  }

  int64_t taps_, filters_;
  alignas(kCacheLine) T copy_[kRows * kWidestPanel], words_[kRows * kWidestPanel];
};

}  // namespace mxgluon::cpu
