// The passes of attention over a block of scores, with vectors along the keys. float64 runs from the same
// source, one element at a time.
#include "cpu/attention/loops.h"
#include "cpu/simd/storage.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

using MXGLUON_ISA::at_least, MXGLUON_ISA::load, MXGLUON_ISA::load_first, MXGLUON_ISA::splat,
    MXGLUON_ISA::store, MXGLUON_ISA::store_first, MXGLUON_ISA::sum_lanes;
double splat(double x) { return x; }
double load(const double* from) { return *from; }
double load_first(const double* from, int64_t) { return *from; }
void store(double* to, double x) { *to = x; }
void store_first(double* to, double x, int64_t) { *to = x; }
double at_least(double x, double bound) { return bound > x ? bound : x; }
double sum_lanes(double x) { return x; }
double largest_lane(double x) { return x; }
float largest_lane(Vec x) {
  return fold_lanes(x, [](Vec a, Vec b) { return at_least(a, b); });
}

template <class T>
using Pack = decltype(splat(T{}));
template <class T>
constexpr int kInPack = sizeof(Pack<T>) / sizeof(T);

// e^x for an x that is not positive, in half the instructions of `exp`. Results below 2^-126.5 are zero.
Vec decay(Vec x) {
  constexpr float kBiased = detail::kRounder + 127;
  const Vec power = at_least(x * 1.44269504f, splat(-127.0f)), rounded = power + kBiased;
  const Vec rest = power - (rounded - kBiased);
  return polynomial(rest, 1.0f, 0.693146978f, 0.240222421f, 0.0555073375f, 0.00967151297f, 0.00132647274f) *
         from_bits(bits_of(rounded) << 23);
}
double decay(double x) { return __builtin_exp(x); }

// NaN is passed over here, and then spreads from its own weight.
template <class T>
T largest(const T* row, int64_t count, T least) {
  constexpr int64_t kStep = kInPack<T>;
  Pack<T> a = splat(least), b = a;
  int64_t i = 0;
  for (; i + kStep < count; i += 2 * kStep)
    a = at_least(a, load(row + i)), b = at_least(b, load(row + i + kStep));
  if (i < count) a = at_least(a, load(row + i));
  return largest_lane(at_least(a, b));
}

template <class T>
[[gnu::flatten]] void weigh(const ScoreBlock<T>& scores, const Gathered<T>& gathered) {
  const auto [data, rows, columns, stride] = scores;
  const auto [tops, sums, width, sums_stride] = gathered;
  // Each pass covers all rows, so that one row's chain of dependent steps overlaps the next one's.
  T shifts[kMostScoreRows], shrinks[kMostScoreRows + kLanes] = {};
  for (int64_t row = 0; row < rows; ++row) {
    const T top = largest(data + row * stride, columns, tops[row]);
    shifts[row] = top == -kInfinity ? 0 : top;
    shrinks[row] = tops[row] - shifts[row];
    tops[row] = top;
  }
  for (int64_t row = 0; row < rows; row += kInPack<T>) store(shrinks + row, decay(load(shrinks + row)));
  for (int64_t row = 0; row < rows; ++row) {
    T *const x = data + row * stride, *const sum = sums + row * sums_stride;
    const Pack<T> shift = splat(shifts[row]), shrink = splat(shrinks[row]);
    for (int64_t i = 0; i < width; i += kInPack<T>) store(sum + i, load(sum + i) * shrink);
    Pack<T> total{};
#pragma GCC unroll 4
    for (int64_t i = 0; i < columns; i += kInPack<T>) {
      const Pack<T> weight = decay(load(x + i) - shift);
      store(x + i, weight);
      total += weight;
    }
    store(sum + width, load(sum + width) * shrink + total);
  }
}

template <class T>
[[gnu::flatten]] void restore(const ScoreBlock<T>& scores, const T* tops, const T* factors) {
  const auto [data, rows, columns, stride] = scores;
  for (int64_t row = 0; row < rows; ++row) {
    T* const x = data + row * stride;
    const Pack<T> top = splat(tops[row]), factor = splat(factors[row]);
#pragma GCC unroll 4
    for (int64_t i = 0; i < columns; i += kInPack<T>) store(x + i, decay(load(x + i) - top) * factor);
  }
}

template <class T>
void retreat(const ScoreBlock<T>& gradient, const T* weights, const T* used, const T* means) {
  const auto [data, rows, columns, stride] = gradient;
  for (int64_t row = 0; row < rows; ++row) {
    const Pack<T> mean = splat(means[row]);
    const int64_t begin = row * stride, end = begin + columns;
    if (used == weights) {
      for (int64_t i = begin; i < end; i += kInPack<T>)
        store(data + i, load(weights + i) * (load(data + i) - mean));
    } else {
      for (int64_t i = begin; i < end; i += kInPack<T>)
        store(data + i, load(used + i) * load(data + i) - load(weights + i) * mean);
    }
  }
}

// The sums of the lanes of each of `Count` vectors, once `Count` is that of the lanes.
template <int Count>
Vec sum_each(const Vec* parts) {
  if constexpr (Count == 1) {
    return parts[0];
  } else {
    const Vec a = sum_each<Count / 2>(parts), b = sum_each<Count / 2>(parts + Count / 2);
    return [=]<int... I>(std::integer_sequence<int, I...>) {
      return __builtin_shufflevector(a, b, (2 * I)...) + __builtin_shufflevector(a, b, (2 * I + 1)...);
    }(std::make_integer_sequence<int, kLanes>{});
  }
}
template <int Count>
double sum_each(const double* parts) {
  return parts[0];
}

template <class T>
void fetch(const Rows<T>& rows, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end && row < rows.count; ++row) {
    for (int64_t i = 0; i < rows.width; i += 64 / sizeof(T))
      __builtin_prefetch(rows.data + row * rows.stride + i, 0, 2);
  }
}

template <class T>
[[gnu::flatten]] void score(const T* queries, int64_t stride, const Rows<T>& keys, const Rows<T>& ahead,
                            const ScoreBlock<T>& scores) {
  constexpr int kKeys = kInPack<T>, kLead = 32;
  const int64_t whole = keys.width / kKeys * kKeys;
  for (int64_t first = 0; first < scores.columns; first += kKeys) {
    const T* key[kKeys];
    for (int j = 0; j < kKeys; ++j)
      key[j] = keys.data + (first + j < scores.columns ? first + j : first) * keys.stride;
    for (int64_t row = 0; row < scores.rows; ++row) {
      const int64_t begin = first + kKeys * row / scores.rows, end = first + kKeys * (row + 1) / scores.rows;
      fetch(keys, begin + kLead, end + kLead);
      fetch(ahead, begin, end);
      const T* const query = queries + row * stride;
      Pack<T> parts[kKeys] = {};
      for (int64_t i = 0; i < whole; i += kKeys) {
#pragma GCC unroll 16
        for (int j = 0; j < kKeys; ++j) parts[j] += load(query + i) * load(key[j] + i);
      }
      if (whole < keys.width) {
#pragma GCC unroll 16
        for (int j = 0; j < kKeys; ++j)
          parts[j] += load(query + whole) * load_first(key[j] + whole, keys.width - whole);
      }
      store(scores.data + row * scores.stride + first, sum_each<kKeys>(parts));
    }
  }
}

template <class T>
void scale(const T* from, int64_t count, T factor, T* to, bool pads) {
  int64_t i = 0;
  for (; i + kInPack<T> <= count; i += kInPack<T>) store(to + i, load(from + i) * factor);
  if (i == count) return;
  if (pads) store(to + i, Pack<T>{});
  store_first(to + i, load_first(from + i, count - i) * factor, count - i);
}

template <class T>
T total(const T* vector) {
  return sum_lanes(load(vector));
}

template <class T>
T dot(const T* a, const T* b, int64_t count) {
  Pack<T> sum{};
  int64_t i = 0;
  for (; i + kInPack<T> <= count; i += kInPack<T>) sum += load(a + i) * load(b + i);
  if (i < count) sum += load_first(a + i, count - i) * load_first(b + i, count - i);
  return sum_lanes(sum);
}

template <class T>
void drop(T* weights, const float* draws, int64_t count, float rate) {
  if constexpr (kInPack<T> > 1) {
    for (int64_t i = 0; i < count; i += kLanes)
      store(weights + i, load(draws + i) >= rate ? load(weights + i) : Vec{});
  } else {
    for (int64_t i = 0; i < count; ++i) weights[i] = draws[i] >= rate ? weights[i] : 0;
  }
}

void round_rows(const Rows<float>& rows, uint16_t* to, int64_t to_stride) {
  const auto [data, count, width, stride] = rows;
  for (int64_t row = 0; row < count; ++row, to += to_stride) {
    const float* const from = data + row * stride;
    int64_t i = 0;
    for (; i + kLanes <= width; i += kLanes) store_as(to + i, load(from + i));
    if (i < width) store_as(to + i, load_first(from + i, width - i));
  }
}

template <class T>
constexpr AttentionLoops<T> kLoops = {weigh<T>, restore<T>, retreat<T>, score<T>,
                                      scale<T>, total<T>,   dot<T>,     drop<T>};

}  // namespace

extern constinit const AllAttentionLoops all_attention_loops = {kLoops<float>, kLoops<double>, round_rows};

}  // namespace mxgluon::cpu::MXGLUON_ISA
