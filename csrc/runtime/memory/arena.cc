#include "runtime/memory/arena.h"

#include <algorithm>

namespace mxgluon {

Arena::Arena(Device& device, int64_t bytes) : device(device), bytes(bytes) {
  if (bytes > 0) storage.emplace(device, bytes);
}

Binding& Arena::binding(const std::shared_ptr<const Plan>& plan) {
  for (const auto& [bound, binding] : bindings) {
    if (!bound.owner_before(plan) && !plan.owner_before(bound)) return *binding;
  }
  std::erase_if(bindings, [](const auto& entry) { return entry.first.expired(); });
  return *bindings.emplace_back(plan, device.bind(*plan)).second;
}

Lease::Lease(std::shared_ptr<ArenaShelf> shelf, Device& device, int64_t bytes) : shelf_(std::move(shelf)) {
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
  }
  if (shelf_ || bytes > 0) arena_ = std::make_unique<Arena>(device, bytes);
}

Lease::~Lease() {
  if (shelf_ && arena_) shelf_->idle.push_back(std::move(arena_));
}

Binding* Lease::binding(const std::shared_ptr<const Plan>& plan) const {
  return shelf_ && shelf_->binds ? &arena_->binding(plan) : nullptr;
}

}  // namespace mxgluon
