// NVIDIA's own cuDNN, with no GPU. It gets the description of an H100 in place of a handle, and so checks our
// graphs, picks an engine and compiles it. Running a plan only prints "planned", and fails.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "library.h"

namespace {

// From cudnn_graph.h.
constexpr int kDeviceDescriptor = 38, kDeviceAsJson = 2702, kTypeChar = 24;
constexpr int kDeviceOfHeuristics = 204, kDeviceOfPlan = 407, kNotSupported = 3000;

constexpr std::string_view kH100 = R"({
  "deviceName": "H100", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0, "pciDeviceId": 0,
  "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132, "warpSize": 32, "maxCtasPerSM": 32,
  "maxThreadsPerSM": 2048, "maxThreadsPerBlock": 1024, "maxRegistersPerSM": 65536, "regsPerBlock": 65536,
  "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024, "l2CacheSize": 52428800, "totalGlobalMem": 85000000000,
  "smClockRateKHz": 1980000, "memClockRateKHz": 2619000})";

void* device = nullptr;

template <class... Arguments>
int real(const char* name, Arguments... arguments) {
  static void* const library = dlopen(std::getenv("EMULATED_REAL_CUDNN"), RTLD_NOW);
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

}  // namespace

extern "C" {

const char* cudnnGetErrorString(int) { return "see cuDNN's log"; }
int cudnnGetProperty(int which, int* value) { return real(__func__, which, value); }
int cudnnSetStream(void*, void*) { return 0; }
int cudnnBackendCreateDescriptor(int kind, void** made) { return real(__func__, kind, made); }
int cudnnBackendDestroyDescriptor(void* descriptor) { return real(__func__, descriptor); }
int cudnnBackendFinalize(void* descriptor) { return real(__func__, descriptor); }
int cudnnBackendExecute(void*, void*, void*) { return std::puts("planned"), kNotSupported; }

int cudnnBackendGetAttribute(void* descriptor, int name, int type, int64_t most, int64_t* count,
                             void* values) {
  return real(__func__, descriptor, name, type, most, count, values);
}

int cudnnBackendSetAttribute(void* descriptor, int name, int type, int64_t count, const void* values) {
  if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return 0;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
    return real(__func__, descriptor, kDeviceOfPlan, CUDNN_TYPE_BACKEND_DESCRIPTOR, count, values);
  if (name == CUDNN_ATTR_ENGINEHEUR_MODE)
    real(__func__, descriptor, kDeviceOfHeuristics, CUDNN_TYPE_BACKEND_DESCRIPTOR, count, &device);
  return real(__func__, descriptor, name, type, count, values);
}

int cudnnCreate(void** handle) {
  cudnnBackendCreateDescriptor(kDeviceDescriptor, &device);
  cudnnBackendSetAttribute(device, kDeviceAsJson, kTypeChar, kH100.size(), kH100.data());
  return cudnnBackendFinalize(*handle = device);
}
}
