// Attention and its gradient through cuDNN, for the steps that mxgluon/_core/backends/cuda/attention.py
// offers to it: half precision, and no mask but the causal one of a square.
#pragma once

#include "cuda/libraries.h"

namespace mxgluon::cuda {

// The places of the operands, inputs first. Data is (batch, heads, length, width).
enum AttentionOperand : size_t { kQueries, kKeys, kValues };
// The statistics are optional: all the maxima, and then all the factors. cuDNN writes its log-sum-exp in
// place of the maxima, and `kFinish` makes the factors 1.
enum ForwardOperand : size_t { kResult = 3, kStatistics };
// The step's first launch writes the last two.
enum BackwardOperand : size_t {
  kSavedResult = 3,
  kHead,
  kSavedStatistics,
  kOfQueries,
  kOfKeys,
  kOfValues,
  kLogSumExp,
  kMeanGradient
};

inline constexpr Key<double> kScale{"scale"};

// The likeliest engine that can be built. Throws if there is none.
std::vector<Method> cudnn_attention(Gpu& gpu, const KernelSpec& spec);

KernelPtr make_attention(Gpu& gpu, const KernelSpec& spec);

}  // namespace mxgluon::cuda
