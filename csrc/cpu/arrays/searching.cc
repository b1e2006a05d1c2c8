// Binary search for the values in each row of a matrix, in that row of a sorted one.
//
// Every search of a row takes the same steps and has no branch, so several go abreast and their loads
// overlap.
#include "cpu/arrays/array_kernels.h"
#include "cpu/fused/scalars.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<bool> kInclusive{"inclusive"};

template <int kAbreast, bool inclusive, class T>
void search(int64_t* out, const T* table, int64_t length, const T* values) {
  const auto is_below = [&](int64_t place, int i) -> int64_t {
    return inclusive ? widen(table[place]) <= widen(values[i]) : widen(table[place]) < widen(values[i]);
  };
  int64_t first[kAbreast] = {};
  for (; length > 1; length -= length / 2) {
#pragma GCC unroll 8
    for (int i = 0; i < kAbreast; ++i) first[i] += -is_below(first[i] + length / 2 - 1, i) & length / 2;
  }
  for (int i = 0; i < kAbreast; ++i) out[i] = length ? first[i] + is_below(first[i], i) : 0;
}

template <class T, bool inclusive>
KernelPtr count_below_of(const KernelSpec& spec) {
  const int64_t length = spec.inputs[0].shape.at(1), width = spec.inputs.at(1).shape.at(1);
  const int64_t size = spec.inputs[1].size();
  const WorkSplit split(size, size * 8 * (1 + std::bit_width(static_cast<uint64_t>(length))));
  return make_kernel([=](const KernelArgs& args) {
    split.run([&](int64_t i, int64_t end, int) {
      int64_t* out = args.output<int64_t>(0);
      for (int64_t row = i / width; i < end; ++row) {
        const T *table = args.input<T>(0) + row * length, *values = args.input<T>(1);
        const int64_t stop = std::min(end, (row + 1) * width);
        for (; i + 8 <= stop; i += 8) search<8, inclusive>(out + i, table, length, values + i);
        for (; i < stop; ++i) search<1, inclusive>(out + i, table, length, values + i);
      }
    });
  });
}

KernelPtr make_count_below(const KernelSpec& spec) {
  return visit_dtype(spec.inputs.at(0).dtype, [&]<class T>() {
    return spec[kInclusive] ? count_below_of<T, true>(spec) : count_below_of<T, false>(spec);
  });
}

const Registration kRow{{.name = "count_below", .attributes = {kInclusive}, .make = make_count_below}};

}  // namespace
}  // namespace mxgluon::cpu
