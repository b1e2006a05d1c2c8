// Convolutions and matrix products as plain descriptions, and the implementations that take them.
// `linear.cc` reads the descriptions from a `KernelSpec` and chooses.
#pragma once

#include <array>

#include "cpu/product/loops.h"
#include "runtime/kernel.h"

namespace mxgluon::cpu {

// out = activation((product + shift) * scale + bias + residual), by the operands' places among a kernel's
// inputs.
struct Epilogue {
  int shift = -1, scale = -1, bias = -1, residual = -1;
  Activation activation = Activation::none;
};

template <class T>
const T* optional_input(const KernelArgs& args, int index) {
  return index < 0 ? nullptr : args.input<T>(index);
}

template <class T>
Channelwise<T> channelwise_of(const KernelArgs& args, const Epilogue& epilogue) {
  return {optional_input<T>(args, epilogue.shift), optional_input<T>(args, epilogue.scale),
          optional_input<T>(args, epilogue.bias)};
}

// Output `i` reads the input at `i * stride + tap * dilation - pad`, and zero outside it.
struct WindowAxis {
  int64_t input = 1, output = 1, taps = 1, stride = 1, dilation = 1, pad = 0;
  int64_t weight_stride = 0, output_stride = 0;

  int64_t span() const { return (taps - 1) * dilation + 1; }
};

// The input is dense and channels-last. The weights and the output may be strided parts of the operands,
// which lets a data gradient be written as convolutions.
struct Convolution {
  DType dtype;
  int64_t batch, groups, in_channels, out_channels;  // channels of one group
  std::array<WindowAxis, 3> axes;                    // missing ones come first, with size one
  int64_t weight_offset = 0, weight_group_stride, weight_out_stride, weight_in_stride;
  int64_t output_offset = 0, output_image_stride;
  bool constant_weights = false;
  Epilogue epilogue;

  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  int64_t pixels() const { return batch * axes[0].output * axes[1].output * axes[2].output; }
  int64_t patch() const { return taps() * in_channels; }
  int64_t image_pixels() const { return axes[0].input * axes[1].input * axes[2].input; }  // of the input
  int64_t input_pixel_stride() const { return groups * in_channels; }
  // Whether the first axis is missing, or might as well be.
  bool is_flat() const {
    return axes[0].input == 1 && axes[0].output == 1 && axes[0].taps == 1 && axes[0].pad == 0;
  }
  bool is_depthwise() const { return groups > 1 && in_channels == 1 && out_channels == 1; }

  // Of a tap, counted in row-major order, in the first filter.
  int64_t weight_offset_of(int64_t tap) const {
    int64_t offset = weight_offset;
    for (int i = 2; i >= 0; tap /= axes[i--].taps) offset += tap % axes[i].taps * axes[i].weight_stride;
    return offset;
  }
};

// The output is dense and row-major.
struct Matmul {
  struct Operand {
    Ints batch_strides;
    int64_t row_stride, column_stride;
  };
  DType dtype;
  Ints batch;  // without axes of size one
  int64_t rows, columns, depth;
  Operand a, b;
  bool constant_b;
  Epilogue epilogue;
};

// Of the element at `index`, counted in row-major order.
inline int64_t offset_of(int64_t index, const Ints& extents, const Ints& strides) {
  int64_t offset = 0;
  for (size_t i = extents.size(); i-- > 0; index /= extents[i]) offset += index % extents[i] * strides[i];
  return offset;
}

Epilogue read_epilogue(const KernelSpec&);
Matmul read_matmul(const KernelSpec&);
// With its epilogue; or for a gradient's kernel, the convolution that it is the gradient of.
Convolution read_convolution(const KernelSpec&);
// Only where its windows lie, for a kernel from `x` to `y` that has no float weights.
Convolution read_windows(const KernelSpec&, const TensorDesc& x, const TensorDesc& y,
                         std::span<const int64_t> taps, int64_t groups);
// The best of ours.
KernelPtr make_own_convolution(const Convolution&);

KernelPtr make_recurrent(const KernelSpec&);
KernelPtr make_attention(const KernelSpec&);
KernelPtr make_convolution_chain(const KernelSpec&);

// Ours, for every type and shape.
KernelPtr make_gemm_matmul(const Matmul&);
KernelPtr make_gemm_convolution(const Convolution&);
KernelPtr make_gemm_weight_gradient(const Convolution&);
// Only where `is_depthwise`.
KernelPtr make_depthwise_convolution(const Convolution&);
KernelPtr make_depthwise_weight_gradient(const Convolution&);

// Null unless the groups are narrow.
KernelPtr make_grouped_convolution(const Convolution&);
KernelPtr make_grouped_weight_gradient(const Convolution&);
// Null unless the filters are too few to fill a vector.
KernelPtr make_thin_convolution(const Convolution&);

// Null where Winograd's algorithm does not apply, would not be faster, or is off: by MXGLUON_WINOGRAD=0 or
// `plain_only`.
KernelPtr make_winograd_convolution(const Convolution&);
KernelPtr make_winograd_weight_gradient(const Convolution&);

// These take float32, and return null for what is not on the allow-list, or is slow there.
namespace onednn {
KernelPtr make_matmul(const Matmul&);
KernelPtr make_convolution(const Convolution&, int rank);  // of so many spatial axes
}  // namespace onednn

}  // namespace mxgluon::cpu
