#include "runtime/programs/census.h"

#include <algorithm>
#include <unordered_set>

#include "runtime/programs/spare_weights.h"

namespace mxgluon {

Census take_census(const Call& call, std::span<const ArrayPtr> weights) {
  Pool& pool = *call.plan->program->device->pool;
  Census census;
  std::unordered_set<const void*> seen;
  const auto add_weight = [&](const ArrayPtr& array) {
    if (!array || !seen.insert(array->storage.get()).second) return;
    (array->storage->is_dropped() ? census.dropped : census.weights) += array->storage->bytes();
  };
  std::ranges::for_each(weights, add_weight);
  for (const auto& plan : call.plans()) {
    std::ranges::for_each(plan->program->tables, add_weight);
    for (const Plan::Kept& kept : plan->kept) {
      if (!seen.insert(kept.form.get()).second) continue;
      int64_t& share = kept.form->stamp == 0 ? census.to_make
                       : kept.step < 0       ? census.prepared
                                             : census.packed;
      share += kept.form->memory()->bytes();
    }
  }
  for (const SpareWeight& spare : call.plan->spares) {
    const Storage& storage = *call.arrays[spare.input]->storage;
    if (storage.may_drop()) census.to_drop += storage.bytes();
  }
  // An empty form has addresses, but no page of it has been touched.
  int64_t empty = census.to_make;
  PlanCache::visit_all(pool, [&](const Plan& plan) {
    census.plans += plan.own_bytes;
    for (const Plan::Kept& kept : plan.kept) {
      if (seen.insert(kept.form.get()).second)
        (kept.form->stamp == 0 ? empty : census.other_forms) += kept.form->memory()->bytes();
    }
  });
  const Pool::Statistics statistics = pool.statistics();
  census.idle_arenas = ArenaShelf::idle_bytes(pool);
  census.pool_cache = statistics.cached_bytes;
  census.other_arrays = statistics.live_bytes - empty - census.weights - census.packed - census.prepared -
                        census.other_forms - census.idle_arenas;
  return census;
}

}  // namespace mxgluon
