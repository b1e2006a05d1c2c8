// The interpreter's profiling hook, natively: most calls in a trace are those of operators, which it passes
// over without running Python, and a profiler that is already there goes on getting every event.
#include "python/listener.h"

#include <utility>

namespace mxgluon::python {
namespace {

// A `with` block that calls `watch.on_call(frame)` as each Python function starts, unless that has answered
// True for one that is still running, and `watch.on_builtin(frame, function)` for each built-in one. It is
// deaf while operators go elsewhere than they did when it was entered.
class Listener {
 public:
  explicit Listener(nb::object watch) : watch_(std::move(watch)) {}

  void enter() {
    tracing_ = modes().tracing;
    outer_ = std::exchange(innermost, this);
    if (outer_) return;
    const PyThreadState* thread = PyThreadState_Get();
    profiler_ = thread->c_profilefunc;
    profiler_object_ = nb::borrow(thread->c_profileobj);
    PyEval_SetProfile(hook, nullptr);
  }

  void leave(nb::args) {
    if (innermost != this) throw nb::value_error("the scope was left without being entered");
    innermost = outer_;
    if (!outer_) PyEval_SetProfile(profiler_, profiler_object_.ptr());
  }

  static nb::handle current_watch() {
    const Listener* listener = innermost;
    return listener && listener->tracing_ == modes().tracing ? nb::handle(listener->watch_) : nb::handle();
  }

 private:
  static int hook(PyObject*, PyFrameObject* frame, int event, PyObject* argument) {
    for (Listener* listener = innermost; listener; listener = listener->outer_) {
      if (!listener->hear(reinterpret_cast<PyObject*>(frame), event, argument)) return -1;
      if (listener->profiler_)
        return listener->profiler_(listener->profiler_object_.ptr(), frame, event, argument);
    }
    return 0;
  }

  bool hear(PyObject* frame, int event, PyObject* argument) {
    if (passed_over_) {
      if (event == PyTrace_RETURN && frame == passed_over_) passed_over_ = nullptr;
      return true;
    }
    if (modes().tracing != tracing_ || (event != PyTrace_CALL && event != PyTrace_C_CALL)) return true;
    static PyObject* const on_call = PyUnicode_InternFromString("on_call");
    static PyObject* const on_builtin = PyUnicode_InternFromString("on_builtin");
    PyObject* arguments[] = {watch_.ptr(), frame, argument};
    const bool is_call = event == PyTrace_CALL;
    PyObject* answer = parked_at_shutdown([&] {
      return PyObject_VectorcallMethod(is_call ? on_call : on_builtin, arguments, is_call ? 2 : 3, nullptr);
    });
    if (is_call && answer == Py_True) passed_over_ = frame;
    return nb::steal(answer).is_valid();
  }

  static inline thread_local Listener* innermost = nullptr;

  nb::object watch_, profiler_object_;
  PyObject *tracing_ = nullptr, *passed_over_ = nullptr;
  Listener* outer_ = nullptr;
  Py_tracefunc profiler_ = nullptr;
};

}  // namespace

nb::handle current_watch() { return Listener::current_watch(); }

void bind_listener(nb::module_& module) {
  nb::class_<Listener>(module, "Listener")
      .def(nb::init<nb::object>())
      .def("__enter__", &Listener::enter)
      .def("__exit__", &Listener::leave);
  // The getter of `__class__` for what stands in for a number or an array: to a user's code in a watched
  // trace it gives `_eager_class`. In Python it would slow every `isinstance` of the compiler.
  module.def("class_to_users", [](nb::handle self) -> nb::object {
    static PyObject* const key = PyUnicode_InternFromString("__name__");
    static PyObject* const package = PyUnicode_InternFromString("mxgluon.");
    PyObject* globals = PyEval_GetGlobals();
    PyObject* name = globals ? PyDict_GetItem(globals, key) : nullptr;
    const bool is_ours =
        name && PyUnicode_Check(name) && PyUnicode_Tailmatch(name, package, 0, PY_SSIZE_T_MAX, -1) == 1;
    if (is_ours || !current_watch().is_valid()) return nb::borrow(self.type());
    return self.attr("_eager_class");
  });
}

}  // namespace mxgluon::python
