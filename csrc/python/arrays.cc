// Devices and arrays.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "cpu/device.h"
#include "cuda/device.h"
#include "python/listener.h"
#include "runtime/half.h"
#include "runtime/memory/arena.h"
#include "runtime/memory/views.h"
#include "runtime/programs/plan_cache.h"
#include "runtime/tape/tape.h"

namespace mxgluon::python {
namespace {

// The bytes of a Python buffer that is as large as `array`, or as a part of it.
class Bytes {
 public:
  Bytes(nb::handle object, int flags, const Array& array)
      : Bytes(object, flags, array, 0, array.type->bytes) {}
  Bytes(nb::handle object, int flags, const Array& array, int64_t offset, int64_t size) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw nb::python_error();
    if (view_.len == size && offset >= 0 && offset <= array.type->bytes - size) return;
    PyBuffer_Release(&view_);
    throw nb::value_error("the buffer and the array differ in size");
  }
  Bytes(const Bytes&) = delete;
  ~Bytes() { PyBuffer_Release(&view_); }
  void* data() const { return view_.buf; }

 private:
  Py_buffer view_;
};

void check_kind(nb::handle kind) {
  if (!PyType_Check(kind.ptr()) ||
      !PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(kind.ptr()), types().array)) {
    throw nb::type_error("expected an array type");
  }
}

void check_alike(const Array& a, const Array& b) {
  if (a.type->shape != b.type->shape || a.type->dtype != b.type->dtype) {
    throw Error("expected two arrays of one shape and dtype");
  }
}

nb::object shape_of(const Array& array) {
  const Ints& shape = array.type->shape;
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(shape)));
  for (size_t i = 0; i < shape.size(); ++i) PyTuple_SET_ITEM(tuple.ptr(), i, PyLong_FromLongLong(shape[i]));
  return tuple;
}

void download(const Array& from, void* to) {
  const std::byte* const source = from.data();
  const auto work = [&] { from.device().download(to, source, from.type->bytes); };
  from.device().is_host() ? work() : host().unlocked(work);
}

template <class T>
T read(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

nb::object number_at(const std::byte* at, DType dtype) {
  switch (dtype) {
    case DType::f32:
      return nb::float_(read<float>(at));
    case DType::f64:
      return nb::float_(read<double>(at));
    case DType::f16:
      return nb::float_(half_to_float(read<uint16_t>(at)));
    case DType::bf16:
      return nb::float_(bfloat16_to_float(read<uint16_t>(at)));
    case DType::i8:
      return nb::int_(read<int8_t>(at));
    case DType::u8:
      return nb::int_(read<uint8_t>(at));
    case DType::i32:
      return nb::int_(read<int32_t>(at));
    case DType::i64:
      return nb::int_(read<int64_t>(at));
    default:
      return nb::bool_(read<uint8_t>(at) != 0);
  }
}

// Advances `at` past the elements.
nb::object nested_lists(const std::byte*& at, std::span<const int64_t> shape, DType dtype) {
  if (shape.empty()) return number_at(std::exchange(at, at + size_of(dtype)), dtype);
  nb::object list = nb::steal(PyList_New(shape[0]));
  if (!list.is_valid()) throw nb::python_error();
  for (int64_t i = 0; i < shape[0]; ++i)
    PyList_SET_ITEM(list.ptr(), i, nested_lists(at, shape.subspan(1), dtype).release().ptr());
  return list;
}

// The elements of a small array as Python's numbers: nested, or the only one. None for any other array, for a
// sparse one, and in a trace, which must learn what is read.
template <bool kNested>
nb::object as_python(nb::handle self) {
  alignas(int64_t) std::array<std::byte, 2048> elements;
  if (modes().tracing || !nb::inst_ready(self)) return nb::none();
  const Array& array = *unwrap_known(self);
  const ArrayType& type = *array.type;
  if (kNested ? type.bytes > std::ssize(elements) : type.size != 1) return nb::none();
  download(array, elements.data());
  const std::byte* at = elements.data();
  return kNested ? nested_lists(at, type.shape, type.dtype) : number_at(at, type.dtype);
}

// A copy of a packed buffer whose elements have this dtype.
nb::object from_buffer(nb::handle kind, nb::handle source, int dtype, Device& device) {
  check_kind(kind);
  Py_buffer view;
  if (PyObject_GetBuffer(source.ptr(), &view, PyBUF_ND) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> held(&view, PyBuffer_Release);
  auto type =
      std::make_shared<ArrayType>(Ints(view.shape, view.shape + view.ndim), static_cast<DType>(dtype));
  if (type->bytes != view.len) throw nb::value_error("the buffer and the array differ in size");
  ArrayPtr array = make_array(device, std::move(type));
  device.upload(array->data(), view.buf, view.len);
  return wrap(kind, std::move(array));
}

// In a watched trace, the sizes of an array that Python's state holds may follow each call.
nb::object watched_shape(nb::handle self) {
  const nb::handle watch = modes().tracing ? current_watch() : nb::handle();
  if (watch.is_valid()) return call_python(watch.attr("shape_of"), nb::make_tuple(self));
  return shape_of(*unwrap_known(self));
}

nb::object watched_size(nb::handle self) {
  if (!modes().tracing) return nb::int_(unwrap_known(self)->type->size);
  nb::object size = nb::int_(1);
  for (nb::handle extent : watched_shape(self)) size = size * extent;
  return size;
}

// A tracer has no native state, but is laid out as an array is, so that it can become one.
struct Vacancy {
  alignas(Handle) std::byte bytes[sizeof(Handle)];
};

// Makes the object `tracer`, whose slots must be empty, another handle of `array`. Whatever has kept it, be
// it a closure or a cache written in C, then has the array.
void become(nb::handle tracer, nb::handle array) {
  const ArrayPtr& source = unwrap(array);
  PyTypeObject *from = Py_TYPE(tracer.ptr()), *to = Py_TYPE(array.ptr());
  if (!PyType_IsSubtype(from, types().tracer) || from->tp_basicsize < to->tp_basicsize ||
      from->tp_weaklistoffset != to->tp_weaklistoffset || from->tp_dictoffset || to->tp_dictoffset ||
      PyType_IS_GC(from) != PyType_IS_GC(to)) {
    throw nb::type_error("expected a tracer that is laid out as the array is");
  }
  Py_INCREF(to);
  Py_SET_TYPE(tracer.ptr(), to);
  Py_DECREF(from);
  new (nb::inst_ptr<Handle>(tracer)) Handle{source};
  nb::inst_mark_ready(tracer);
}

// Hands a variable's gradient to a sparse array: whole, or as a list of indices with their rows.
struct SparseReceiver {
  void operator()(const ArrayPtr& gradient) const {
    const nb::handle kind = types().plain_array;
    const RowGradient* given = as_rows(gradient);
    nb::list parts;
    if (given) {
      for (const auto& [indices, rows] : given->parts)
        parts.append(nb::make_tuple(wrap(kind, indices), wrap(kind, rows)));
    }
    call_python(grad.attr("_receive"), nb::make_tuple(given ? nb::object(parts) : wrap(kind, gradient), add));
  }

  nb::object grad;
  bool add;
};

void attach_sparse_grad(Array& array, nb::handle grad, bool add) {
  if (nb::cast<Ints>(grad.attr("shape")) != array.type->shape ||
      nb::cast<int>(grad.attr("_dtype_code")) != static_cast<int>(array.type->dtype) ||
      nb::cast<Device*>(grad.attr("_device")) != &array.device()) {
    throw Error("a gradient must have the shape, dtype and device of its array");
  }
  const auto variable = std::make_shared<Variable>(nullptr, add);
  variable->receive = SparseReceiver{nb::borrow(grad), add};
  array.base = nullptr;
  array.edge = {variable};
}

void attach_grad(Handle& self, nb::handle grad, bool add) {
  Array& array = *self.array;
  if (PyObject_TypeCheck(grad.ptr(), types().array) && !nb::inst_ready(grad))
    return attach_sparse_grad(array, grad, add);
  if (!grad.is_none()) {
    check_alike(array, *unwrap(grad));
    if (&array.device() != &unwrap(grad)->device()) throw Error("a gradient must be on its array's device");
  }
  array.base = nullptr;
  array.edge = grad.is_none() ? Edge{} : Edge{std::make_shared<Variable>(unwrap(grad), add)};
}

void bind_devices(nb::module_& module) {
  nb::class_<Device>(module, "Device")
      .def_ro("kind", &Device::kind)
      .def_ro("context_type", &Device::context_type)
      .def_ro("index", &Device::index)
      .def("synchronize", [](Device& device) { host().unlocked([&] { device.synchronize(); }); })
      .def("empty_cache",
           [](Device& device) {
             PlanCache::clear_all(*device.pool);
             ArenaShelf::empty_all(*device.pool);
             device.pool->empty_cache();
           })
      .def("statistics", [](Device& device) {
        const Pool::Statistics statistics = device.pool->statistics();
        nb::dict result;
        result["requests"] = statistics.requests;
        result["live_bytes"] = statistics.live_bytes;
        result["cached_bytes"] = statistics.cached_bytes;
        return result;
      });
  module.def(
      "cpu_device",
      [](const std::string& context_type, int index) -> Device& {
        return cpu::device(context_type, index, context_type == "cpu_pinned" ? cuda::pinned_pool() : nullptr);
      },
      nb::rv_policy::reference);
}

}  // namespace

void bind_arrays(nb::module_& module) {
  bind_devices(module);
  nb::class_<Handle> array(module, "Array", nb::is_weak_referenceable());
  array.def_prop_ro("shape", &watched_shape)
      .def_prop_ro("_fixed_shape", [](const Handle& self) { return shape_of(*self.array); })
      .def_prop_ro("ndim", [](const Handle& self) { return self.array->type->shape.size(); })
      .def_prop_ro("size", &watched_size)
      .def_prop_ro("_dtype_code",
                   [](const Handle& self) { return static_cast<int>(self.array->type->dtype); })
      .def_prop_ro(
          "_device", [](const Handle& self) { return &self.array->device(); }, nb::rv_policy::reference)
      .def_prop_ro("_version", [](const Handle& self) { return self.array->storage->version; })
      .def_prop_ro("_address",
                   [](const Handle& self) {
                     self.array->storage->exposed = true;
                     return reinterpret_cast<uintptr_t>(self.array->data());
                   })
      .def_prop_ro("_is_resident", [](const Handle& self) { return !self.array->storage->is_dropped(); })
      .def("_make_resident", [](const Handle& self) { self.array->data(); })
      .def_prop_ro("_requires_grad",
                   [](const Handle& self) {
                     refresh_history(*self.array);
                     return static_cast<bool>(self.array->edge);
                   })
      .def_prop_ro("_grad",
                   [](nb::handle self) {
                     const Variable* variable = as_variable(unwrap(self)->edge);
                     if (variable && !variable->grad) return variable->receive.target<SparseReceiver>()->grad;
                     return variable ? wrap(self.type(), variable->grad) : nb::none();
                   })
      .def_prop_rw(
          "_fresh_grad",
          [](const Handle& self) {
            const Variable* variable = as_variable(self.array->edge);
            return variable && variable->fresh;
          },
          [](Handle& self, bool fresh) {
            if (Variable* variable = as_variable(self.array->edge)) {
              variable->fresh = fresh;
              variable->spared = false;
            }
          })
      .def_prop_ro("_spared_grad",
                   [](const Handle& self) {
                     const Variable* variable = as_variable(self.array->edge);
                     return variable && variable->spared;
                   })
      .def("_upload",
           [](Handle& self, nb::handle data) {
             Array& to = *self.array;
             const Bytes bytes(data, PyBUF_SIMPLE, to);
             to.storage->begin_write();
             to.device().upload(to.data(), bytes.data(), to.type->bytes);
           })
      .def("_upload_part",
           [](Handle& self, nb::handle data, int64_t offset) {
             Array& to = *self.array;
             const Bytes bytes(data, PyBUF_SIMPLE, to, offset, static_cast<int64_t>(nb::len(data)));
             to.storage->begin_write();
             to.device().upload(to.data() + offset, bytes.data(), static_cast<int64_t>(nb::len(data)));
           })
      .def("_download",
           [](const Handle& self, nb::handle data) {
             const Array& from = *self.array;
             const Bytes bytes(data, PyBUF_WRITABLE, from);
             // So that saving a model does not bring all its plain weights back.
             const Storage& storage = *from.storage;
             if (storage.is_dropped() && from.device().is_host() && from.type->bytes == storage.bytes())
               return storage.rebuild_into(static_cast<std::byte*>(bytes.data()));
             download(from, bytes.data());
           })
      .def("_as_number", &as_python<false>)
      .def("_as_lists", &as_python<true>)
      .def("_copy_from",
           [](Handle& self, const Handle& source) {
             check_alike(*self.array, *source.array);
             copy_contents(*self.array, *source.array);
           })
      .def("_moved",
           [](nb::handle self, Device& device) {
             return wrap(self.type(), move_to(device, unwrap(self), modes().recording));
           })
      .def("_alias",
           [](const Handle& self, nb::handle kind, bool detached) {
             check_kind(kind);
             return wrap(kind, detached ? detach(*self.array) : self.array);
           })
      .def("_attach_grad", &attach_grad, nb::arg().none(), nb::arg())
      .def("_mark_parameter", [](Handle& self, bool marked) { self.array->storage->is_parameter = marked; })
      .def("_mark_shared", [](Handle& self) { self.array->storage->share(); });
  types().array = reinterpret_cast<PyTypeObject*>(array.ptr());

  nb::class_<Vacancy> tracer(module, "Tracer", nb::is_weak_referenceable());
  types().tracer = reinterpret_cast<PyTypeObject*>(tracer.ptr());
  module.def("become", &become);
  module.def("from_buffer", &from_buffer);

  module.def("deferred_zeros", [](nb::handle kind, Ints shape, int dtype, Device& device) {
    check_kind(kind);
    auto type = std::make_shared<ArrayType>(std::move(shape), static_cast<DType>(dtype));
    const auto fill = [&device, bytes = type->bytes](std::byte* to) { device.fill_zero(to, bytes); };
    return wrap(kind, std::make_shared<Array>(type, std::make_shared<Storage>(device, type->bytes, fill)));
  });
  module.def("empty", [](nb::handle kind, Ints shape, int dtype, Device& device) {
    check_kind(kind);
    return wrap(kind,
                make_array(device, std::make_shared<ArrayType>(std::move(shape), static_cast<DType>(dtype))));
  });
}

}  // namespace mxgluon::python
