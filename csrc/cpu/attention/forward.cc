// softmax(q k' * scale) v, for operands of any strides along their batch axes and rows.
//
// A thread takes some rows of one head and walks the keys that they see in blocks. It packs a block's keys
// and values once, and takes a few rows at a time through both products and the exponentials between them.
// Each row keeps its largest score so far, and sums that are rescaled when that rises (Milakov and
// Gimelshein's online softmax), so the scores never leave the first cache and the scratch does not grow with
// the length.
//
// With one tile of rows, as in decoding, packing would cost more than the products, so keys and values are
// read in place. If the heads are then too few for the threads, these share out the keys and merge their
// sums.
//
// Inputs: queries, keys, values, the scale, and the operands of the steps. Outputs: the result and, if
// backward needs them, each query's largest score and the factor that normalizes its weights.
#include <cmath>
#include <numeric>

#include "cpu/attention/products.h"
#include "cpu/attention/steps.h"
#include "runtime/threads.h"

namespace mxgluon::cpu::attention {
namespace {

constexpr int64_t kRowsAtOnce = 4 * kTileRows;

template <class T>
class Forward final : public Kernel {
 public:
  explicit Forward(const KernelSpec& spec)
      : problem_(spec),
        steps_(spec, problem_, shared_),
        queries_(problem_.by_whole_row(spec.inputs[kQueries])),
        keys_(problem_.by_key(spec.inputs[kKeys])),
        values_(problem_.by_key(spec.inputs[kValues])),
        clears_(spec[kClears]),
        keys_at_once_(keys_at_once<T>(problem_, 8)),
        products_(spec, problem_, keys_at_once_, own_),
        query_stride_(round_up(problem_.depth, lanes_)),
        padded_width_(round_up(problem_.width, lanes_)),
        score_rows_(multiples_of(Gemm<T>::buffer_stride(keys_at_once_))),
        sum_rows_(multiples_of(padded_width_ + lanes_)) {
    for (const TensorDesc& y : spec.outputs) outputs_.push_back(problem_.by_whole_row(y));
    const bool has_few_rows = problem_.rows <= kTileRows;
    packs_keys_ = !has_few_rows || keys_.column_stride != 1;
    packs_values_ = !has_few_rows || values_.column_stride != 1 || values_.row_stride == 0 ||
                    problem_.width != padded_width_;
    divide_work(has_few_rows);

    const int64_t rows = divide_up(problem_.rows, row_parts_);
    own_sums_ = own_.take<T>(rows * sum_rows_[1]), own_tops_ = own_.take<T>(rows);
    scaled_ = own_.take<T>(rows * query_stride_);
    packed_keys_ = own_.take<T>(packs_keys_ * products_.packed_size(problem_.depth, keys_at_once_));
    packed_values_ = own_.take<T>(packs_values_ * products_.packed_size(keys_at_once_, problem_.width));
    scores_ = own_.take<T>(std::min(rows, kRowsAtOnce) * score_rows_[1]);
    part_size_ = round_up(rows * (sum_rows_[1] + 1), kCacheLine);
    parts_ = shared_.take<T>(key_parts_ > 1 ? problem_.heads * key_parts_ * part_size_ : 0);
    implementation = products_.name();
    scratch_bytes = shared_.bytes + workers_ * own_.bytes;
  }

  void run(const KernelArgs& args) const override {
    const Call call(steps_, args);
    const auto task_for = [&](int64_t head, Range rows, int worker) {
      return Task{args, call, head, rows,
                  static_cast<char*>(args.scratch) + shared_.bytes + worker * own_.bytes};
    };
    if (key_parts_ == 1) {
      return parallel_for(problem_.heads * row_parts_, workers_, [&](int64_t chunk, int worker) {
        // Later rows see more keys, and threads finish together if those come first.
        const Range rows = share(problem_.rows, row_parts_, row_parts_ - 1 - chunk % row_parts_);
        const Task task = task_for(chunk / row_parts_, rows, worker);
        gather(task, call.visible(task.head, rows, true), own_sums(task), true);
        finish(task, own_sums(task));
      });
    }
    const Range rows = {0, problem_.rows};
    parallel_for(problem_.heads * key_parts_, workers_, [&](int64_t chunk, int worker) {
      const Task task = task_for(chunk / key_parts_, rows, worker);
      const Range seen = call.visible(task.head, rows, true),
                  part = share(seen.size(), key_parts_, chunk % key_parts_);
      gather(task, {seen.begin + part.begin, seen.begin + part.end}, part_sums(args, chunk), true);
    });
    for (int64_t head = 0; head < problem_.heads; ++head) {
      const Gathered<T> whole = part_sums(args, head * key_parts_);
      for (int64_t part = 1; part < key_parts_; ++part)
        merge(part_sums(args, head * key_parts_ + part), whole);
      finish(task_for(head, rows, 0), whole);
    }
  }

 private:
  using Call = Steps<T>::Call;
  struct Task {
    const KernelArgs& args;
    const Call& call;
    int64_t head;
    Range rows;
    void* scratch;  // the worker's own
  };
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();

  void divide_work(bool has_few_rows) {
    const int64_t heads = problem_.heads, features = problem_.depth + problem_.width;
    // Fetching a key takes as long as eight rows do.
    workers_ = workers_for(static_cast<double>(heads) * (problem_.rows + 8) * problem_.keys *
                           (features + 32) / (2 * lanes_));
    const int64_t even_parts = heads >= 8 * workers_ ? 1 : workers_ / std::gcd<int64_t>(heads, workers_);
    if (has_few_rows) {
      key_parts_ =
          std::min({even_parts, divide_up(4 * workers_, heads), divide_up(problem_.keys, kWidestPanel)});
      key_parts_ = std::max<int64_t>(key_parts_, 1);
      return;
    }
    // A part's queries and sums stay in the second cache. Each part packs the keys again.
    const int64_t most_rows =
        std::max<int64_t>(machine().second_cache / 3 / ((features + lanes_) * sizeof(T)), kRowsAtOnce);
    row_parts_ =
        round_up(divide_up(problem_.rows, most_rows), std::min(even_parts, divide_up(4 * workers_, heads)));
    row_parts_ = std::min(row_parts_, divide_up(problem_.rows, kRowsAtOnce));
  }

  Gathered<T> own_sums(const Task& task) const {
    return {own_tops_.in(task.scratch), own_sums_.in(task.scratch), padded_width_, sum_rows_[1]};
  }
  Gathered<T> part_sums(const KernelArgs& args, int64_t part) const {
    T* const sums = parts_.in(args.scratch) + part * part_size_;
    return {sums + problem_.rows * sum_rows_[1], sums, padded_width_, sum_rows_[1]};
  }
  static Gathered<T> from_row(Gathered<T> all, int64_t row) {
    return {all.tops + row, all.sums + row * all.stride, all.width, all.stride};
  }

  // The memory of some keys or values.
  static Region region(const Matrix<const T>& x, Range keys, int64_t width) {
    if (keys.size() == 0) return {};
    return region_of(x.data + keys.begin * x.row_stride, x.row_stride, x.column_stride, keys.size(), width);
  }

  void gather(const Task& task, Range span, const Gathered<T>& gathered, bool trusts_masks) const {
    const KernelArgs& args = task.args;
    const Call& call = task.call;
    const int64_t head = task.head;
    const Range rows = task.rows;
    void* const scratch = task.scratch;
    const int64_t depth = problem_.depth, width = problem_.width,
                  pieces = divide_up(rows.size(), kRowsAtOnce);
    std::fill_n(gathered.tops, rows.size(), -kInfinity);
    std::fill_n(gathered.sums, rows.size() * gathered.stride, 0);
    T* const scaled = scaled_.in(scratch);
    const auto queries = problem_.matrix(args.input<T>(kQueries), queries_, head);
    const auto keys = problem_.matrix(args.input<T>(kKeys), keys_, head);
    const auto values = problem_.matrix(args.input<T>(kValues), values_, head);
    queries.each(rows, [&, scale = *args.input<T>(kScale)](int64_t i, const T* query) {
      loops_.scale(query, depth, scale, scaled + i * query_stride_, true);
    });

    for (int64_t first = span.begin; first < span.end; first += keys_at_once_) {
      const Range block = within({first, first + keys_at_once_}, span);
      // What follows the last block is most often the first of the next head.
      const bool is_last = block.end == span.end,
                 has_next = !is_last || (row_parts_ * key_parts_ == 1 && head + 1 < problem_.heads);
      const Range next = has_next ? within({is_last ? span.begin : block.end, span.end}, span) : Range{0, 0};
      const Range ahead = {next.begin, std::min(next.end, next.begin + keys_at_once_)};
      const int64_t next_head = head + (is_last && has_next);
      const auto next_keys = problem_.matrix(args.input<T>(kKeys), keys_, next_head);
      const auto next_values = problem_.matrix(args.input<T>(kValues), values_, next_head);

      const auto key_panels =
          packs_keys_ ? products_.pack_columns(keys, block, depth, packed_keys_.in(scratch), scratch)
                      : Panels<T>{};
      const auto value_panels =
          packs_values_ ? products_.pack_rows(values, block, width, packed_values_.in(scratch), scratch)
                        : products_.in_place(values.data + first * values.row_stride, values.row_stride);
      for (int64_t piece = 0; piece < pieces; ++piece) {
        const Range own = share(rows.size(), pieces, piece);
        Place place = {head, {rows.begin + own.begin, rows.begin + own.end}, block};
        if (pieces > 1) {
          place.keys = within(call.visible(head, place.rows, trusts_masks), block);
          if (place.keys.size() == 0) continue;
          place.keys.begin -= (place.keys.begin - first) % products_.panel();
        }
        const int64_t skipped = place.keys.begin - first;
        const Range part = share(ahead.size(), pieces, piece),
                    fetched = {ahead.begin + part.begin, ahead.begin + part.end};
        const ScoreBlock<T> scores = {scores_.in(scratch), own.size(), place.keys.size(), score_rows_[1]};
        const Gathered<T> sums = from_row(gathered, own.begin);
        if (packs_keys_) {
          products_.multiply({scaled + own.begin * query_stride_, scores.rows, depth, query_stride_},
                             products_.part(key_panels, 0, skipped),
                             {.rows = scores.rows,
                              .columns = scores.columns,
                              .out = scores.data,
                              .row_offsets = score_rows_.data(),
                              .upcoming = {region(next_values, fetched, width)}},
                             scratch);
        } else {
          loops_.score(scaled, query_stride_,
                       {keys.data + first * keys.row_stride, span.end - first, depth, keys.row_stride},
                       {value_panels.data, packs_values_ ? 0 : block.size(), width, values.row_stride},
                       scores);
        }
        call.before_softmax(place, scores);
        loops_.weigh(scores, sums);
        call.after_softmax(place, scores);
        products_.multiply({scores.data, scores.rows, scores.columns, scores.stride},
                           products_.part(value_panels, skipped, 0),
                           {.rows = scores.rows,
                            .columns = width,
                            .out = sums.sums,
                            .row_offsets = sum_rows_.data(),
                            .addend = sums.sums,
                            .upcoming = {region(next_keys, fetched, depth)}},
                           scratch);
      }
    }
  }

  void merge(const Gathered<T>& part, const Gathered<T>& whole) const {
    for (int64_t row = 0; row < problem_.rows; ++row) {
      const T top = std::max(part.tops[row], whole.tops[row]), shift = top == -kInfinity ? 0 : top;
      const T of_part = std::exp(part.tops[row] - shift), of_whole = std::exp(whole.tops[row] - shift);
      for (int64_t i = row * whole.stride; i < (row + 1) * whole.stride; ++i)
        whole.sums[i] = whole.sums[i] * of_whole + part.sums[i] * of_part;
      whole.tops[row] = top;
    }
  }

  // The softmax of a row of minus infinity is NaN, unless the steps that follow clear all of it.
  T result_of_blind_row(const Task& task, int64_t row) const {
    T* const weights = scores_.in(task.scratch);
    for (int64_t first = 0; first < problem_.keys; first += keys_at_once_) {
      const Range keys = within({first, first + keys_at_once_}, {0, problem_.keys});
      std::fill_n(weights, keys.size(), NAN);
      task.call.after_softmax({task.head, {row, row + 1}, keys}, {weights, 1, keys.size(), score_rows_[1]});
      if (std::any_of(weights, weights + keys.size(), [](T x) { return x != 0; })) return NAN;
    }
    return 0;
  }

  void finish(const Task& task, const Gathered<T>& gathered) const {
    const KernelArgs& args = task.args;
    const Call& call = task.call;
    const int64_t head = task.head;
    const Range rows = task.rows;
    void* const scratch = task.scratch;
    for (int64_t begin = 0; begin < rows.size(); begin += kRowsAtOnce) {
      const int64_t end = std::min(begin + kRowsAtOnce, rows.size());
      if (std::none_of(gathered.tops + begin, gathered.tops + end, [&](T top) { return call.doubts(top); }))
        continue;
      const Task again = {args, call, head, {rows.begin + begin, rows.begin + end}, scratch};
      gather(again, call.visible(head, again.rows, false), from_row(gathered, begin), false);
    }
    // Each row's factor takes the place of its total.
    problem_.matrix(args.output<T>(0), outputs_[0], head).each(rows, [&](int64_t i, T* out) {
      T* const sums = gathered.sums + i * gathered.stride;
      const T total = loops_.total(sums + padded_width_);
      sums[padded_width_] = 1 / total;
      if (total != 0) return loops_.scale(sums, problem_.width, 1 / total, out, false);
      std::fill_n(out, problem_.width, clears_ ? 0 : result_of_blind_row(task, rows.begin + i));
      if (clears_) gathered.tops[i] = sums[padded_width_] = 0;
    });
    if (outputs_.size() == 1) return;
    problem_.matrix(args.output<T>(1), outputs_[1], head).each(rows, [&](int64_t i, T* statistics) {
      statistics[0] = gathered.tops[i], statistics[1] = gathered.sums[i * gathered.stride + padded_width_];
    });
  }

  const AttentionLoops<T>& loops_ = attention_loops<T>();
  const int64_t lanes_ = gemm_loops<T>().lanes;
  Carving shared_, own_;  // The scratch is the first, and then the second for each worker.
  Problem problem_;
  Steps<T> steps_;
  Layout queries_, keys_, values_;
  std::vector<Layout> outputs_;
  bool clears_, packs_keys_, packs_values_;
  int workers_;
  int64_t keys_at_once_;
  Products<T> products_;
  int64_t query_stride_, padded_width_, row_parts_ = 1, key_parts_ = 1, part_size_;
  Offsets score_rows_, sum_rows_;
  Carving::Part<T> parts_, own_sums_, own_tops_, scaled_, packed_keys_, packed_values_, scores_;
};

bool takes(const KernelSpec& spec) { return has_one_float_type(spec) && Steps<float>::are_supported(spec); }

const Registration kRow{{.name = "attention",
                         .attributes = {kSteps, kClears, kMayNarrow},
                         .make = make_floating<Forward>,
                         .check = check_policy,
                         .flops = count_flops,
                         .takes = takes}};

}  // namespace
}  // namespace mxgluon::cpu::attention
