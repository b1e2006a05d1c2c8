// Gather and scatter along the middle axis of dense [outer, length, inner] arrays.
//
// An index selects a row of `inner` elements, which moves as one piece. Gather shares out the rows that it
// writes. Scatter shares out the rows of its result, and each thread goes through all the indices for those
// that are its own: updates then reach a row in their given order, with no locks.
#include <cstring>
#include <string>

#include "cpu/arrays/array_kernels.h"
#include "cpu/fused/scalars.h"
#include "cpu/fused/tile_loops.h"
#include "cpu/work_split.h"
#include "runtime/indices.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<bool> kAdd{"add"};
// The work of reaching a row that may be anywhere in memory.
constexpr int64_t kSeekWork = 16;

int64_t count_indices(const TensorDesc& indices) {
  if (indices.dtype != DType::i64)
    throw Error("indices must be int64, not " + std::string(name_of(indices.dtype)));
  return indices.size();
}

// Calls `body` with the size of a row, as a constant where that turns `memcpy` into a few instructions.
template <class Body>
KernelPtr with_row_bytes(int64_t bytes, Body body) {
  if (bytes == 1) return body(std::integral_constant<int64_t, 1>{});
  if (bytes == 2) return body(std::integral_constant<int64_t, 2>{});
  if (bytes == 4) return body(std::integral_constant<int64_t, 4>{});
  if (bytes == 8) return body(std::integral_constant<int64_t, 8>{});
  if (bytes == 12) return body(std::integral_constant<int64_t, 12>{});
  if (bytes == 16) return body(std::integral_constant<int64_t, 16>{});
  if (bytes == 32) return body(std::integral_constant<int64_t, 32>{});
  if (bytes == 64) return body(std::integral_constant<int64_t, 64>{});
  return body(bytes);
}

// `update(to, from)` applies one row of updates.
template <class Update>
KernelPtr scatter_with(const KernelSpec& spec, Update update) {
  const AxisView base(spec.inputs[0]);
  const int64_t count = count_indices(spec.inputs[1]);
  const int64_t row_bytes = base.inner * size_of(spec.inputs[0].dtype);
  const WorkSplit copying(base.outer * base.length, 2 * base.size());
  WorkSplit updating(base.outer * base.length, base.outer * count * (3 * base.inner + kSeekWork));
  // Each chunk inside one slab reads all the indices again, which only long rows repay.
  updating.chunks = std::min(updating.chunks, std::max(base.outer, base.inner / 8));
  return make_kernel([=](const KernelArgs& args) {
    const int64_t* indices = args.input<int64_t>(1);
    check_indices({indices, static_cast<size_t>(count)}, base.length);
    char* out = args.output<char>(0);
    if (const char* original = args.input<char>(0); original != out) {
      copying.run([&](int64_t begin, int64_t end, int) {
        std::memcpy(out + begin * row_bytes, original + begin * row_bytes, (end - begin) * row_bytes);
      });
    }
    // By value, since a store through `char*` could otherwise change any of these for all the compiler knows.
    updating.run([=](int64_t begin, int64_t end, int) {
      for (int64_t slab = begin / base.length; slab * base.length < end; ++slab) {
        const char* updates = args.input<char>(2) + slab * count * row_bytes;
        for (int64_t i = 0; i < count; ++i) {
          const int64_t row = slab * base.length + indices[i];
          if (row >= begin && row < end) update(out + row * row_bytes, updates + i * row_bytes);
        }
      }
    });
  });
}

KernelPtr make_gather(const KernelSpec& spec) {
  const AxisView x(spec.inputs.at(0));
  const int64_t count = count_indices(spec.inputs.at(1));
  const WorkSplit split(x.outer * count, x.outer * count * (2 * x.inner + kSeekWork));
  return with_row_bytes(x.inner * size_of(spec.inputs[0].dtype), [&](auto row_bytes) {
    return make_kernel([=](const KernelArgs& args) {
      const int64_t* indices = args.input<int64_t>(1);
      check_indices({indices, static_cast<size_t>(count)}, x.length);
      split.run([=](int64_t begin, int64_t end, int) {
        char* out = args.output<char>(0);
        for (int64_t slab = begin / count, row = begin; row < end; ++slab) {
          const char* source = args.input<char>(0) + slab * x.length * row_bytes;
          for (const int64_t first = slab * count, stop = std::min(end, first + count); row < stop; ++row) {
            std::memcpy(out + row * row_bytes, source + indices[row - first] * row_bytes, row_bytes);
          }
        }
      });
    });
  });
}

KernelPtr make_scatter(const KernelSpec& spec) {
  const DType dtype = spec.inputs.at(2).dtype;
  const int64_t inner = AxisView(spec.inputs[0]).inner;
  if (!spec[kAdd]) {
    return with_row_bytes(inner * size_of(dtype), [&](auto row_bytes) {
      return scatter_with(spec,
                          [row_bytes](char* to, const char* from) { std::memcpy(to, from, row_bytes); });
    });
  }
  if (dtype == DType::f32 && inner >= 16) {
    return scatter_with(spec, [inner, add = find_operation("add", dtype).loop](char* to, const char* from) {
      add(to, to, from, nullptr, inner, 0);
    });
  }
  return visit_dtype(dtype, [&]<class T>() {
    const auto add_rows_of = [&](auto length) {
      return scatter_with(spec, [length](char* to, const char* from) {
        auto* sums = reinterpret_cast<T*>(to);
        const auto* updates = reinterpret_cast<const T*>(from);
        for (int64_t i = 0; i < length; ++i)
          sums[i] = convert<T>(wrapping(widen(sums[i])) + wrapping(widen(updates[i])));
      });
    };
    return inner == 1 ? add_rows_of(std::integral_constant<int64_t, 1>{}) : add_rows_of(inner);
  });
}

const Registration kRows{{.name = "gather", .make = make_gather},
                         {.name = "scatter", .attributes = {kAdd}, .make = make_scatter}};

}  // namespace
}  // namespace mxgluon::cpu
