#include "runtime/programs/profile.h"

#include <algorithm>
#include <chrono>
#include <ranges>

namespace mxgluon {
namespace {

constexpr size_t kMostSites = 1 << 15, kMostEvents = 1 << 19, kMostLaps = 1 << 12;

void append(std::string& key, std::string_view text) { (key += text) += '\0'; }

template <class T>
void append_bytes(std::string& key, const T& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void append(std::string& key, const Place& place) {
  if (place) append(key, (*place)[0]), append(key, (*place)[1]);
}

std::string key_of(const Profiler::Site& site) {
  std::string key{static_cast<char>(site.kind), static_cast<char>(site.phase)};
  append_bytes(key, site.device);
  append(key, site.place);
  for (const Program::Source& source : site.sources) {
    for (const std::string& part : source) append(key, part);
  }
  append(key, site.spec.name);
  append(key, site.implementation);
  for (const auto* operands : {&site.spec.inputs, &site.spec.outputs}) {
    for (const TensorDesc& x : *operands) {
      append(key, name_of(x.dtype));
      for (size_t axis = 0; axis < x.shape.size(); ++axis)
        append_bytes(key, x.shape[axis]), append_bytes(key, x.strides[axis]);
    }
  }
  for (const auto& [name, value] : site.spec.attrs) {
    for (const std::string& word : words_of(value)) append_bytes(key, std::hash<std::string>{}(word));
  }
  return key;
}

struct Current {
  std::mutex mutex;
  std::shared_ptr<Profiler> profiler;
};

Current& current() {
  static Current& current = *new Current;  // Never destroyed, since threads may outlive static objects.
  return current;
}

}  // namespace

Names words_of(const Attribute& attribute) {
  if (const auto* text = std::get_if<std::string>(&attribute)) return {*text};
  if (const auto* names = std::get_if<Names>(&attribute)) return *names;
  Names words;
  if (const auto* records = std::get_if<Records>(&attribute)) {
    for (const auto& [name, value] : *records | std::views::join)
      std::ranges::copy(words_of(value), std::back_inserter(words));
  }
  return words;
}

void Profiler::use(std::shared_ptr<Profiler> profiler) {
  const std::lock_guard lock(current().mutex);
  on_ = profiler != nullptr;
  current().profiler.swap(profiler);
}

std::shared_ptr<Profiler> Profiler::in_use() {
  const std::lock_guard lock(current().mutex);
  return current().profiler;
}

int64_t Profiler::now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

int Profiler::thread() {
  static std::atomic<int> count = 0;
  thread_local const int number = ++count;
  return number;
}

Place& Profiler::place() {
  thread_local Place place;
  return place;
}

void Profiler::configure(Settings settings) {
  const std::lock_guard lock(mutex_);
  settings_ = settings;
}

int Profiler::intern(std::string key, Site site) {
  const auto [found, added] = by_key_.try_emplace(std::move(key), static_cast<int>(sites_.size()));
  if (added) sites_.push_back(std::move(site));
  return found->second;
}

int Profiler::site_of(const Plan& plan, const Lap& lap) {
  const Plan::Step& step = plan.steps[lap.step];
  Site site{lap.kind, plan.program->device, step.source->phase, place(), step.source->sources};
  if (lap.kind == Kind::op) {
    site.sources.resize(1);
  } else {
    site.spec = plan.describe(*step.source);
    site.implementation = step.kernel->implementation;
  }
  // Once the table is full, newcomers are told apart only by operator and kernel, of which there are few.
  if (sites_.size() >= kMostSites && !by_key_.contains(key_of(site))) {
    site.place = nullptr;
    site.sources = {{site.sources.at(0)[0], "(others)", ""}};
    site.spec = {site.spec.name, {}, {}, {}};
  }
  std::string key = key_of(site);
  return intern(std::move(key), std::move(site));
}

void Profiler::add(int index, int64_t time, int64_t amount) {
  Site& site = sites_[index];
  site.least = site.count ? std::min(site.least, amount) : amount;
  site.most = std::max(site.most, amount);
  site.total += std::min(amount, INT64_MAX - site.total);
  ++site.count;
  if (events_.size() == kMostEvents) events_.pop_front(), ++dropped_;
  events_.push_back({index, thread(), time, amount});
}

void Profiler::record(const Plan& plan, std::span<const Lap> laps) {
  const Program& program = *plan.program;
  const int64_t live_bytes = program.device->pool->statistics().live_bytes;
  std::string key;
  append_bytes(key, plan.serial);
  append(key, place());

  const std::lock_guard lock(mutex_);
  if (program.eager ? settings_.eager : settings_.compiled) {
    if (remembered_ > 2 * kMostSites) by_plan_.clear(), remembered_ = 0;
    auto& known = by_plan_[key];
    for (const Lap& lap : laps) {
      const size_t slot = lap.step << 2 | static_cast<size_t>(lap.kind);
      auto found = known.find(slot);
      if (found == known.end()) found = known.emplace(slot, site_of(plan, lap)).first, ++remembered_;
      add(found->second, lap.begin, lap.end - lap.begin);
    }
  }
  if (settings_.memory) {
    const Site site{Kind::memory, program.device};
    add(intern(key_of(site), site), now(), live_bytes);
  }
}

Profiler::Report Profiler::report(bool with_events) {
  const std::lock_guard lock(mutex_);
  return {sites_, {with_events ? events_.begin() : events_.end(), events_.end()}, dropped_};
}

void Profiler::forget(bool totals, bool events) {
  const std::lock_guard lock(mutex_);
  if (events) events_.clear(), dropped_ = 0;
  if (!totals) return;
  for (Site& site : sites_) site.count = site.total = site.least = site.most = 0;
  if (events_.empty()) sites_.clear(), by_key_.clear(), by_plan_.clear(), remembered_ = 0;
}

void Stopwatch::add(const Profiler::Lap& lap) {
  if (!profiler_) return;
  const bool packs = lap.kind == Profiler::Kind::packing;
  if (op_.end != 0 &&
      (packs || plan_.steps[op_.step].source->origin != plan_.steps[lap.step].source->origin)) {
    laps_.push_back(op_);
    op_.end = 0;
  }
  if (op_.end == 0) op_.step = lap.step, op_.begin = lap.begin;
  if (!packs) op_.end = lap.end;
  laps_.push_back(lap);
  if (laps_.size() >= kMostLaps) {
    profiler_->record(plan_, laps_);
    laps_.clear();
  }
}

void Stopwatch::finish() {
  if (op_.end != 0) laps_.push_back(op_);
  if (!laps_.empty()) profiler_->record(plan_, laps_);
}

}  // namespace mxgluon
