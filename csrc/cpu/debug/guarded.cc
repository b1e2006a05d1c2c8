// MXGLUON_GUARD_PAGES: makes a kernel crash when it touches memory that it was not given.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <list>

#include "cpu/debug/checked.h"
#include "cpu/extent.h"
#include "cpu/product/gemm.h"

namespace mxgluon::cpu {
namespace {

// A copy that ends where a guard begins, as nearly as its alignment allows. The rest of its pages is filled
// with ones, which read as NaN, and must stay so.
class GuardedCopy {
 public:
  GuardedCopy(std::byte* original, int64_t bytes, int64_t alignment)
      : original_(original), bytes_(bytes), open_bytes_(round_up(bytes, sysconf(_SC_PAGESIZE))) {
    void* const pages =
        mmap(nullptr, open_bytes_ + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw OutOfMemory("out of memory: no room for guard pages");
    open_ = static_cast<std::byte*>(pages) + kGuardBytes;
    mprotect(open_, open_bytes_, PROT_READ | PROT_WRITE);
    data = open_ + open_bytes_ - round_up(bytes, alignment);
    std::fill(open_, data, kFiller);
    std::fill(std::copy_n(original, bytes, data), open_ + open_bytes_, kFiller);
  }
  GuardedCopy(const GuardedCopy&) = delete;
  ~GuardedCopy() { munmap(open_ - kGuardBytes, open_bytes_ + 2 * kGuardBytes); }

  bool is_of(const std::byte* original, int64_t bytes) const {
    return original == original_ && bytes == bytes_;
  }
  void copy_back() const { std::copy_n(data, bytes_, original_); }
  bool has_clean_margins() const {
    const auto is_filler = [](std::byte x) { return x == kFiller; };
    return std::all_of(open_, data, is_filler) && std::all_of(data + bytes_, open_ + open_bytes_, is_filler);
  }

  std::byte* data;

 private:
  // Wide enough to catch an access that is off by whole rows.
  static constexpr int64_t kGuardBytes = 1 << 20;
  static constexpr std::byte kFiller{0xff};

  std::byte *original_, *open_;
  int64_t bytes_, open_bytes_;
};

class Guarded final : public Kernel {
 public:
  Guarded(const KernelSpec& spec, KernelPtr kernel) : spec_(spec), kernel_(std::move(kernel)) {
    describe_as(*kernel_);
  }

  void pack(const KernelArgs& args) const override {
    const GuardedCopy packed(static_cast<std::byte*>(args.packed), packed_bytes, kCacheLine);
    kernel_->pack({args.inputs, args.outputs, nullptr, packed.data});
    check(packed);
    packed.copy_back();
  }

  void run(const KernelArgs& args) const override {
    std::list<GuardedCopy> copies;
    std::vector<void*> inputs, outputs;
    // An output that takes over an input shares its copy.
    const auto place = [&](const TensorDesc& tensor, void* first, std::vector<void*>& addresses) {
      const Extent extent(tensor, &addresses == &outputs);
      const int64_t item = size_of(tensor.dtype), bytes = (extent.end - extent.begin) * item;
      std::byte* const begin = static_cast<std::byte*>(first) + extent.begin * item;
      auto copy = std::ranges::find_if(copies, [&](const GuardedCopy& x) { return x.is_of(begin, bytes); });
      if (copy == copies.end()) copy = copies.emplace(copy, begin, bytes, item);
      addresses.push_back(copy->data - extent.begin * item);
      return &*copy;
    };
    std::vector<const GuardedCopy*> results;
    for (size_t i = 0; i < args.inputs.size(); ++i) place(spec_.inputs[i], args.inputs[i], inputs);
    for (size_t i = 0; i < args.outputs.size(); ++i)
      results.push_back(place(spec_.outputs[i], args.outputs[i], outputs));
    void* const scratch =
        copies.emplace_back(static_cast<std::byte*>(args.scratch), scratch_bytes, kCacheLine).data;
    void* const packed =
        copies.emplace_back(static_cast<std::byte*>(args.packed), packed_bytes, kCacheLine).data;
    kernel_->run({inputs, outputs, scratch, packed});
    for (const GuardedCopy& copy : copies) check(copy);
    for (const GuardedCopy* result : results) result->copy_back();
  }

 private:
  void check(const GuardedCopy& copy) const {
    if (copy.has_clean_margins()) return;
    throw Error("the kernel " + spec_.name + " (" + implementation +
                ") wrote outside its memory. (MXGLUON_GUARD_PAGES)");
  }

  KernelSpec spec_;
  KernelPtr kernel_;
};

}  // namespace

KernelPtr make_guarded(const KernelSpec& spec, KernelPtr kernel) {
  return std::make_unique<Guarded>(spec, std::move(kernel));
}

}  // namespace mxgluon::cpu
