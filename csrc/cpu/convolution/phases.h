// A convolution as several smaller ones, each of which writes a part of the output with a part of the taps.
// That spares multiplications by zero: by the gaps of a stride in a data gradient, and by wide padding.
#pragma once

#include "cpu/product/linear.h"

namespace mxgluon::cpu {

using MakeConvolution = KernelPtr (*)(const Convolution&);

// The data gradient of `forward`, which is also a deconvolution.
KernelPtr make_phased_data_gradient(const Convolution& forward, MakeConvolution make);

// Null unless enough of the products are with padding.
KernelPtr make_without_padding(const Convolution& problem, MakeConvolution make);

}  // namespace mxgluon::cpu
