// The inner loops of pooling, the norms and softmax. One source serves vectors of float32 and of
// float64.
//
// Across channels, a loop keeps four vectors of accumulators in registers while it walks a window or a few
// rows, which hides the latency of addition. Long sums move to double every few thousand elements.
#include "cpu/layers/network_loops.h"
#include "cpu/simd/elementary.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

using MXGLUON_ISA::at_least, MXGLUON_ISA::splat;
Wide splat(double x) { return filled<Wide>(x); }
double at_least(double x, double bound) { return bound > x ? bound : x; }

template <class T>
using Pack = FloatsOf<T>;
template <class T>
constexpr int kWidth = kLanesOf<Pack<T>>;
constexpr int kGroup = 4;

int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// A position in any of several parallel arrays: `Packs` whole packs, or the part of one that is left.
template <int Packs>
struct Whole {
  static constexpr int kPacks = Packs;
  int64_t offset;

  template <class T>
  Pack<T> get(const T* array, int k = 0, std::type_identity_t<T> = 0) const {
    return load(array + offset + k * kWidth<T>);
  }
  template <class T>
  void put(T* array, Pack<T> x, int k = 0) const {
    store(array + offset + k * kWidth<T>, x);
  }
  template <class V>
  void add_widened(double* array, V x, int k) const {
    for (int i = 0; i < kLanesOf<V>; ++i) array[offset + k * kLanesOf<V> + i] += x[i];
  }
};

struct Remainder {
  static constexpr int kPacks = 1;
  int64_t offset, count;

  template <class T>
  Pack<T> get(const T* array, int = 0, std::type_identity_t<T> rest = 0) const {
    return load_first(array + offset, count, rest);
  }
  template <class T>
  void put(T* array, Pack<T> x, int = 0) const {
    store_first(array + offset, x, count);
  }
  void add_widened(double* array, auto x, int) const {
    for (int i = 0; i < count; ++i) array[offset + i] += x[i];
  }
};

// Calls `body(position)` over [begin, end), `Packs` packs at a time for as long as they fit.
template <class T, int Packs = 1, class Body>
[[gnu::always_inline]] inline void across(int64_t begin, int64_t end, Body body) {
  for (; begin + Packs * kWidth<T> <= end; begin += Packs * kWidth<T>) body(Whole<Packs>{begin});
  if constexpr (Packs > 1) {
    across<T>(begin, end, body);
  } else if (begin < end) {
    body(Remainder{begin, end - begin});
  }
}

// Sums `term(position)` over [0, n). The term must be zero in the lanes beyond a remainder.
template <class T, class Term>
[[gnu::always_inline]] inline double total(int64_t n, Term term) {
  constexpr int64_t kRun = 2048, kStep = kWidth<T>;
  double result = 0;
  for (int64_t i = 0; i < n; i = smaller(i + kRun, n)) {
    const int64_t end = smaller(i + kRun, n);
    Pack<T> a{}, b{}, c{}, d{};
    int64_t j = i;
    for (; j + 4 * kStep <= end; j += 4 * kStep) {
      a += term(Whole<1>{j});
      b += term(Whole<1>{j + kStep});
      c += term(Whole<1>{j + 2 * kStep});
      d += term(Whole<1>{j + 3 * kStep});
    }
    across<T>(j, end, [&](auto at) { a += term(at); });
    result += sum_lanes((a + b) + (c + d));
  }
  return result;
}

template <class Body>
[[gnu::always_inline]] inline void each_line(Window window, Body body) {
  for (int64_t d = 0; d < window.count[0]; ++d) {
    for (int64_t h = 0; h < window.count[1]; ++h) body(d * window.stride[0] + h * window.stride[1]);
  }
}

template <class Body>
[[gnu::always_inline]] inline void each_pixel(Window window, Body body) {
  each_line(window, [&](int64_t line) {
    for (int64_t w = 0; w < window.count[2]; ++w) body(line + w * window.stride[2]);
  });
}

template <class T, class At>
[[gnu::always_inline]] inline void find_maxima(const T* x, Window window, At at, Pack<T>* best) {
  for (int k = 0; k < At::kPacks; ++k) best[k] = at.get(x, k);
  each_pixel(window, [&](int64_t pixel) {
    for (int k = 0; k < At::kPacks; ++k) best[k] = maximum(best[k], at.get(x + pixel, k));
  });
}

template <class T>
[[gnu::flatten]] void max_pool(const T* x, const Window& window, int64_t channels, T* y) {
  across<T, kGroup>(0, channels, [&]<class At>(At at) {
    Pack<T> best[At::kPacks];
    find_maxima(x, window, at, best);
    for (int k = 0; k < At::kPacks; ++k) at.put(y, best[k], k);
  });
}

template <class T>
[[gnu::flatten]] void max_pool_grad(const T* x, const T* dy, const Window& window, int64_t channels, T* dx) {
  across<T, kGroup>(0, channels, [&]<class At>(At at) {
    Pack<T> best[At::kPacks], unclaimed[At::kPacks];
    find_maxima(x, window, at, best);
    for (int k = 0; k < At::kPacks; ++k) unclaimed[k] = at.get(dy, k);
    each_pixel(window, [&](int64_t pixel) {
      for (int k = 0; k < At::kPacks; ++k) {
        // True of a NaN too, which is the maximum of any window that holds one.
        const Pack<T> value = at.get(x + pixel, k);
        const auto wins = (value == best[k]) | (value != value);
        at.put(dx + pixel, at.get(dx + pixel, k) + (wins ? unclaimed[k] : Pack<T>{}), k);
        unclaimed[k] = wins ? Pack<T>{} : unclaimed[k];
      }
    });
  });
}

template <class T>
[[gnu::flatten]] void average_pool(const T* x, const Window& window, int64_t channels, T scale, T* y) {
  across<T, kGroup>(0, channels, [&]<class At>(At at) {
    Pack<T> sum[At::kPacks] = {};
    // Summing each line by itself keeps global pooling of a large image accurate.
    each_line(window, [&](int64_t line) {
      Pack<T> part[At::kPacks] = {};
      for (int64_t w = 0; w < window.count[2]; ++w) {
        for (int k = 0; k < At::kPacks; ++k) part[k] += at.get(x + line + w * window.stride[2], k);
      }
      for (int k = 0; k < At::kPacks; ++k) sum[k] += part[k];
    });
    for (int k = 0; k < At::kPacks; ++k) at.put(y, sum[k] * scale, k);
  });
}

template <class T>
[[gnu::flatten]] void average_pool_grad(const T* dy, const Window& window, int64_t channels, T scale, T* dx) {
  each_pixel(window, [&](int64_t pixel) {
    across<T>(0, channels, [=](auto at) { at.put(dx + pixel, at.get(dx + pixel) + at.get(dy) * scale); });
  });
}

template <class T, class At>
[[gnu::always_inline]] inline Pack<T> gated(NormData<T> data, int64_t row, At at, int k = 0) {
  const Pack<T> gradient = at.get(data.dy + row, k);
  if (!data.gate) return gradient;
  const Pack<T> gate = at.get(data.gate + row, k);
  return gate > T(0) ? gradient : gate;
}

template <class T>
[[gnu::flatten]] void column_sums(NormData<T> data, Panel panel, const T* center, NormSums sums) {
  constexpr int64_t kRows = 32;
  for (int64_t top = 0; top < panel.rows; top += kRows) {
    const int64_t begin = top * panel.stride, end = smaller(top + kRows, panel.rows) * panel.stride;
    across<T, kGroup>(0, panel.width, [&]<class At>(At at) {
      Pack<T> distances[At::kPacks] = {}, weights[At::kPacks] = {}, products[At::kPacks] = {};
      for (int64_t row = begin; row < end; row += panel.stride) {
        for (int k = 0; k < At::kPacks; ++k) {
          const Pack<T> distance = at.get(data.x + row, k) - at.get(center, k);
          const Pack<T> weight = data.dy ? gated(data, row, at, k) : distance;
          distances[k] += distance;
          if (data.dy) weights[k] += weight;
          products[k] += weight * distance;
        }
      }
      for (int k = 0; k < At::kPacks; ++k) {
        at.add_widened(sums.distances, distances[k], k);
        if (data.dy) at.add_widened(sums.weights, weights[k], k);
        at.add_widened(sums.products, products[k], k);
      }
    });
  }
}

template <class T>
[[gnu::flatten]] void panel_sums(NormData<T> data, Panel panel, const T* center, NormSums sums) {
  constexpr int64_t kRun = 1024;
  const T middle = *center;
  for (int64_t row = 0; row < panel.rows * panel.stride; row += panel.stride) {
    for (int64_t begin = 0; begin < panel.width; begin += kRun) {
      Pack<T> distances[2] = {}, weights[2] = {}, products[2] = {};
      across<T, 2>(begin, smaller(begin + kRun, panel.width), [&]<class At>(At at) {
        for (int k = 0; k < At::kPacks; ++k) {
          const Pack<T> distance = at.get(data.x + row, k, middle) - middle;
          const Pack<T> weight = data.dy ? gated(data, row, at, k) : distance;
          distances[k] += distance;
          if (data.dy) weights[k] += weight;
          products[k] += weight * distance;
        }
      });
      *sums.distances += sum_lanes(distances[0] + distances[1]);
      if (data.dy) *sums.weights += sum_lanes(weights[0] + weights[1]);
      *sums.products += sum_lanes(products[0] + products[1]);
    }
  }
}

template <class T, bool PerColumn>
[[gnu::flatten]] void affine(NormData<T> data, Panel panel, Affine<T> map, T* out) {
  // A factor that is the same for the whole panel is read once.
  const auto factor = [](const T* terms) {
    if constexpr (PerColumn) {
      return [terms](auto at) { return at.get(terms); };
    } else {
      return [term = terms ? splat(*terms) : Pack<T>{}](auto) { return term; };
    }
  };
  const auto center = factor(map.center), on_x = factor(map.on_x), shift = factor(map.shift),
             on_dy = factor(data.dy ? map.on_dy : nullptr);
  for (int64_t row = 0; row < panel.rows * panel.stride; row += panel.stride) {
    across<T>(0, panel.width, [=](auto at) {
      Pack<T> result = (at.get(data.x + row) - center(at)) * on_x(at) + shift(at);
      if (data.dy) result += gated(data, row, at) * on_dy(at);
      if (data.residual) result += at.get(data.residual + row);
      at.put(out + row, map.rectifies ? at_least(result, Pack<T>{}) : result);
    });
  }
}

template <class T>
[[gnu::always_inline]] inline double sum_of_squares(const T* x, int64_t n, T center) {
  return total<T>(n, [=](auto at) {
    const Pack<T> distance = at.get(x, 0, center) - center;
    return distance * distance;
  });
}

template <class T, bool Centers>
[[gnu::flatten]] void row_norm(const T* data, const T* gamma, const T* beta, int64_t rows, int64_t n,
                               double eps, T* y, T* mean, T* var) {
  const double share = 1.0 / n;
  T residues[kNormRows] = {}, scales[kNormRows];
  for (int64_t row = 0; Centers && row < rows; ++row) {
    // Summing distances from the first element keeps the digits that a large mean would take.
    const T *const x = data + row * n, origin = n > 0 ? x[0] : 0;
    const double offset = total<T>(n, [=](auto at) { return at.get(x, 0, origin) - origin; }) * share;
    mean[row] = origin + offset;
    residues[row] = offset - (double{mean[row]} - origin);
  }
  for (int64_t row = 0; row < rows; ++row) {
    const double squares = sum_of_squares<T>(data + row * n, n, Centers ? mean[row] : 0);
    const double variance = at_least(squares * share - double{residues[row]} * residues[row], 0.0);
    if (Centers) var[row] = variance;
    scales[row] = 1 / __builtin_sqrt(variance + eps);
  }
  for (int64_t row = 0; row < rows; ++row, data += n, y += n) {
    const T center = Centers ? mean[row] : 0, scale = scales[row], shift = -residues[row] * scale;
    across<T>(0, n, [=](auto at) {
      at.put(y, Centers ? ((at.get(data) - center) * scale + shift) * at.get(gamma) + at.get(beta)
                        : at.get(data) * scale * at.get(gamma));
    });
  }
}

template <class T, bool Centers>
[[gnu::flatten]] void row_norm_grad(const T* dy, const T* x, const T* gamma, int64_t rows, int64_t n,
                                    double eps, const T* mean, const T* var, T* dx, T* dgamma, T* dbeta) {
  const double share = 1.0 / n;
  struct {
    T center, inverse, shift, level, slope;
  } terms[kNormRows];
  for (int64_t row = 0; row < rows; ++row) {
    const T center = Centers ? mean[row] : 0;
    const auto distance = [=](auto at) { return at.get(x + row * n, 0, center) - center; };
    const auto scaled = [=](auto at) { return at.get(dy + row * n) * at.get(gamma); };
    // The stored mean is rounded, by much if it is large.
    const double residue = Centers ? total<T>(n, distance) * share : 0;
    const double level = Centers ? total<T>(n, scaled) * share : 0;
    const double moment = total<T>(n, [=](auto at) { return scaled(at) * distance(at); }) * share;
    const double variance = Centers ? var[row] : sum_of_squares(x + row * n, n, center) * share;
    const double inverse = 1 / __builtin_sqrt(variance + eps);
    terms[row] = {center, T(inverse), T(-residue * inverse), T(level),
                  T((moment - residue * level) * inverse)};
  }
  for (int64_t row = 0; row < rows; ++row) {
    across<T>(0, n, [=, of = terms[row]](auto at) {
      const Pack<T> gradient = at.get(dy + row * n),
                    unit = (at.get(x + row * n) - of.center) * of.inverse + of.shift;
      at.put(dx + row * n, (gradient * at.get(gamma) - of.level - unit * of.slope) * of.inverse);
      at.put(dgamma, at.get(dgamma) + gradient * unit);
      if (Centers) at.put(dbeta, at.get(dbeta) + gradient);
    });
  }
}

template <class T>
[[gnu::flatten]] void row_softmax(const T* x, Panel panel, bool logarithm, T* y) {
  constexpr T kLowest = -kInfinity;
  const int64_t n = panel.width;
  for (int64_t row = 0; row < panel.rows; ++row, x += panel.stride, y += panel.stride) {
    Pack<T> peaks = splat(kLowest);
    across<T>(0, n, [&](auto at) { peaks = at_least(peaks, at.get(x, 0, kLowest)); });
    const T peak = max_lanes(peaks);
    const T sum = total<T>(n, [=](auto at) {
      const Pack<T> weight = exp(at.get(x, 0, kLowest) - peak);
      if (!logarithm) at.put(y, weight);
      return weight;
    });
    if (logarithm) {
      const Pack<T> log_sum = log(splat(sum));
      across<T>(0, n, [=](auto at) { at.put(y, (at.get(x) - peak) - log_sum); });
    } else {
      across<T>(0, n, [y, scale = 1 / sum](auto at) { at.put(y, at.get(y) * scale); });
    }
  }
}

template <class T>
[[gnu::flatten]] void row_softmax_grad(const T* dy, const T* y, Panel panel, bool logarithm, T* dx) {
  const int64_t n = panel.width;
  for (int64_t row = 0; row < panel.rows; ++row, dy += panel.stride, y += panel.stride, dx += panel.stride) {
    if (logarithm) {
      const T sum = total<T>(n, [=](auto at) { return at.get(dy); });
      across<T>(0, n, [=](auto at) { at.put(dx, at.get(dy) - exp(at.get(y)) * sum); });
    } else {
      const T sum = total<T>(n, [=](auto at) { return at.get(dy) * at.get(y); });
      across<T>(0, n, [=](auto at) { at.put(dx, (at.get(dy) - sum) * at.get(y)); });
    }
  }
}

// Sums `term(row_offset)` down a panel, in two levels for accuracy.
template <class T, class Term>
[[gnu::always_inline]] inline Pack<T> column_total(Panel panel, Term term) {
  constexpr int64_t kRows = 128;
  Pack<T> sum{};
  for (int64_t top = 0; top < panel.rows; top += kRows) {
    Pack<T> part{};
    for (int64_t row = top; row < smaller(top + kRows, panel.rows); ++row) part += term(row * panel.stride);
    sum += part;
  }
  return sum;
}

template <class T>
[[gnu::flatten]] void column_softmax(const T* x, Panel panel, bool logarithm, T* y) {
  const int64_t end = panel.rows * panel.stride;
  across<T>(0, panel.width, [=](auto at) {
    Pack<T> peak = at.get(x);
    for (int64_t row = 0; row < end; row += panel.stride) peak = at_least(peak, at.get(x + row));
    const Pack<T> sum = column_total<T>(panel, [=](int64_t row) {
      const Pack<T> weight = exp(at.get(x + row) - peak);
      if (!logarithm) at.put(y + row, weight);
      return weight;
    });
    const Pack<T> factor = logarithm ? log(sum) : 1 / sum;
    for (int64_t row = 0; row < end; row += panel.stride) {
      at.put(y + row, logarithm ? (at.get(x + row) - peak) - factor : at.get(y + row) * factor);
    }
  });
}

template <class T>
[[gnu::flatten]] void column_softmax_grad(const T* dy, const T* y, Panel panel, bool logarithm, T* dx) {
  across<T>(0, panel.width, [=](auto at) {
    const Pack<T> sum = column_total<T>(panel, [=](int64_t row) {
      return logarithm ? at.get(dy + row) : at.get(dy + row) * at.get(y + row);
    });
    for (int64_t row = 0; row < panel.rows * panel.stride; row += panel.stride) {
      const Pack<T> gradient = at.get(dy + row), result = at.get(y + row);
      at.put(dx + row, logarithm ? gradient - exp(result) * sum : (gradient - sum) * result);
    }
  });
}

template <class T>
constexpr NetworkLoops<T> kLoops = {
    max_pool<T>,       max_pool_grad<T>,   average_pool<T>,        average_pool_grad<T>,
    column_sums<T>,    panel_sums<T>,      affine<T, true>,        affine<T, false>,
    row_norm<T, true>, row_norm<T, false>, row_norm_grad<T, true>, row_norm_grad<T, false>,
    row_softmax<T>,    column_softmax<T>,  row_softmax_grad<T>,    column_softmax_grad<T>};

}  // namespace

constinit const NetworkLoops<float> float_network_loops = kLoops<float>;
constinit const NetworkLoops<double> double_network_loops = kLoops<double>;

}  // namespace mxgluon::cpu::MXGLUON_ISA
