// A kernel's output and epilogue, for the loops that finish their sums in registers.
#pragma once

#include "cpu/product/loops.h"

namespace mxgluon::cpu {

// out = activation(channelwise(sum) + addend). Each storage is float32, or that of the kernel's input.
struct Results {
  void* out;
  const void* addend = nullptr;  // or `out` itself; it has the offsets of `out`
  Channelwise<float> channelwise = {};
  Activation activation = Activation::none;
  Storage storage = Storage::plain, addend_storage = Storage::plain;
  bool rounds_natively = machine().sums_bfloat16;  // to bfloat16
};

}  // namespace mxgluon::cpu
