#include "python/interpreter.h"

#include <new>

namespace mxgluon::python {
namespace {

class Interpreter final : public Host {
  void unlocked(const std::function<void()>& work) override {
    // Not a scope guard: at shutdown, taking the lock back ends a daemon thread by unwinding its stack, which
    // must not begin in a destructor.
    PyThreadState* state = PyEval_SaveThread();
    std::exception_ptr failure;
    try {
      work();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    PyEval_RestoreThread(state);
    if (failure) std::rethrow_exception(failure);
  }

  ArrayPtr add(const ArrayPtr& a, const ArrayPtr& b) override {
    return unwrap(types().add(wrap(types().plain_array, a), wrap(types().plain_array, b)));
  }

  ArrayPtr ones_like(const ArrayPtr& like) override {
    return unwrap(types().ones_like(wrap(types().plain_array, like)));
  }
};

}  // namespace

Modes& modes() {
  thread_local Modes modes;
  return modes;
}

Types& types() {
  static Types types;
  return types;
}

Host& host() {
  static Interpreter interpreter;
  return interpreter;
}

nb::object wrap(nb::handle kind, ArrayPtr array) {
  nb::object object = nb::inst_alloc(kind);
  new (nb::inst_ptr<Handle>(object)) Handle{std::move(array)};
  nb::inst_mark_ready(object);
  return object;
}

const ArrayPtr& unwrap(nb::handle object) {
  if (!PyObject_TypeCheck(object.ptr(), types().array)) {
    nb::raise_type_error("expected an array, but got %s", Py_TYPE(object.ptr())->tp_name);
  }
  return unwrap_known(object);
}

const ArrayPtr& unwrap_known(nb::handle array) {
  if (!nb::inst_ready(array)) throw nb::type_error("the array is not initialized");
  return nb::inst_ptr<Handle>(array)->array;
}

void set_python_error() {
  try {
    throw;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const IndexError& error) {
    PyErr_SetString(types().bounds_error.ptr(), error.what());
  } catch (const OutOfMemory& error) {
    PyErr_SetString(types().memory_error.ptr(), error.what());
  } catch (const std::bad_alloc&) {
    PyErr_SetString(types().memory_error.ptr(), "out of memory");
  } catch (const nb::builtin_exception& error) {
    PyErr_SetString(error.type() == nb::exception_type::type_error ? PyExc_TypeError : PyExc_ValueError,
                    error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(types().error.ptr(), error.what());
  }
}

}  // namespace mxgluon::python
