// The time loop of an LSTM or GRU layer, whose inputs have been projected already. All operands are dense.
//
// Each step is one product with the packed weights and one pass over the gates, which reads the projected
// inputs and writes the outputs where they lie in the sequence.
//
// Inputs: projected (time, batch, gates * units), weight, bias, first output, and for an LSTM the first cell.
// Outputs: the sequence, the last output, an LSTM's last cell, and if backward needs them, each step's
// product and an LSTM's cells.
#include <cmath>

#include "cpu/layers/recurrent_loops.h"
#include "cpu/product/gemm.h"
#include "cpu/product/linear.h"
#include "cpu/work_split.h"
#include "runtime/programs/plan.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<std::string> kMode{"mode"};
constexpr Key<bool> kReverse{"reverse"};
constexpr int64_t kWorkOfUnit = 60;

template <class T>
struct Scalars {
  static T get(const T* from) { return *from; }
  static void put(T* to, T x) { *to = x; }
  static T sigmoid(T x) { return 1 / (1 + std::exp(-x)); }
  static T tanh(T x) { return std::tanh(x); }
};

template <class T, bool IsLstm>
void advance_plainly(const CellRow<T>& row) {
  advance_row<IsLstm>(row, [&](auto body) {
    for (int64_t i = 0; i < row.units; ++i) body(i, Scalars<T>{});
  });
}

template <class T>
class Recurrent final : public Kernel {
 public:
  explicit Recurrent(const KernelSpec& spec)
      : is_lstm_(spec[kMode] == "lstm"),
        reverse_(spec[kReverse]),
        keeps_(std::ssize(spec.outputs) > 2 + is_lstm_),
        constant_(spec.inputs.at(1).constant),
        steps_(spec.inputs[0].shape.at(0)),
        batch_(spec.inputs[0].shape.at(1)),
        width_(spec.inputs[0].shape.at(2)),
        units_(spec.inputs[1].shape.at(1)),
        product_(make_gemm_matmul({.dtype = spec.inputs[0].dtype,
                                   .batch = {},
                                   .rows = batch_,
                                   .columns = width_,
                                   .depth = units_,
                                   .a = {{}, units_, 1},
                                   .b = {{}, 1, units_},
                                   .constant_b = constant_ || steps_ >= kFewestRoundsToPack,
                                   .epilogue = {.bias = 2}})),
        samples_(batch_, batch_ * units_ * kWorkOfUnit),
        advance_(is_lstm_ ? advance_plainly<T, true> : advance_plainly<T, false>),
        looped_at_(product_->scratch_bytes),
        packed_at_(looped_at_ + (keeps_ ? 0 : round_up(batch_ * width_ * sizeof(T), kCacheLine))) {
    if constexpr (std::is_same_v<T, float>) {
      if (!plain_only()) advance_ = is_lstm_ ? recurrent_loops().lstm : recurrent_loops().gru;
    }
    implementation = product_->implementation;
    scratch_bytes = packed_at_ + (constant_ ? 0 : product_->packed_bytes);
    if (constant_) packed_bytes = product_->packed_bytes, packed_format = product_->packed_format;
  }

  void pack(const KernelArgs& args) const override {
    if (constant_) product_->pack(args);
  }

  void run(const KernelArgs& args) const override {
    // Threads wait through the steps, which are short.
    samples_.workers > 1 ? with_team([&] { run_steps(args); }) : run_steps(args);
  }

 private:
  void run_steps(KernelArgs args) const {
    char* const scratch = static_cast<char*>(args.scratch);
    if (!constant_) args.packed = scratch + packed_at_, product_->pack(args);
    const int64_t state = batch_ * units_;
    const T *out = args.input<T>(3), *cell = is_lstm_ ? args.input<T>(4) : nullptr;
    for (int64_t step = 0; step < steps_; ++step) {
      const int64_t time = reverse_ ? steps_ - 1 - step : step;
      T* const looped = keeps_ ? args.output<T>(2 + is_lstm_) + time * batch_ * width_
                               : reinterpret_cast<T*>(scratch + looped_at_);
      // The first state is usually zero. Weights that are not finite would still show at the next step.
      if (step == 0 && steps_ > 1 && std::all_of(out, out + state, [](T x) { return x == 0; })) {
        for (int64_t i = 0; i < batch_; ++i) std::copy_n(args.input<T>(2), width_, looped + i * width_);
      } else {
        void* const inputs[] = {const_cast<T*>(out), args.inputs[1], args.inputs[2]};
        void* const outputs[] = {looped};
        product_->run({inputs, outputs, scratch, args.packed});
      }
      T* const next_out = args.output<T>(0) + time * state;
      T* const next_cell = !is_lstm_ ? nullptr
                           : keeps_  ? args.output<T>(4) + time * state
                                     : args.output<T>(2);
      samples_.run([&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; ++i) {
          advance_({units_, args.input<T>(0) + (time * batch_ + i) * width_, looped + i * width_,
                    (is_lstm_ ? cell : out) + i * units_, next_out + i * units_,
                    is_lstm_ ? next_cell + i * units_ : nullptr});
        }
      });
      out = next_out, cell = next_cell;
    }
    std::copy_n(out, state, args.output<T>(1));
    if (is_lstm_ && keeps_) std::copy_n(cell, state, args.output<T>(2));
  }

  bool is_lstm_, reverse_, keeps_, constant_;
  int64_t steps_, batch_, width_, units_;
  KernelPtr product_;
  WorkSplit samples_;
  void (*advance_)(const CellRow<T>&);
  int64_t looped_at_, packed_at_;  // in the scratch
};

int64_t flops(const KernelSpec& spec) { return 2 * spec.inputs[0].size() * spec.inputs[1].shape[1]; }

bool takes(const KernelSpec& spec) {
  return has_one_float_type(spec) && (spec[kMode] == "lstm" || spec[kMode] == "gru");
}

const Registration kRow{{.name = "recurrent",
                         .attributes = {kMode, kReverse},
                         .make = make_floating<Recurrent>,
                         .check = in_float64,
                         .flops = flops,
                         .takes = takes}};

}  // namespace
}  // namespace mxgluon::cpu
