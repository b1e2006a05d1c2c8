// Recording work as a CUDA graph, and the binding that replays a plan's phases.
#pragma once

#include <functional>

#include "cuda/device.h"

namespace mxgluon::cuda {

// The executable graph of what `work` puts on the stream that it is given.
Owned capture(const std::function<void(Stream)>& work);

std::unique_ptr<Binding> make_replay(Gpu& gpu, const Plan& plan);

}  // namespace mxgluon::cuda
