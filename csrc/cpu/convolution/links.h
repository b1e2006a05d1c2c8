// The kernels that can be links of a chain: those on images whose rows of results need only nearby rows.
#pragma once

#include "cpu/convolution/problem.h"

namespace mxgluon::cpu {

// Packed and channels-last, for a shape of four axes.
inline TensorDesc dense_image(DType dtype, const Ints& shape) {
  const int64_t row = shape.at(3) * shape[1];
  return {dtype, shape, {shape[2] * row, 1, row, shape[1]}};
}

// Whether our tiles are the choice for products of this type, rather than oneDNN's.
bool prefers_own_tiles(DType);

// One of our own kernels, which can run within a chunk of another's loop. It packs only its weights, in a
// form that does not depend on the number of images, the rows or the padding above them.
KernelPtr make_link(const KernelSpec&);

// A link has the attributes of its kernel, that kernel's name, and the shape and dtype of its result. The
// chain's first input is the data, and the rest are the further inputs of each link in turn.
inline constexpr Key<Records> kLinks{"links"};

struct Link {
  KernelSpec spec;
  int64_t first_input;  // the place among the chain's inputs of its second
  int residual = -1;    // the place among its own
  WindowAxis high;
  int64_t taps = 1;
  int64_t terms = 1;  // of one result

  const TensorDesc& data() const { return spec.inputs[0]; }
  const TensorDesc& result() const { return spec.outputs[0]; }
  bool has_weights() const { return spec.inputs.size() > 1; }
  int64_t groups() const { return has_weights() ? spec[kGroups] : 1; }
  bool is_depthwise() const;
  bool is_pointwise() const { return has_weights() && taps == 1 && !is_depthwise(); }
  bool is_thin() const { return is_depthwise() || spec.name == "stem_conv"; }
  bool has_dense_window() const { return has_weights() && taps > 1 && !is_thin(); }
  int64_t weight_bytes() const {
    return has_weights() ? spec.inputs[1].size() * size_of(spec.inputs[1].dtype) : 0;
  }
  int64_t row_bytes() const { return result().strides[2] * size_of(result().dtype); }
  double cycles_of_row() const;

  Range input_rows(Range rows) const {
    const int64_t top = rows.begin * high.stride - high.pad;
    const int64_t end = top + (rows.size() - 1) * high.stride + high.span();
    return {std::max<int64_t>(top, 0), std::min(end, high.input)};
  }
  // The spec of some of its images and rows.
  KernelSpec sliced(int64_t images, Range read, Range written) const;
};

std::vector<Link> read_links(const KernelSpec& chain);

// Whether our own kernel runs it well, with weights that it can pack.
bool suits_chains(const Link&);

}  // namespace mxgluon::cpu
