// Shares a run of equal items among as many threads as their work repays.
#pragma once

#include <algorithm>

#include "runtime/threads.h"

namespace mxgluon::cpu {

struct WorkSplit {
  // `work` is that of all the items, in float32 additions on cached data.
  WorkSplit(int64_t items, int64_t work) : items(items) {
    // A few microseconds a chunk, and several chunks a thread so that a slow thread holds nobody up.
    constexpr int64_t kChunkWork = 1 << 16, kFewestChunks = 4, kChunksPerThread = 8;
    const int threads = num_threads();
    if (threads == 1 || work < kFewestChunks * kChunkWork) return;
    chunks = std::clamp<int64_t>(std::min(work / kChunkWork, threads * kChunksPerThread), 1,
                                 std::max<int64_t>(items, 1));
    workers = static_cast<int>(std::min<int64_t>(threads, chunks));
  }

  // Calls `body(begin, end, worker)` on ranges that are not empty and together cover the items.
  template <class Body>
  void run(Body&& body) const {
    if (chunks > 1) {
      parallel_for(chunks, workers, [&](int64_t chunk, int worker) {
        body(items * chunk / chunks, items * (chunk + 1) / chunks, worker);
      });
    } else if (items > 0) {
      body(0, items, 0);
    }
  }

  int64_t items, chunks = 1;
  int workers = 1;
};

}  // namespace mxgluon::cpu
