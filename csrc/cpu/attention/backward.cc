// The gradients of attention's queries, keys and values.
//
// A thread packs a block of keys and values, and takes the rows that see it through five products: it
// computes their weights again from forward's statistics, then the gradient of those, and adds to all three
// results. So no scores are stored, and the scratch does not grow with the length.
//
// Where the heads are too few for the threads, a head's blocks of rows and of keys are each dealt to `parts`
// hands. In each of as many rounds, every hand of rows meets another hand of keys. No two threads then add to
// the same row of a result, and the sums have a fixed order.
//
// Inputs: those of forward, its result and statistics, and the result's gradient.
#include <numeric>
#include <optional>

#include "cpu/attention/products.h"
#include "cpu/attention/steps.h"
#include "runtime/threads.h"

namespace mxgluon::cpu::attention {
namespace {

template <class T>
class Backward final : public Kernel {
 public:
  explicit Backward(const KernelSpec& spec)
      : problem_(spec),
        steps_(spec, problem_, shared_),
        result_input_(spec.inputs.size() - 3),
        queries_(problem_.by_whole_row(spec.inputs[kQueries])),
        keys_(problem_.by_key(spec.inputs[kKeys])),
        values_(problem_.by_key(spec.inputs[kValues])),
        result_(problem_.by_whole_row(spec.inputs[result_input_])),
        statistics_(problem_.by_whole_row(spec.inputs[result_input_ + 1])),
        gradient_(problem_.by_whole_row(spec.inputs[result_input_ + 2])),
        outputs_{problem_.by_whole_row(spec.outputs.at(kQueries)), problem_.by_key(spec.outputs.at(kKeys)),
                 problem_.by_key(spec.outputs.at(kValues))},
        keys_at_once_(keys_at_once<T>(problem_, 16)),
        key_blocks_(divide_up(problem_.keys, keys_at_once_)),
        row_blocks_(divide_up(problem_.rows, kMostScoreRows)),
        query_stride_(round_up(problem_.depth, lanes_)),
        gradient_stride_(round_up(problem_.width, lanes_)),
        score_rows_(multiples_of(Gemm<T>::buffer_stride(keys_at_once_))),
        key_rows_(multiples_of(outputs_[kKeys].row_stride)),
        value_rows_(multiples_of(outputs_[kValues].row_stride)) {
    const int64_t heads = problem_.heads, depth = problem_.depth, width = problem_.width;
    workers_ =
        workers_for(2.5 * heads * (problem_.rows + 8) * problem_.keys * (depth + width + 32) / (2 * lanes_));
    if (heads < 8 * workers_) {
      parts_ = std::min({workers_ / std::gcd<int64_t>(heads, workers_), divide_up(4 * workers_, heads),
                         key_blocks_, row_blocks_});
      parts_ = std::max<int64_t>(parts_, 1);
    }
    const int64_t rows = std::min(problem_.rows, kMostScoreRows), scores = rows * score_rows_[1];
    key_columns_ = own_.take<T>(Panels<T>::packed_size(depth, keys_at_once_));
    value_columns_ = own_.take<T>(Panels<T>::packed_size(width, keys_at_once_));
    key_panels_ = own_.take<T>(Panels<T>::packed_size(keys_at_once_, depth));
    scaled_ = own_.take<T>(rows * query_stride_), gradients_ = own_.take<T>(rows * gradient_stride_);
    scales_ = own_.take<T>(depth);
    weights_ = own_.take<T>(scores), slopes_ = own_.take<T>(scores);
    used_ = steps_.changes_weights() ? own_.take<T>(scores) : weights_;
    squashed_ = own_.take<T>(steps_.has_tanh() * scores);
    implementation = "gemm " + std::string(instruction_set());
    scratch_bytes = shared_.bytes + workers_ * own_.bytes;
  }

  void run(const KernelArgs& args) const override {
    const Call call(steps_, args);
    for (int64_t round = 0; round < parts_; ++round) {
      parallel_for(problem_.heads * parts_, workers_, [&](int64_t chunk, int worker) {
        const Task task = {args, call, chunk / parts_,
                           static_cast<char*>(args.scratch) + shared_.bytes + worker * own_.bytes};
        meet(task, chunk % parts_, (chunk + round) % parts_, round == 0);
      });
    }
  }

 private:
  using Call = Steps<T>::Call;
  struct Task {
    const KernelArgs& args;
    const Call& call;
    int64_t head;
    void* scratch;  // the worker's own
  };
  struct PackedBlock {
    Range keys;
    Panels<T> key_columns, value_columns, key_rows;
  };

  Matrix<const T> input(const Task& task, size_t index, const Layout& layout) const {
    return problem_.matrix(task.args.template input<T>(index), layout, task.head);
  }
  Matrix<T> output(const Task& task, Input index) const {
    return problem_.matrix(task.args.template output<T>(index), outputs_[index], task.head);
  }
  void clear(const Task& task, Input index, Range rows, int64_t width) const {
    output(task, index).each(rows, [&](int64_t, T* row) { std::fill_n(row, width, 0); });
  }

  void meet(const Task& task, int64_t row_hand, int64_t key_hand, bool is_first) const {
    const int64_t depth = problem_.depth, width = problem_.width;
    const auto keys = input(task, kKeys, keys_), values = input(task, kValues, values_);
    std::fill_n(scales_.in(task.scratch), depth, *task.args.template input<T>(kScale));
    for (int64_t i = row_hand; is_first && i < row_blocks_; i += parts_)
      clear(task, kQueries, share(problem_.rows, row_blocks_, i), depth);

    for (int64_t j = key_hand; j < key_blocks_; j += parts_) {
      const Range range = within({j * keys_at_once_, (j + 1) * keys_at_once_}, {0, problem_.keys});
      if (is_first) clear(task, kKeys, range, depth), clear(task, kValues, range, width);
      std::optional<PackedBlock> block;
      for (int64_t i = row_hand; i < row_blocks_; i += parts_) {
        Place place = {task.head, share(problem_.rows, row_blocks_, i), range};
        place.keys = within(visible(task, place.rows), range);
        if (place.keys.size() == 0) continue;
        place.keys.begin -= (place.keys.begin - range.begin) % gemm_loops<T>().panel;
        if (!block) {
          block = {range, Panels<T>::pack_columns(keys, range, depth, key_columns_.in(task.scratch)),
                   Panels<T>::pack_columns(values, range, width, value_columns_.in(task.scratch)),
                   Panels<T>::pack_rows(keys, range, depth, key_panels_.in(task.scratch))};
        }
        add_block(task, place, *block,
                  i + parts_ < row_blocks_ ? share(problem_.rows, row_blocks_, i + parts_) : Range{0, 0});
      }
    }
  }

  Range visible(const Task& task, Range rows) const {
    bool doubts = false;
    input(task, result_input_ + 1, statistics_).each(rows, [&](int64_t, const T* row) {
      doubts |= task.call.doubts(row[0]);
    });
    return task.call.visible(task.head, rows, !doubts);
  }

  // The memory of some rows, if one stride describes it.
  static Region region(const Matrix<const T>& x, Range rows, int64_t width) {
    if (rows.size() == 0) return {};
    if (x.group > 1 && x.member_stride != width) return {};
    return region_of(x.data + rows.begin / x.group * x.row_stride, x.row_stride, 1, rows.size() / x.group,
                     width * x.group);
  }

  void add_block(const Task& task, const Place& place, const PackedBlock& block, Range next_rows) const {
    const KernelArgs& args = task.args;
    const Call& call = task.call;
    void* const scratch = task.scratch;
    const int64_t depth = problem_.depth, width = problem_.width, rows = place.rows.size(),
                  keys = place.keys.size();
    const int64_t skipped = place.keys.begin - block.keys.begin, stride = score_rows_[1];
    T *const scaled = scaled_.in(scratch), *const gradients = gradients_.in(scratch),
             *const used = used_.in(scratch);
    T tops[kMostScoreRows], factors[kMostScoreRows], means[kMostScoreRows];
    int64_t query_rows[kMostScoreRows];
    const auto queries = input(task, kQueries, queries_),
               gradient = input(task, result_input_ + 2, gradient_);
    const auto result = input(task, result_input_, result_);
    queries.each(place.rows, [&, scale = *args.input<T>(kScale)](int64_t i, const T* row) {
      loops_.scale(row, depth, scale, scaled + i * query_stride_, true);
    });
    gradient.each(place.rows, [&](int64_t i, const T* row) {
      loops_.scale(row, width, 1, gradients + i * gradient_stride_, true);
    });
    result.each(place.rows, [&](int64_t i, const T* row) {
      means[i] = loops_.dot(row, gradients + i * gradient_stride_, width);
    });
    input(task, result_input_ + 1, statistics_).each(place.rows, [&](int64_t i, const T* row) {
      tops[i] = row[0], factors[i] = row[1];
    });
    const auto to_queries = output(task, kQueries);
    to_queries.each(place.rows, [&](int64_t i, T* row) { query_rows[i] = row - to_queries.data; });

    const auto by_columns = [&](const T* a, int64_t a_stride, int64_t count, const Panels<T>& b, T* out,
                                Region upcoming) {
      multiply<T>({.rows = rows,
                   .columns = keys,
                   .depth = count,
                   .a = a,
                   .a_stride = a_stride,
                   .b = nullptr,
                   .panel_stride = 0,
                   .out = out,
                   .row_offsets = score_rows_.data(),
                   .upcoming = {upcoming}},
                  b.from(0, skipped));
    };
    const auto add_transposed = [&](const T* a, const T* b, int64_t b_stride, int64_t columns, Input index,
                                    const Offsets& offsets, Region upcoming) {
      T* const out = output(task, index).data + place.keys.begin * offsets[1];
      multiply<T>({.rows = keys,
                   .columns = columns,
                   .depth = rows,
                   .a = a,
                   .a_rows = adjacent_.data(),
                   .a_columns = score_rows_.data(),
                   .b = nullptr,
                   .panel_stride = 0,
                   .out = out,
                   .row_offsets = offsets.data(),
                   .addend = out,
                   .upcoming = {upcoming}},
                  Panels<T>::in_place(b, b_stride));
    };
    const ScoreBlock<T> weights = {weights_.in(scratch), rows, keys, stride},
                        slopes = {slopes_.in(scratch), rows, keys, stride};
    by_columns(scaled, query_stride_, depth, block.key_columns, weights.data,
               region(queries, next_rows, depth));
    call.before_softmax(place, weights, squashed_.in(scratch));
    loops_.restore(weights, tops, factors);
    if (used != weights.data) {
      std::copy_n(weights.data, rows * stride, used);
      call.after_softmax(place, {used, rows, keys, stride});
    }
    add_transposed(used, gradients, gradient_stride_, width, kValues, value_rows_,
                   region(gradient, next_rows, width));
    by_columns(gradients, gradient_stride_, width, block.value_columns, slopes.data,
               region(result, next_rows, width));
    loops_.retreat(slopes, weights.data, used, means);
    call.retreat(place, slopes, squashed_.in(scratch));
    add_transposed(slopes.data, scaled, query_stride_, depth, kKeys, key_rows_, {});
    multiply<T>({.rows = rows,
                 .columns = depth,
                 .depth = keys,
                 .a = slopes.data,
                 .a_stride = stride,
                 .b = nullptr,
                 .panel_stride = 0,
                 .out = to_queries.data,
                 .row_offsets = query_rows,
                 .channelwise = {.scale = scales_.in(scratch)},
                 .addend = to_queries.data},
                block.key_rows.from(skipped, 0));
  }

  const AttentionLoops<T>& loops_ = attention_loops<T>();
  const int64_t lanes_ = gemm_loops<T>().lanes;
  Carving shared_, own_;  // The scratch is the first, and then the second for each worker.
  Problem problem_;
  Steps<T> steps_;
  size_t result_input_;
  Layout queries_, keys_, values_, result_, statistics_, gradient_, outputs_[3];
  int workers_;
  int64_t keys_at_once_, key_blocks_, row_blocks_, query_stride_, gradient_stride_, parts_ = 1;
  Offsets score_rows_, key_rows_, value_rows_, adjacent_ = multiples_of(1);
  Carving::Part<T> key_columns_, value_columns_, key_panels_, scaled_, gradients_, scales_, weights_, used_,
      slopes_, squashed_;
};

const Registration kRow{{.name = "attention_grad",
                         .attributes = {kSteps},
                         .make = make_floating<Backward>,
                         .check = check_policy,
                         .flops = [](const KernelSpec& spec) { return 2 * count_flops(spec); }}};

}  // namespace
}  // namespace mxgluon::cpu::attention
