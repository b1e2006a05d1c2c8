// One GPU. All its work goes to CUDA's default stream, which other libraries also use unless told otherwise,
// so that what they do to shared memory is ordered with what we do.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include "cuda/api.h"
#include "cuda/uploads.h"
#include "runtime/device.h"

namespace mxgluon::cuda {

using Stream = void*;

// Makes a context current, and then restores the one that another library, or another GPU, had set.
class ContextScope {
 public:
  explicit ContextScope(void* context);
  ContextScope(const ContextScope&) = delete;
  ~ContextScope();

 private:
  void* outer_ = nullptr;
};

class GpuKernel : public Kernel {
 public:
  virtual void enqueue(const KernelArgs& args, Stream stream) const = 0;
  void run(const KernelArgs& args) const final { enqueue(args, nullptr); }
};

class Libraries;

class Gpu final : public Device {
 public:
  struct Settings {
    bool tf32, autotune;
  };
  struct Function {
    void* handle;
    int64_t resident_blocks;  // how many fit on the whole GPU at once
  };

  Gpu(int index, void* context, Settings settings);

  bool is_host() const override { return false; }
  void upload(void* to, const void* from_host, int64_t bytes) override;
  void download(void* to_host, const void* from, int64_t bytes) override;
  void copy(void* to, const void* from, int64_t bytes) override;
  void fill_zero(void* to, int64_t bytes) override;
  void synchronize() override;
  KernelPtr make_kernel(const KernelSpec& spec) override;
  void activate() override;
  void run(const Plan& plan, Phase phase, const Frame& frame) override;
  std::unique_ptr<Binding> bind(const Plan& plan) override;

  // Modules stay loaded, because work that uses them may still be queued.
  void load_module(const std::string& key, const void* cubin);
  Function function(const std::string& key, const std::string& name);
  std::pair<size_t, size_t> memory_info();  // free and total
  // Later work on `waiting` starts after the work that `working` has now.
  void order(Stream working, Stream waiting);

  void* const context;
  const Settings settings;
  const int architecture, multiprocessors;
  // Host memory in which kernels leave an index that was out of range, and the size of its axis.
  volatile int64_t* fault = nullptr;
  std::atomic<int64_t> captures = 0, replays = 0;
  const std::shared_ptr<Libraries> libraries;
  Uploads uploads;

 private:
  std::mutex mutex_;
  std::map<std::string, void*> modules_;
  std::map<std::pair<std::string, std::string>, Function> functions_;
};

// The settings count only when the GPU is first opened.
Gpu& open_gpu(int index, Gpu::Settings settings);

// Page-locked host memory, which GPUs copy from and to at full speed. Null without a driver.
std::shared_ptr<Pool> pinned_pool();

}  // namespace mxgluon::cuda
