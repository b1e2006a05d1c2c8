#include "cuda/device.h"

#include <algorithm>
#include <optional>

#include "cuda/attention.h"
#include "cuda/launch.h"
#include "cuda/products.h"
#include "cuda/replay.h"
#include "library/library.h"
#include "runtime/programs/plan.h"

namespace mxgluon::cuda {
namespace {

constexpr int64_t kNoFault = -1;

class GpuPool final : public Pool {
 public:
  GpuPool(void* context, bool pinned) : context_(context), pinned_(pinned) {}

  bool is_host() const override { return pinned_; }

 private:
  std::byte* allocate(int64_t bytes) override {
    const ContextScope scope(context_);
    void* data = nullptr;
    try {
      pinned_ ? driver().cuMemHostAlloc(&data, bytes, CU_MEMHOSTALLOC_PORTABLE)
              : driver().cuMemAlloc(&data, bytes);
    } catch (const OutOfMemory&) {
      return nullptr;
    }
    return static_cast<std::byte*>(data);
  }

  void release(std::byte* data, int64_t) override {
    const ContextScope scope(context_);
    driver().cuStreamSynchronize(nullptr);
    (pinned_ ? driver().cuMemFreeHost : driver().cuMemFree)(data);
  }

  void* context_;
  bool pinned_;
};

class LibraryLaunch final : public GpuKernel {
 public:
  LibraryLaunch(Gpu& gpu, const KernelSpec& spec) : kernel_(library::make_kernel(spec, gpu)) {
    implementation = kernel_->implementation;
    scratch_bytes = kernel_->scratch_bytes;
  }

  void enqueue(const KernelArgs& args, Stream stream) const override { kernel_->enqueue(args, stream); }

 private:
  std::unique_ptr<library::LibraryKernel> kernel_;
};

int handle_of(int index) {
  int handle = 0;
  driver().cuDeviceGet(&handle, index);
  return handle;
}

int attribute(int index, int which) {
  int value = 0;
  driver().cuDeviceGetAttribute(&value, which, handle_of(index));
  return value;
}

void* primary_context(int index) {
  void* context = nullptr;
  driver().cuDevicePrimaryCtxRetain(&context, handle_of(index));
  return context;
}

}  // namespace

ContextScope::ContextScope(void* context) {
  driver().cuCtxGetCurrent(&outer_);
  if (outer_ == context) {
    outer_ = nullptr;
  } else {
    driver().cuCtxSetCurrent(context);
  }
}

ContextScope::~ContextScope() {
  if (outer_) driver().cuCtxSetCurrent.attempt(outer_);
}

Gpu::Gpu(int index, void* context, Settings settings)
    : Device("cuda", "gpu", index, std::make_shared<GpuPool>(context, false)),
      context(context),
      settings(settings),
      architecture(10 * attribute(index, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                   attribute(index, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)),
      multiprocessors(attribute(index, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)),
      libraries(std::make_shared<Libraries>()) {
  const ContextScope scope(context);
  void* memory = nullptr;
  driver().cuMemHostAlloc(&memory, 2 * sizeof(int64_t), CU_MEMHOSTALLOC_DEVICEMAP);
  fault = static_cast<int64_t*>(memory);
  fault[1] = kNoFault;
}

void Gpu::upload(void* to, const void* from_host, int64_t bytes) {
  if (bytes == 0) return;
  const ContextScope scope(context);
  unsigned type = 0;
  if (driver().cuPointerGetAttribute.attempt(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, from_host) != 0) {
    return uploads.copy(to, from_host, bytes);
  }
  // Memory that the driver knows is page-locked, and is read in place.
  driver().cuMemcpyHtoDAsync(to, from_host, bytes, nullptr);
  driver().cuStreamSynchronize(nullptr);
}

void Gpu::download(void* to_host, const void* from, int64_t bytes) {
  const ContextScope scope(context);
  if (bytes > 0) driver().cuMemcpyDtoHAsync(to_host, from, bytes, nullptr);
  synchronize();
}

void Gpu::copy(void* to, const void* from, int64_t bytes) {
  const ContextScope scope(context);
  if (bytes > 0) driver().cuMemcpyDtoDAsync(to, from, bytes, nullptr);
}

void Gpu::fill_zero(void* to, int64_t bytes) {
  const ContextScope scope(context);
  if (bytes > 0) driver().cuMemsetD8Async(to, 0, bytes, nullptr);
}

void Gpu::synchronize() {
  const ContextScope scope(context);
  driver().cuStreamSynchronize(nullptr);
  const int64_t size = fault[1];
  if (size == kNoFault) return;
  fault[1] = kNoFault;
  throw IndexError("index " + std::to_string(fault[0]) + " is out of range for an axis of size " +
                   std::to_string(size) + ", in an operator that ran earlier on gpu(" +
                   std::to_string(index) + ")");
}

KernelPtr Gpu::make_kernel(const KernelSpec& spec) {
  const ContextScope scope(context);
  if (spec.name == "library") return std::make_unique<LibraryLaunch>(*this, spec);
  if (product_kind(spec)) return make_product(*this, spec);
  if (spec.has("cuDNN")) return make_attention(*this, spec);
  return std::make_unique<Launch>(*this, spec);
}

void Gpu::activate() { driver().cuCtxSetCurrent(context); }

void Gpu::run(const Plan& plan, Phase phase, const Frame& frame) {
  const ContextScope scope(context);
  std::optional<Storage> table;
  if (std::ranges::any_of(plan.addresses,
                          [](const auto& address) { return address.base == Frame::kScalars; })) {
    frame.bases[Frame::kScalars] = table.emplace(*this, frame.scalars.size_bytes()).data();
    uploads.copy(table->data(), frame.scalars.data(), frame.scalars.size_bytes());
  }
  plan.run(phase, frame.bases);
}

std::unique_ptr<Binding> Gpu::bind(const Plan& plan) { return make_replay(*this, plan); }

void Gpu::load_module(const std::string& key, const void* cubin) {
  const ContextScope scope(context);
  void* module = nullptr;
  driver().cuModuleLoadData(&module, cubin);
  const std::lock_guard lock(mutex_);
  modules_[key] = module;
}

Gpu::Function Gpu::function(const std::string& key, const std::string& name) {
  const std::lock_guard lock(mutex_);
  Function& function = functions_[{key, name}];
  if (function.resident_blocks == 0) {
    int blocks = 0;
    driver().cuModuleGetFunction(&function.handle, modules_.at(key), name.c_str());
    driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function.handle, kThreads, 0);
    function.resident_blocks = int64_t{std::max(blocks, 1)} * multiprocessors;
  }
  return function;
}

std::pair<size_t, size_t> Gpu::memory_info() {
  const ContextScope scope(context);
  std::pair<size_t, size_t> bytes;
  driver().cuMemGetInfo(&bytes.first, &bytes.second);
  return bytes;
}

void Gpu::order(Stream working, Stream waiting) {
  const ContextScope scope(context);
  Owned event(driver().cuEventDestroy);
  driver().cuEventCreate(&event.handle, CU_EVENT_DISABLE_TIMING);
  driver().cuEventRecord(event, working);
  driver().cuStreamWaitEvent(waiting, event, 0);
}

Gpu& open_gpu(int index, Gpu::Settings settings) {
  static auto& gpus = *new std::map<int, Gpu>();
  if (const auto found = gpus.find(index); found != gpus.end()) return found->second;
  return gpus.try_emplace(index, index, primary_context(index), settings).first->second;
}

std::shared_ptr<Pool> pinned_pool() {
  static const auto& pool = *new std::shared_ptr<Pool>([]() -> std::shared_ptr<Pool> {
    try {
      return std::make_shared<GpuPool>(primary_context(0), true);
    } catch (const Error&) {
      return nullptr;  // With no GPU to copy to, ordinary memory serves.
    }
  }());
  return pool;
}

}  // namespace mxgluon::cuda
