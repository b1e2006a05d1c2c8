#include "python/sequence.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "runtime/programs/executable.h"
#include "runtime/programs/sequence.h"

namespace mxgluon::python {

void bind_sequence(nanobind::module_& module) {
  using Part = std::tuple<const Executable*, Ints, std::vector<int>>;
  module.def("sequence", [](Device& device, const std::vector<Part>& parts) {
    auto whole = std::make_shared<Executable>(device);
    Sequence sequence(*whole->program);
    for (const auto& [part, sizes, reals] : parts) sequence.append(*part->program, sizes, reals);
    whole->finish();
    return whole;
  });
}

}  // namespace mxgluon::python
