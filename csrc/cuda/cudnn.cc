#include "cuda/cudnn.h"

namespace mxgluon::cuda {
namespace {

constexpr int64_t kMaxWorkspaceBytes = int64_t{1} << 30;

std::vector<Descriptor> configurations(const Dnn& dnn, const Descriptor& graph, int mode) {
  Descriptor heuristics(dnn, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!heuristics.accepted()) return {};
  const auto fetch = [&](std::vector<void*>& handles) {
    return heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(handles),
                          handles.data());
  };
  std::vector<Descriptor> found;
  std::vector<void*> handles;
  for (int64_t count = fetch(handles); count > 0; --count) {
    handles.push_back(found.emplace_back(dnn, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).handle());
  }
  if (!found.empty()) found.erase(found.begin() + std::min(fetch(handles), std::ssize(found)), found.end());
  return found;
}

bool is_allowed(const Gpu& gpu, const Descriptor& engine, DType dtype, bool may_compile) {
  const auto has = [&](int note) {
    return engine.notes(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, note);
  };
  const bool compiles = engine.notes(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                     CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  return (may_compile || !compiles) && !has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
         !has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) &&
         !(dtype == DType::f32 && !gpu.settings.tf32 && has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) &&
         !(!gpu.settings.autotune && has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC));
}

}  // namespace

const Dnn& start_cudnn(Gpu& gpu, const std::string& file) {
  Libraries& libraries = *gpu.libraries;
  const Dnn& dnn = libraries.dnn ? *libraries.dnn : libraries.dnn.emplace(file);
  if (void* handle = nullptr; !libraries.dnn_handle) {
    dnn.cudnnCreate(&handle);
    libraries.dnn_handle = handle;
  }
  dnn.cudnnSetStream(libraries.dnn_handle, nullptr);
  return dnn;
}

int cudnn_type(DType floating) {
  return std::array{CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE, CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16}.at(
      static_cast<size_t>(floating));
}

OperationGraph::Tensor OperationGraph::describe(const Layout& layout, std::optional<Source> source,
                                                int64_t alignment) {
  Descriptor tensor(dnn_, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, layout.type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, layout.shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, layout.strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, ++tensors_)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, !source);
  if (source) sources_.emplace_back(*source).identifier = tensors_;
  if (source && source->kind == Source::number)
    tensor.set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true);
  return {tensor.finalize(), layout};
}

OperationGraph::Tensor OperationGraph::operand(size_t place, const Layout& layout, int64_t alignment) {
  return describe(layout, Source{Source::operand, 0, static_cast<int64_t>(place), 0}, alignment);
}

OperationGraph::Tensor OperationGraph::intermediate(const Layout& layout) {
  return describe(layout, std::nullopt);
}

OperationGraph::Tensor OperationGraph::in_scratch(const Layout& packed_floats) {
  const Source source{Source::scratch, 0, scratch_bytes_, 0};
  const int64_t bytes = packed_floats.shape[0] * packed_floats.strides[0] * size_of(DType::f32);
  scratch_bytes_ += (bytes + kWorkspaceAlignment - 1) & -kWorkspaceAlignment;
  return describe(packed_floats, source);
}

OperationGraph::Tensor OperationGraph::number(float value) {
  return describe({CUDNN_DATA_FLOAT, {1, 1, 1, 1}, {1, 1, 1, 1}}, Source{Source::number, 0, 0, value});
}

OperationGraph::Tensor OperationGraph::pointwise(int mode, const std::vector<Tensor>& inputs,
                                                 const Tensor& result, int precision, int64_t axis) {
  constexpr int kInputs[] = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                             CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  Descriptor function(dnn_, CUDNN_BACKEND_POINTWISE_DESCRIPTOR),
      operation(dnn_, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, precision);
  if (axis >= 0) function.set(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, axis);
  operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function.finalize()})
      .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {result});
  for (size_t i = 0; i < inputs.size(); ++i) operation.link(kInputs[i], {inputs[i]});
  operations_.push_back(operation.finalize());
  return result;
}

std::vector<Method> OperationGraph::methods(Gpu& gpu, DType dtype, int count, bool may_compile) const {
  Libraries& libraries = *gpu.libraries;
  Descriptor graph(dnn_, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.link(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, libraries.dnn_handle);

  // A plan refers to the graph, though not through `link`.
  const auto execute = [&libraries, graph, sources = sources_, ours = scratch_bytes_](
                           const Descriptor& plan, const KernelArgs& args, Stream stream) {
    const auto in_scratch = [&](int64_t offset) -> void* {
      return static_cast<char*>(args.scratch) + offset;
    };
    const auto inputs = std::ssize(args.inputs);
    Ints identifiers;
    std::vector<const void*> addresses;
    for (const auto& [kind, identifier, place, value] : sources) {
      identifiers.push_back(identifier);
      addresses.push_back(kind == Source::number    ? static_cast<const void*>(&value)
                          : kind == Source::scratch ? in_scratch(place)
                          : place < inputs          ? args.inputs[place]
                                                    : args.outputs[place - inputs]);
    }
    Descriptor operands(*libraries.dnn, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    operands.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, identifiers)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, in_scratch(ours))
        .finalize();
    const std::lock_guard lock(libraries.mutex);
    libraries.dnn->cudnnSetStream(libraries.dnn_handle, stream);
    libraries.dnn->cudnnBackendExecute(libraries.dnn_handle, plan.handle(), operands.handle());
  };

  std::vector<Method> methods;
  if (!graph.accepted()) return methods;
  for (int mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : configurations(dnn_, graph, mode)) {
      if (std::ssize(methods) == count) break;
      Descriptor engine(dnn_, CUDNN_BACKEND_ENGINE_DESCRIPTOR),
          plan(dnn_, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      void* handle = engine.handle();
      configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &handle);
      if (!is_allowed(gpu, engine, dtype, may_compile)) continue;
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, libraries.dnn_handle)
          .link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration});
      if (!plan.accepted()) continue;
      const int64_t bytes = plan.number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
      if (bytes > kMaxWorkspaceBytes) continue;
      methods.push_back({"cuDNN engine " + std::to_string(engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)),
                         scratch_bytes_ + bytes, std::bind_front(execute, plan)});
    }
    if (!methods.empty()) break;
  }
  return methods;
}

}  // namespace mxgluon::cuda
