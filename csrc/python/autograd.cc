// Running the tape, and putting Python functions on it.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "python/interpreter.h"
#include "runtime/memory/views.h"
#include "runtime/tape/tape.h"

namespace mxgluon::python {
namespace {

std::vector<ArrayPtr> arrays_of(nb::handle sequence, bool allow_none = false) {
  std::vector<ArrayPtr> arrays;
  for (nb::handle item : sequence) arrays.push_back(allow_none && item.is_none() ? nullptr : unwrap(item));
  return arrays;
}

// The tape's own operator calls are recorded exactly when it builds a graph.
template <class Work>
auto sweep(nb::handle heads, nb::handle head_grads, bool create_graph, Work work) {
  const auto outputs = arrays_of(heads), given = arrays_of(head_grads, true);
  if (outputs.size() != given.size()) throw nb::value_error("expected one head gradient for each head");
  if (modes().tracing) throw Error("cannot run backward inside a hybridized block");
  struct Restore {
    bool recording;
    ~Restore() { modes().recording = recording; }
  } restore{std::exchange(modes().recording, create_graph)};
  return work(outputs, given);
}

void add_rows(const ArrayPtr& total, const RowGradient::Part& part) {
  const nb::handle kind = types().plain_array;
  kind.attr("_add_rows")(wrap(kind, total), wrap(kind, part.indices), wrap(kind, part.rows));
}

void add_to(const ArrayPtr& total, const ArrayPtr& part) {
  const nb::handle kind = types().plain_array;
  kind.attr("_add_to")(wrap(kind, total), wrap(kind, part));
}

// `backward(*head gradients)` gives for each input a gradient, None, or a tuple of indices and their rows.
class FunctionNode final : public TapeNode {
 public:
  FunctionNode(std::vector<Edge> edges, nb::object backward, std::span<const ArrayPtr> given,
               std::span<const ArrayPtr> results)
      : TapeNode(std::move(edges), results.size()), backward_(std::move(backward)) {
    for (const ArrayPtr& array : given) inputs_.push_back({array->type, &array->device()});
    for (const ArrayPtr& array : results) outputs_.push_back({array->type, &array->device()});
  }

  void backward(std::span<const ArrayPtr> heads, std::span<ArrayPtr> gradients, const BackwardOptions&,
                Host&) override {
    nb::list given;
    for (size_t i = 0; i < heads.size(); ++i) {
      given.append(
          wrap(types().plain_array, heads[i] ? heads[i] : make_zeros(*outputs_[i].device, outputs_[i].type)));
    }
    const nb::list found(call_python(nb::object(backward_), nb::tuple(given)));
    if (found.size() != gradients.size()) {
      throw Error("a Function of " + std::to_string(gradients.size()) + " inputs returned " +
                  std::to_string(found.size()) + " gradients");
    }
    for (size_t i = 0; i < found.size(); ++i) {
      const auto& [type, device] = inputs_[i];
      const nb::object item = found[i];
      if (!inputs[i] || item.is_none()) {
        gradients[i] = nullptr;
      } else if (nb::isinstance<nb::tuple>(item)) {
        gradients[i] =
            std::make_shared<RowGradient>(type, RowGradient::Part{unwrap(item[0]), unwrap(item[1])});
      } else if (gradients[i] = unwrap(item); gradients[i]->type->shape != type->shape ||
                                              gradients[i]->type->dtype != type->dtype ||
                                              &gradients[i]->device() != device) {
        throw Error("a Function's gradient " + std::to_string(i) +
                    " must have the shape, dtype and device of its input");
      }
    }
  }

  void release() override {
    TapeNode::release();
    backward_.reset();
  }

 private:
  struct Like {
    TypePtr type;
    Device* device;
  };
  nb::object backward_;
  std::vector<Like> inputs_, outputs_;
};

void record_function(nb::object backward, nb::handle inputs, nb::handle outputs) {
  const auto given = arrays_of(inputs), results = arrays_of(outputs);
  std::vector<Edge> edges;
  for (const ArrayPtr& array : given) {
    refresh_history(*array);
    edges.push_back(array->edge);
  }
  const auto node = std::make_shared<FunctionNode>(std::move(edges), std::move(backward), given, results);
  for (int i = 0; i < std::ssize(results); ++i) results[i]->edge = {node, i};
}

// A `with` block that sets the thread's modes. Written in Python, Ctrl-C could stop it halfway through
// entering or leaving, and the thread would go on recording.
struct Scope {
  std::optional<bool> recording, training;
  std::vector<std::pair<bool, bool>> outer;

  void enter() {
    Modes& now = modes();
    outer.emplace_back(now.recording, now.training);
    now.recording = recording.value_or(now.recording);
    now.training = training.value_or(now.training);
  }

  void leave(nb::args) {
    if (outer.empty()) throw nb::value_error("the scope was left without being entered");
    std::tie(modes().recording, modes().training) = outer.back();
    outer.pop_back();
  }
};

}  // namespace

void bind_autograd(nb::module_& module) {
  nb::class_<Scope>(module, "Scope")
      .def(
          "__init__",
          [](Scope* self, std::optional<bool> recording, std::optional<bool> training) {
            new (self) Scope{recording, training, {}};
          },
          nb::arg().none(), nb::arg().none())
      .def("__enter__", &Scope::enter)
      .def("__exit__", &Scope::leave);
  module.def("backward", [](nb::handle heads, nb::handle head_grads, bool retain_graph) {
    sweep(heads, head_grads, false, [&](const auto& outputs, const auto& given) {
      backward(outputs, given, {retain_graph, false, add_rows, add_to}, host());
    });
  });
  module.def(
      "grad",
      [](nb::handle heads, nb::handle head_grads, nb::sequence variables, bool retain_graph,
         bool create_graph) {
        const auto found =
            sweep(heads, head_grads, create_graph, [&](const auto& outputs, const auto& given) {
              return gradients(outputs, given, arrays_of(variables),
                               {retain_graph, create_graph, add_rows, add_to}, host());
            });
        nb::list results;
        for (size_t i = 0; i < found.size(); ++i) {
          results.append(found[i] ? wrap(nb::object(variables[i]).type(), found[i]) : nb::none());
        }
        return results;
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg("create_graph") = false);
  module.def("record_function", &record_function);
  // An array with a type and a place on the tape, but no elements: no kernel may be given it to read.
  module.def("placeholder", [](Ints shape, int dtype, Device& device) {
    const auto type = std::make_shared<ArrayType>(std::move(shape), static_cast<DType>(dtype));
    return wrap(types().plain_array, std::make_shared<Array>(type, std::make_shared<Storage>(device, 0)));
  });
}

}  // namespace mxgluon::python
