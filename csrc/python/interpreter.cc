#include "python/interpreter.h"

#include <atomic>
#include <new>
#include <thread>

#include "runtime/tape/blocked.h"

#if !defined(_WIN32)
#include <pthread.h>
#endif

namespace mxgluon::python {
namespace {

// Threads that are running kernels without the GIL.
std::atomic<int> working{0};

// No more can start while the caller has the GIL, or once Python has shut down.
void wait_for_kernels() {
  while (working > 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

class Interpreter final : public Host {
 public:
  Interpreter() {
    // A daemon thread's kernels must not outlive the libraries' static objects.
    Py_AtExit(wait_for_kernels);
#if !defined(_WIN32)
    // A child would inherit their locks, ours and oneDNN's, with nobody to release them.
    pthread_atfork([] { Py_IsInitialized() && PyGILState_Check() ? wait_for_kernels() : void(); }, nullptr,
                   nullptr);
#endif
  }

 private:
  void unlocked(const std::function<void()>& work) override {
    ++working;
    PyThreadState* state = PyEval_SaveThread();
    std::exception_ptr failure;
    try {
      work();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    --working;
    parked_at_shutdown([&] { PyEval_RestoreThread(state); });
    if (failure) std::rethrow_exception(failure);
  }

  ArrayPtr add(const ArrayPtr& a, const ArrayPtr& b) override {
    if (is_blocked(a) && is_blocked(b)) return a;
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
