#include "python/profiler.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "cpu/debug/checked.h"
#include "runtime/programs/profile.h"

namespace mxgluon::python {
namespace {

using PlaceNames = std::array<std::string, 2>;

nb::tuple describe(const KernelSpec& spec, const std::string& implementation, Phase phase,
                   const std::vector<Program::Source>& sources) {
  const auto operands = [](const std::vector<TensorDesc>& given) {
    nb::list rows;
    for (const TensorDesc& x : given) rows.append(nb::make_tuple(name_of(x.dtype), x.shape, x.strides));
    return rows;
  };
  const cpu::KernelRow* row = cpu::find_kernel(spec.name);
  Names work;
  for (size_t i = 0; row && i < row->attributes.size(); ++i) {
    if (const Attribute* value = spec.attrs.find(row->attributes[i].name))
      std::ranges::copy(words_of(*value), std::back_inserter(work));
  }
  std::erase(work, "");
  return nb::make_tuple(spec.name, implementation, static_cast<int>(phase), sources, operands(spec.inputs),
                        operands(spec.outputs), work, row && !spec.outputs.empty() ? row->flops(spec) : 0);
}

std::optional<PlaceNames> names_of(const Place& place) {
  return place ? std::optional(*place) : std::nullopt;
}

nb::tuple report(Profiler& profiler, bool with_events) {
  const Profiler::Report report = profiler.report(with_events);
  nb::list sites;
  for (const Profiler::Site& site : report.sites) {
    sites.append(nb::make_tuple(
        static_cast<int>(site.kind), site.device->context_type + "/" + std::to_string(site.device->index),
        names_of(site.place), describe(site.spec, site.implementation, site.phase, site.sources),
        nb::make_tuple(site.count, site.total, site.least, site.most)));
  }
  return nb::make_tuple(sites, nb::bytes(report.events.data(), std::span(report.events).size_bytes()),
                        report.dropped);
}

}  // namespace

nb::list describe_steps(const Plan& plan) {
  const Plan preparation(plan.program, plan.registers, true);
  nb::list rows;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Plan::Step& step = (i < plan.end(Phase::prepare) ? preparation : plan).steps[i];
    if (!step.kernel) continue;
    const Program::Step& source = *step.source;
    rows.append(nb::make_tuple(
        i, describe(plan.describe(source), step.kernel->implementation, source.phase, source.sources),
        step.kernel->packed_bytes));
  }
  return rows;
}

void bind_profiler(nb::module_& module) {
  nb::class_<Profiler>(module, "Profiler")
      .def(nb::new_([] { return std::make_shared<Profiler>(); }))
      .def("start",
           [](Profiler& self, bool eager, bool compiled, bool memory) {
             self.configure({eager, compiled, memory});
             Profiler::use(self.shared_from_this());
           })
      .def("report", &report)
      .def("forget", &Profiler::forget);
  module.def("profiler_stop", [] { Profiler::use(nullptr); });
  module.def("check_needs_places", [] { return cpu::checks_kernels() && !Profiler::is_on(); });
  module.def("profiler_clock", &Profiler::now);
  module.def("profiler_thread", &Profiler::thread);
  module.def(
      "profiler_swap_place",
      [](std::optional<PlaceNames> names) {
        return names_of(
            std::exchange(Profiler::place(), names ? std::make_shared<PlaceNames>(*names) : nullptr));
      },
      nb::arg().none());
}

}  // namespace mxgluon::python
