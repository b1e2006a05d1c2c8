#include "cpu/device.h"

#include <cstring>
#include <map>
#include <new>
#include <utility>

#if __has_include(<sys/mman.h>)
#include <sys/mman.h>
#endif
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "cpu/debug/checked.h"
#include "library/library.h"
#include "runtime/memory/sanitizer.h"
#include "runtime/programs/plan.h"

namespace mxgluon::cpu {
namespace {

class HostPool final : public Pool {
  static constexpr int64_t kHugePage = 2 << 20;
  // Large blocks are mapped directly, so that freeing one always returns its memory, and may use huge pages.
  // The sanitizer guards the ends only of what it has allocated itself.
  static constexpr int64_t kLeastMapped = kSanitized ? INT64_MAX : kHugePage / 8;

  std::byte* allocate(int64_t bytes) override {
#ifdef MADV_HUGEPAGE
    if (bytes >= kLeastMapped) {
      void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (data == MAP_FAILED) return nullptr;
      // Neighbouring mappings merge, so blocks smaller than a huge page can share one.
      madvise(data, bytes, MADV_HUGEPAGE);
      return static_cast<std::byte*>(data);
    }
#endif
    return static_cast<std::byte*>(::operator new(bytes, std::align_val_t{kAlignment}, std::nothrow));
  }

  void release(std::byte* data, [[maybe_unused]] int64_t bytes) override {
#ifdef MADV_HUGEPAGE
    if (bytes >= kLeastMapped) return void(munmap(data, bytes));
#endif
    ::operator delete(data, std::align_val_t{kAlignment});
  }

#ifdef __GLIBC__
  void compact() override { malloc_trim(0); }
#endif
};

// Kernel arguments in the arena are worked out once; a call fills in the rest.
class BoundPlan final : public Binding {
 public:
  explicit BoundPlan(const Plan& plan) : plan_(plan), pointers_(plan.addresses.size()) {
    for (size_t i = 0; i < pointers_.size(); ++i) changing_.push_back(i);
  }

  void run(Phase phase, const Frame& frame) override {
    frame.bases[Frame::kScalars] = scalar_table(frame);
    for (size_t i : changing_) {
      const auto& [base, offset] = plan_.addresses[i];
      pointers_[i] = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(frame.bases[base]) + offset);
    }
    if (!std::exchange(bound_, true)) {
      std::erase_if(changing_, [&](size_t i) { return plan_.addresses[i].base < Frame::kScalars; });
    }
    plan_.run_bound(phase, pointers_);
  }

  static std::byte* scalar_table(const Frame& frame) {
    return reinterpret_cast<std::byte*>(const_cast<uint64_t*>(frame.scalars.data()));
  }

 private:
  const Plan& plan_;
  std::vector<void*> pointers_;
  std::vector<size_t> changing_;
  bool bound_ = false;
};

class HostDevice final : public Device {
 public:
  using Device::Device;

  bool is_host() const override { return true; }
  void upload(void* to, const void* from, int64_t bytes) override { copy(to, from, bytes); }
  void download(void* to, const void* from, int64_t bytes) override { copy(to, from, bytes); }
  void copy(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }
  void fill_zero(void* to, int64_t bytes) override { std::memset(to, 0, bytes); }
  void synchronize() override {}
  void activate() override {}

  KernelPtr make_kernel(const KernelSpec& spec) override {
    if (spec.name == "library") return library::make_kernel(spec, *this);
    return make_checked(spec, row_of(spec));
  }

  void run(const Plan& plan, Phase phase, const Frame& frame) override {
    frame.bases[Frame::kScalars] = BoundPlan::scalar_table(frame);
    plan.run(phase, frame.bases);
  }

  std::unique_ptr<Binding> bind(const Plan& plan) override { return std::make_unique<BoundPlan>(plan); }
};

}  // namespace

Device& device(const std::string& context_type, int index, std::shared_ptr<Pool> own_pool) {
  // Never destroyed, since arrays may outlive static objects.
  static const auto& pool = *new std::shared_ptr<Pool>(std::make_shared<HostPool>());
  static auto& devices = *new std::map<std::pair<std::string, int>, HostDevice>();
  return devices.try_emplace({context_type, index}, "cpu", context_type, index, own_pool ? own_pool : pool)
      .first->second;
}

}  // namespace mxgluon::cpu
