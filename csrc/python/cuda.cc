// GPUs.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cuda/device.h"
#include "python/interpreter.h"

namespace mxgluon::python {
namespace {

using cuda::driver;
using cuda::Gpu;

int ask(const cuda::Entry<int*>& question) {
  int answer = 0;
  question(&answer);
  return answer;
}

std::string device_name(int index) {
  int device = 0;
  std::array<char, 256> name = {};
  driver().cuDeviceGet(&device, index);
  driver().cuDeviceGetName(name.data(), name.size() - 1, device);
  return name.data();
}

int device_of(uintptr_t address) {
  int index = 0;
  driver().cuPointerGetAttribute(&index, cuda::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                 reinterpret_cast<void*>(address));
  return index;
}

nb::object borrow(nb::handle kind, Ints shape, int dtype, Device& device, uintptr_t address,
                  nb::object owner) {
  auto type = std::make_shared<ArrayType>(std::move(shape), static_cast<DType>(dtype));
  const std::shared_ptr<PyObject> kept(owner.release().ptr(), [](PyObject* object) {
    const nb::gil_scoped_acquire lock;  // A consumer of a DLPack capsule may let go from any thread.
    Py_DECREF(object);
  });
  auto storage = std::make_shared<Storage>(device, reinterpret_cast<std::byte*>(address), kept);
  return wrap(kind, std::make_shared<Array>(std::move(type), std::move(storage)));
}

}  // namespace

void bind_cuda(nb::module_& module) {
  nb::class_<Gpu, Device>(module, "Gpu")
      .def_ro("architecture", &Gpu::architecture)
      .def_prop_ro("captures", [](const Gpu& gpu) { return gpu.captures.load(); })
      .def_prop_ro("replays", [](const Gpu& gpu) { return gpu.replays.load(); })
      .def("load_module",
           [](Gpu& gpu, const std::string& key, nb::bytes cubin) { gpu.load_module(key, cubin.data()); })
      .def("memory_info", &Gpu::memory_info)
      .def("order", [](Gpu& gpu, uintptr_t working, uintptr_t waiting) {
        gpu.order(reinterpret_cast<cuda::Stream>(working), reinterpret_cast<cuda::Stream>(waiting));
      });
  module.def("cuda_driver_version", [] { return ask(driver().cuDriverGetVersion); });
  module.def("cuda_device_count", [] { return ask(driver().cuDeviceGetCount); });
  module.def("cuda_device_name", &device_name);
  module.def("cuda_borrow", &borrow);
  module.def("cuda_device_of", &device_of);
  module.def(
      "cuda_device",
      [](int index, bool tf32, bool autotune) -> Gpu& { return cuda::open_gpu(index, {tf32, autotune}); },
      nb::rv_policy::reference);
}

}  // namespace mxgluon::python
