// Zero-copy exchange through DLPack capsules, in the unversioned form and in version 1.
#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

#include "python/interpreter.h"

namespace mxgluon::python {
namespace {

using nb::dlpack::dltensor;

struct Unversioned {
  static constexpr const char *kName = "dltensor", *kUsedName = "used_dltensor";
  dltensor tensor;
  void* context;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr const char *kName = "dltensor_versioned", *kUsedName = "used_dltensor_versioned";
  static constexpr uint64_t kReadOnly = 1, kIsCopied = 2;
  uint32_t major = 1, minor = 0;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags = 0;
  dltensor tensor;
};

// DLDataTypeCode, in the order of `DType`.
constexpr std::array<uint8_t, 9> kTypeCodes = {2, 2, 2, 4, 0, 1, 0, 0, 6};

nb::dlpack::dtype to_dlpack(DType dtype) {
  return {kTypeCodes[static_cast<size_t>(dtype)], static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

// It holds no Python object, so any thread may delete it.
struct Export {
  std::shared_ptr<Storage> storage;
  Ints shape, strides;
};

template <class Managed>
void delete_export(Managed* managed) {
  delete static_cast<Export*>(managed->context);
  delete managed;
}

template <class Managed>
nb::object export_array(const Array& array, int device_type, [[maybe_unused]] bool copied) {
  array.storage->share();
  auto kept = std::make_unique<Export>(Export{array.storage, array.type->shape, array.type->shape});
  int64_t stride = 1;
  for (size_t axis = kept->shape.size(); axis-- > 0; stride *= std::max<int64_t>(kept->shape[axis], 1)) {
    kept->strides[axis] = stride;
  }
  auto* managed = new Managed{};
  managed->tensor.data = array.data();
  managed->tensor.device = {device_type, array.device().is_host() ? 0 : array.device().index};
  managed->tensor.ndim = static_cast<int32_t>(kept->shape.size());
  managed->tensor.dtype = to_dlpack(array.type->dtype);
  managed->tensor.shape = kept->shape.data();
  managed->tensor.strides = kept->strides.data();
  if constexpr (std::is_same_v<Managed, Versioned>) managed->flags = copied ? Versioned::kIsCopied : 0;
  managed->context = kept.release();
  managed->deleter = delete_export<Managed>;
  return nb::steal(PyCapsule_New(managed, Managed::kName, [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, Managed::kName)) return;  // A consumer has renamed it, and owns it.
    delete_export(static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName)));
  }));
}

TypePtr type_of(const dltensor& tensor) {
  for (size_t code = 0; code < kTypeCodes.size(); ++code) {
    const auto dtype = static_cast<DType>(code);
    if (to_dlpack(dtype) != tensor.dtype) continue;
    auto type = std::make_shared<ArrayType>(Ints(tensor.shape, tensor.shape + tensor.ndim), dtype);
    int64_t stride = 1;
    for (int axis = tensor.ndim; tensor.strides && type->size > 0 && axis-- > 0;
         stride *= tensor.shape[axis]) {
      if (tensor.shape[axis] == 1 || tensor.strides[axis] == stride) continue;
      throw nb::buffer_error("only a contiguous, row-major array can be shared; make it contiguous first");
    }
    if ((reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset) % size_of(dtype) != 0) {
      throw nb::buffer_error("only an array that is aligned to its element size can be shared");
    }
    return type;
  }
  throw nb::buffer_error("the array's dtype is not one that mxgluon has");
}

template <class Managed>
ArrayPtr import_array(nb::handle capsule, nb::handle find_device) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kName));
  if constexpr (std::is_same_v<Managed, Versioned>) {
    if (managed->major != 1) throw nb::buffer_error("expected a capsule of DLPack version 1");
    if (managed->flags & Versioned::kReadOnly)
      throw nb::buffer_error("a read-only array cannot be shared; copy it");
  }
  const dltensor& tensor = managed->tensor;
  TypePtr type = type_of(tensor);
  Device& device = nb::cast<Device&>(find_device(tensor.device.device_type, tensor.device.device_id));
  std::byte* data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  const std::shared_ptr<Managed> owner(managed, [](Managed* done) {
    if (done->deleter) done->deleter(done);
  });
  if (managed->deleter != delete_export<Managed>) {
    return std::make_shared<Array>(std::move(type), std::make_shared<Storage>(device, data, owner));
  }
  // Our own memory keeps its one storage, so that writes and overlaps are still seen.
  const auto& storage = static_cast<Export*>(managed->context)->storage;
  return std::make_shared<Array>(std::move(type), storage, data - storage->data());
}

}  // namespace

void bind_dlpack(nb::module_& module) {
  module.def("to_dlpack", [](const Handle& self, int device_type, bool versioned, bool copied) {
    return (versioned ? export_array<Versioned> : export_array<Unversioned>)(*self.array, device_type,
                                                                             copied);
  });
  module.def("from_dlpack", [](nb::handle kind, nb::handle capsule, nb::handle find_device) {
    const bool versioned = PyCapsule_IsValid(capsule.ptr(), Versioned::kName);
    if (!versioned && !PyCapsule_IsValid(capsule.ptr(), Unversioned::kName)) {
      throw nb::value_error(
          "expected an object with __dlpack__, or a DLPack capsule that has not been used yet");
    }
    return wrap(kind,
                (versioned ? import_array<Versioned> : import_array<Unversioned>)(capsule, find_device));
  });
}

}  // namespace mxgluon::python
