#include "runtime/programs/plan_cache.h"

#include <algorithm>
#include <unordered_set>

#include "runtime/programs/forms.h"
#include "runtime/threads.h"

namespace mxgluon {
namespace {

constexpr int64_t kMostPlanBytes = 64 << 20;
// Kernels for different sizes may pack a weight differently. A program keeps this many times the forms of its
// most demanding plan, and some more.
constexpr int64_t kMostFormSets = 3, kSpareFormBytes = 16 << 20;

uint64_t clock = 0;
int64_t plan_bytes = 0;

// Never destroyed, since programs may outlive static objects.
auto& caches() {
  static auto& all = *new std::unordered_set<PlanCache*>();
  return all;
}

size_t hash_of(std::span<const int64_t> sizes) {
  size_t hash = 0;
  for (int64_t size : sizes) hash = (hash ^ static_cast<size_t>(size)) * 0x9e3779b97f4a7c15 + 1;
  return hash;
}

}  // namespace

PlanCache::PlanCache() { caches().insert(this); }

PlanCache::~PlanCache() {
  caches().erase(this);
  clear();
}

std::shared_ptr<const Plan> PlanCache::find(std::span<const int64_t> sizes) {
  const size_t hash = hash_of(sizes);
  const int threads = num_threads();
  for (Entry& entry : entries_) {
    if (entry.hash != hash || entry.threads != threads || !std::ranges::equal(entry.sizes, sizes)) continue;
    entry.last_used = ++clock;
    return entry.plan;
  }
  return nullptr;
}

const Plan* PlanCache::latest() const {
  return !entries_.empty() && entries_.back().threads == num_threads() ? entries_.back().plan.get() : nullptr;
}

void PlanCache::add(std::span<const int64_t> sizes, std::shared_ptr<const Plan> plan) {
  // Larger programs keep fewer plans.
  const size_t most = std::clamp<size_t>(256 / (plan->steps.size() + 1), 16, 64);
  const auto is_new = [](const Plan::Kept& kept) { return kept.form->stamp == 0; };
  const bool adds_forms = std::ranges::any_of(plan->kept, is_new);
  entries_.push_back(
      {hash_of(sizes), Ints(sizes.begin(), sizes.end()), num_threads(), std::move(plan), ++clock});
  plan_bytes += entries_.back().plan->own_bytes;
  while (entries_.size() > most || (adds_forms && has_too_many_forms())) {
    const auto oldest = std::ranges::min_element(entries_, {}, &Entry::last_used);
    plan_bytes -= oldest->plan->own_bytes;
    entries_.erase(oldest);
  }
  if (plan_bytes > kMostPlanBytes) trim_all();
}

bool PlanCache::has_too_many_forms() const {
  std::unordered_set<const Form*> seen;
  int64_t total = 0, largest = 0;
  for (const Entry& entry : entries_) {
    int64_t own = 0;
    for (const Plan::Kept& kept : entry.plan->kept) {
      own += kept.form->memory()->bytes();
      if (seen.insert(kept.form.get()).second) total += kept.form->memory()->bytes();
    }
    largest = std::max(largest, own);
  }
  return total > kMostFormSets * largest + kSpareFormBytes;
}

void PlanCache::remove_if(const std::function<bool(const Entry&)>& is_unwanted) {
  std::erase_if(entries_, [&](const Entry& entry) {
    if (!is_unwanted(entry)) return false;
    plan_bytes -= entry.plan->own_bytes;
    return true;
  });
}

void PlanCache::clear() {
  remove_if([](const Entry&) { return true; });
}

// To well under the limit, so that the search is rare. The newest plan always stays.
void PlanCache::trim_all() {
  std::vector<std::pair<uint64_t, int64_t>> uses;
  for (const PlanCache* cache : caches()) {
    for (const Entry& entry : cache->entries_) uses.emplace_back(entry.last_used, entry.plan->own_bytes);
  }
  std::ranges::sort(uses);
  size_t kept = 0;
  for (int64_t left = plan_bytes; left > kMostPlanBytes / 8 * 7 && kept + 1 < uses.size(); ++kept)
    left -= uses[kept].second;
  for (PlanCache* cache : caches())
    cache->remove_if([&](const Entry& entry) { return entry.last_used < uses[kept].first; });
}

void PlanCache::clear_all(const Pool& pool) {
  for (PlanCache* cache : caches())
    cache->remove_if([&](const Entry& entry) { return entry.plan->program->device->pool.get() == &pool; });
}

void PlanCache::visit_all(const Pool& pool, const std::function<void(const Plan&)>& visit) {
  for (const PlanCache* cache : caches()) {
    for (const Entry& entry : cache->entries_) {
      if (entry.plan->program->device->pool.get() == &pool) visit(*entry.plan);
    }
  }
}

}  // namespace mxgluon
