// A convolution as a plain description, and the implementations that take it. `problem.cc` chooses.
#pragma once

#include <array>

#include "cpu/product/linear.h"

namespace mxgluon::cpu {

// Each list has one integer for each spatial axis.
inline constexpr Key<Ints> kStrides{"strides"}, kPadsBegin{"pads_begin"}, kDilations{"dilations", kOptional};
inline constexpr Key<int64_t> kGroups{"groups"};
// Pooling, which is "max" or "avg", has windows too.
inline constexpr Key<std::string> kPooling{"kind"};
inline constexpr Key<Ints> kWindow{"window"}, kPadsEnd{"pads_end"};
inline constexpr Key<bool> kCountPad{"count_pad"};
inline const std::vector<DeclaredKey> kPoolingKeys = {kPooling,   kWindow,  kStrides,
                                                      kPadsBegin, kPadsEnd, kCountPad};

// Output `i` reads the input at `i * stride + tap * dilation - pad`, and zero outside it.
struct WindowAxis {
  int64_t input = 1, output = 1, taps = 1, stride = 1, dilation = 1, pad = 0;
  int64_t weight_stride = 0, output_stride = 0;

  int64_t span() const { return (taps - 1) * dilation + 1; }
};

// The input is dense and channels-last. The weights and the output may be strided parts of the operands,
// which lets a data gradient be written as convolutions.
struct Convolution {
  DType dtype;                                       // of the input
  int64_t batch, groups, in_channels, out_channels;  // channels of one group
  std::array<WindowAxis, 3> axes;                    // missing ones come first, with size one
  int64_t weight_offset = 0, weight_group_stride, weight_out_stride, weight_in_stride;
  int64_t output_offset = 0, output_image_stride;
  bool constant_weights = false;
  bool small_weights = false;  // int8 within ±64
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

// With its epilogue; or for a gradient's kernel, the convolution that it is the gradient of.
Convolution read_convolution(const KernelSpec&, ProductKind);
// Only where its windows lie, for a kernel from `x` to `y` that has no float weights.
Convolution read_windows(const KernelSpec&, const TensorDesc& x, const TensorDesc& y,
                         std::span<const int64_t> taps, int64_t groups);
// Of a convolution whose second input is its weights.
int64_t convolution_flops(const KernelSpec&);

// Narrow groups, and filters too few to fill a vector, would leave most of a bfloat16 or int8 tile idle.
inline bool suits_narrow_tiles(const Convolution& problem) {
  return problem.out_channels >= (problem.groups > 1 ? 16 : 8);
}

// The best of ours.
KernelPtr make_own_convolution(const Convolution&);
// Ours, for every type and shape.
KernelPtr make_gemm_convolution(const Convolution&);
KernelPtr make_gemm_weight_gradient(const Convolution&);  // In bfloat16, see `on_paired_images`.
// Only where `is_depthwise`.
KernelPtr make_depthwise_convolution(const Convolution&);
KernelPtr make_depthwise_weight_gradient(const Convolution&);

// Null unless the groups are narrow.
KernelPtr make_grouped_convolution(const Convolution&);
KernelPtr make_grouped_weight_gradient(const Convolution&);
// Null unless the filters are too few to fill a vector.
KernelPtr make_thin_convolution(const Convolution&);

// Null where Winograd's algorithm does not apply, would not be faster, or is off.
KernelPtr make_winograd_convolution(const Convolution&);
KernelPtr make_winograd_weight_gradient(const Convolution&);
KernelPtr make_integer_winograd(const Convolution&);
// Whether it is faster in float32 than the direct algorithm is in bfloat16.
bool winograd_beats_bfloat16(const Convolution&);

// These run several smaller convolutions, each made by `make`: see `phases.cc`.
using MakeConvolution = KernelPtr (*)(const Convolution&);
// The data gradient of `forward`, which is also a deconvolution.
KernelPtr make_phased_data_gradient(const Convolution& forward, MakeConvolution make);
// Null unless enough of the products are with padding.
KernelPtr make_without_padding(const Convolution& problem, MakeConvolution make);

}  // namespace mxgluon::cpu
