// Largest first, each into the tightest gap among the buffers already placed whose lifetimes meet its own.
// These are found through buckets of steps, so a long chain plans in linear time.
#include "runtime/planner.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "runtime/errors.h"

namespace mxgluon {

int64_t place(std::span<Allocation> allocations) {
  constexpr int kBucketSteps = 32;
  constexpr int64_t kLimit = int64_t{1} << 60;
  std::vector<Allocation*> order;
  int last_step = 0;
  for (Allocation& allocation : allocations) {
    if (allocation.bytes > kLimit) throw OutOfMemory("out of memory: an intermediate value is too large");
    allocation.bytes = (allocation.bytes + kAlignment - 1) / kAlignment * kAlignment;
    if (allocation.bytes > 0) order.push_back(&allocation);
    last_step = std::max(last_step, allocation.last);
  }
  std::ranges::stable_sort(order, std::greater{}, &Allocation::bytes);

  std::vector<std::vector<const Allocation*>> buckets(order.empty() ? 0 : last_step / kBucketSteps + 1);
  std::vector<std::pair<int64_t, int64_t>> taken;
  int64_t total = 0;
  for (Allocation* next : order) {
    taken.clear();
    const int first_bucket = next->first / kBucketSteps, last_bucket = next->last / kBucketSteps;
    for (int bucket = first_bucket; bucket <= last_bucket; ++bucket) {
      for (const Allocation* other : buckets[bucket]) {
        const bool met_before = bucket > first_bucket && other->first / kBucketSteps < bucket;
        if (!met_before && other->first <= next->last && next->first <= other->last) {
          taken.emplace_back(other->offset, other->offset + other->bytes);
        }
      }
      buckets[bucket].push_back(next);
    }
    std::ranges::sort(taken);
    int64_t end = 0, best = -1, best_gap = INT64_MAX;
    for (const auto& [from, to] : taken) {
      if (from - end >= next->bytes && from - end < best_gap) best = end, best_gap = from - end;
      end = std::max(end, to);
    }
    next->offset = best < 0 ? end : best;
    total = std::max(total, next->offset + next->bytes);
    if (total > kLimit) throw OutOfMemory("out of memory: the intermediate values are too large");
  }
  return total;
}

}  // namespace mxgluon
