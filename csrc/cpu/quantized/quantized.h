// The 8-bit kernels. Data are uint8 codes, dense and channels-last; weights are int8 and row-major.
//
//   quantized_conv(x, weights, scale, bias)      conv(x, weights) * scale + bias, as codes or float32
//   quantized_pool(x, factor, x_zero, y_zero)    pool(x - x_zero) * factor + y_zero
//   quantized_sum(a, a_factor, b, b_factor, offset)
//   quantized_encode(x, scale, zero)             round(x / scale) + zero, from float32; with several
//                                                scales and zeros, each is for an equal run of x
//   quantized_fit(x)                             those codes, scales and zeros, for the range of each run
//   quantized_pad(x, zero)                       x surrounded by its zero point, or by each sample's
//   quantized_pad(x, zero, scale)                the same from row-major float32, with its at most four
//                                                channels encoded as one word
//
// A convolution pads with the code 0, and knows no zero point: the lowering rule folds those into the bias.
// Where `takes` says so, it has the whole of an `Epilogue`.
#pragma once

#include "cpu/convolution/problem.h"
#include "cpu/quantized/loops.h"
#include "cpu/work_split.h"

namespace mxgluon::cpu {

const QuantizedLoops& chosen_quantized_loops();
const char* name_of_quantized_loops();

inline CheckPolicy requantizes(const KernelSpec&) { return {.requantizes = true}; }

// Works element by element on flat operands, by `body(loops, args, range)`.
template <class Body>
KernelPtr make_flat(const KernelSpec& spec, Body body) {
  const WorkSplit split(spec.outputs[0].size(), 3 * spec.outputs[0].size());
  KernelPtr kernel = make_kernel([split, body, loops = &chosen_quantized_loops()](const KernelArgs& args) {
    split.run([&](int64_t begin, int64_t end, int) { body(*loops, args, Range{begin, end}); });
  });
  kernel->implementation = name_of_quantized_loops();
  return kernel;
}

namespace onednn {
// Null for what oneDNN cannot do or does slowly. `saturates` is set if the kernel adds pairs of products in
// 16 bits. Like every quantized convolution, it reads its weights only in `pack`, and can unpack them.
KernelPtr make_quantized_convolution(const Convolution& problem, int rank, bool& saturates);
}  // namespace onednn

}  // namespace mxgluon::cpu
