#include "runtime/threads.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <limits>
#include <string>

#include "runtime/errors.h"

#if !defined(_WIN32)
#include <pthread.h>
#endif

namespace mxgluon {
namespace {

constexpr int kUnlimited = std::numeric_limits<int>::max();
// OpenMP ends the process when it cannot start a thread, so an absurd count must not reach it.
constexpr int kMostThreads = 4096;

// The cores' worth of time that one control group may use, rounded up. Version 2 keeps both numbers in one
// file, and version 1 in two.
int quota_of_group(const std::string& folder) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return kUnlimited;
  return static_cast<int>(std::min<int64_t>((quota + period - 1) / period, kUnlimited));
}

// The tightest quota of this process's groups and their ancestors.
int cgroup_quota() {
  int cores = kUnlimited;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string root = controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    for (;; path.erase(path.rfind('/'))) {
      cores = std::min(cores, quota_of_group(root + path));
      if (path.find('/') == std::string::npos) break;
    }
  }
  return cores;
}

int default_count() {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const long asked = setting ? std::strtol(setting, nullptr, 10) : 0;
  if (asked > 0) return static_cast<int>(std::min<long>(asked, kMostThreads));
  // OpenMP's count of processors already honours the affinity mask.
  return std::clamp(std::min(omp_get_num_procs(), cgroup_quota()), 1, kMostThreads);
}

std::atomic<int>& thread_count() {
  static std::atomic<int> count{default_count()};
  return count;
}

#if !defined(_WIN32)
// A forked child inherits libgomp's record of its threads but not the threads, and would wait for them for
// ever. Dismissing them first lets parent and child each start new ones.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
#endif

}  // namespace

int num_threads() { return thread_count().load(std::memory_order_relaxed); }

void set_num_threads(int count) {
  if (count < 1 || count > kMostThreads) {
    throw Error("the number of threads must be from 1 to " + std::to_string(kMostThreads) + ", but it is " +
                std::to_string(count));
  }
  thread_count().store(count, std::memory_order_relaxed);
}

void adopt_thread_count() {
  // Asked each time, because another library on the same OpenMP may have changed it.
  const int count = num_threads();
  if (omp_get_max_threads() != count) omp_set_num_threads(count);
}

void detail::run_chunks(int64_t chunks, int workers, void (*body)(void*, int64_t, int), void* context) {
  if (chunks <= 1 || workers <= 1 || omp_in_parallel()) {
    for (int64_t chunk = 0; chunk < chunks; ++chunk) body(context, chunk, 0);
    return;
  }
  alignas(64) std::atomic<int64_t> next{0};
  std::exception_ptr failure;
  int64_t failed_chunk = chunks;
  // Always the whole team: libgomp ends the threads that a smaller one leaves out, and must start them again.
#pragma omp parallel num_threads(num_threads())
  {
    const int worker = omp_get_thread_num();
    for (int64_t chunk;
         worker < workers && (chunk = next.fetch_add(1, std::memory_order_relaxed)) < chunks;) {
      try {
        body(context, chunk, worker);
      } catch (...) {
        next.store(chunks, std::memory_order_relaxed);
        // The earliest failure is reported, as it would be on one thread.
#pragma omp critical(mxgluon_chunk_failure)
        if (chunk < failed_chunk) {
          failed_chunk = chunk;
          failure = std::current_exception();
        }
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace mxgluon
