// Largest first, each into the tightest gap among the buffers already placed whose lifetimes meet its own.
//
// In training nearly all lifetimes meet, so those buffers are never listed one by one. A tree over the steps
// keeps their memory as merged ranges, of which there are few.
#include "runtime/memory/planner.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "runtime/errors.h"

namespace mxgluon {
namespace {

struct Range {
  int64_t from, to;
};
using Ranges = std::vector<Range>;

// Keeps `ranges` in order, and merges those that touch.
void insert(Ranges& ranges, Range added) {
  const auto first = std::ranges::lower_bound(ranges, added.from, {}, &Range::to);
  const auto end = std::ranges::upper_bound(ranges, added.to, {}, &Range::from);
  if (first == end) {
    ranges.insert(first, added);
  } else {
    *first = {std::min(first->from, added.from), std::max(end[-1].to, added.to)};
    ranges.erase(first + 1, end);
  }
}

// Which memory is taken at which steps. Node 1 spans them all, and nodes 2n and 2n + 1 are the halves of n.
class Occupancy {
 public:
  explicit Occupancy(int steps) : span_(std::bit_ceil(static_cast<unsigned>(steps))), nodes_(2 * span_) {}

  void add(const Allocation& allocation) {
    const Range range{allocation.offset, allocation.offset + allocation.bytes};
    visit(allocation, 1, 0, span_, [&](Node& node, bool covered) {
      insert(node.at_some_step, range);
      if (covered) insert(node.throughout, range);
    });
  }

  // The ranges may overlap, and come in any order.
  void collect(const Allocation& during, Ranges& taken) {
    visit(during, 1, 0, span_, [&](const Node& node, bool covered) {
      const Ranges& ranges = covered ? node.at_some_step : node.throughout;
      taken.insert(taken.end(), ranges.begin(), ranges.end());
    });
  }

 private:
  // Neither has what a node above holds throughout.
  struct Node {
    Ranges throughout, at_some_step;
  };

  // Goes down to the largest nodes that the lifetime covers.
  void visit(const Allocation& lifetime, size_t node, int64_t first, int64_t span, const auto& action) {
    if (first > lifetime.last || first + span <= lifetime.first) return;
    const bool covered = lifetime.first <= first && first + span - 1 <= lifetime.last;
    action(nodes_[node], covered);
    if (covered) return;
    visit(lifetime, 2 * node, first, span / 2, action);
    visit(lifetime, 2 * node + 1, first + span / 2, span / 2, action);
  }

  int64_t span_;
  std::vector<Node> nodes_;
};

}  // namespace

int64_t place(std::span<Allocation> allocations) {
  constexpr int64_t kLimit = int64_t{1} << 60;
  std::vector<Allocation*> order;
  int last_step = 0;
  for (Allocation& allocation : allocations) {
    if (allocation.bytes > kLimit) throw OutOfMemory("out of memory: an intermediate value is too large");
    allocation.bytes = (allocation.bytes + kAlignment - 1) / kAlignment * kAlignment;
    if (allocation.bytes > 0) order.push_back(&allocation);
    last_step = std::max(last_step, allocation.last);
  }
  if (order.empty()) return 0;
  std::ranges::stable_sort(order, std::greater{}, &Allocation::bytes);

  Occupancy occupancy(last_step + 1);
  Ranges taken;
  int64_t total = 0;
  for (Allocation* next : order) {
    taken.clear();
    occupancy.collect(*next, taken);
    std::ranges::sort(taken, {}, &Range::from);
    int64_t end = 0, best = -1, best_gap = INT64_MAX;
    for (const auto& [from, to] : taken) {
      if (from - end >= next->bytes && from - end < best_gap) best = end, best_gap = from - end;
      end = std::max(end, to);
    }
    next->offset = best < 0 ? end : best;
    total = std::max(total, next->offset + next->bytes);
    if (total > kLimit) throw OutOfMemory("out of memory: the intermediate values are too large");
    occupancy.add(*next);
  }
  return total;
}

}  // namespace mxgluon
