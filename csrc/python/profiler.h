// What Python may see of steps and their times: see mxgluon/_core/engine/reports/steps.py.
#pragma once

#include "python/interpreter.h"
#include "runtime/programs/plan.h"

namespace mxgluon::python {

// Each step that has a kernel, with its index first. Those of the phase `prepare` are among them.
nb::list describe_steps(const Plan& plan);

void bind_profiler(nb::module_& module);

}  // namespace mxgluon::python
