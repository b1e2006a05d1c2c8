#include "cpu/attention/steps.h"

#include <limits>
#include <map>

#include "cpu/arrays/philox.h"
#include "cpu/attention/products.h"
#include "cpu/work_split.h"

namespace mxgluon::cpu::attention {
namespace {

// How many elements `holds` for in a row, from `x` on or else back from before it.
template <bool Backwards, class Item, class Test>
int64_t run_length(const Item* x, int64_t most, Test holds) {
  constexpr int64_t kAtOnce = 64;
  int64_t length = 0;
  for (; length + kAtOnce <= most; length += kAtOnce) {
    const Item* const part = Backwards ? x - length - kAtOnce : x + length;
    std::conditional_t<sizeof(Item) == 1, uint8_t, int> fails = 0;
    for (int64_t i = 0; i < kAtOnce; ++i) fails |= !holds(part[i]);
    if (fails) break;
  }
  while (length < most && holds(x[Backwards ? -length - 1 : length])) ++length;
  return length;
}

template <class Item, class Hides, class IsPlain>
Span span_of(const Item* row, int64_t keys, Hides hides, IsPlain is_plain) {
  const int64_t first = run_length<false>(row, keys, hides);
  const int64_t end = keys - run_length<true>(row + keys, keys - first, hides);
  const int64_t plain_end = first + run_length<false>(row + first, end - first, is_plain);
  return {static_cast<int32_t>(first), static_cast<int32_t>(plain_end), static_cast<int32_t>(end)};
}

// The key after the last that a causal row sees.
int64_t causal_end(const Problem& problem, int64_t row) {
  return row / problem.group + 1 + problem.keys - problem.queries;
}

}  // namespace

template <class T>
bool Steps<T>::are_supported(const KernelSpec& spec) {
  const auto count = [&](std::string_view name, int64_t place) {
    return std::ranges::count_if(spec[kSteps], [&](const Attributes& step) {
      return step[kOperation] == name && step[kPlace] == place;
    });
  };
  return count("tanh", 0) <= 1 && count("div", 1) == 0;
}

template <class T>
Steps<T>::Steps(const KernelSpec& spec, const Problem& problem, Carving& spans) : problem_(problem) {
  static const std::map<std::string, Kind> kKinds = {
      {"softmax", Kind::softmax}, {"causal", Kind::causal}, {"dropout", Kind::dropout},
      {"add", Kind::add},         {"sub", Kind::sub},       {"where", Kind::where},
      {"tanh", Kind::tanh},       {"mul", Kind::scaling},   {"div", Kind::scaling}};
  if (problem.keys > std::numeric_limits<int32_t>::max()) throw Error("attention takes fewer than 2^31 keys");
  int64_t next = kFirstOther;
  for (const Attributes& record : spec[kSteps]) {
    Step step{.kind = kKinds.at(record[kOperation]), .place = record[kPlace], .first_input = next};
    if (step.kind == Kind::softmax) {
      softmax_ = steps_.size();
    } else if (step.kind == Kind::dropout) {
      next += 2;  // the rate, and what to add to the stream
    } else if (step.kind != Kind::causal) {
      step.operation = find_operation(record[kOperation], spec.inputs[kQueries].dtype);
    }
    for (int i = 1; i < step.operation.arity; ++i) {
      const TensorDesc& x = spec.inputs.at(next++);
      const bool is_uniform = std::ranges::all_of(x.strides, [](int64_t stride) { return stride == 0; });
      step.others.push_back({problem.by_row(x), size_of(x.dtype), is_uniform});
      if (const int64_t stride = step.others.back().layout.column_stride; stride != 0 && stride != 1)
        throw Error("attention expects the rows of a mask to be contiguous, or to repeat one value");
    }
    if ((step.kind == Kind::add || step.kind == Kind::where) && step.others[0].layout.column_stride == 1)
      step.table = table_of(spec.inputs[step.first_input], spans);
    has_tanh_ |= step.kind == Kind::tanh;
    steps_.push_back(step);
  }
  for (Step& step : steps_) {
    if (step.kind == Kind::dropout) step.seed_input = std::exchange(next, next + 2);
  }
}

template <class T>
auto Steps<T>::table_of(const TensorDesc& mask, Carving& spans) const -> Table {
  Table table;
  TensorDesc numbering = mask;
  table.extents.assign(mask.shape.begin(), mask.shape.end() - 1), table.strides = mask.strides,
                                                                  table.count = 1;
  for (size_t axis = table.extents.size(); axis-- > 0;) {
    if (mask.strides[axis] == 0) table.extents[axis] = 1;
    numbering.strides[axis] = table.extents[axis] > 1 ? table.count : 0;
    table.count *= table.extents[axis];
  }
  table.layout = problem_.by_row(numbering);
  table.spans = spans.take<Span>(table.count);
  return table;
}

template <class T>
void Steps<T>::find_spans(const Step& step, const KernelArgs& args) const {
  const Table& table = step.table;
  const int64_t keys = problem_.keys, work = table.count * keys * step.others[0].item / 2;
  WorkSplit(table.count, work).run([&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t offset = offset_of(i, table.extents, table.strides);
      const bool shows = step.place == 1;
      table.spans.in(args.scratch)[i] =
          step.kind == Kind::add ? span_of(
                                       args.input<T>(step.first_input) + offset, keys,
                                       [](T x) { return x <= kHidden; }, [](T x) { return x == 0; })
                                 : span_of(
                                       args.input<uint8_t>(step.first_input) + offset, keys,
                                       [=](uint8_t x) { return (x != 0) != shows; },
                                       [=](uint8_t x) { return (x != 0) == shows; });
    }
  });
}

template <class T>
Steps<T>::Call::Call(const Steps& steps, const KernelArgs& args)
    : of_(steps), problem_(steps.problem_), args_(args), first_hiding_(steps.softmax_) {
  for (const Step& step : of_.steps_) {
    if (step.table.count) of_.find_spans(step, args);
  }
  for (; first_hiding_ > 0 && problem_.keys > 0 && problem_.rows > 0; --first_hiding_) {
    const Step& step = of_.steps_[first_hiding_ - 1];
    if (step.kind == Kind::where) {
      const T fill = *args.input<T>(step.first_input + 1);
      if (!step.others[1].is_uniform || !(fill <= kHidden)) break;
      hides_wholly_ &= fill == -std::numeric_limits<T>::infinity();
    } else if (step.kind == Kind::add) {
      hides_wholly_ = false;
    } else if (step.kind != Kind::causal) {
      break;
    }
  }
}

template <class T>
Range Steps<T>::Call::visible(int64_t head, Range rows, bool trusts_masks) const {
  Range seen = {0, problem_.keys};
  for (size_t i = first_hiding_; i < of_.softmax_; ++i) {
    const Step& step = of_.steps_[i];
    if (step.kind == Kind::causal)
      seen = within(seen, {0, std::max<int64_t>(causal_end(problem_, rows.end - 1), 0)});
    if (!step.table.count || !trusts_masks) continue;
    Range any = {problem_.keys, 0};
    problem_.matrix(step.table.spans.in(args_.scratch), step.table.layout, head)
        .each(rows, [&](int64_t, Span* span) {
          if (span->first == span->end) return;
          any = {std::min<int64_t>(any.begin, span->first), std::max<int64_t>(any.end, span->end)};
        });
    seen = within(any, seen);
  }
  return seen;
}

template <class T>
void Steps<T>::Call::apply(size_t index, const Place& place, const ScoreBlock<T>& block,
                           bool is_gradient) const {
  const Step& step = of_.steps_[index];
  const Range keys = place.keys;
  // The scores are one more operand.
  struct Operand {
    const char* rows[kMostScoreRows];
    int64_t item;
    bool repeats;
    const char* repeated_row;
    alignas(T) char copies[kRepeats * sizeof(T)];
  } operands[3];
  static constexpr T kZero = 0;
  unsigned repeated = 0;
  for (int64_t i = 0, other = 0; i < step.operation.arity; ++i) {
    Operand& x = operands[i];
    x.item = sizeof(T), x.repeats = false, x.repeated_row = nullptr;
    if (i == step.place) {
      for (int64_t row = 0; row < block.rows; ++row)
        x.rows[row] = reinterpret_cast<const char*>(block.data + row * block.stride);
      continue;
    }
    const Other& given = step.others[other];
    // What is added, or put in the place of a score, has no part in the scores' gradient.
    if (is_gradient && step.kind != Kind::scaling && !(step.kind == Kind::where && i == 0)) {
      x.repeats = true;
      std::fill_n(x.rows, block.rows, reinterpret_cast<const char*>(&kZero));
    } else {
      const auto matrix =
          problem_.matrix(args_.input<char>(step.first_input + other), given.layout, place.head, given.item);
      x.item = given.item, x.repeats = matrix.column_stride == 0;
      matrix.each(place.rows,
                  [&](int64_t row, const char* at) { x.rows[row] = at + keys.begin * matrix.column_stride; });
    }
    repeated |= x.repeats << i, ++other;
  }

  const auto on_part = [&](int64_t row, Range part) {
    if (part.size() == 0) return;
    const void* at[3] = {};
    for (int i = 0; i < step.operation.arity; ++i) {
      Operand& x = operands[i];
      if (x.repeats && std::exchange(x.repeated_row, x.rows[row]) != x.rows[row]) {
        if (x.item == 1)
          std::fill_n(x.copies, kRepeats, *x.rows[row]);
        else
          std::fill_n(reinterpret_cast<T*>(x.copies), kRepeats, *reinterpret_cast<const T*>(x.rows[row]));
      }
      at[i] = x.repeats ? x.copies : x.rows[row] + (part.begin - keys.begin) * x.item;
    }
    step.operation.loop(block.data + row * block.stride + part.begin - keys.begin, at[0], at[1], at[2],
                        part.size(), repeated);
  };
  if (!step.table.count) {
    for (int64_t row = 0; row < block.rows; ++row) on_part(row, keys);
    return;
  }
  problem_.matrix(step.table.spans.in(args_.scratch), step.table.layout, place.head)
      .each(place.rows, [&](int64_t row, const Span* span) {
        const Range plain = within({span->first, span->plain_end}, keys);
        on_part(row, {keys.begin, plain.begin});
        on_part(row, {plain.end, keys.end});
      });
}

// A weight's draw is the one that it would get if all the weights were one row-major array.
template <class T>
void Steps<T>::Call::drop(size_t index, const Place& place, const ScoreBlock<T>& weights) const {
  const Step& step = of_.steps_[index];
  const float rate = *args_.input<float>(step.first_input);
  const uint64_t seed = *args_.input<uint64_t>(step.seed_input);
  const uint64_t stream =
      *args_.input<uint64_t>(step.seed_input + 1) + *args_.input<uint64_t>(step.first_input + 1);
  constexpr int64_t kPerBlock = 4;
  float draws[kMostKeys + kWidestPanel] = {};
  for (int64_t i = 0; i < weights.rows; ++i) {
    const int64_t row = place.rows.begin + i, of_queries = place.head * problem_.group + row % problem_.group;
    const int64_t first =
        (of_queries * problem_.queries + row / problem_.group) * problem_.keys + place.keys.begin;
    philox().uniform(draws, first % kPerBlock + weights.columns, seed, stream, first / kPerBlock);
    attention_loops<T>().drop(weights.data + i * weights.stride, draws + first % kPerBlock, weights.columns,
                              rate);
  }
}

template <class T>
void Steps<T>::Call::before_softmax(const Place& place, const ScoreBlock<T>& scores, T* squashed) const {
  constexpr T kUnseen = -std::numeric_limits<T>::infinity();
  const auto hide = [&](int64_t row, Range columns) {
    std::fill_n(scores.data + row * scores.stride + columns.begin, columns.size(), kUnseen);
  };
  for (size_t i = 0; i < of_.softmax_; ++i) {
    const Kind kind = of_.steps_[i].kind;
    if (kind != Kind::causal) {
      apply(i, place, scores, false);
    } else if (causal_end(problem_, place.rows.begin) < place.keys.end) {
      for (int64_t row = 0; row < scores.rows; ++row) {
        const int64_t end = causal_end(problem_, place.rows.begin + row) - place.keys.begin;
        hide(row, within({end, scores.columns}, {0, scores.columns}));
      }
    }
    if (kind == Kind::tanh && squashed) std::copy_n(scores.data, scores.rows * scores.stride, squashed);
  }
  const Range padding = {scores.columns, round_up(scores.columns, gemm_loops<T>().lanes)};
  for (int64_t row = 0; padding.size() > 0 && row < scores.rows; ++row) hide(row, padding);
}

template <class T>
void Steps<T>::Call::after_softmax(const Place& place, const ScoreBlock<T>& weights) const {
  for (size_t i = of_.softmax_ + 1; i < of_.steps_.size(); ++i)
    of_.steps_[i].kind == Kind::dropout ? drop(i, place, weights) : apply(i, place, weights, false);
}

// "causal" needs no step here: it comes last, and the weights that it hides are zero.
template <class T>
void Steps<T>::Call::retreat(const Place& place, const ScoreBlock<T>& gradient, const T* squashed) const {
  for (size_t i = of_.softmax_; i-- > 0;) {
    const Step& step = of_.steps_[i];
    if (step.kind == Kind::tanh) {
      for (int64_t row = 0; row < gradient.rows; ++row) {
        for (int64_t at = row * gradient.stride, end = at + gradient.columns; at < end; ++at)
          gradient.data[at] *= 1 - squashed[at] * squashed[at];
      }
    } else if (step.kind == Kind::where || step.kind == Kind::scaling ||
               (step.kind == Kind::sub && step.place == 1)) {
      apply(i, place, gradient, true);
    }
  }
}

template class Steps<float>;
template class Steps<double>;

}  // namespace mxgluon::cpu::attention
