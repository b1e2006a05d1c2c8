// The plans of one program, by the sizes of a call. Those used longest ago go first, under three limits: on
// a program's count of plans, on the bytes of their forms, and on the bytes of all plans in the process.
#pragma once

#include "runtime/programs/plan.h"

namespace mxgluon {

class PlanCache {
 public:
  PlanCache();
  PlanCache(const PlanCache&) = delete;
  ~PlanCache();

  std::shared_ptr<const Plan> find(std::span<const int64_t> sizes);
  // The newest plan, if it was made for the present number of threads.
  const Plan* latest() const;
  void add(std::span<const int64_t> sizes, std::shared_ptr<const Plan> plan);
  void clear();
  size_t size() const { return entries_.size(); }

  // For all programs whose memory comes from this pool.
  static void clear_all(const Pool& pool);
  static void visit_all(const Pool& pool, const std::function<void(const Plan&)>& visit);

 private:
  struct Entry {
    size_t hash;
    Ints sizes;
    int threads;
    std::shared_ptr<const Plan> plan;
    uint64_t last_used;
  };

  void remove_if(const std::function<bool(const Entry&)>& is_unwanted);
  bool has_too_many_forms() const;
  static void trim_all();

  std::vector<Entry> entries_;
};

}  // namespace mxgluon
