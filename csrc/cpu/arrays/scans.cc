// Kernels that go along the middle axis of a dense [outer, length, inner] array: argreduce, cumsum and
// cumprod.
//
// They take a band of neighbouring lines at a time, so that they read whole cache lines when
// the axis is not the last.
#include <algorithm>
#include <array>

#include "cpu/arrays/array_kernels.h"
#include "cpu/fused/scalars.h"
#include "cpu/fused/tile_loops.h"
#include "cpu/work_split.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<bool> kLargest{"largest"}, kBackwards{"backwards", kOptional};
constexpr int64_t kBand = 256;

// A kernel that calls `scan(args, slab, first_line, lines)` for every band. With the last axis, `lines` is
// the constant one, which keeps the band's state in registers.
template <class Scan>
KernelPtr scan_bands(AxisView x, Scan scan) {
  const int64_t bands = (x.inner + kBand - 1) / kBand;
  return make_kernel([=, split = WorkSplit(x.outer * bands, 10 * x.size())](const KernelArgs& args) {
    split.run([&](int64_t begin, int64_t end, int) {
      for (int64_t item = begin; item < end; ++item) {
        if (x.inner == 1) {
          scan(args, item, 0, std::integral_constant<int64_t, 1>{});
        } else {
          const int64_t first = item % bands * kBand;
          scan(args, item / bands, first, std::min(kBand, x.inner - first));
        }
      }
    });
  });
}

template <class T, bool largest>
KernelPtr argreduce_of(AxisView x) {
  return scan_bands(x, [x](const KernelArgs& args, int64_t slab, int64_t first, auto lines) {
    const T* row = args.input<T>(0) + slab * x.length * x.inner + first;
    int64_t* places = args.output<int64_t>(0) + slab * x.inner + first;
    std::array<decltype(widen(T{})), kBand> best;
    for (int64_t i = 0; i < lines; ++i) {
      best[i] = widen(row[i]);
      places[i] = 0;
    }
    for (int64_t place = 1; place < x.length; ++place) {
      row += x.inner;
      for (int64_t i = 0; i < lines; ++i) {
        const auto value = widen(row[i]);
        // A NaN fails the comparison, so it takes the lead, and the second test lets it keep it.
        if (!(largest ? value <= best[i] : value >= best[i]) && best[i] == best[i]) {
          best[i] = value;
          places[i] = place;
        }
      }
    }
  });
}

// For long rows. The vector loops of reductions find each block's extreme, and only the best is searched.
template <class T>
KernelPtr argreduce_rows(AxisView x, DType dtype, bool largest) {
  constexpr int64_t kBlock = 64, kBlocks = 64;
  const Reducer reducer = find_reducer(largest ? "max" : "min", dtype);
  return make_kernel([=, split = WorkSplit(x.outer, 2 * x.size())](const KernelArgs& args) {
    const auto beats = [largest](auto value, auto best) {
      return !(largest ? value <= best : value >= best) && best == best;
    };
    split.run([&](int64_t row, int64_t end, int) {
      for (; row < end; ++row) {
        const T* values = args.input<T>(0) + row * x.length;
        Total<T> best = values[0], extremes[kBlocks];
        int64_t place = 0;
        for (int64_t first = 0; first < x.length;) {
          const int64_t width = std::min(kBlock, x.length - first);
          const int64_t blocks = std::min(kBlocks, (x.length - first) / width);
          std::fill_n(extremes, blocks, std::bit_cast<Total<T>>(reducer.identity));
          reducer.folds.each_row(extremes, values + first, blocks, width);
          for (int64_t i = 0; i < blocks; ++i, first += width) {
            if (beats(extremes[i], best)) best = extremes[i], place = first;
          }
        }
        while (values[place] != static_cast<T>(best) && values[place] == values[place]) ++place;
        args.output<int64_t>(0)[row] = place;
      }
    });
  });
}

KernelPtr make_argreduce(const KernelSpec& spec) {
  const AxisView x(spec.inputs.at(0));
  if (x.length == 0 && x.outer * x.inner > 0) throw Error("an empty axis has no largest or smallest element");
  return visit_dtype(spec.inputs[0].dtype, [&]<class T>() {
    if constexpr (sizeof(T) >= 4) {
      if (x.inner == 1 && x.length >= 256 && !plain_only())
        return argreduce_rows<T>(x, spec.inputs[0].dtype, spec[kLargest]);
    }
    return spec[kLargest] ? argreduce_of<T, true>(x) : argreduce_of<T, false>(x);
  });
}

template <class T>
using Sum = decltype(wrapping(Total<T>{}));

// Each addition waits for the one before it, so several rows go abreast.
template <int kRows, class T>
void sum_rows(T* out, const T* in, int64_t length, int64_t step) {
  Sum<T> sums[kRows] = {};
  for (int64_t left = length, i = step > 0 ? 0 : length - 1; left > 0; --left, i += step) {
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      sums[row] += wrapping(convert<Total<T>>(in[row * length + i]));
      out[row * length + i] = convert<T>(sums[row]);
    }
  }
}

template <class T>
KernelPtr cumsum_of(AxisView x, int64_t step) {
  if (x.inner == 1) {
    return make_kernel([=, split = WorkSplit(x.outer, 10 * x.size())](const KernelArgs& args) {
      split.run([&](int64_t row, int64_t end, int) {
        T* out = args.output<T>(0);
        const T* in = args.input<T>(0);
        for (; row + 4 <= end; row += 4)
          sum_rows<4>(out + row * x.length, in + row * x.length, x.length, step);
        for (; row < end; ++row) sum_rows<1>(out + row * x.length, in + row * x.length, x.length, step);
      });
    });
  }
  return scan_bands(x, [=](const KernelArgs& args, int64_t slab, int64_t first, int64_t lines) {
    std::array<Sum<T>, kBand> sums;
    std::fill_n(sums.begin(), lines, 0);
    for (int64_t left = x.length, place = step > 0 ? 0 : left - 1; left > 0; --left, place += step) {
      const T* in = args.input<T>(0) + (slab * x.length + place) * x.inner + first;
      T* out = args.output<T>(0) + (slab * x.length + place) * x.inner + first;
      for (int64_t i = 0; i < lines; ++i) {
        sums[i] += wrapping(convert<Total<T>>(in[i]));
        out[i] = convert<T>(sums[i]);
      }
    }
  });
}

KernelPtr make_cumsum(const KernelSpec& spec) {
  return visit_dtype(spec.inputs.at(0).dtype, [&]<class T>() {
    return cumsum_of<T>(AxisView(spec.inputs[0]), spec[kBackwards] ? -1 : 1);
  });
}

// y[i] = y[i - 1] * factors[i], from one; or with terms, y[i] = y[i - 1] * factors[i] + terms[i], from zero.
template <class T, bool has_terms>
KernelPtr cumprod_of(AxisView x, int64_t step) {
  return scan_bands(x, [=](const KernelArgs& args, int64_t slab, int64_t first, auto lines) {
    const T *factors = args.input<T>(0), *terms = args.input<T>(has_terms ? 1 : 0);
    T* out = args.output<T>(0);
    std::array<Sum<T>, std::same_as<decltype(lines), int64_t> ? kBand : 1> totals;
    for (int64_t i = 0; i < lines; ++i) totals[i] = has_terms ? 0 : 1;
    int64_t at = (slab * x.length + (step > 0 ? 0 : x.length - 1)) * x.inner + first;
    for (int64_t left = x.length; left > 0; --left, at += step * x.inner) {
      for (int64_t i = 0; i < lines; ++i) {
        totals[i] *= wrapping(convert<Total<T>>(factors[at + i]));
        if constexpr (has_terms) totals[i] += wrapping(convert<Total<T>>(terms[at + i]));
        out[at + i] = convert<T>(totals[i]);
      }
    }
  });
}

KernelPtr make_cumprod(const KernelSpec& spec) {
  const AxisView x(spec.inputs.at(0));
  const int64_t step = spec[kBackwards] ? -1 : 1;
  return visit_dtype(spec.inputs[0].dtype, [&]<class T>() {
    return spec.inputs.size() > 1 ? cumprod_of<T, true>(x, step) : cumprod_of<T, false>(x, step);
  });
}

const Registration kRows{{.name = "argreduce", .attributes = {kLargest}, .make = make_argreduce},
                         {.name = "cumsum", .attributes = {kBackwards}, .make = make_cumsum},
                         {.name = "cumprod", .attributes = {kBackwards}, .make = make_cumprod}};

}  // namespace
}  // namespace mxgluon::cpu
