// Kernels that go along the middle axis of a dense [outer, length, inner] array: argreduce, argsort, cumsum.
//
// Argreduce and cumsum take a band of neighbouring lines at a time, so that they read whole cache lines when
// the axis is not the last. Argsort copies each line out, with its positions, and sorts the copy.
#include <algorithm>
#include <array>

#include "cpu/arrays/array_kernels.h"
#include "cpu/fused/scalars.h"
#include "cpu/work_split.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<bool> kLargest{"largest"}, kDescending{"descending"};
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

// An integer that orders as the element does, with both zeros equal and every NaN last.
template <class T>
int64_t sort_key(T element) {
  const auto x = convert<Total<T>>(element);
  if constexpr (std::floating_point<Total<T>>) {
    const auto magnitude = std::bit_cast<int64_t>(std::abs(x));
    return x != x ? std::numeric_limits<int64_t>::max() : x < 0 ? -magnitude : magnitude;
  } else {
    return x;
  }
}

// A key and its position, which breaks ties and so makes any sort stable.
using Entry = std::pair<int64_t, int64_t>;

template <class T>
void read_entries(std::span<Entry> entries, const void* array, int64_t first, int64_t stride,
                  bool descending) {
  const T* line = static_cast<const T*>(array) + first;
  for (int64_t i = 0; i < std::ssize(entries); ++i) {
    const int64_t key = sort_key(line[i * stride]);
    entries[i] = {descending ? ~key : key, i};
  }
}

KernelPtr make_argreduce(const KernelSpec& spec) {
  const AxisView x(spec.inputs.at(0));
  if (x.length == 0 && x.outer * x.inner > 0) throw Error("an empty axis has no largest or smallest element");
  return visit_dtype(spec.inputs[0].dtype, [&]<class T>() {
    return spec[kLargest] ? argreduce_of<T, true>(x) : argreduce_of<T, false>(x);
  });
}

KernelPtr make_argsort(const KernelSpec& spec) {
  const AxisView x(spec.inputs.at(0));
  const bool descending = spec[kDescending];
  const auto read = visit_dtype(spec.inputs[0].dtype, []<class T>() { return &read_entries<T>; });
  const WorkSplit split(x.outer * x.inner, 300 * x.size());
  const auto sort = [=](const KernelArgs& args) {
    split.run([&](int64_t begin, int64_t end, int worker) {
      const std::span entries(static_cast<Entry*>(args.scratch) + worker * x.length, x.length);
      for (int64_t line = begin; line < end; ++line) {
        const int64_t first = line / x.inner * x.length * x.inner + line % x.inner;
        read(entries, args.inputs[0], first, x.inner, descending);
        std::sort(entries.begin(), entries.end());
        for (int64_t i = 0; i < x.length; ++i)
          args.output<int64_t>(0)[first + i * x.inner] = entries[i].second;
      }
    });
  };
  return make_kernel(sort, split.workers * x.length * static_cast<int64_t>(sizeof(Entry)));
}

KernelPtr make_cumsum(const KernelSpec& spec) {
  const AxisView x(spec.inputs.at(0));
  return visit_dtype(spec.inputs[0].dtype, [x]<class T>() {
    return scan_bands(x, [x](const KernelArgs& args, int64_t slab, int64_t first, auto lines) {
      const T* in = args.input<T>(0) + slab * x.length * x.inner + first;
      T* out = args.output<T>(0) + slab * x.length * x.inner + first;
      std::array<decltype(wrapping(Total<T>{})), kBand> sums;
      std::fill_n(sums.begin(), int64_t{lines}, 0);
      for (int64_t place = 0; place < x.length; ++place, in += x.inner, out += x.inner) {
        for (int64_t i = 0; i < lines; ++i) {
          sums[i] += wrapping(convert<Total<T>>(in[i]));
          out[i] = convert<T>(sums[i]);
        }
      }
    });
  });
}

const Registration kRows{{.name = "argreduce", .attributes = {kLargest}, .make = make_argreduce},
                         {.name = "argsort", .attributes = {kDescending}, .make = make_argsort},
                         {.name = "cumsum", .make = make_cumsum}};

}  // namespace
}  // namespace mxgluon::cpu
