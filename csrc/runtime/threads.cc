#include "runtime/threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <limits>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/errors.h"
#include "runtime/machine.h"
#include "runtime/openmp.h"

#if !defined(_WIN32)
#include <pthread.h>
#endif

namespace mxgluon {
namespace {

// OpenMP ends the process when it cannot start a thread, so an absurd count must not reach it.
constexpr int kMostThreads = 4096;

int default_count() {
  if (!kHasOpenMP) return 1;
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const long asked = setting ? std::strtol(setting, nullptr, 10) : 0;
  return static_cast<int>(std::min<long>(asked > 0 ? asked : machine().cores, kMostThreads));
}

std::atomic<int>& thread_count() {
  static std::atomic<int> count{default_count()};
  return count;
}

// A number that threads wait on. They spin through the usual gap between two loops, and then sleep, which
// frees their core for a thread that has lost its own.
class alignas(64) Signal {
 public:
  template <class Ready>
  uint32_t wait_until(Ready ready) const {
    using Clock = std::chrono::steady_clock;
    uint32_t seen = value.load();
    if (ready(seen)) return seen;
    for (const auto deadline = Clock::now() + std::chrono::microseconds(30); Clock::now() < deadline;) {
      for (int i = 0; i < 16; ++i, relax()) {
        if (ready(seen = value.load())) return seen;
      }
    }
    while (!ready(seen = value.load())) value.wait(seen);
    return seen;
  }

  std::atomic<uint32_t> value{0};

 private:
  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
};

// Threads that share loops. The first posts each loop to those that it needs, and all take chunks.
//
// Each worker has a run of consecutive chunks, so that it meets the same data from one kernel to the next,
// and knows what to prefetch. When it has finished those it takes others' from the far end.
class Team {
 public:
  explicit Team(int size) : runs_(size) {}

  void share(int64_t chunks, int workers, void (*body)(void*, int64_t, int), void* context) {
    body_ = body, context_ = context;
    for (first_ = 0; first_ < chunks && !failure_; first_ += kMostChunks) {
      const int64_t count = std::min(chunks - first_, kMostChunks);
      const int64_t crew = std::min<int64_t>({workers, count, std::ssize(runs_)});
      unfinished_.value = static_cast<uint32_t>(count);
      for (int64_t i = 0; i < crew; ++i) {
        runs_[i].left.store({count * i / crew, count * (i + 1) / crew, crew}, std::memory_order_release);
      }
      post(crew);
      take_chunks(0);
      unfinished_.wait_until([](uint32_t left) { return left == 0; });
    }
    failed_chunk_ = kNone;
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  void serve(int worker) {
    for (uint32_t seen = 0;; take_chunks(worker)) {
      seen = runs_[worker].posts.wait_until([=](uint32_t posts) { return posts != seen; });
      if (dismissed_) return;
    }
  }

  void dismiss() {
    dismissed_ = true;
    post(std::ssize(runs_));
  }

 private:
  static constexpr int64_t kMostChunks = (1 << 23) - 1, kNone = std::numeric_limits<int64_t>::max();

  // With the number of workers, because a late one may find the next loop's chunks, which it has no scratch
  // for.
  struct Unclaimed {
    int64_t begin : 24, end : 24, crew : 16;
  };
  struct alignas(64) Run {
    std::atomic<Unclaimed> left{Unclaimed{}};
    Signal posts;
  };

  void post(int64_t crew) {
    for (int64_t i = 1; i < crew; ++i) {
      ++runs_[i].posts.value;
      runs_[i].posts.value.notify_one();
    }
  }

  void take_chunks(int worker) {
    const int64_t crew = runs_[worker].left.load().crew;
    uint32_t finished = 0;
    for (int64_t i = 0; i < crew; ++i) {
      std::atomic<Unclaimed>& run = runs_[(worker + i) % crew].left;
      for (Unclaimed left = run.load(); left.begin < left.end && worker < left.crew;) {
        Unclaimed rest = left;
        const int64_t chunk = i == 0 ? rest.begin++ : --rest.end;
        if (!run.compare_exchange_weak(left, rest)) continue;
        // A loop cannot end while one of its chunks is claimed, so only now are its members safe to read.
        attempt(first_ + chunk, worker);
        ++finished;
        left = run.load();
      }
    }
    if (finished > 0 && (unfinished_.value -= finished) == 0) unfinished_.value.notify_one();
  }

  // The earliest failure is reported, as it would be on one thread.
  void attempt(int64_t chunk, int worker) {
    try {
      if (chunk < failed_chunk_) body_(context_, chunk, worker);
    } catch (...) {
      const std::lock_guard lock(failure_mutex_);
      if (chunk < failed_chunk_) failed_chunk_ = chunk, failure_ = std::current_exception();
    }
  }

  Signal unfinished_;
  std::vector<Run> runs_;
  void (*body_)(void*, int64_t, int) = nullptr;
  void* context_ = nullptr;
  int64_t first_ = 0;
  std::atomic<bool> dismissed_{false};
  std::atomic<int64_t> failed_chunk_{kNone};
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

// The team that waits for this thread's next loop, if any. Within a loop there is none.
thread_local Team* idle_team = nullptr;
thread_local bool shared_work = false, plans_for_one = false, is_in_small_loop = false;

// An OpenMP region wakes every thread, so a loop that needs few of them gets threads of our own. They start
// when they are first needed, and then sleep between loops.
class SmallTeam {
 public:
  // False, with nothing done, if the loop is too wide or another thread is using the team.
  bool share(int64_t chunks, int workers, void (*body)(void*, int64_t, int), void* context) {
    const int64_t crew = std::min<int64_t>(chunks, workers);
    if (crew > std::min(kSize, num_threads() / 2)) return false;
    const std::unique_lock lock(in_use_, std::try_to_lock);
    if (!lock) return false;
    for (; started_ < crew; ++started_) {
      std::thread([this, worker = started_] { is_in_small_loop = true, team_.serve(worker); }).detach();
    }
    struct Inside {
      Inside() { is_in_small_loop = true; }
      ~Inside() { is_in_small_loop = false; }
    } inside;
    team_.share(chunks, workers, body, context);
    return true;
  }

 private:
  static constexpr int kSize = 8;
  Team team_{kSize};
  int started_ = 1;
  std::mutex in_use_;
};

// Never destroyed, since its threads never end.
SmallTeam* small_team = new SmallTeam;

#if !defined(_WIN32)
// A forked child inherits the records of threads but not the threads, and libgomp would wait for them for
// ever. Dismissing its threads first lets parent and child each start new ones.
[[maybe_unused]] const int kForkHandler = pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); },
                                                         nullptr, [] { small_team = new SmallTeam; });
#endif

bool is_nested() { return is_in_small_loop || omp_in_parallel(); }

}  // namespace

bool has_openmp() { return kHasOpenMP; }

int num_threads() { return plans_for_one ? 1 : thread_count().load(std::memory_order_relaxed); }

PlanningForOneThread::PlanningForOneThread(bool active) : outer_(plans_for_one) { plans_for_one |= active; }
PlanningForOneThread::~PlanningForOneThread() { plans_for_one = outer_; }

void set_num_threads(int count) {
  if (count < 1 || count > kMostThreads) {
    throw Error("the number of threads must be from 1 to " + std::to_string(kMostThreads) + ", but it is " +
                std::to_string(count));
  }
  thread_count().store(kHasOpenMP ? count : 1, std::memory_order_relaxed);
}

OwnThreadCount::OwnThreadCount() : others_(omp_get_max_threads()) {
  const int count = thread_count().load(std::memory_order_relaxed);
  if (count != others_) omp_set_num_threads(count);
}

OwnThreadCount::~OwnThreadCount() {
  if (omp_get_max_threads() != others_) omp_set_num_threads(others_);
}

bool has_shared_work() { return std::exchange(shared_work, false); }

void detail::run_with_team(void (*body)(void*), void* context) {
  if (is_nested()) return body(context);
  const int size = num_threads();
  Team team(size);
  std::exception_ptr failure;
  // Always the whole team: libgomp ends the threads that a smaller one leaves out, and must start them again.
#ifdef _OPENMP
#pragma omp parallel num_threads(size)
#endif
  if (const int worker = omp_get_thread_num(); worker > 0) {
    team.serve(worker);
  } else {
    Team* const outer = std::exchange(idle_team, &team);
    try {
      body(context);
    } catch (...) {
      failure = std::current_exception();
    }
    idle_team = outer;
    team.dismiss();
  }
  if (failure) std::rethrow_exception(failure);
}

void detail::run_chunks(int64_t chunks, int workers, void (*body)(void*, int64_t, int), void* context) {
  if (chunks <= 1 || workers <= 1 || (!idle_team && is_nested())) {
    for (int64_t chunk = 0; chunk < chunks; ++chunk) body(context, chunk, 0);
  } else if (idle_team) {
    struct Lease {
      Team* team = std::exchange(idle_team, nullptr);
      ~Lease() { idle_team = team; }
    };
    Lease().team->share(chunks, workers, body, context);
  } else if (!small_team->share(chunks, workers, body, context)) {
    with_team([&] { run_chunks(chunks, workers, body, context); });
    shared_work = true;
  }
}

}  // namespace mxgluon
