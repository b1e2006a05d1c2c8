// A CUDA driver for tests, with one "GPU" that is the host.
//
// A block's threads are fibers that take turns at each barrier. Blocks run from last to first, fresh memory
// is filled with NaNs, and a graph always runs the *latest* node that is ready, so that relying on an order
// which CUDA does not promise gives a wrong answer. A module is a shared library, named by its "cubin".
//
// A device address has a tag in its upper bits, which only the driver takes off. So host code that reads
// device memory crashes, as it would with a GPU. An upload must be from page-locked memory, and reads it as
// late as it may.
#undef _FORTIFY_SOURCE  // It forbids jumps between stacks.
#include <dlfcn.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "cpu/fused/scalars.h"
#include "cuda/api.h"

using mxgluon::cuda::CUlaunchConfig;

namespace {

constexpr int kThreads = 256, kInvalidValue = 1, kOutOfMemory = 2, kNotFound = 500, kIllegalAddress = 700;
constexpr size_t kTotalBytes = size_t{2} << 30, kStackBytes = 256 << 10, kFenceBytes = 256;
constexpr uintptr_t kTag = uintptr_t{0x5a} << 48;

struct Module {
  void* library;
  std::string prefix;
};
struct Function {
  void (*entry)(const void*);
  size_t argument_bytes;
};
struct Node {
  std::function<void()> work;
  std::vector<void*> awaited;
};
using Graph = std::vector<std::shared_ptr<Node>>;
struct Stream {
  Graph graph;
  std::vector<void*> ends;
};

std::recursive_mutex mutex;
std::map<const char*, size_t> allocations;
size_t used_bytes = 0;
std::vector<std::function<void()>> pending_uploads;
thread_local void* current_context = nullptr;

jmp_buf scheduler, fibers[kThreads];
bool finished[kThreads];
std::function<void()> kernel;

}  // namespace

extern "C" {
struct Index {
  unsigned x, y;
} threadIdx, blockIdx, gridDim;
unsigned long long emulated_lanes[kThreads];

void __syncthreads() {
  if (!_setjmp(fibers[threadIdx.x])) _longjmp(scheduler, 1);
}
float from_half(unsigned short bits) { return mxgluon::half_to_float(bits); }
unsigned short to_half(float x) { return mxgluon::float_to_half(x); }
double emulated_erfinv(double x) { return mxgluon::cpu::erfinv(x); }
}

namespace {

void fiber_main() {
  for (;;) {
    finished[threadIdx.x] = true;
    __syncthreads();
    kernel();
  }
}

void start_fiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {malloc(kStackBytes), 0, kStackBytes};
  makecontext(&context, fiber_main, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

void resume() {
  if (!_setjmp(scheduler)) _longjmp(fibers[threadIdx.x], 1);
}

void run_block() {
  std::memset(finished, 0, sizeof finished);
  for (bool running = true; std::exchange(running, false);) {
    for (threadIdx.x = kThreads; threadIdx.x-- > 0;) {
      if (!finished[threadIdx.x]) resume();
      running |= !finished[threadIdx.x];
    }
  }
}

template <class T>
T* toggle_tag(T* address) {
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(address) ^ kTag);
}
bool is_on_device(const void* address) { return reinterpret_cast<uintptr_t>(address) >> 48 == kTag >> 48; }
template <class T>
T* untagged(T* address) {
  return is_on_device(address) ? toggle_tag(address) : address;
}

bool is_allocated(const char* address) {
  const std::lock_guard lock(mutex);
  auto after = allocations.upper_bound(address);
  return after-- != allocations.begin() && address < after->first + after->second;
}

// Whether a kernel has written past the end of an allocation.
bool overran() {
  static const std::vector<char> fence(kFenceBytes, -1);
  for (const auto& [data, bytes] : allocations) {
    if (std::memcmp(data + bytes, fence.data(), kFenceBytes)) return true;
  }
  return false;
}

int finish_uploads() {
  const std::lock_guard lock(mutex);
  for (const auto& upload : std::exchange(pending_uploads, {})) upload();
  return 0;
}

int submit(void* handle, std::function<void()> work) {
  if (!current_context) return kInvalidValue;
  const std::lock_guard lock(mutex);
  if (auto* stream = static_cast<Stream*>(handle)) {  // Our own streams exist only to capture.
    stream->ends = {stream->graph.emplace_back(std::make_shared<Node>(std::move(work), stream->ends)).get()};
  } else {
    finish_uploads();
    work();
  }
  return 0;
}

int copy(void* to, bool to_device, const void* from, bool from_device, size_t bytes, void* stream) {
  if (bytes > 0 && (is_on_device(to) != to_device || is_on_device(from) != from_device)) return kInvalidValue;
  return submit(stream, [=] { std::memcpy(untagged(to), untagged(from), bytes); });
}

template <class T, class U>
int give(T* place, U value) {
  *place = value;
  return 0;
}

}  // namespace

extern "C" {

int cuInit(unsigned) {
  for (threadIdx.x = 0; threadIdx.x < kThreads; ++threadIdx.x) start_fiber();
  return 0;
}
int cuGetErrorString(int status, const char** words) {
  return give(words, status == kOutOfMemory      ? "out of memory"
                     : status == kIllegalAddress ? "overrun"
                                                 : "invalid");
}
int cuDriverGetVersion(int* version) { return give(version, 13000); }
int cuDeviceGetCount(int* count) { return give(count, 2); }
int cuDeviceGet(int* device, int index) { return give(device, index); }
int cuDeviceGetName(char* name, int, int) { return !std::strcpy(name, "emulated GPU"); }
int cuDeviceGetAttribute(int* value, int which, int) {
  using namespace mxgluon::cuda;
  return give(value, which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9
                     : which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT   ? 4
                                                                           : 0);
}
int cuDevicePrimaryCtxRetain(void** context, int device) { return give(context, finished + device); }
int cuCtxGetCurrent(void** context) { return give(context, current_context); }
int cuCtxSetCurrent(void* context) { return give(&current_context, context); }

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  return give(free, kTotalBytes - used_bytes) + give(total, kTotalBytes);
}
int cuMemHostAlloc(void** data, size_t bytes, unsigned) {
  const std::lock_guard lock(mutex);
  if (bytes > kTotalBytes - used_bytes || posix_memalign(data, 256, bytes + kFenceBytes)) return kOutOfMemory;
  used_bytes += allocations[static_cast<char*>(std::memset(*data, -1, bytes + kFenceBytes))] = bytes;
  return 0;
}
int cuMemFreeHost(void* data) {
  const std::lock_guard lock(mutex);
  used_bytes -= allocations.extract(static_cast<char*>(data)).mapped();
  free(data);
  return 0;
}
int cuMemAlloc_v2(void** data, size_t bytes) {
  const int status = cuMemHostAlloc(data, bytes, 0);
  return status ? status : give(data, toggle_tag(*data));
}
int cuMemFree_v2(void* data) { return is_on_device(data) ? cuMemFreeHost(untagged(data)) : kInvalidValue; }
int cuPointerGetAttribute(int* value, int, const char* address) {
  return is_allocated(untagged(address)) ? give(value, 0) : kInvalidValue;
}
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  return copy(to, true, from, true, bytes, stream);
}
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  if (stream || !current_context || !is_on_device(to) || !is_allocated(static_cast<const char*>(from)))
    return kInvalidValue;
  const std::lock_guard lock(mutex);
  pending_uploads.push_back([=] { std::memcpy(untagged(to), from, bytes); });
  return 0;
}
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  return copy(to, false, from, true, bytes, stream);
}
int cuMemsetD8Async(void* to, unsigned char value, size_t bytes, void* stream) {
  if (!is_on_device(to)) return kInvalidValue;
  return submit(stream, [=] { std::memset(untagged(to), value, bytes); });
}

// The image is a path, a NUL, and the prefix that the module's symbols have in that library.
int cuModuleLoadData(Module** module, const char* image) {
  void* library = dlopen(image, RTLD_NOW);
  return library ? give(module, new Module{library, image + std::strlen(image) + 1}) : kNotFound;
}
int cuModuleGetFunction(Function** function, Module* module, const char* name) {
  const auto find = [&](const char* symbol) {
    return dlsym(module->library, (module->prefix + symbol).c_str());
  };
  if (!find(name)) return kNotFound;
  return give(function, new Function{reinterpret_cast<void (*)(const void*)>(find(name)),
                                     *static_cast<int*>(find("bytes")) + 0u});
}
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void*, int, size_t) { return give(blocks, 2); }
int cuLaunchKernelEx(const CUlaunchConfig* config, Function* function, char*** parameters, void**) {
  if (config->blockDimX != kThreads || !config->gridDimX || config->gridDimY - 1 >= 65535)
    return kInvalidValue;
  // Every argument is one word. A divisor's multiplier may have the tag's bits by chance.
  std::vector<char*> arguments(*parameters, *parameters + function->argument_bytes / sizeof(char*));
  for (char*& word : arguments) {
    if (is_on_device(word) && is_allocated(untagged(word))) word = untagged(word);
  }
  return submit(config->hStream, [=, grid = Index{config->gridDimX, config->gridDimY}] {
    kernel = [&] { function->entry(arguments.data()); };
    gridDim = grid;
    for (blockIdx.y = grid.y; blockIdx.y-- > 0;) {
      for (blockIdx.x = grid.x; blockIdx.x-- > 0;) run_block();
    }
  });
}

// For the other libraries of the emulation.
void* emulated_host_address(void* address) { return untagged(address); }
int emulated_submit(void* stream, const std::function<void()>& work) { return submit(stream, work); }

int cuStreamCreate(Stream** stream, unsigned) { return give(stream, new Stream); }
int cuStreamDestroy_v2(Stream* stream) { return delete stream, 0; }
int cuStreamSynchronize(void*) {
  const std::lock_guard lock(mutex);
  finish_uploads();
  return overran() ? kIllegalAddress : 0;
}
int cuStreamBeginCapture_v2(Stream* stream, int) { return stream ? 0 : kInvalidValue; }
int cuStreamEndCapture(Stream* stream, Graph** graph) {
  return give(graph, new Graph(std::move(stream->graph)));
}
int cuStreamGetCaptureInfo_v3(Stream* stream, int*, void*, void*, void*** ends, void*, size_t* count) {
  return give(ends, stream->ends.data()) + give(count, stream->ends.size());
}
int cuStreamUpdateCaptureDependencies_v2(Stream* stream, void** nodes, void*, size_t count, unsigned) {
  return give(&stream->ends, std::vector(nodes, nodes + count));
}
int cuGraphInstantiateWithFlags(Graph** ordered, Graph* graph, unsigned long long) {
  *ordered = new Graph;
  std::map<void*, bool> done;
  for (Graph pending = *graph; !pending.empty();) {
    auto next = pending.end();
    while (--next, std::ranges::any_of((*next)->awaited, [&](void* node) { return !done[node]; })) continue;
    done[(*ordered)->emplace_back(*next).get()] = true;
    pending.erase(next);
  }
  return 0;
}
int cuGraphLaunch(Graph* graph, void* stream) {
  return submit(stream, [=] {
    for (const auto& node : *graph) node->work();
  });
}
int cuGraphDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphExecDestroy(Graph* graph) { return delete graph, 0; }

// Other work is done when it is issued, so events have nothing to wait for, and all work takes the same time.
int cuEventCreate(void** event, unsigned) { return give(event, finished); }
int cuEventDestroy_v2(void*) { return 0; }
int cuEventRecord(void*, void*) { return 0; }
int cuEventSynchronize(void*) { return finish_uploads(); }
int cuStreamWaitEvent(void*, void*, unsigned) { return 0; }
int cuEventElapsedTime(float* milliseconds, void*, void*) { return give(milliseconds, 1); }

// What the real cuDNN and its NVRTC ask for while they compile an engine. See cudnn_planner.cc.
int cuLibraryLoadData(void** library) { return give(library, finished); }
int cuLibraryGetKernel(void** kernel) { return give(kernel, finished); }
int cuLibraryUnload() { return 0; }
int cuKernelSetAttribute() { return 0; }
int cuKernelGetAttribute(int* value) { return give(value, 0); }
// clang-format off
#define ABSENT(name) int name() { return kNotFound; }
ABSENT(cuGetErrorName) ABSENT(cuGetExportTable) ABSENT(cuCtxGetLimit) ABSENT(cuCtxPopCurrent)
ABSENT(cuCtxPushCurrent) ABSENT(cuStreamGetCtx) ABSENT(cuLinkCreate) ABSENT(cuLinkAddData)
ABSENT(cuLinkComplete) ABSENT(cuLinkDestroy) ABSENT(cuLaunchKernel) ABSENT(cuLaunchCooperativeKernel)
ABSENT(cuLibraryLoadFromFile) ABSENT(cuOccupancyMaxPotentialClusterSize)
// clang-format on
}
