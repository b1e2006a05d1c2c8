// What happens to the scores on either side of the softmax, and which keys that hides.
//
// The steps are those of the composite in primitives/attention.py, and "dropout", which draws its own mask.
// Elementwise ones use the fused kernel's loops. Each call first reads each distinct row of its masks once,
// to find the keys that it hides at either end and those that it leaves alone. Hidden keys are then not read.
#pragma once

#include "cpu/attention/loops.h"
#include "cpu/attention/problem.h"
#include "cpu/fused/tile_program.h"

namespace mxgluon::cpu::attention {

// Each step has an operation, and the place of the scores among its operands.
inline constexpr Key<Records> kSteps{"steps"};
inline constexpr Key<int64_t> kPlace{"place"};
// Whether a query that sees no key gets weights of zero, rather than NaN.
inline constexpr Key<bool> kClears{"clears"};

// Where a block of scores lies among all.
struct Place {
  int64_t head;
  Range rows, keys;
};

// One row of a mask. It changes no score in [first, plain_end), and hides those outside [first, end).
struct Span {
  int32_t first, plain_end, end;
};

template <class T>
class Steps {
 public:
  // `spans` takes the tables that a call fills.
  Steps(const KernelSpec& spec, const Problem& problem, Carving& spans);

  // Whether the kernels can take the gradient of these steps.
  static bool are_supported(const KernelSpec& spec);

  bool has_tanh() const { return has_tanh_; }
  bool changes_weights() const { return softmax_ + 1 < steps_.size(); }

  // The steps, with the operands of one call.
  class Call {
   public:
    Call(const Steps& steps, const KernelArgs& args);

    // The keys that any of the rows may see. Without `trusts_masks`, only "causal" hides any.
    Range visible(int64_t head, Range rows, bool trusts_masks) const;
    // Whether hidden keys might weigh anything in a row whose largest score among the others is `top`. That
    // is so if a mask lowers scores by a finite amount, and hides all of a row.
    bool doubts(T top) const { return !hides_wholly_ && top < kLeastTrustedTop; }

    // Also fills the rows' padding with minus infinity. `squashed`, if given, keeps the result of a tanh.
    void before_softmax(const Place& place, const ScoreBlock<T>& scores, T* squashed = nullptr) const;
    void after_softmax(const Place& place, const ScoreBlock<T>& weights) const;
    // The gradient of `before_softmax`.
    void retreat(const Place& place, const ScoreBlock<T>& gradient, const T* squashed) const;

   private:
    void apply(size_t step, const Place& place, const ScoreBlock<T>& block, bool is_gradient) const;
    void drop(size_t step, const Place& place, const ScoreBlock<T>& weights) const;

    const Steps& of_;
    const Problem& problem_;
    const KernelArgs& args_;
    size_t first_hiding_;  // No step from here to the softmax undoes what an earlier one of them hid.
    bool hides_wholly_ = true;
  };

 private:
  // A mask hides a key if it sets its score to this, or adds this, or less.
  static constexpr T kHidden = -1e8, kLeastTrustedTop = -1e7;

  enum class Kind { softmax, causal, dropout, add, sub, where, tanh, scaling };
  struct Other {
    Layout layout;
    int64_t item;
    bool is_uniform;
  };
  // The distinct rows of a mask, and where each row's `Span` is.
  struct Table {
    Ints extents, strides;
    int64_t count = 0;
    Layout layout;
    Carving::Part<Span> spans;
  };
  struct Step {
    Kind kind;
    Operation operation = {};
    int64_t place, first_input;
    int64_t seed_input = 0;
    std::vector<Other> others = {};
    Table table = {};
  };

  Table table_of(const TensorDesc& mask, Carving& spans) const;
  void find_spans(const Step& step, const KernelArgs& args) const;

  const Problem& problem_;
  std::vector<Step> steps_;
  size_t softmax_ = 0;
  bool has_tanh_ = false;
};

}  // namespace mxgluon::cpu::attention
