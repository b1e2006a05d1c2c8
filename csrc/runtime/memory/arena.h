// The memory that a call's intermediate values live in. A call leases it, so no two calls share one.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/programs/plan.h"

namespace mxgluon {

struct Arena {
  Arena(Device& device, int64_t bytes, Pool::Fit fit);

  // The plan's binding to this arena, made on first use.
  Binding& binding(const std::shared_ptr<const Plan>& plan);

  Device& device;
  const int64_t bytes;
  std::optional<Storage> storage;
  std::vector<std::pair<std::weak_ptr<const Plan>, std::unique_ptr<Binding>>> bindings;
};

// Under static_alloc: the idle arenas of one block, which all its plans share.
struct ArenaShelf {
  static std::shared_ptr<ArenaShelf> make(bool binds);
  // Frees the idle arenas from this pool, on every shelf.
  static void empty_all(const Pool& pool);
  static int64_t idle_bytes(const Pool& pool);

  bool binds = false;  // static_shape
  std::vector<std::unique_ptr<Arena>> idle;
};

class Lease {
 public:
  // From the shelf if there is one, and otherwise from the device's pool.
  Lease(std::shared_ptr<ArenaShelf> shelf, Device& device, int64_t bytes, Pool::Fit fit = Pool::Fit::loose);
  Lease(Lease&&) = default;
  ~Lease();

  std::byte* data() const { return arena_ && arena_->storage ? arena_->storage->data() : nullptr; }
  // Null unless the block has static_shape.
  Binding* binding(const std::shared_ptr<const Plan>& plan) const;

 private:
  std::shared_ptr<ArenaShelf> shelf_;
  std::unique_ptr<Arena> arena_;
};

}  // namespace mxgluon
