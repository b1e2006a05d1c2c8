// Plain softmax and log-softmax over the middle axis of [outer, n, inner].
//
// With inner = 1 each distribution is a contiguous row, and threads share rows. Otherwise it is a column, the
// vectors run across `inner`, and threads share panels of a few cache lines' width.
#include "cpu/layers/network.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<bool> kLog{"log"};

template <class T>
class Softmax : public Kernel {
 public:
  explicit Softmax(const KernelSpec& spec)
      : n_(spec.inputs[0].shape.at(1)),
        inner_(spec.inputs[0].shape.at(2)),
        panels_((inner_ + kPanelWidth - 1) / kPanelWidth),
        log_(spec[kLog]),
        gradient_(spec.inputs.size() == 2),
        shares_(spec.inputs[0].shape[0] * panels_, n_ * std::min(inner_, kPanelWidth) * kCostOfExp) {}

  void run(const KernelArgs& args) const override {
    shares_.each([&](int64_t, int64_t begin, int64_t end) {
      if (inner_ == 1) return run_panel(args, begin * n_, {end - begin, n_, n_});
      for (int64_t item = begin; item < end; ++item) {
        const int64_t column = item % panels_ * kPanelWidth;
        run_panel(args, item / panels_ * n_ * inner_ + column,
                  {n_, std::min(kPanelWidth, inner_ - column), inner_});
      }
    });
  }

 private:
  void run_panel(const KernelArgs& args, int64_t at, Panel panel) const {
    const T* first = args.input<T>(0) + at;
    T* out = args.output<T>(0) + at;
    if (gradient_) {
      (inner_ == 1 ? loops_.row_softmax_grad : loops_.column_softmax_grad)(first, args.input<T>(1) + at,
                                                                           panel, log_, out);
    } else {
      (inner_ == 1 ? loops_.row_softmax : loops_.column_softmax)(first, panel, log_, out);
    }
  }

  static constexpr int64_t kPanelWidth = 64, kCostOfExp = 2;
  const NetworkLoops<T>& loops_ = network_loops<T>();
  int64_t n_, inner_, panels_;
  bool log_, gradient_;
  Shares shares_;
};

const Registration kRows{
    {.name = "softmax", .attributes = {kLog}, .make = make_plain<Softmax>, .check = in_float64},
    {.name = "softmax_grad", .attributes = {kLog}, .make = make_plain<Softmax>, .check = in_float64}};

}  // namespace
}  // namespace mxgluon::cpu
