// What a forward kernel keeps for its backward outside the arena, such as the state of a library's operator.
//
// The kernel leaves it under the address of a buffer that the backward reads. The tape node of the call then
// collects all that was left in its arena, and holds it for as long as a backward may still run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace mxgluon {

using Keepsake = std::shared_ptr<void>;

void leave_keepsake(const void* address, Keepsake keepsake);

// Takes what this thread has left in this range of addresses.
std::vector<Keepsake> collect_keepsakes(const void* begin, int64_t bytes);

}  // namespace mxgluon
