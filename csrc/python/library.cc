// Shared libraries of operators: see mxgluon/library.
#include "python/library.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "library/library.h"

namespace mxgluon::python {

void bind_library(nanobind::module_& module) {
  using library::Operator;
  using Types = std::vector<std::pair<std::optional<Ints>, int>>;
  nanobind::class_<Operator>(module, "LibraryOperator")
      .def_ro("name", &Operator::name)
      .def_ro("doc", &Operator::doc)
      .def_ro("stateful", &Operator::stateful)
      .def_ro("capturable", &Operator::capturable)
      .def_ro("infers_inputs", &Operator::infers_inputs)
      .def_ro("like_first", &Operator::like_first)
      .def("ports",
           [](const Operator& self, const library::Settings& settings, int given) {
             auto [inputs, outputs, updated] = self.ports(settings, given);
             return std::tuple(inputs, outputs, updated);
           })
      .def("types",
           [](const Operator& self, const library::Settings& settings, const Types& given, int outputs) {
             std::vector<library::Type> inputs;
             for (const auto& [shape, dtype] : given) inputs.push_back({shape, static_cast<DType>(dtype)});
             Types found;
             for (const auto& [shape, dtype] : self.types(settings, inputs, outputs)) {
               found.emplace_back(shape, static_cast<int>(dtype));
             }
             return found;
           });
  nanobind::class_<library::Library>(module, "Library")
      .def(nanobind::new_([](const std::string& path) { return library::open(path); }))
      .def_ro("operators", &library::Library::operators)
      .def_ro("refused", &library::Library::refused)
      .def_prop_ro(
          "identity",
          [](const library::Library& self) { return reinterpret_cast<uintptr_t>(self.file->identity()); })
      // Programs name an operator by its address, and so it must last as long as the process.
      .def("keep", [](const library::Library& self) {
        std::vector<uintptr_t> addresses;
        for (const auto& op : (new library::Library(self))->operators) {
          addresses.push_back(reinterpret_cast<uintptr_t>(op.get()));
        }
        return addresses;
      });
  module.def("seed_libraries", &library::seed_generators);
  module.def("libraries_random_state", &library::generators_state);
  module.def("set_libraries_random_state", &library::restore_generators);
}

}  // namespace mxgluon::python
