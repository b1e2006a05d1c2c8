// The sizes of an attention problem, and where its operands lie.
//
// A *head* is one matrix of keys, and a *row* is one query of one of the group of query heads that share it.
// The rows of a query are adjacent, so the group reads each key once, and neighbouring rows see the same
// keys.
#pragma once

#include "cpu/kernels.h"
#include "cpu/product/gemm.h"
#include "cpu/product/linear.h"
#include "cpu/scratch.h"

namespace mxgluon::cpu::attention {

enum Input { kQueries, kKeys, kValues, kScale, kFirstOther };

// Whether the products may round their factors to bfloat16.
inline constexpr Key<bool> kMayNarrow{"may_narrow"};

// One head's part of an operand.
template <class T>
struct Matrix {
  T* data;
  int64_t group, member_stride, row_stride, column_stride;

  // Calls `body(i, address)` for each of `rows`, counting `i` from zero.
  template <class Body>
  void each(Range rows, Body body) const {
    int64_t query = rows.begin / group, member = rows.begin % group;
    for (int64_t i = 0; i < rows.size(); ++i) {
      body(i, data + query * row_stride + member * member_stride);
      if (++member == group) member = 0, ++query;
    }
  }
};

// The strides of an operand, in elements.
struct Layout {
  Ints head_strides;
  int64_t group, member_stride, row_stride, column_stride;
};

struct Problem {
  explicit Problem(const KernelSpec& spec)
      : head_axes(spec.inputs.at(kKeys).shape.begin(), spec.inputs[kKeys].shape.end() - 2),
        queries(size(spec.inputs[kQueries], 2)),
        keys(size(spec.inputs[kKeys], 2)),
        depth(size(spec.inputs[kKeys], 1)),
        width(size(spec.inputs.at(kValues), 1)),
        group(head_axes.empty() ? 1
                                : size(spec.inputs[kQueries], 3) / std::max<int64_t>(head_axes.back(), 1)),
        rows(queries * group) {
    for (int64_t extent : head_axes) heads *= extent;
  }

  Layout by_key(const TensorDesc& x) const {
    const int64_t column_stride = size(x, 1) == 1 ? 1 : x.strides.back();
    return {Ints(x.strides.begin(), x.strides.end() - 2), 1, 0, *(x.strides.end() - 2), column_stride};
  }

  Layout by_row(const TensorDesc& x) const {
    Layout layout = by_key(x);
    if (group > 1) {
      layout.group = group, layout.member_stride = layout.head_strides.back();
      layout.head_strides.back() *= group;
    }
    return layout;
  }

  // The same, for an operand whose rows must be contiguous.
  Layout by_whole_row(const TensorDesc& x) const {
    if (size(x, 1) > 1 && x.strides.back() != 1) throw Error("attention expects contiguous rows");
    return by_row(x);
  }

  template <class T>
  Matrix<T> matrix(T* data, const Layout& layout, int64_t head, int64_t item = 1) const {
    return {data + offset_of(head, head_axes, layout.head_strides) * item, layout.group,
            layout.member_stride * item, layout.row_stride * item, layout.column_stride * item};
  }

  static int64_t size(const TensorDesc& x, int from_end) { return *(x.shape.end() - from_end); }

  Ints head_axes;
  int64_t queries, keys, depth, width, group, rows, heads = 1;
};

// Of the two products of forward, with no key hidden.
inline int64_t count_flops(const KernelSpec& spec) {
  const Problem problem(spec);
  return 2 * problem.heads * problem.rows * problem.keys * (problem.depth + problem.width);
}

// How many hidden keys a kernel reads depends on its vectors, and that shows if they are not finite.
inline CheckPolicy check_policy(const KernelSpec& spec) {
  return {.in_float64 = !spec[kMayNarrow], .padded_factors = {kKeys, kValues}};
}

}  // namespace mxgluon::cpu::attention
