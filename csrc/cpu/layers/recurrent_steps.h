// What the two time loops of a recurrent layer share: each step is one product with the packed weight, and
// one pass over the gates of each sample.
//
// Threads share each step's product and samples. But where the weight fits a core's cache, or the batch is
// large, each takes a *group* of samples through all the steps, and never waits for another.
//
// Going back, the product is deep and has few columns to share out. So threads take *slices* of its depth.
//
// A group's samples are ordered by falling length, so those that are alive at a step are its first. Their
// product then leaves out most of the others' rows.
#pragma once

#include <cmath>
#include <numeric>
#include <ranges>

#include "cpu/fused/tile_loops.h"
#include "cpu/layers/recurrent_loops.h"
#include "cpu/product/gemm.h"
#include "cpu/product/linear.h"
#include "cpu/scratch.h"
#include "cpu/work_split.h"
#include "runtime/programs/plan.h"

namespace mxgluon::cpu {

inline constexpr Key<std::string> kMode{"mode"};
inline constexpr Key<bool> kReverse{"reverse"};

// The first input is (time, batch, gates * units), the second the weight, and the last may be the lengths.
template <class T>
class TimeLoop : public Kernel {
 public:
  void pack(const KernelArgs& args) const override {
    if (constant_) products_[0]->pack(args);
  }
  void unpack(const void* packed, size_t input, void* to) const override {
    products_[0]->unpack(packed, input, to);
  }

  void run(const KernelArgs& given) const override {
    KernelArgs args = given;
    const auto run_all = [&] {
      if (!constant_) args.packed = packed_.in(args.scratch), products_[0]->pack(args);
      order_samples(args);
      parallel_for(groups_, groups_, [&](int64_t index, int) {
        const Group group(*this, args, index);
        std::fill_n(group.operand(0), group_size_ * operand_stride_, 0);
        run_group(group);
      });
    };
    // Threads wait through the steps, which are short.
    is_shared_ ? with_team(run_all) : run_all();
  }

 protected:
  // Going forward, the product is `state * weight' + bias`. Going back it is `gradient * weight`.
  TimeLoop(const KernelSpec& spec, bool goes_back)
      : cell_(cell_of(spec[kMode])),
        steps_(spec.inputs.at(0).shape.at(0)),
        batch_(spec.inputs[0].shape.at(1)),
        width_(spec.inputs[0].shape.at(2)),
        units_(spec.inputs.at(1).shape.at(1)),
        loops_(loops_for(cell_)),
        descends_(spec[kReverse] != goes_back),
        constant_(spec.inputs[1].constant),
        has_lengths_(spec.inputs.back().dtype == DType::i64),
        depth_(goes_back ? width_ : units_),
        columns_(goes_back ? units_ : width_) {
    const DType type = spec.inputs[1].dtype;
    const double step_cycles =
        static_cast<double>(batch_) * units_ * (width_ / (2.0 * machine().lanes) + kCyclesOfUnit);
    choose_groups(step_cycles, width_ * units_ * size_of(type));
    group_size_ = divide_up(batch_, groups_);
    if (type != spec.inputs[0].dtype) narrow_ = find_cast(spec.inputs[0].dtype, type);
    operand_stride_ = Gemm<char>::buffer_stride(depth_ * size_of(type));

    if (goes_back && groups_ == 1 && group_size_ <= kFewSamples) {
      slices_ = std::gcd(depth_, int64_t{workers_for(step_cycles)});
      while (slices_ > 1 && (depth_ % slices_ != 0 || depth_ / slices_ < kLeastSlice)) --slices_;
    }
    const int64_t slice = depth_ / slices_;

    const PlanningForOneThread alone(groups_ > 1);
    const int64_t sizes = has_lengths_ ? std::clamp<int64_t>(group_size_ / kTileRows, 1, 4) : 1;
    int64_t product_bytes = 0;
    for (int64_t i = 1; i <= sizes; ++i) {
      products_.push_back(make_gemm_matmul(
          {.dtype = type,
           .batch = {slices_},
           .rows = divide_up(group_size_ * i, sizes),
           .columns = columns_,
           .depth = slice,
           .a = {{slice}, operand_stride_ / size_of(type), 1},
           .b = {{goes_back ? slice * units_ : 0}, goes_back ? units_ : 1, goes_back ? 1 : units_},
           .constant_b = constant_ || steps_ * groups_ >= kFewestRoundsToPack,
           .epilogue = {.bias = goes_back ? -1 : 2},
           .of_layer = true}));
      product_bytes = std::max(product_bytes, products_.back()->scratch_bytes);
    }
    samples_ = WorkSplit(group_size_, group_size_ * units_ * kWorkOfUnit);
    is_shared_ = groups_ == 1 && workers_for(step_cycles + width_ * units_ / 4.0) > 1;

    const Kernel& product = *products_.back();
    product_scratch_ = own_.take<char>(product_bytes);
    operands_ = own_.take<char>(group_size_ * operand_stride_);
    results_ = own_.take<T>(slices_ * group_size_ * columns_);
    order_ = shared_.take<Sample>(batch_);
    packed_ = shared_.take<char>(constant_ ? 0 : product.packed_bytes);
    implementation = product.implementation;
    scratch_bytes = shared_.bytes + groups_ * own_.bytes;
    if (constant_) {
      packed_bytes = product.packed_bytes, packed_format = product.packed_format;
      packed_inputs = product.packed_inputs;
    }
  }

  struct Sample {
    int64_t index, length;
  };

  // Some samples during one call. Each has a `place` in the group.
  class Group {
   public:
    Group(const TimeLoop& loop, const KernelArgs& args, int64_t index)
        : args(args),
          size(divide_up(loop.batch_ - index, loop.groups_)),
          loop_(loop),
          samples_(loop.order_.in(args.scratch) + index),
          scratch_(static_cast<char*>(args.scratch) + loop.shared_.bytes + index * loop.own_.bytes) {}

    int64_t sample(int64_t place) const { return samples_[place * loop_.groups_].index; }
    // How many of the samples last beyond `time`.
    int64_t alive_at(int64_t time) const {
      const auto places = std::views::iota(int64_t{0}, size);
      return std::ranges::partition_point(
                 places, [&](int64_t i) { return samples_[i * loop_.groups_].length > time; }) -
             places.begin();
    }

    // Calls `body(place, sample)` for all of them.
    template <class Body>
    void each(Body body) const {
      loop_.samples_.run([&](int64_t begin, int64_t end, int) {
        for (int64_t place = begin; place < std::min(end, size); ++place) body(place, sample(place));
      });
    }

    char* operand(int64_t place) const {
      return loop_.operands_.in(scratch_) + place * loop_.operand_stride_;
    }
    void set_operand(int64_t place, const T* row) const {
      if (loop_.narrow_) return loop_.narrow_(operand(place), row, nullptr, nullptr, loop_.depth_, 0);
      std::copy_n(row, loop_.depth_, reinterpret_cast<T*>(operand(place)));
    }
    // Multiplies at least the first `rows` operands.
    void multiply(int64_t rows) const {
      if (rows == 0) return;
      void* const inputs[] = {operand(0), args.inputs[1], args.inputs[2]};
      void* const outputs[] = {result(0)};
      loop_.products_[loop_.size_for(rows)]->run(
          {inputs, outputs, loop_.product_scratch_.in(scratch_), args.packed});
    }
    T* result(int64_t place) const { return loop_.results_.in(scratch_) + place * loop_.columns_; }

    // Adds to `sum` one row of the product of so many `rows`, which is in a part for each slice.
    void add_result(int64_t rows, int64_t place, T* sum) const {
      const int64_t height =
          divide_up(loop_.group_size_ * (loop_.size_for(rows) + 1), std::ssize(loop_.products_));
      for (int64_t slice = 0; slice < loop_.slices_; ++slice)
        std::transform(sum, sum + loop_.columns_, result(slice * height + place), sum, std::plus{});
    }

    const KernelArgs& args;
    const int64_t size;

   private:
    const TimeLoop& loop_;
    const Sample* samples_;
    char* scratch_;
  };

  virtual void run_group(const Group& group) const = 0;
  int64_t time_of(int64_t step) const { return descends_ ? steps_ - 1 - step : step; }

  const Cell cell_;
  const int64_t steps_, batch_, width_, units_;
  const CellLoops<T> loops_;

 private:
  static constexpr int64_t kWorkOfUnit = 60, kCyclesOfUnit = 6, kFewSamples = 64, kLeastSlice = 256;

  struct Scalars {
    static T get(const T* from) { return *from; }
    static void put(T* to, T x) { *to = x; }
    static T sigmoid(T x) { return 1 / (1 + std::exp(-x)); }
    static T tanh(T x) { return std::tanh(x); }
  };
  static auto along(int64_t units) {
    return [units](auto body) {
      for (int64_t i = 0; i < units; ++i) body(i, Scalars{});
    };
  }
  template <Cell Kind>
  static CellLoops<T> plain_loops() {
    return {[](const CellRow<T>& row) { advance_row<Kind>(row, along(row.units)); },
            [](const CellGradientRow<T>& row) { retreat_row<Kind>(row, along(row.units)); }};
  }
  static CellLoops<T> loops_for(Cell cell) {
    if constexpr (std::is_same_v<T, float>) {
      if (!plain_only()) return recurrent_loops().cells[static_cast<int>(cell)];
    }
    const CellLoops<T> all[] = {plain_loops<Cell::lstm>(), plain_loops<Cell::gru>(),
                                plain_loops<Cell::rnn_tanh>(), plain_loops<Cell::rnn_relu>()};
    return all[static_cast<int>(cell)];
  }
  static Cell cell_of(const std::string& mode) {
    constexpr std::string_view kModes[] = {"lstm", "gru", "rnn_tanh", "rnn_relu"};
    const auto found = std::ranges::find(kModes, mode);
    if (found == std::end(kModes)) throw Error("there is no recurrent cell named " + mode);
    return static_cast<Cell>(found - kModes);
  }

  int64_t size_for(int64_t rows) const { return (rows - 1) * std::ssize(products_) / group_size_; }

  void choose_groups(double step_cycles, int64_t weight_bytes) {
    // Each group reads the whole weight at each step. From a farther cache that takes many rows to hide.
    const int64_t fewest_rows = weight_bytes <= machine().second_cache / 2 ? 1 : 5 * kTileRows;
    const int64_t groups = std::min<int64_t>(workers_for(step_cycles * steps_), batch_ / fewest_rows);
    if (groups >= workers_for(step_cycles)) groups_ = static_cast<int>(groups);
  }

  // Groups take the samples in turn, so that their lengths are alike.
  void order_samples(const KernelArgs& args) const {
    Sample* const order = order_.in(args.scratch);
    const int64_t* const lengths = has_lengths_ ? args.input<int64_t>(args.inputs.size() - 1) : nullptr;
    for (int64_t i = 0; i < batch_; ++i) order[i] = {i, lengths ? lengths[i] : steps_};
    if (lengths) std::ranges::stable_sort(order, order + batch_, std::greater{}, &Sample::length);
  }

  const bool descends_, constant_, has_lengths_;
  const int64_t depth_, columns_;
  bool is_shared_;
  int groups_ = 1;
  int64_t slices_ = 1, group_size_, operand_stride_;  // the second in bytes
  MapLoop narrow_ = nullptr;
  std::vector<KernelPtr> products_;  // for rising numbers of rows
  WorkSplit samples_{0, 0};
  Carving shared_, own_;  // The scratch is the first, and then the second for each group.
  Carving::Part<char> packed_, product_scratch_, operands_;
  Carving::Part<T> results_;
  Carving::Part<Sample> order_;
};

}  // namespace mxgluon::cpu
