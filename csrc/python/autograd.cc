// Running the tape, and putting Python functions on it.
#include "python/interpreter.h"
#include "runtime/tape.h"
#include "runtime/views.h"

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

// `backward(*head gradients)` gives a gradient, or None, for each input.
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
    const auto found = arrays_of(nb::object(backward_)(*given), true);
    if (found.size() != gradients.size()) {
      throw Error("a Function of " + std::to_string(gradients.size()) + " inputs returned " +
                  std::to_string(found.size()) + " gradients");
    }
    for (size_t i = 0; i < found.size(); ++i) {
      const auto& [type, device] = inputs_[i];
      gradients[i] = inputs[i] ? found[i] : nullptr;
      if (gradients[i] && (found[i]->type->shape != type->shape || found[i]->type->dtype != type->dtype ||
                           &found[i]->device() != device)) {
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

}  // namespace

void bind_autograd(nb::module_& module) {
  module.def("backward", [](nb::handle heads, nb::handle head_grads, bool retain_graph) {
    sweep(heads, head_grads, false, [&](const auto& outputs, const auto& given) {
      backward(outputs, given, {retain_graph, false}, host());
    });
  });
  module.def(
      "grad",
      [](nb::handle heads, nb::handle head_grads, nb::sequence variables, bool retain_graph,
         bool create_graph) {
        const auto found =
            sweep(heads, head_grads, create_graph, [&](const auto& outputs, const auto& given) {
              return gradients(outputs, given, arrays_of(variables), {retain_graph, create_graph}, host());
            });
        nb::list results;
        for (size_t i = 0; i < found.size(); ++i) {
          results.append(found[i] ? wrap(nb::object(variables[i]).type(), found[i]) : nb::none());
        }
        return results;
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg("create_graph") = false);
  module.def("record_function", &record_function);
}

}  // namespace mxgluon::python
