// Gathering single elements along the middle axis of [outer, length, inner] arrays, and its gradient.
//
// There are as many indices as elements, so each is read once, as the user gave it: the kernel converts it,
// and applies the mode to one that is out of range. Indices and gathered data may have any strides. The
// gradient shares out slabs and bands of columns, so each sum has one thread and takes its terms in order.
#include <array>
#include <cstring>

#include "cpu/arrays/array_kernels.h"
#include "cpu/fused/scalars.h"
#include "cpu/work_split.h"
#include "runtime/indices.h"

namespace mxgluon::cpu {
namespace {

// "clip", "wrap", "raise", which counts negative indices from the end, or empty, which refuses them.
constexpr Key<std::string> kMode{"mode", kOptional};

class Positions {
 public:
  Positions(const KernelSpec& spec, int64_t length)
      : length_(length),
        turn_(spec[kMode] == "raise" || spec[kMode] == "wrap" ? length : 0),
        clips_(spec[kMode] == "clip"),
        wraps_(spec[kMode] == "wrap") {}

  template <class Index>
  int64_t operator()(Index given) const {
    if constexpr (std::floating_point<Index>) {
      if (!(std::abs(given) < 0x1p62f)) [[unlikely]]
        return mended(convert<int64_t>(given), length_, clips_, wraps_);
    }
    const auto index = static_cast<int64_t>(given), position = index + (index >> 63 & turn_);
    if (static_cast<uint64_t>(position) < static_cast<uint64_t>(length_)) [[likely]]
      return position;
    return mended(index, length_, clips_, wraps_);
  }

 private:
  [[gnu::noinline, gnu::cold]] static int64_t mended(int64_t index, int64_t length, bool clips, bool wraps) {
    if (length > 0 && clips) return std::clamp<int64_t>(index, 0, length - 1);
    if (length > 0 && wraps) return (index % length + length) % length;
    throw out_of_range(index, length);
  }

  int64_t length_, turn_;
  bool clips_, wraps_;
};

template <class Visitor>
KernelPtr visit_index(DType dtype, Visitor visitor) {
  if (dtype == DType::i64) return visitor(int64_t{});
  if (dtype == DType::i32) return visitor(int32_t{});
  if (dtype == DType::f32) return visitor(float{});
  throw Error("indices must be int64, int32 or float32, not " + std::string(name_of(dtype)));
}

// One of the three loops over the result, with its steps in the indices and in the data.
struct Loop {
  int64_t count, index, data;
};

template <class T, class Index>
[[gnu::noinline]] void gather_line(T* __restrict out, const T* data, const Index* indices, const Loop line,
                                   int64_t stride, const Positions position) {
  if (line.index == 1 && line.data == 0 && stride == 1) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < line.count; ++i) out[i] = data[position(indices[i])];
  } else {
    for (int64_t i = 0; i < line.count; ++i)
      out[i] = data[i * line.data + position(indices[i * line.index]) * stride];
  }
}

template <class T, class Index>
KernelPtr gather_along_of(const KernelSpec& spec) {
  const TensorDesc &x = spec.inputs[0], &at = spec.inputs[1];
  const AxisView y(at);
  std::array<Loop, 3> loops{{{y.outer, at.strides[0], x.strides[0]},
                             {y.length, at.strides[1], 0},
                             {y.inner, at.strides[2], x.strides[2]}}};
  std::ranges::stable_partition(loops, [](const Loop& loop) { return loop.count == 1; });
  const Positions position(spec, AxisView(x).length);
  const WorkSplit split(y.size(), 12 * y.size());
  return make_kernel([=, stride = x.strides[1]](const KernelArgs& args) {
    split.run([&](int64_t begin, int64_t end, int) {
      const auto& [outer, middle, line] = loops;
      int64_t k = begin % line.count, j = begin / line.count % middle.count;
      for (int64_t i = begin / line.count / middle.count; begin < end; k = 0) {
        const int64_t count = std::min(line.count - k, end - begin);
        gather_line(args.output<T>(0) + begin,
                    args.input<T>(0) + i * outer.data + j * middle.data + k * line.data,
                    args.input<Index>(1) + i * outer.index + j * middle.index + k * line.index,
                    {count, line.index, line.data}, stride, position);
        begin += count;
        if (++j == middle.count) j = 0, ++i;
      }
    });
  });
}

KernelPtr make_gather_along(const KernelSpec& spec) {
  require_dense(spec, spec.outputs.at(0));
  return visit_index(spec.inputs.at(1).dtype, [&]<class Index>(Index) {
    return visit_bits(spec.inputs[0].dtype, [&]<class T>() { return gather_along_of<T, Index>(spec); });
  });
}

template <class T, class Index>
KernelPtr spread_along_of(const KernelSpec& spec) {
  const AxisView y(spec.outputs[0]);
  const int64_t count = spec.inputs[0].shape[1], outer = spec.inputs[0].strides[0];
  const int64_t down = spec.inputs[0].strides[1], across = spec.inputs[0].strides[2];
  const int64_t bands =
      std::max<int64_t>(std::min(y.inner / 32, 4 * num_threads() / std::max<int64_t>(y.outer, 1)), 1);
  const WorkSplit split(y.outer * bands, 2 * y.size() + 12 * spec.inputs[1].size());
  const WorkSplit clearing(y.size(), 2 * y.size());
  return make_kernel([=, positions = Positions(spec, y.length)](const KernelArgs& args) {
    // Slabs that one thread owns are cleared as it comes to them, and are then in its cache.
    const bool by_slab = bands == 1 && y.outer > 1;
    if (!by_slab) clear(args.output<T>(0), clearing);
    split.run([&](int64_t begin, int64_t end, int) {
      const Positions position = positions;
      for (int64_t item = begin; item < end; ++item) {
        const int64_t slab = by_slab ? item : item / bands, band = item - slab * bands;
        T* sums = args.output<T>(0) + slab * y.length * y.inner;
        const T* terms = args.input<T>(1) + slab * count * y.inner;
        const Index* indices = args.input<Index>(0) + slab * outer;
        if (by_slab) std::fill_n(sums, y.length * y.inner, T{});
        if (y.inner == 1) {
          for (int64_t i = 0; i < count; ++i) sums[position(indices[i * down])] += terms[i];
          continue;
        }
        const int64_t first = y.inner * band / bands, last = y.inner * (band + 1) / bands;
        for (int64_t i = 0; i < count; ++i, terms += y.inner, indices += down) {
          for (int64_t j = first; j < last; ++j)
            sums[position(indices[j * across]) * y.inner + j] += terms[j];
        }
      }
    });
  });
}

KernelPtr make_spread_along(const KernelSpec& spec) {
  require_dense(spec, spec.inputs.at(1));
  require_dense(spec, spec.outputs.at(0));
  return visit_index(spec.inputs[0].dtype, [&]<class Index>(Index) {
    return visit_floating(spec.outputs[0].dtype, [&]<class T>() { return spread_along_of<T, Index>(spec); });
  });
}

const Registration kRows{{.name = "gather_along", .attributes = {kMode}, .make = make_gather_along},
                         {.name = "spread_along", .attributes = {kMode}, .make = make_spread_along}};

}  // namespace
}  // namespace mxgluon::cpu
