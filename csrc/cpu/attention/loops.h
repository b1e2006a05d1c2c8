// The passes of attention over a block of scores, built once per instruction set.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cpu/isa.h"

namespace mxgluon::cpu {

inline constexpr int64_t kMostScoreRows = 96;

// A row for each query. It may be read and written up to a whole number of vectors.
template <class T>
struct ScoreBlock {
  T* data;
  int64_t rows, columns, stride;
};

// What each query has gathered from the keys so far. Weights are exponentials of the scores less the top.
template <class T>
struct Gathered {
  T* tops;  // the largest scores
  // A row holds the weighted values, padded to `width`, and then a vector whose lanes add up to the weights.
  T* sums;
  int64_t width, stride;
};

// Rows of memory, with the stride in elements.
template <class T>
struct Rows {
  const T* data;
  int64_t count, width, stride;
};

template <class T>
struct AttentionLoops {
  // Turns scores into weights. Where a top rises, it shrinks the sums to match.
  void (*weigh)(const ScoreBlock<T>&, const Gathered<T>&);
  // Turns scores into normalized weights, given each row's top and factor.
  void (*restore)(const ScoreBlock<T>&, const T* tops, const T* factors);
  // Turns the gradient of the `used` weights into that of the scores. `means` is each row's sum of the
  // weights times their gradients.
  void (*retreat)(const ScoreBlock<T>& gradient, const T* weights, const T* used, const T* means);
  // The scores of a few queries, padded with zeros to whole vectors, against keys where they lie. `ahead` has
  // a row for each key, to be brought into the cache meanwhile.
  void (*score)(const T* queries, int64_t stride, const Rows<T>& keys, const Rows<T>& ahead,
                const ScoreBlock<T>&);
  // Pads `to` with zeros to a whole number of vectors, if `pads`.
  void (*scale)(const T* from, int64_t count, T factor, T* to, bool pads);
  T (*total)(const T* vector);
  T (*dot)(const T* a, const T* b, int64_t count);
  // Zeroes the weights whose draw is below the rate.
  void (*drop)(T* weights, const float* draws, int64_t count, float rate);
};

struct AllAttentionLoops {
  AttentionLoops<float> f32;
  AttentionLoops<double> f64;
  // To bfloat16, padding each row with zeros to a whole number of vectors.
  void (*round)(const Rows<float>&, uint16_t* to, int64_t stride);
};

MXGLUON_PER_ISA(AllAttentionLoops, all_attention_loops)

template <class T>
static const AttentionLoops<T>& attention_loops() {
  if constexpr (std::is_same_v<T, float>) return all_attention_loops().f32;
  if constexpr (std::is_same_v<T, double>) return all_attention_loops().f64;
}

}  // namespace mxgluon::cpu
