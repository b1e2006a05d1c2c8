// Convolutions through cuDNN's graph interface. Every tensor is dense and channels-last, and one spatial axis
// is described as two. A tensor's identifier is its place among the kernel's operands.
#include <algorithm>

#include "cuda/products.h"

namespace mxgluon::cuda {
namespace {

constexpr int64_t kMaxWorkspaceBytes = int64_t{1} << 30;
constexpr int64_t kFirstVirtual = 100;

// A descriptor, which keeps alive those that it refers to.
class Descriptor {
 public:
  Descriptor(const Dnn& dnn, int type) : dnn_(&dnn), state_(std::make_shared<State>(dnn)) {
    dnn.cudnnBackendCreateDescriptor(type, &state_->owned.handle);
  }

  void* handle() const { return state_->owned; }

  template <class T>
  Descriptor& set(int attribute, int type, const std::vector<T>& values) {
    dnn_->cudnnBackendSetAttribute(handle(), attribute, type, std::ssize(values), values.data());
    return *this;
  }
  template <class T>
  Descriptor& set(int attribute, int type, T value) {
    dnn_->cudnnBackendSetAttribute(handle(), attribute, type, 1, &value);
    return *this;
  }
  Descriptor& link(int attribute, const std::vector<Descriptor>& others) {
    std::vector<void*> handles;
    for (const Descriptor& other : others) handles.push_back(state_->parts.emplace_back(other.state_)->owned);
    return set(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles);
  }
  Descriptor& finalize() {
    dnn_->cudnnBackendFinalize(handle());
    return *this;
  }
  // False if cuDNN does not support what was described.
  bool accepted() const { return dnn_->cudnnBackendFinalize.attempt(handle()) == 0; }

  // Gives the number of values, of which it fills in at most `capacity`.
  int64_t get(int attribute, int type, int64_t capacity, void* values) const {
    int64_t count = 0;
    dnn_->cudnnBackendGetAttribute(handle(), attribute, type, capacity, &count, values);
    return count;
  }
  int64_t number(int attribute) const {
    int64_t value = 0;
    get(attribute, CUDNN_TYPE_INT64, 1, &value);
    return value;
  }
  bool notes(int attribute, int type, int note) const {
    std::array<int, 32> found;
    const int64_t count = std::min<int64_t>(get(attribute, type, found.size(), found.data()), found.size());
    return std::count(found.begin(), found.begin() + count, note) > 0;
  }

 private:
  struct State {
    explicit State(const Dnn& dnn) : owned(dnn.cudnnBackendDestroyDescriptor) {}
    std::vector<std::shared_ptr<State>> parts;
    Owned owned;
  };
  const Dnn* dnn_;
  std::shared_ptr<State> state_;
};

// The attributes of one kind of operation. `operands` go with a kernel's two inputs and its output.
struct Kind {
  ProductKind product;
  int descriptor, alpha, beta, geometry;
  std::array<int, 3> operands;
};

constexpr Kind kKinds[] = {
    {ProductKind::convolution,
     CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}},
    {ProductKind::data_gradient,
     CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX}},
    {ProductKind::weight_gradient,
     CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW}},
};

// The operations of one convolution and its epilogue.
class Operations {
 public:
  Operations(const Dnn& dnn, const KernelSpec& spec, Epilogue epilogue, const Ints& alignments)
      : dnn_(dnn),
        spec_(spec),
        alignments_(alignments),
        stored_(std::array{CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE, CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16}.at(
            static_cast<size_t>(spec.outputs[0].dtype))),
        computed_(stored_ == CUDNN_DATA_DOUBLE ? stored_ : CUDNN_DATA_FLOAT),
        remaining_((epilogue.residual >= 0) + (epilogue.bias >= 0) + epilogue.relu) {
    const Ints& shape = spec.outputs[0].shape;
    Descriptor y = convolve();
    // This order is the one that cuDNN has ready-made kernels for.
    if (epilogue.residual >= 0) y = apply(CUDNN_POINTWISE_ADD, y, tensor(epilogue.residual, shape));
    if (epilogue.bias >= 0) {
      Ints channels(shape.size(), 1);
      channels[1] = shape[1];
      y = apply(CUDNN_POINTWISE_ADD, y, tensor(epilogue.bias, channels));
    }
    if (epilogue.relu) apply(CUDNN_POINTWISE_RELU_FWD, y, std::nullopt);
  }

  std::vector<Descriptor> list;
  Ints identifiers;

 private:
  Descriptor tensor(int64_t identifier, Ints shape) {
    if (shape.size() == 3) shape.insert(shape.begin() + 2, 1);
    Ints strides(shape.size(), 1);
    int64_t step = shape[1];
    for (size_t axis = shape.size() - 1; axis >= 2; step *= shape[axis--]) strides[axis] = step;
    strides[0] = step;
    const bool is_virtual = identifier >= kFirstVirtual;
    if (!is_virtual) identifiers.push_back(identifier);
    return Descriptor(dnn_, CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, is_virtual ? computed_ : stored_)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, identifier)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, is_virtual ? 16 : alignments_[identifier])
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
        .finalize();
  }

  Descriptor next_result() {
    const int64_t left = remaining_--;
    return tensor(left ? kFirstVirtual + left : std::ssize(spec_.inputs), spec_.outputs[0].shape);
  }

  Descriptor convolve() {
    const auto spatial = [&](const char* key, int64_t neutral) {
      Ints values = spec_.ints(key);
      if (values.size() == 1) values.insert(values.begin(), neutral);
      return values;
    };
    Descriptor geometry(dnn_, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    geometry.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, computed_)
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
        .set<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64,
                      std::ssize(spatial("strides", 1)))
        .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, spatial("pads_begin", 0))
        .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, spatial("pads_end", 0))
        .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, spatial("dilations", 1))
        .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, spatial("strides", 1))
        .finalize();
    const Kind& kind = *std::ranges::find(kKinds, *product_kind(spec_), &Kind::product);
    Descriptor operation(dnn_, kind.descriptor), y = next_result();
    for (int i : {0, 1}) operation.link(kind.operands[i], {tensor(i, spec_.inputs[i].shape)});
    operation.link(kind.operands[2], {y}).link(kind.geometry, {geometry});
    if (computed_ == CUDNN_DATA_DOUBLE) {
      operation.set(kind.alpha, CUDNN_TYPE_DOUBLE, 1.).set(kind.beta, CUDNN_TYPE_DOUBLE, 0.);
    } else {
      operation.set(kind.alpha, CUDNN_TYPE_FLOAT, 1.f).set(kind.beta, CUDNN_TYPE_FLOAT, 0.f);
    }
    list.push_back(operation.finalize());
    return y;
  }

  Descriptor apply(int mode, const Descriptor& x, std::optional<Descriptor> other) {
    Descriptor function(dnn_, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, computed_)
        .finalize();
    Descriptor operation(dnn_, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR), y = next_result();
    operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function})
        .link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {x})
        .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {y});
    if (other) operation.link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {*other});
    list.push_back(operation.finalize());
    return y;
  }

  const Dnn& dnn_;
  const KernelSpec& spec_;
  const Ints& alignments_;
  const int stored_, computed_;
  int64_t remaining_;  // operations after the one being described
};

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

bool is_allowed(const Gpu& gpu, const Descriptor& engine, DType dtype) {
  const auto has = [&](int note) {
    return engine.notes(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, note);
  };
  // An engine that compiles its kernel takes about a second to try.
  const bool compiles = engine.notes(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                     CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  return !compiles && !has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
         !has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) &&
         !(dtype == DType::f32 && !gpu.settings.tf32 && has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) &&
         !(!gpu.settings.autotune && has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC));
}

void execute(Libraries& libraries, const Descriptor& plan, const Ints& identifiers, const KernelArgs& args,
             Stream stream) {
  std::vector<void*> addresses;
  for (size_t i : identifiers) addresses.push_back(i < args.inputs.size() ? args.inputs[i] : args.outputs[0]);
  Descriptor operands(*libraries.dnn, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  operands.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, identifiers)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, args.scratch)
      .finalize();
  const std::lock_guard lock(libraries.mutex);
  libraries.dnn->cudnnSetStream(libraries.dnn_handle, stream);
  libraries.dnn->cudnnBackendExecute(libraries.dnn_handle, plan.handle(), operands.handle());
}

}  // namespace

std::vector<Method> cudnn_methods(Gpu& gpu, const KernelSpec& spec, Epilogue epilogue, const Ints& alignments,
                                  int count) {
  Libraries& libraries = *gpu.libraries;
  const std::lock_guard lock(libraries.mutex);
  const Dnn& dnn = libraries.dnn ? *libraries.dnn : libraries.dnn.emplace(spec.text("cuDNN"));
  if (!libraries.dnn_handle) dnn.cudnnCreate(&libraries.dnn_handle);
  dnn.cudnnSetStream(libraries.dnn_handle, nullptr);

  const Operations operations(dnn, spec, epilogue, alignments);
  Descriptor graph(dnn, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.link(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations.list)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, libraries.dnn_handle);
  std::vector<Method> methods;
  if (!graph.accepted()) return methods;
  for (int mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : configurations(dnn, graph, mode)) {
      if (std::ssize(methods) == count) break;
      Descriptor engine(dnn, CUDNN_BACKEND_ENGINE_DESCRIPTOR),
          plan(dnn, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      void* handle = engine.handle();
      configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &handle);
      if (!is_allowed(gpu, engine, spec.outputs[0].dtype)) continue;
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, libraries.dnn_handle)
          .link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration});
      if (!plan.accepted()) continue;
      const int64_t bytes = plan.number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
      if (bytes > kMaxWorkspaceBytes) continue;
      // The plan refers to the graph, though not through `link`.
      const auto enqueue = [&libraries, graph, plan, identifiers = operations.identifiers](
                               const KernelArgs& args, Stream stream) {
        execute(libraries, plan, identifiers, args, stream);
      };
      methods.push_back(
          {"cuDNN engine " + std::to_string(engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)), bytes, enqueue});
    }
    if (!methods.empty()) break;
  }
  return methods;
}

}  // namespace mxgluon::cuda
