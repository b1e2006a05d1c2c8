// A place where arrays live and kernels run.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "runtime/memory/pool.h"
#include "runtime/programs/kernel.h"

namespace mxgluon {

class Plan;

enum class Phase : uint8_t { prepare, forward, backward };

// The addresses of one run. `bases` holds those of the arena and the scalar table, and then of each external
// array, prepared value and packed form. The device supplies the table's, from the host copy in `scalars`.
struct Frame {
  static constexpr size_t kArena = 0, kScalars = 1, kExternals = 2;
  std::span<std::byte*> bases;
  std::span<const uint64_t> scalars;
};

// One plan tied to one arena, under static_shape. It has one caller at a time. The plan and the arena
// outlive every run, but not always the destructor.
class Binding {
 public:
  virtual ~Binding() = default;
  virtual void run(Phase phase, const Frame& frame) = 0;
};

// Devices are never destroyed. Work on a device is ordered, so memory may be reused as soon as the last
// work on it has been issued.
class Device {
 public:
  Device(std::string kind, std::string context_type, int index, std::shared_ptr<Pool> pool)
      : kind(std::move(kind)), context_type(std::move(context_type)), index(index), pool(std::move(pool)) {}
  virtual ~Device() = default;

  virtual bool is_host() const = 0;
  // Each returns once the host memory that it was given may be read or reused.
  virtual void upload(void* to, const void* from_host, int64_t bytes) = 0;
  virtual void download(void* to_host, const void* from, int64_t bytes) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void fill_zero(void* to, int64_t bytes) = 0;
  virtual void synchronize() = 0;

  virtual KernelPtr make_kernel(const KernelSpec& spec) = 0;
  // Readies this thread for `Kernel::pack`.
  virtual void activate() = 0;
  // Sets the scalar table's address, and calls `plan.run`.
  virtual void run(const Plan& plan, Phase phase, const Frame& frame) = 0;
  virtual std::unique_ptr<Binding> bind(const Plan& plan) = 0;

  const std::string kind, context_type;
  const int index;
  const std::shared_ptr<Pool> pool;
};

}  // namespace mxgluon
