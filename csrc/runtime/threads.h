// Our threads: OpenMP's, which oneDNN shares, and a few more for small loops on a large machine.
#pragma once

#include <cstdint>
#include <type_traits>

namespace mxgluon {

// The same for every calling thread. A plan is made for one thread count, so a kernel may size its scratch
// by the value that it sees when it is made.
int num_threads();
void set_num_threads(int count);
// Without it, the count stays one.
bool has_openmp();

// While it lives, and if `active`, `num_threads()` is one on this thread: for making kernels that will each
// run within a chunk of another's loop.
class PlanningForOneThread {
 public:
  explicit PlanningForOneThread(bool active);
  PlanningForOneThread(const PlanningForOneThread&) = delete;
  ~PlanningForOneThread();

 private:
  bool outer_;
};

// While it lives, the calling thread's OpenMP regions, oneDNN's among them, use our count of threads. OpenMP
// keeps one setting for all libraries in the process, so afterwards it is theirs again. A plan holds one
// while it makes, packs or runs kernels.
class OwnThreadCount {
 public:
  OwnThreadCount();
  OwnThreadCount(const OwnThreadCount&) = delete;
  ~OwnThreadCount();

 private:
  int others_;
};

namespace detail {
void run_chunks(int64_t chunks, int workers, void (*body)(void*, int64_t, int), void* context);
void run_with_team(void (*body)(void*), void* context);
}  // namespace detail

// Calls `body(chunk, worker)` for each chunk in [0, chunks), with worker in [0, workers). Threads take
// over one another's chunks, so a result may depend on the chunk but never on the worker, which only selects
// scratch. One chunk, one worker or a nested call runs on the caller's thread. An exception from `body` is
// rethrown.
template <class Body>
void parallel_for(int64_t chunks, int workers, Body&& body) {
  auto call = [](void* context, int64_t chunk, int worker) {
    (*static_cast<std::remove_reference_t<Body>*>(context))(chunk, worker);
  };
  detail::run_chunks(chunks, workers, call, const_cast<void*>(static_cast<const void*>(&body)));
}

// Calls `body()` on this thread while the others stand by for the chunks of each `parallel_for` in it. Such a
// loop ends when its chunks are done, with no barrier: a thread that is slow to come is not waited for.
// OpenMP regions that `body` opens get one thread.
template <class Body>
void with_team(Body body) {
  detail::run_with_team([](void* context) { (*static_cast<Body*>(context))(); }, &body);
}

// Whether this thread has shared a loop with others, outside `with_team`, since it last asked.
bool has_shared_work();

}  // namespace mxgluon
