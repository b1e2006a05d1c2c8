// softmax(q k' * scale) v, for operands of any strides along their batch axes and rows. Elementwise steps
// around the softmax, such as masks, use the fused kernel's loops.
//
// A thread packs one head's keys and values, and then takes its queries a few rows at a time through both
// products and the softmax between them. So the scores never leave the cache, and their memory does not grow
// with the square of the length.
#include "cpu/fused/tile_program.h"
#include "cpu/layers/network.h"
#include "cpu/product/gemm.h"
#include "cpu/product/linear.h"

namespace mxgluon::cpu {
namespace {

// Each step has an operation, and the place of the scores among its operands.
constexpr Key<Records> kSteps{"steps"};
constexpr Key<int64_t> kPlace{"place"};
constexpr Key<bool> kDivides{"divides"};  // by the scale
constexpr int64_t kQueriesAtOnce = 4 * kTileRows;

template <class T>
class Attention final : public Kernel {
 public:
  explicit Attention(const KernelSpec& spec)
      : operands_(spec.inputs),
        out_(spec.outputs.at(0)),
        batch_(out_.shape.begin(), out_.shape.end() - 2),
        queries_(size(kQueries, 2)),
        depth_(size(kQueries, 1)),
        keys_(size(kKeys, 2)),
        width_(size(kValues, 1)),
        heads_(out_.size() / (queries_ * width_)),
        divides_(spec[kDivides]),
        workers_(workers_for(static_cast<double>(heads_) * (queries_ + 8) * keys_ * (depth_ + width_ + 32) /
                             (2 * loops_.lanes))),
        // Each part packs its head again, so heads are split only when they are too few.
        parts_(workers_ == 1
                   ? 1
                   : std::min(divide_up(3 * workers_, heads_), divide_up(queries_, kQueriesAtOnce))),
        keys_size_(round_up(depth_ * round_up(keys_, loops_.lanes), kCacheLine)),
        values_size_(round_up(keys_ * round_up(width_, loops_.lanes), kCacheLine)),
        scores_stride_(Gemm<T>::buffer_stride(keys_)) {
    if ((depth_ > 1 && stride(kQueries, 1) != 1) || (width_ > 1 && out_.strides.back() != 1)) {
      throw Error("attention expects the rows of the queries and of the output to be contiguous");
    }
    read_steps(spec);
    implementation = "gemm " + std::string(instruction_set());
    scratch_bytes = workers_ * worker_size() * sizeof(T);
  }

  void run(const KernelArgs& args) const override {
    parallel_for(heads_ * parts_, workers_, [&](int64_t chunk, int worker) {
      attend(args, chunk / parts_, share(queries_, parts_, chunk % parts_),
             static_cast<T*>(args.scratch) + worker * worker_size());
    });
  }

 private:
  enum Input { kQueries, kKeys, kValues, kScale, kOthers };
  // It has no loop if it is the softmax. Its other operands are the inputs from `first` on.
  struct Step {
    Operation operation;
    int64_t place, first;
  };

  int64_t size(int64_t input, int from_end) const { return *(operands_.at(input).shape.end() - from_end); }
  int64_t stride(int64_t input, int from_end) const { return *(operands_[input].strides.end() - from_end); }
  int64_t worker_size() const { return keys_size_ + values_size_ + kQueriesAtOnce * scores_stride_; }

  void read_steps(const KernelSpec& spec) {
    int64_t next = kOthers;
    for (const Attributes& step : spec[kSteps]) {
      const std::string& name = step[kOperation];
      steps_.push_back(
          {name == "softmax" ? Operation{.arity = 1} : find_operation(name, out_.dtype), step[kPlace], next});
      next += steps_.back().operation.arity - 1;
    }
    for (int64_t input = kOthers; input < next; ++input) {
      if (size(input, 1) > 1 && stride(input, 1) != 0 && stride(input, 1) != 1)
        throw Error("attention expects the rows of a mask to be contiguous, or to repeat one value");
    }
  }

  void apply(const Step& step, const KernelArgs& args, int64_t head, Range queries, T* scores) const {
    if (!step.operation.loop)
      return network_loops<T>().row_softmax(scores, {queries.size(), keys_, scores_stride_}, false, scores);
    // The scores are one more operand.
    struct {
      const char* row;
      int64_t stride, item;
      alignas(T) char repeats[kRepeats * sizeof(T)];
    } of[3] = {};
    unsigned repeated = 0;
    for (int64_t i = 0, input = step.first; i < step.operation.arity; ++i) {
      if (i == step.place) {
        of[i].row = reinterpret_cast<char*>(scores), of[i].stride = scores_stride_ * sizeof(T);
        continue;
      }
      const TensorDesc& x = operands_[input];
      of[i].item = size_of(x.dtype), of[i].stride = stride(input, 2) * of[i].item;
      of[i].row = args.input<char>(input) + offset_of(head, batch_, x.strides) * of[i].item +
                  queries.begin * of[i].stride;
      repeated |= (stride(input++, 1) == 0) << i;
    }
    for (int64_t row = 0; row < queries.size(); ++row) {
      const void* at[3];
      for (int i = 0; i < 3; ++i) {
        const char* const from = of[i].row + row * of[i].stride;
        const bool repeats = repeated >> i & 1;
        for (int64_t copy = 0; repeats && (row == 0 || of[i].stride != 0) && copy < kRepeats; ++copy)
          std::copy_n(from, of[i].item, of[i].repeats + copy * of[i].item);
        at[i] = repeats ? of[i].repeats : from;
      }
      step.operation.loop(scores + row * scores_stride_, at[0], at[1], at[2], keys_, repeated);
    }
  }

  void attend(const KernelArgs& args, int64_t head, Range queries, T* scratch) const {
    const auto at = [&](Input input, int64_t row = 0, int64_t later = 0) {
      return args.input<T>(input) + offset_of(head + later, batch_, operands_[input].strides) +
             row * stride(input, 2);
    };
    const auto of_next_head = [&](Input input, Range rows) {
      if (parts_ > 1 || head + 1 == heads_) return Region{};
      return region_of(at(input, rows.begin, 1), stride(input, 2), stride(input, 1), rows.size(),
                       size(input, 1));
    };
    T* const out = args.output<T>(0) + offset_of(head, batch_, out_.strides);
    const int64_t out_stride = *(out_.strides.end() - 2), blocks = divide_up(queries.size(), kQueriesAtOnce);
    if (keys_ == 0) {
      for (int64_t row = queries.begin; row < queries.end; ++row)
        std::fill_n(out + row * out_stride, width_, 0);
      return;
    }
    const auto keys = copy_panels(at(kKeys), stride(kKeys, 1), stride(kKeys, 2), depth_, keys_, scratch);
    const auto values =
        copy_panels(at(kValues), stride(kValues, 2), stride(kValues, 1), keys_, width_, scratch + keys_size_);
    const T scale = divides_ ? 1 / *args.input<T>(kScale) : *args.input<T>(kScale);
    for (int64_t i = 0, end = depth_ * round_up(keys_, loops_.lanes); i < end; ++i) scratch[i] *= scale;

    T* const scores = scratch + keys_size_ + values_size_;
    std::array<int64_t, kQueriesAtOnce> score_rows, out_rows;
    for (int64_t i = 0; i < kQueriesAtOnce; ++i)
      score_rows[i] = i * scores_stride_, out_rows[i] = i * out_stride;
    for (int64_t block = 0; block < blocks; ++block) {
      const Range part = share(queries.size(), blocks, block);
      const int64_t first = queries.begin + part.begin, rows = part.size();
      loops_.multiply({.rows = rows,
                       .columns = keys_,
                       .depth = depth_,
                       .a = at(kQueries, first),
                       .a_stride = stride(kQueries, 2),
                       .b = keys.data,
                       .panel_stride = keys.panel_stride,
                       .out = scores,
                       .row_offsets = score_rows.data(),
                       .upcoming = {of_next_head(kKeys, share(keys_, blocks, block))}});
      for (const Step& step : steps_) apply(step, args, head, {first, first + rows}, scores);
      loops_.multiply(
          {.rows = rows,
           .columns = width_,
           .depth = keys_,
           .a = scores,
           .a_stride = scores_stride_,
           .b = values.data,
           .panel_stride = values.panel_stride,
           .out = out + first * out_stride,
           .row_offsets = out_rows.data(),
           .upcoming = {of_next_head(kValues, share(keys_, blocks, block)), of_next_head(kQueries, part)}});
    }
  }

  const GemmLoops<T>& loops_ = gemm_loops<T>();
  std::vector<TensorDesc> operands_;
  std::vector<Step> steps_;
  TensorDesc out_;
  Ints batch_;
  int64_t queries_, depth_, keys_, width_, heads_;
  bool divides_;
  int workers_;
  int64_t parts_, keys_size_, values_size_, scores_stride_;
};

int64_t flops(const KernelSpec& spec) {
  const int64_t keys = *(spec.inputs[1].shape.end() - 2);
  return 2 * keys * (spec.inputs[0].size() + spec.outputs[0].size());
}

const Registration kRow{{.name = "attention",
                         .attributes = {kSteps, kDivides},
                         .make = make_floating<Attention>,
                         .check = in_float64,
                         .flops = flops,
                         .takes = has_one_float_type}};

}  // namespace
}  // namespace mxgluon::cpu
