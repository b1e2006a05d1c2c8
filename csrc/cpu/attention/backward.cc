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
        keys_at_once_(keys_at_once<T>(problem_, 8)),
        products_(spec, problem_, keys_at_once_, own_),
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
    key_columns_ = own_.take<T>(products_.packed_size(depth, keys_at_once_));
    value_columns_ = own_.take<T>(products_.packed_size(width, keys_at_once_));
    key_panels_ = own_.take<T>(products_.packed_size(keys_at_once_, depth));
    scaled_ = own_.take<T>(rows * query_stride_), gradients_ = own_.take<T>(rows * gradient_stride_);
    scales_ = own_.take<T>(depth), means_ = shared_.take<T>(heads * problem_.rows);
    row_panels_ = own_.take<T>(products_.is_narrow() * products_.packed_size(rows, std::max(depth, width)));
    weights_ = own_.take<T>(scores), slopes_ = own_.take<T>(scores);
    used_ = steps_.changes_weights() ? own_.take<T>(scores) : weights_;
    squashed_ = own_.take<T>(steps_.has_tanh() * scores);
    implementation = products_.name();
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

  // The mean of a row's weights' gradients, under those weights, is that of its result times the result.
  T* means_of(const Task& task) const { return means_.in(task.args.scratch) + task.head * problem_.rows; }
  void begin_rows(const Task& task, Range rows) const {
    clear(task, kQueries, rows, problem_.depth);
    const T* results[kMostScoreRows];
    input(task, result_input_, result_).each(rows, [&](int64_t i, const T* row) { results[i] = row; });
    input(task, result_input_ + 2, gradient_)
        .each(rows, [&, means = means_of(task) + rows.begin](int64_t i, const T* row) {
          means[i] = loops_.dot(row, results[i], problem_.width);
        });
  }

  void meet(const Task& task, int64_t row_hand, int64_t key_hand, bool is_first) const {
    const int64_t depth = problem_.depth, width = problem_.width;
    const auto keys = input(task, kKeys, keys_), values = input(task, kValues, values_);
    std::fill_n(scales_.in(task.scratch), depth, *task.args.template input<T>(kScale));
    for (int64_t i = row_hand; is_first && i < row_blocks_; i += parts_)
      begin_rows(task, share(problem_.rows, row_blocks_, i));

    for (int64_t j = key_hand; j < key_blocks_; j += parts_) {
      const Range range = within({j * keys_at_once_, (j + 1) * keys_at_once_}, {0, problem_.keys});
      if (is_first) clear(task, kKeys, range, depth), clear(task, kValues, range, width);
      std::optional<PackedBlock> block;
      for (int64_t i = row_hand; i < row_blocks_; i += parts_) {
        Place place = {task.head, share(problem_.rows, row_blocks_, i), range};
        place.keys = within(visible(task, place.rows), range);
        if (place.keys.size() == 0) continue;
        place.keys.begin -= (place.keys.begin - range.begin) % products_.panel();
        if (!block) {
          block = {
              range, products_.pack_columns(keys, range, depth, key_columns_.in(task.scratch), task.scratch),
              products_.pack_columns(values, range, width, value_columns_.in(task.scratch), task.scratch),
              products_.pack_rows(keys, range, depth, key_panels_.in(task.scratch), task.scratch)};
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
    T tops[kMostScoreRows], factors[kMostScoreRows];
    int64_t query_rows[kMostScoreRows];
    const auto queries = input(task, kQueries, queries_),
               gradient = input(task, result_input_ + 2, gradient_);
    queries.each(place.rows, [&, scale = *args.input<T>(kScale)](int64_t i, const T* row) {
      loops_.scale(row, depth, scale, scaled + i * query_stride_, true);
    });
    gradient.each(place.rows, [&](int64_t i, const T* row) {
      loops_.scale(row, width, 1, gradients + i * gradient_stride_, true);
    });
    input(task, result_input_ + 1, statistics_).each(place.rows, [&](int64_t i, const T* row) {
      tops[i] = row[0], factors[i] = row[1];
    });
    const auto to_queries = output(task, kQueries);
    to_queries.each(place.rows, [&](int64_t i, T* row) { query_rows[i] = row - to_queries.data; });

    const Rows<T> query_block = {scaled, rows, depth, query_stride_},
                  gradient_block = {gradients, rows, width, gradient_stride_};
    const auto by_columns = [&](const Rows<T>& a, const Panels<T>& b, T* out, Region upcoming) {
      products_.multiply(a, products_.part(b, 0, skipped),
                         {.rows = rows,
                          .columns = keys,
                          .out = out,
                          .row_offsets = score_rows_.data(),
                          .upcoming = {upcoming}},
                         scratch);
    };
    const auto add_transposed = [&](const T* a, const Rows<T>& b, Input index, const Offsets& offsets) {
      T* const out = output(task, index).data + place.keys.begin * offsets[1];
      const Panels<T> panels = products_.is_narrow()
                                   ? products_.pack_rows({b.data, 1, 0, b.stride, 1}, {0, rows}, b.width,
                                                         row_panels_.in(scratch), scratch)
                                   : products_.in_place(b.data, b.stride);
      products_.multiply_transposed(
          {a, rows, keys, stride}, score_rows_, panels,
          {.rows = keys, .columns = b.width, .out = out, .row_offsets = offsets.data(), .addend = out},
          scratch);
    };
    const ScoreBlock<T> weights = {weights_.in(scratch), rows, keys, stride},
                        slopes = {slopes_.in(scratch), rows, keys, stride};
    by_columns(query_block, block.key_columns, weights.data, region(queries, next_rows, depth));
    call.before_softmax(place, weights, squashed_.in(scratch));
    loops_.restore(weights, tops, factors);
    if (used != weights.data) {
      std::copy_n(weights.data, rows * stride, used);
      call.after_softmax(place, {used, rows, keys, stride});
    }
    add_transposed(used, gradient_block, kValues, value_rows_);
    by_columns(gradient_block, block.value_columns, slopes.data, region(gradient, next_rows, width));
    loops_.retreat(slopes, weights.data, used, means_of(task) + place.rows.begin);
    call.retreat(place, slopes, squashed_.in(scratch));
    add_transposed(slopes.data, query_block, kKeys, key_rows_);
    products_.multiply({slopes.data, rows, keys, stride}, products_.part(block.key_rows, skipped, 0),
                       {.rows = rows,
                        .columns = depth,
                        .out = to_queries.data,
                        .row_offsets = query_rows,
                        .channelwise = {.scale = scales_.in(scratch)},
                        .addend = to_queries.data},
                       scratch);
  }

  const AttentionLoops<T>& loops_ = attention_loops<T>();
  const int64_t lanes_ = gemm_loops<T>().lanes;
  Carving shared_, own_;  // The scratch is the first, and then the second for each worker.
  Problem problem_;
  Steps<T> steps_;
  size_t result_input_;
  Layout queries_, keys_, values_, result_, statistics_, gradient_, outputs_[3];
  int workers_;
  int64_t keys_at_once_;
  Products<T> products_;
  int64_t key_blocks_, row_blocks_, query_stride_, gradient_stride_, parts_ = 1;
  Offsets score_rows_, key_rows_, value_rows_;
  Carving::Part<T> key_columns_, value_columns_, key_panels_, scaled_, gradients_, scales_, means_,
      row_panels_, weights_, used_, slopes_, squashed_;
};

const Registration kRow{{.name = "attention_grad",
                         .attributes = {kSteps, kMayNarrow},
                         .make = make_floating<Backward>,
                         .check = check_policy,
                         .flops = [](const KernelSpec& spec) { return 2 * count_flops(spec); }}};

}  // namespace
}  // namespace mxgluon::cpu::attention
