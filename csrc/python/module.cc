#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <ranges>

#include "cpu/kernels.h"
#include "cpu/product/bfloat16.h"
#include "python/factorizations.h"
#include "python/images.h"
#include "python/interpreter.h"
#include "python/library.h"
#include "python/listener.h"
#include "python/profiler.h"
#include "python/sequence.h"
#include "python/tables.h"
#include "runtime/threads.h"

namespace mxgluon::python {
namespace {

// A `with` block that assigns attributes, and puts their old values back. Ctrl-C can stop an `__enter__` or
// `__exit__` that is written in Python halfway, which would leave the thread in that state for good.
class Swap {
 public:
  Swap(nb::object target, nb::kwargs values) {
    for (auto [name, value] : values) settings_.push_back({target, nb::borrow(name), nb::borrow(value)});
  }

  Swap joined(const Swap& other) const {
    Swap both = *this;
    both.settings_.insert(both.settings_.end(), other.settings_.begin(), other.settings_.end());
    return both;
  }

  void enter() {
    for (const auto& [target, name, value] : settings_) {
      outer_.push_back(nb::getattr(target, name));
      nb::setattr(target, name, value);
    }
  }

  void leave(nb::args) {
    if (outer_.size() < settings_.size()) throw nb::value_error("the scope was left without being entered");
    for (const Setting& setting : std::views::reverse(settings_)) {
      nb::setattr(setting.target, setting.name, outer_.back());
      outer_.pop_back();
    }
  }

 private:
  struct Setting {
    nb::object target, name, value;
  };
  std::vector<Setting> settings_;
  std::vector<nb::object> outer_;
};

// Its attributes are the modes of the thread that asks.
struct ThreadModes {};

nb::object current_tracing() { return modes().tracing ? nb::borrow(modes().tracing) : nb::none(); }

void set_tracing(ThreadModes&, nb::object tracing) {
  const nb::object outer =
      nb::steal(std::exchange(modes().tracing, tracing.is_none() ? nullptr : tracing.release().ptr()));
}

void bind_flag(nb::module_& module, nb::class_<ThreadModes>& kind, const std::string& name,
               bool Modes::* flag) {
  module.def(("is_" + name).c_str(), [flag] { return modes().*flag; });
  module.def(("set_" + name).c_str(), [flag](nb::handle active) {
    return std::exchange(modes().*flag, static_cast<bool>(nb::bool_(active)));
  });
  kind.def_prop_rw(
      name.c_str(), [flag](ThreadModes&) { return modes().*flag; },
      [flag](ThreadModes&, nb::handle active) { modes().*flag = static_cast<bool>(nb::bool_(active)); });
}

void bind_modes(nb::module_& module) {
  nb::class_<Swap>(module, "Swap")
      .def(nb::init<nb::object, nb::kwargs>())
      .def("__or__", &Swap::joined)
      .def("__enter__", &Swap::enter)
      .def("__exit__", &Swap::leave);
  nb::class_<ThreadModes> kind(module, "ThreadModes");
  bind_flag(module, kind, "recording", &Modes::recording);
  bind_flag(module, kind, "training", &Modes::training);
  bind_flag(module, kind, "np_shape", &Modes::np_shape);
  bind_flag(module, kind, "np_array", &Modes::np_array);
  kind.def_prop_rw(
      "tracing", [](ThreadModes&) { return current_tracing(); }, &set_tracing,
      nb::for_setter(nb::arg().none()));
  module.attr("modes") = ThreadModes{};
  module.def("set_default_context", [](int type, int index) {
    modes().context_type = type;
    modes().context_index = index;
  });
  module.def("current_tracing", &current_tracing);
  module.def("random_state", [] { return std::pair(host().random.seed, host().random.streams); });
  module.def("take_random_stream", [] { return std::pair(host().random.seed, host().random.streams++); });
  module.def("set_random_state", [](int64_t seed, int64_t streams) { host().random = {seed, streams}; });
}

void bind_types(nb::module_& module) {
  module.def("set_types", [](nb::object error, nb::object bounds, nb::object memory, nb::object integer,
                             nb::object floating) {
    types().error = error.release();
    types().bounds_error = bounds.release();
    types().memory_error = memory.release();
    types().numpy_integer = reinterpret_cast<PyTypeObject*>(integer.release().ptr());
    types().numpy_floating = reinterpret_cast<PyTypeObject*>(floating.release().ptr());
  });
  module.def("set_tape_ops", [](nb::object kind, nb::object add, nb::object ones_like) {
    types().plain_array = kind.release();
    types().add = add.release();
    types().ones_like = ones_like.release();
  });
  nb::register_exception_translator([](const std::exception_ptr& failure, void*) {
    try {
      std::rethrow_exception(failure);
    } catch (const Error&) {
      set_python_error();
    }
  });
}

}  // namespace

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // Operators and their caches last as long as the process.
  bind_modes(module);
  bind_types(module);
  bind_arrays(module);
  bind_autograd(module);
  bind_dlpack(module);
  bind_cuda(module);
  bind_programs(module);
  bind_sequence(module);
  bind_cached_op(module);
  bind_listener(module);
  bind_profiler(module);
  bind_library(module);
  module.def("has_openmp", &has_openmp);
  bind_images(module);
  bind_tables(module);
  bind_factorizations(module);
  module.def("num_threads", &num_threads);
  module.def("set_num_threads", &set_num_threads);
  module.def("instruction_set", &cpu::instruction_set);
  module.def("has_bfloat16", &cpu::has_bfloat16);
  module.def("onednn_version", &cpu::onednn_version);
  module.def("set_plain_only", &cpu::set_plain_only);
}

}  // namespace mxgluon::python
