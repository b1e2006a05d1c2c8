// Times the steps of plans. While it is off, running a phase reads one flag.
//
// Totals are kept by site, and single events in a ring. Both are bounded, so it may stay on for ever.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "runtime/programs/plan.h"

namespace mxgluon {

// All the text in an attribute, in order.
Names words_of(const Attribute& attribute);

// The path and the type of the block that a thread is calling, which programs themselves cannot know.
using Place = std::shared_ptr<const std::array<std::string, 2>>;

class Profiler : public std::enable_shared_from_this<Profiler> {
 public:
  struct Settings {
    bool eager = true, compiled = true, memory = true;
  };
  // An operator is a stretch of steps with one origin. Memory is sampled after each phase.
  enum class Kind : uint8_t { kernel, packing, op, memory };
  struct Site {
    Kind kind;
    const Device* device;
    Phase phase = Phase::forward;
    Place place = {};
    std::vector<Program::Source> sources = {};
    KernelSpec spec = {};
    std::string implementation = {};
    int64_t count = 0, total = 0, least = 0, most = 0;  // of the events' amounts
  };
  struct Event {
    int site, thread;
    int64_t time, amount;  // in nanoseconds; for memory, the amount is in bytes
  };
  struct Report {
    std::vector<Site> sites;
    std::vector<Event> events;
    int64_t dropped;  // older events, which the ring has lost
  };
  struct Lap {
    Kind kind;
    size_t step;
    int64_t begin, end;
  };

  // One at most is in use, by all threads. Null turns profiling off.
  static void use(std::shared_ptr<Profiler> profiler);
  static std::shared_ptr<Profiler> in_use();
  static bool is_on() { return on_.load(std::memory_order_relaxed); }
  static int64_t now();
  static int thread();  // a small number, the same for the life of the calling thread
  static Place& place();

  void configure(Settings settings);
  void record(const Plan& plan, std::span<const Lap> laps);
  Report report(bool with_events);
  void forget(bool totals, bool events);

 private:
  int site_of(const Plan& plan, const Lap& lap);
  int intern(std::string key, Site site);
  void add(int site, int64_t time, int64_t amount);

  static inline std::atomic<bool> on_ = false;
  std::mutex mutex_;
  Settings settings_;
  std::vector<Site> sites_;
  std::unordered_map<std::string, int> by_key_;
  std::unordered_map<std::string, std::unordered_map<size_t, int>> by_plan_;  // spares the keys
  size_t remembered_ = 0;
  std::deque<Event> events_;
  int64_t dropped_ = 0;
};

// Gathers one thread's laps, so that the profiler's lock is taken once for a phase.
class Stopwatch {
 public:
  explicit Stopwatch(const Plan& plan) : plan_(plan) {}

  // A device that works in the background is waited for, before and after.
  template <class Work>
  void time(Profiler::Kind kind, size_t step, Work&& work) {
    plan_.program->device->synchronize();
    const int64_t begin = Profiler::now();
    work();
    plan_.program->device->synchronize();
    add({kind, step, begin, Profiler::now()});
  }
  void finish();

 private:
  void add(const Profiler::Lap& lap);

  const Plan& plan_;
  const std::shared_ptr<Profiler> profiler_ = Profiler::in_use();
  std::vector<Profiler::Lap> laps_;
  Profiler::Lap op_ = {Profiler::Kind::op, 0, 0, 0};  // the one under way, if it has begun
};

}  // namespace mxgluon
