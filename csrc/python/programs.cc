// Building a program from Python: see mxgluon/_core/engine/compiling/assemble.py.
#include <nanobind/stl/array.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "cpu/kernels.h"
#include "python/interpreter.h"
#include "runtime/programs/executable.h"

namespace mxgluon::python {
namespace {

using Registers = Program::Registers;
using Operands = std::vector<std::tuple<int, int, Registers, Registers>>;

// Calls `function(inputs, outputs)` with a (shape, bytearray) pair for each packed operand.
class CallbackKernel final : public Kernel {
 public:
  CallbackKernel(nb::object function, const KernelSpec& spec, Device& device)
      : function_(std::move(function)), inputs_(spec.inputs), outputs_(spec.outputs), device_(device) {
    implementation = "python";
  }

  void run(const KernelArgs& args) const override {
    std::vector<nb::bytearray> buffers;
    nb::list inputs, outputs;
    for (size_t i = 0; i < inputs_.size() + outputs_.size(); ++i) {
      const bool input = i < inputs_.size();
      const TensorDesc& desc = input ? inputs_[i] : outputs_[i - inputs_.size()];
      nb::bytearray& buffer = buffers.emplace_back(nullptr, desc.size() * size_of(desc.dtype));
      if (input) device_.download(buffer.data(), args.inputs[i], buffer.size());
      (input ? inputs : outputs).append(nb::make_tuple(desc.shape, buffer));
    }
    call_python(function_, nb::make_tuple(inputs, outputs));
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const nb::bytearray& buffer = buffers[inputs_.size() + i];
      device_.upload(args.outputs[i], buffer.data(), outputs_[i].size() * size_of(outputs_[i].dtype));
    }
  }

 private:
  nb::object function_;
  std::vector<TensorDesc> inputs_, outputs_;
  Device& device_;
};

std::vector<Program::Operand> operands_of(Operands given) {
  std::vector<Program::Operand> operands;
  for (auto& [buffer, offset, shape, strides] : given) {
    operands.push_back({buffer, offset, std::move(shape), std::move(strides)});
  }
  return operands;
}

Attributes attributes_of(nb::dict given);

Attribute attribute_of(nb::handle value) {
  if (nb::isinstance<nb::int_>(value)) return nb::cast<int64_t>(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  const nb::object first = value[0];
  if (nb::isinstance<nb::int_>(first)) return nb::cast<Ints>(value);
  if (nb::isinstance<nb::str>(first)) return nb::cast<Names>(value);
  Records records;
  for (nb::handle record : value) records.push_back(attributes_of(nb::cast<nb::dict>(record)));
  return records;
}

Attributes attributes_of(nb::dict given) {
  Attributes attrs;
  for (auto [name, value] : given) {
    const bool is_empty = nb::isinstance<nb::list>(value) && nb::len(value) == 0;
    if (!is_empty && !PyCallable_Check(value.ptr()))
      attrs.emplace_back(nb::cast<std::string>(name), attribute_of(value));
  }
  return attrs;
}

void add_step(Executable& self, std::string kernel, Operands inputs, Operands outputs, nb::dict attrs,
              int phase, std::string origin, bool copies) {
  Program::Step step{std::move(kernel),
                     operands_of(std::move(inputs)),
                     operands_of(std::move(outputs)),
                     attributes_of(attrs),
                     static_cast<Phase>(phase),
                     std::move(origin),
                     {}};
  step.copies = copies;
  if (attrs.contains("function")) {
    step.callback = [function = nb::object(attrs["function"])](const KernelSpec& spec, Device& device) {
      return std::make_unique<CallbackKernel>(function, spec, device);
    };
  }
  self.program->steps.push_back(std::move(step));
}

// Puts a question to a row. Each input is a dtype, a shape, and whether it is constant.
template <auto kQuestion>
bool ask(std::string kernel, std::vector<std::tuple<int, Ints, bool>> inputs, nb::dict attrs) {
  KernelSpec spec{std::move(kernel), {}, {}, attributes_of(attrs)};
  for (auto& [dtype, shape, constant] : inputs)
    spec.inputs.push_back({static_cast<DType>(dtype), std::move(shape), {}, constant});
  return (cpu::row_of(spec).*kQuestion)(spec);
}

// Whether each of a kernel's attributes is a float. None for a step that has no row.
nb::object declared_attributes(std::string_view kernel) {
  const cpu::KernelRow* row = cpu::find_kernel(kernel);
  if (!row) return nb::none();
  nb::dict is_float;
  for (const cpu::DeclaredKey& key : row->attributes)
    is_float[nb::cast(key.name)] = key.type == Attribute(0.0).index();
  return is_float;
}

void add_scalar(Executable& self, std::string_view source, int index, int dtype) {
  using Source = Program::Scalar::Source;
  const Source parsed = source == "size"    ? Source::size
                        : source == "real"  ? Source::real
                        : source == "seed"  ? Source::seed
                        : source == "given" ? Source::given
                                            : Source::stream;
  self.program->scalars.push_back({parsed, index, static_cast<DType>(dtype)});
}

}  // namespace

void bind_programs(nb::module_& module) {
  module.def("kernel_attributes", &declared_attributes);
  module.def("kernel_takes", &ask<&cpu::KernelRow::takes>);
  module.def("kernel_gains", &ask<&cpu::KernelRow::gains>);
  module.def("running_input", [](size_t position) -> nb::object {
    const Call* call = calling_back();
    if (!call || position >= call->arrays.size()) return nb::none();
    return wrap(types().plain_array, detach(*call->arrays[position]));
  });
  nb::class_<Executable>(module, "Program")
      .def(nb::new_([](Device& device) { return std::make_shared<Executable>(device); }))
      .def("size_op", [](Executable& self, std::string_view op, int64_t a,
                         int64_t b) { return self.program->sizes.append(op, a, b); })
      .def("real_op", [](Executable& self, std::string_view op, int64_t a, int64_t b,
                         double constant) { return self.program->reals.append(op, a, b, constant); })
      .def("guard",
           [](Executable& self, bool on_sizes, std::string_view relation, int left, int right, bool outcome) {
             (on_sizes ? self.program->sizes : self.program->reals).require(relation, left, right, outcome);
           })
      .def("scalar", &add_scalar)
      .def("external",
           [](Executable& self, Registers shape, int dtype) {
             self.program->externals.push_back({std::move(shape), static_cast<DType>(dtype)});
           })
      .def("table",
           [](Executable& self, const Handle& table) {
             self.program->tables.push_back(table.array);
             return self.program->externals.size() + self.program->tables.size() - 1;
           })
      .def(
          "buffer",
          [](Executable& self, int space, int slot, int size, int dtype, bool constant, int first, int last) {
            self.program->buffers.push_back({static_cast<Program::Space>(space), slot, size,
                                             static_cast<DType>(dtype), constant, first, last});
            return self.program->buffers.size() - 1;
          })
      .def("step", &add_step)
      .def("credit",
           [](Executable& self, std::vector<Program::Source> sources) {
             self.program->steps.back().sources = std::move(sources);
           })
      .def("mark_eager", [](Executable& self) { self.program->eager = true; })
      .def("probe",
           [](Executable& self, Executable& probe) { self.probes.push_back(probe.shared_from_this()); })
      .def("derivable",
           [](Executable& self, std::vector<int> retained, nb::object derive) {
             self.program->retained = std::move(retained);
             self.derive = [derive](const std::vector<bool>& varies) {
               return nb::cast<Executable&>(derive(varies)).shared_from_this();
             };
           })
      .def("relate_heads",
           [](Executable& self, nb::object lies_behind) {
             self.lies_behind = [lies_behind](int head, const std::vector<int>& others) {
               return nb::cast<bool>(lies_behind(head, others));
             };
           })
      .def("head_set",
           [](Executable& self, std::vector<int> heads) {
             self.program->head_sets.push_back(std::move(heads));
             return self.program->head_sets.size() - 1;
           })
      .def("feed", [](Executable& self, std::vector<int> sets) { self.program->feeds = std::move(sets); })
      .def("seed", [](Executable& self, std::vector<int> seeds) { self.program->seeds = std::move(seeds); })
      .def("mark_blocked",
           [](Executable& self, std::vector<int> gradients, bool is_linear) {
             self.program->blocked = std::move(gradients);
             self.program->is_linear = is_linear;
           })
      .def("spare_streams", [](Executable& self, int result) { self.program->spare_streams = result; })
      .def("record_writes",
           [](Executable& self, std::vector<int> inputs) { self.program->recorded = std::move(inputs); })
      .def("finish",
           [](Executable& self, int inputs, int results, std::vector<int> written, std::vector<int> heads,
              std::vector<int> reached, int streams) {
             Program& program = *self.program;
             program.inputs = inputs;
             program.results = results;
             program.written = std::move(written);
             program.heads = std::move(heads);
             program.reached = std::move(reached);
             program.streams = streams;
             self.finish();
           })
      // Runs a probe while its trace is still being made.
      .def("evaluate", [](Executable& self, nb::list arrays, Ints sizes, std::vector<double> reals) {
        Call call;
        for (nb::handle array : arrays) call.arrays.push_back(unwrap(array));
        call.sizes.assign(sizes.begin(), sizes.end());
        call.reals.assign(reals.begin(), reals.end());
        call.random = host().random;
        if (!self.accept(call, host())) throw Error("a probe does not fit the call that it was made for");
        self.run(call, host());
        nb::list results;
        for (size_t i = self.program->inputs; i < call.arrays.size(); ++i)
          results.append(wrap(types().plain_array, call.arrays[i]));
        return results;
      });
}

}  // namespace mxgluon::python
