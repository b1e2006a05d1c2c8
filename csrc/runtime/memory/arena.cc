#include "runtime/memory/arena.h"

#include <algorithm>

namespace mxgluon {
namespace {

std::vector<std::weak_ptr<ArenaShelf>> shelves;

}  // namespace

Arena::Arena(Device& device, int64_t bytes, Pool::Fit fit) : device(device), bytes(bytes) {
  if (bytes > 0) storage.emplace(device, bytes, fit);
}

Binding& Arena::binding(const std::shared_ptr<const Plan>& plan) {
  for (const auto& [bound, binding] : bindings) {
    if (!bound.owner_before(plan) && !plan.owner_before(bound)) return *binding;
  }
  std::erase_if(bindings, [](const auto& entry) { return entry.first.expired(); });
  return *bindings.emplace_back(plan, device.bind(*plan)).second;
}

std::shared_ptr<ArenaShelf> ArenaShelf::make(bool binds) {
  auto shelf = std::make_shared<ArenaShelf>(ArenaShelf{binds, {}});
  if (shelves.size() == shelves.capacity())
    std::erase_if(shelves, std::mem_fn(&std::weak_ptr<ArenaShelf>::expired));
  shelves.push_back(shelf);
  return shelf;
}

void ArenaShelf::empty_all(const Pool& pool) {
  for (const auto& known : shelves) {
    if (const auto shelf = known.lock())
      std::erase_if(shelf->idle, [&](const auto& arena) { return arena->device.pool.get() == &pool; });
  }
}

int64_t ArenaShelf::idle_bytes(const Pool& pool) {
  int64_t bytes = 0;
  for (const auto& known : shelves) {
    const auto shelf = known.lock();
    for (size_t i = 0; shelf && i < shelf->idle.size(); ++i)
      bytes += shelf->idle[i]->device.pool.get() == &pool ? shelf->idle[i]->bytes : 0;
  }
  return bytes;
}

Lease::Lease(std::shared_ptr<ArenaShelf> shelf, Device& device, int64_t bytes, Pool::Fit fit)
    : shelf_(std::move(shelf)) {
  if (shelf_) {
    auto& idle = shelf_->idle;
    const auto smallest = [&](int64_t at_least) {
      auto best = idle.end();
      for (auto it = idle.begin(); it != idle.end(); ++it) {
        const bool fits = &(*it)->device == &device && (*it)->bytes >= at_least;
        if (fits && (best == idle.end() || (*it)->bytes <= (*best)->bytes)) best = it;
      }
      return best;
    };
    if (const auto found = smallest(bytes); found != idle.end()) {
      arena_ = std::move(*found);
      idle.erase(found);
      return;
    }
    // The new arena replaces one that is too small, so the shelf holds no more than were ever in use at once.
    if (const auto found = smallest(0); found != idle.end()) idle.erase(found);
    fit = Pool::Fit::close;
  }
  if (shelf_ || bytes > 0) arena_ = std::make_unique<Arena>(device, bytes, fit);
}

Lease::~Lease() {
  if (shelf_ && arena_) shelf_->idle.push_back(std::move(arena_));
}

Binding* Lease::binding(const std::shared_ptr<const Plan>& plan) const {
  return shelf_ && shelf_->binds ? &arena_->binding(plan) : nullptr;
}

}  // namespace mxgluon
