// The only problems that oneDNN is given.
//
// It picks among dozens of implementations, and some of them are wrong, crash or hang at the edges of their
// range. So a problem goes to it only if it is of a class in the table of `allow_list.cc`, and `make
// test-kernels` sweeps each class. Everything else runs on our kernels.
#pragma once

#include "cpu/convolution/problem.h"

namespace mxgluon::cpu::onednn {

enum class Operation { forward, data_gradient, weight_gradient, average_pool };

// `operands` is the type that is multiplied or summed. Pooling is described as a depthwise convolution.
bool is_allowed(Operation operation, DType operands, const Convolution& problem);
bool is_allowed(DType operands, const Matmul& problem);

}  // namespace mxgluon::cpu::onednn
