// What convolutions and matrix products on oneDNN share, whatever their types. Activations stay
// channels-last, so only weights are reordered: once if they are constant, and otherwise into the scratch on
// each run.
#pragma once

#include <optional>

#include "cpu/convolution/problem.h"
#include "cpu/onednn/common.h"
#include "cpu/work_split.h"

namespace mxgluon::cpu::onednn {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

inline Layout any_like(const Layout& layout) { return {layout.get_dims(), layout.get_data_type(), Tag::any}; }

// For `Kernel::packed_format`.
std::string name_of(const Layout& layout);

// oneDNN's generated code holds offsets in 32 bits.
bool is_addressable(std::initializer_list<Layout> layouts);

// Null unless one of the last two axes is contiguous, and nothing overlaps or runs backwards.
Layout describe_matrices(const Ints& shape, const Ints& strides, Type type);

// Settings that scale by a `vector`, sum a residual in place, and apply any activation but ReLU and ReLU6.
dnnl::primitive_attr attributes_for(const Epilogue& epilogue, const Layout& vector = {});

// A convolution in oneDNN's terms. Each descriptor is empty if oneDNN cannot do it.
struct Geometry {
  Geometry(const Convolution& problem, int rank, Type of_x, Type of_w, Type of_y);

  dnnl::primitive_desc forward(bool has_bias, const dnnl::primitive_attr& settings) const;
  dnnl::primitive_desc data_gradient() const;
  dnnl::primitive_desc weight_gradient() const;

  Layout x, w, y;

 private:
  dnnl::convolution_forward::primitive_desc hint() const;

  Ints strides_, gaps_, pads_begin_, pads_end_;
  bool is_addressable_;
};

// False also for its im2col convolution, which is slower than ours and takes far more scratch, and for its
// SSE4.1 code, which is no faster and in release 3.2 crashes on channels-last depthwise shapes.
bool is_fast_convolution(const dnnl::primitive_desc_base& descriptor);

// Runs a matmul, a convolution or one of its gradients on the kernel's first two inputs.
class Product final : public Kernel {
 public:
  // `weights` is our layout of the weights, or of their gradient. The epilogue's ReLU or ReLU6 is applied in
  // a pass of ours, since oneDNN's turn NaN into zero.
  Product(const dnnl::primitive_desc_base& descriptor, const Layout& weights, bool constant,
          const Epilogue& epilogue);

  void pack(const KernelArgs& args) const override;
  void run(const KernelArgs& args) const override;

 private:
  // `room` is whichever of the two has oneDNN's layout.
  void reorder(const void* from, void* to, void* room) const;

  const Epilogue epilogue_;
  const std::vector<std::pair<int, int>> vectors_;
  const bool gives_weights_, gives_bfloat16_;
  Primitive primitive_;
  std::optional<Primitive> reorder_;
  WorkSplit results_;
  int64_t blocked_bytes_ = 0;
};

}  // namespace mxgluon::cpu::onednn
