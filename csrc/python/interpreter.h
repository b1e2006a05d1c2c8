// What the parts of the extension share: the thread's modes, the array wrapper, and Python as the host.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <thread>

#include "runtime/host.h"

namespace mxgluon::python {

namespace nb = nanobind;

struct Modes {
  bool recording = false, training = false, np_shape = false, np_array = false;
  int context_type = 1, context_index = 0;
  PyObject* tracing = nullptr;  // owned
};
Modes& modes();

// The instance of `_native.Array`.
struct Handle {
  ArrayPtr array;
};

// Set once by the Python side, and never freed.
struct Types {
  PyTypeObject *array = nullptr, *tracer = nullptr, *numpy_integer = nullptr, *numpy_floating = nullptr;
  nb::handle error, bounds_error, memory_error;
  nb::handle plain_array, add, ones_like;
};
Types& types();

nb::object wrap(nb::handle kind, ArrayPtr array);
const ArrayPtr& unwrap(nb::handle object);       // raises TypeError for anything else
const ArrayPtr& unwrap_known(nb::handle array);  // spares the walk over the type's bases

Host& host();

// Calls `body`, which may wait for the GIL. At shutdown Python ends a daemon thread that does so by unwinding
// its stack, whose destructors would then free objects without the GIL. This stops the thread instead.
template <class Body>
auto parked_at_shutdown(Body body) {
  try {
    return body();
  } catch (...) {
    // That unwinding is no C++ exception.
    while (!std::current_exception()) std::this_thread::sleep_for(std::chrono::hours(1));
    throw;
  }
}

// `function(*args, **kwargs)`, for a function written in Python. No destructor lies between it and the
// parking.
inline nb::object call_python(nb::handle function, nb::handle args = nb::tuple(), nb::handle kwargs = {}) {
  PyObject* result =
      parked_at_shutdown([&] { return PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr()); });
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

// The member of an enum whose place `name` has among `names`.
template <class Enum>
Enum parse_name(nb::handle name, std::initializer_list<std::string_view> names) {
  return static_cast<Enum>(std::ranges::find(names, nb::cast<std::string_view>(name)) - names.begin());
}

// Sets the Python error for the exception in flight.
void set_python_error();

void bind_arrays(nb::module_& module);
void bind_autograd(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_programs(nb::module_& module);
void bind_cached_op(nb::module_& module);
void bind_cuda(nb::module_& module);

}  // namespace mxgluon::python
