// The greedy choices of detectors: non-maximum suppression, and matching. Threads share out the samples.
#include <cmath>

#include "cpu/arrays/array_kernels.h"
#include "cpu/arrays/row_loops.h"
#include "cpu/scratch.h"
#include "cpu/work_split.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<double> kThreshold{"threshold"};
constexpr Key<bool> kInclusive{"inclusive"};
constexpr Key<int64_t> kMost{"most"};

// Takes boxes of (batch, count, 4), best first, which of them take part, and perhaps their classes. Each is
// compared only with the survivors before it, and only until one beats it.
template <class T>
KernelPtr suppress_of(const KernelSpec& spec) {
  const int64_t batch = spec.inputs[0].shape.at(0), count = spec.inputs[0].shape.at(1), most = spec[kMost];
  const T given = spec[kThreshold], threshold = spec[kInclusive] ? given : std::nextafter(given, T{INFINITY});
  const WorkSplit split(batch, batch * count * (32 + std::min(most, count)));
  const int64_t room = round_up(count + 1, 16);
  Carving carving;
  const auto numbers = carving.take<T>(5 * room);
  const auto labels = carving.take<int64_t>(room);
  const auto run = [=, has_classes = spec.inputs.size() > 2](const KernelArgs& args) {
    split.run([&](int64_t begin, int64_t end, int worker) {
      char* scratch = static_cast<char*>(args.scratch) + worker * carving.bytes;
      std::fill_n(scratch, carving.bytes, 0);  // Undefined numbers could be subnormal, and so slow.
      T* at = numbers.in(scratch);
      const BoxFields<T> kept{at, at + room, at + 2 * room, at + 3 * room, at + 4 * room, labels.in(scratch)};
      const auto is_beaten = row_loops<T>().is_beaten;
      for (int64_t sample = begin; sample < end; ++sample) {
        for (int64_t i = sample * count, n = 0; i < (sample + 1) * count; ++i) {
          bool survives = n < most && args.input<uint8_t>(1)[i];
          if (survives) {
            const T* box = args.input<T>(0) + 4 * i;
            kept.left[n] = box[0], kept.top[n] = box[1], kept.right[n] = box[2], kept.bottom[n] = box[3];
            kept.area[n] = std::max<T>(box[2] - box[0], 0) * std::max<T>(box[3] - box[1], 0);
            kept.label[n] = has_classes ? args.input<int64_t>(2)[i] : 0;
            survives = !is_beaten(kept, n, threshold);
          }
          n += args.output<uint8_t>(0)[i] = survives;
        }
      }
    });
  };
  return make_kernel(run, carving.bytes * split.workers);
}

// One matrix of scores. Each free column knows its best free row, and looks again when another takes that.
template <class T>
struct Matching {
  const T* scores;
  const uint8_t* allowed;
  int64_t rows, columns, *of_rows, *of_columns, *best_rows;
  T* best;

  void run(int64_t most) const {
    std::fill_n(of_rows, rows, -1);
    std::fill_n(of_columns, columns, -1);
    std::fill_n(best_rows, columns, -1);
    std::fill_n(best, columns, T{});
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) offer(row, column);
    }
    for (int64_t chosen; most > 0 && (chosen = best_column()) >= 0; --most) {
      const int64_t row = of_columns[chosen] = std::exchange(best_rows[chosen], -1);
      of_rows[row] = chosen;
      for (int64_t column = 0; column < columns; ++column) {
        if (best_rows[column] == row) look_again(column);
      }
    }
  }

  bool offer(int64_t row, int64_t column) const {
    const int64_t i = row * columns + column;
    if (!((allowed[i] != 0) & ((best_rows[column] < 0) | (scores[i] > best[column])))) return false;
    best[column] = scores[i], best_rows[column] = row;
    return true;
  }

  void look_again(int64_t column) const {
    const T bound = best[column];
    best_rows[column] = -1;
    for (int64_t row = 0; row < rows; ++row) {
      if (of_rows[row] < 0 && offer(row, column) && best[column] == bound) return;
    }
  }

  // Of equal scores, the first in row-major order.
  int64_t best_column() const {
    int64_t found = -1;
    for (int64_t i = 0; i < columns; ++i) {
      if (best_rows[i] < 0) continue;
      if (found < 0 || best[i] > best[found] || (best[i] == best[found] && best_rows[i] < best_rows[found]))
        found = i;
    }
    return found;
  }
};

template <class T>
KernelPtr greedy_matches_of(const KernelSpec& spec) {
  const auto [batch, rows, columns] = AxisView(spec.inputs[0]);
  const WorkSplit split(batch, 16 * spec.inputs[0].size());
  Carving carving;
  const auto best_rows = carving.take<int64_t>(columns);
  const auto best = carving.take<T>(columns);
  const auto run = [=, rows = rows, columns = columns, most = spec[kMost]](const KernelArgs& args) {
    split.run([&](int64_t begin, int64_t end, int worker) {
      char* scratch = static_cast<char*>(args.scratch) + worker * carving.bytes;
      for (int64_t i = begin; i < end; ++i) {
        Matching<T>{args.input<T>(0) + i * rows * columns,
                    args.input<uint8_t>(1) + i * rows * columns,
                    rows,
                    columns,
                    args.output<int64_t>(0) + i * rows,
                    args.output<int64_t>(1) + i * columns,
                    best_rows.in(scratch),
                    best.in(scratch)}
            .run(most);
      }
    });
  };
  return make_kernel(run, carving.bytes * split.workers);
}

KernelPtr make_suppress(const KernelSpec& spec) {
  return visit_floating(spec.inputs.at(0).dtype, [&]<class T>() { return suppress_of<T>(spec); });
}

KernelPtr make_greedy_matches(const KernelSpec& spec) {
  return visit_floating(spec.inputs.at(0).dtype, [&]<class T>() { return greedy_matches_of<T>(spec); });
}

const Registration kRows{
    {.name = "suppress", .attributes = {kThreshold, kInclusive, kMost}, .make = make_suppress},
    {.name = "greedy_matches", .attributes = {kMost}, .make = make_greedy_matches}};

}  // namespace
}  // namespace mxgluon::cpu
