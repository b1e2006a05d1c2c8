// The time loop of a recurrent layer whose inputs have been projected already, and that of its gradient. All
// operands are dense, and in the order of `time_loop` and `time_loop_grad` in primitives/recurrence.py.
//
// Each loop carries its states in the outputs where they end up.
#include "cpu/layers/recurrent_steps.h"

namespace mxgluon::cpu {
namespace {

// Whether the gradient of the first state is read. Otherwise it is left without the last step's product.
constexpr Key<bool> kReachesFirst{"reaches_first"};

template <class T>
class Recurrent final : public TimeLoop<T> {
  using Base = TimeLoop<T>;
  using Base::batch_, Base::loops_, Base::steps_, Base::units_, Base::width_;

 public:
  explicit Recurrent(const KernelSpec& spec)
      : Base(spec, false),
        is_lstm_(this->cell_ == Cell::lstm),
        keeps_(std::ssize(spec.outputs) > 2 + is_lstm_) {}

 private:
  void run_group(const Base::Group& group) const override {
    const KernelArgs& args = group.args;
    T *const states = args.output<T>(1), *const cells = is_lstm_ ? args.output<T>(2) : nullptr;
    T* const sums = keeps_ ? args.output<T>(2 + is_lstm_) : nullptr;
    T* const old_cells = keeps_ && is_lstm_ ? args.output<T>(4) : nullptr;
    bool starts_at_zero = true;
    for (int64_t place = 0; place < group.size; ++place) {
      const int64_t own = group.sample(place) * units_;
      std::copy_n(args.input<T>(3) + own, units_, states + own);
      if (cells) std::copy_n(args.input<T>(4) + own, units_, cells + own);
      group.set_operand(place, states + own);
      starts_at_zero &= std::all_of(states + own, states + own + units_, [](T x) { return x == 0; });
    }

    for (int64_t step = 0; step < steps_; ++step) {
      const int64_t time = this->time_of(step), alive = group.alive_at(time);
      // The first state is usually zero. Weights that are not finite would still show at the next step.
      const bool multiplies = step > 0 || steps_ == 1 || !starts_at_zero;
      if (multiplies) group.multiply(alive);
      group.each([&](int64_t place, int64_t sample) {
        const int64_t row = time * batch_ + sample, own = sample * units_;
        T *const out = args.output<T>(0) + row * units_, *const kept = sums ? sums + row * width_ : nullptr;
        if (old_cells) std::copy_n(cells + own, units_, old_cells + row * units_);
        if (place >= alive) {
          std::fill_n(out, units_, 0);
          if (kept) std::fill_n(kept, width_, 0);
          return;
        }
        loops_.advance({units_, args.input<T>(0) + row * width_,
                        multiplies ? group.result(place) : args.input<T>(2), states + own,
                        cells ? cells + own : nullptr, kept});
        std::copy_n(states + own, units_, out);
        group.set_operand(place, states + own);
      });
    }
  }

  const bool is_lstm_, keeps_;
};

template <class T>
class RecurrentGradient final : public TimeLoop<T> {
  using Base = TimeLoop<T>;
  using Base::batch_, Base::cell_, Base::loops_, Base::steps_, Base::units_, Base::width_;

 public:
  explicit RecurrentGradient(const KernelSpec& spec)
      : Base(spec, true), reaches_first_(spec[kReachesFirst]) {}

 private:
  enum Input { kSums, kWeight, kFed, kBefore, kOfOutputs, kOfLastState, kOfLastCell };

  void run_group(const Base::Group& group) const override {
    const KernelArgs& args = group.args;
    T *const g_states = args.output<T>(1), *const g_cells = cell_ == Cell::lstm ? args.output<T>(2) : nullptr;
    for (int64_t place = 0; place < group.size; ++place) {
      const int64_t own = group.sample(place) * units_;
      std::copy_n(args.input<T>(kOfLastState) + own, units_, g_states + own);
      if (g_cells) std::copy_n(args.input<T>(kOfLastCell) + own, units_, g_cells + own);
    }
    int64_t multiplied = 0;
    const auto add_product = [&](int64_t place, int64_t sample) {
      if (place < multiplied) group.add_result(multiplied, place, g_states + sample * units_);
    };

    for (int64_t step = 0; step < steps_; ++step) {
      const int64_t time = this->time_of(step), alive = group.alive_at(time);
      group.each([&](int64_t place, int64_t sample) {
        const int64_t row = time * batch_ + sample, own = sample * units_;
        T* const g_sums = args.output<T>(0) + row * width_;
        T* const g_fed = cell_ == Cell::gru ? args.output<T>(2) + row * width_ : nullptr;
        add_product(place, sample);
        if (place >= alive) {
          std::fill_n(g_sums, width_, 0);
          if (g_fed) std::fill_n(g_fed, width_, 0);
          return;
        }
        loops_.retreat({units_, args.input<T>(kSums) + row * width_, args.input<T>(kFed) + row * width_,
                        args.input<T>(kBefore) + row * units_, args.input<T>(kOfOutputs) + row * units_,
                        g_states + own, g_cells ? g_cells + own : nullptr, g_sums, g_fed});
        group.set_operand(place, g_sums);
      });
      multiplied = step + 1 < steps_ || reaches_first_ ? alive : 0;
      group.multiply(multiplied);
    }
    if (multiplied > 0) group.each(add_product);
  }

  const bool reaches_first_;
};

int64_t flops(const KernelSpec& spec) { return 2 * spec.inputs[0].size() * spec.inputs[1].shape[1]; }

// Layers that are all in half precision are widened first.
bool takes(const KernelSpec& spec) {
  const DType weight = spec.inputs[1].dtype;
  return weight == spec.inputs[0].dtype || (weight == DType::bf16 && prefers(Tile::bfloat16));
}

const Registration kRows{{.name = "recurrent",
                          .attributes = {kMode, kReverse},
                          .make = make_floating<Recurrent>,
                          .check = in_float64,
                          .flops = flops,
                          .takes = takes},
                         {.name = "recurrent_grad",
                          .attributes = {kMode, kReverse, kReachesFirst},
                          .make = make_floating<RecurrentGradient>,
                          .check = in_float64,
                          .flops = flops}};

}  // namespace
}  // namespace mxgluon::cpu
