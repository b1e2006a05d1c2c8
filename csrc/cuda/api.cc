#include "cuda/api.h"

#include <dlfcn.h>

#include <memory>
#include <string_view>

#include "runtime/errors.h"

namespace mxgluon::cuda {

Library::Library(const std::string& file, const char* explainer)
    : file_(file), handle_(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)), explainer_(explainer) {
  if (!handle_) throw Error(dlerror());
}

void* Library::find(const char* name) const {
  void* found = dlsym(handle_, name);
  if (!found) throw Error(file_ + " lacks " + name + ": it must be for CUDA 12.3 or newer");
  return found;
}

void Library::fail(const char* function, int status) const {
  const bool is_driver = std::string_view(explainer_) == "cuGetErrorString";
  const char* words = nullptr;
  if (is_driver) {
    reinterpret_cast<int (*)(int, const char**)>(find(explainer_))(status, &words);
  } else {
    words = reinterpret_cast<const char* (*)(int)>(find(explainer_))(status);
  }
  const std::string message = std::string(function) + " failed: " + (words ? words : std::to_string(status));
  if (is_driver && status == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(message);
  if (is_driver && status == CUDA_ERROR_NOT_INITIALIZED) {
    throw Error(message + " (a process that was forked after CUDA started cannot use the GPU)");
  }
  throw Error(message);
}

const Driver& driver() {
  // Never destroyed, since arrays may outlive static objects.
  static const Driver& loaded = *[] {
    try {
      auto made = std::make_unique<Driver>();
      made->cuInit(0);
      return made.release();
    } catch (const Error& error) {
      throw Error(std::string("no working NVIDIA driver was found (") + error.what() + ")");
    }
  }();
  return loaded;
}

}  // namespace mxgluon::cuda
