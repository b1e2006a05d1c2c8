// What the stand-ins for cuBLASLt and cuDNN share. EMULATED_LIBRARY_FAULT makes them misbehave:
//
//   start     no handle can be made
//   wrong     the last row of each product is doubled
//   capture   they decline to run
//   run       they decline to run, but only outside a capture
#include <cstdlib>
#include <cstring>
#include <functional>

#include "cuda/api.h"
#include "runtime/half.h"

using namespace mxgluon;
using namespace mxgluon::cuda;

extern "C" void* emulated_host_address(const void* address);
extern "C" int emulated_submit(void* stream, const std::function<void()>& work);

static bool has_fault(const char* name) {
  const char* fault = std::getenv("EMULATED_LIBRARY_FAULT");
  return fault && !std::strcmp(fault, name);
}

static bool declines(void* stream) { return has_fault("capture") || (has_fault("run") && !stream); }
