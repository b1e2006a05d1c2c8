// A cuDNN for tests. It interprets a graph of products, reductions and pointwise operations on the host, by
// their documented meanings, and has no engine for convolution.
#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "library.h"

namespace {

constexpr int kNotSupported = 3000;
using Ints = std::vector<int64_t>;

struct Descriptor {
  int kind;
  std::map<int, Ints> attributes;

  bool has(int name) const { return attributes.contains(name); }
  int64_t number(int name) const { return has(name) ? attributes.at(name)[0] : 0; }
  const Descriptor& linked(int name, size_t i = 0) const {
    return *reinterpret_cast<const Descriptor*>(attributes.at(name).at(i));
  }
  const Ints& shape() const { return attributes.at(CUDNN_ATTR_TENSOR_DIMENSIONS); }
  const Ints& strides() const { return attributes.at(CUDNN_ATTR_TENSOR_STRIDES); }
};

void* current_stream = nullptr;

// A tensor's memory. A virtual one is float32.
struct View {
  void* data;
  int64_t type, shape[4], strides[4];

  int64_t offset(const int64_t (&at)[4]) const {
    int64_t total = 0;
    for (int axis = 0; axis < 4; ++axis) total += shape[axis] > 1 ? at[axis] * strides[axis] : 0;
    return total;
  }
  float get(const int64_t (&at)[4]) const {
    if (type == CUDNN_DATA_FLOAT) return static_cast<float*>(data)[offset(at)];
    return (type == CUDNN_DATA_HALF ? half_to_float
                                    : bfloat16_to_float)(static_cast<uint16_t*>(data)[offset(at)]);
  }
  void set(const int64_t (&at)[4], float x) const {
    if (type == CUDNN_DATA_FLOAT) return void(static_cast<float*>(data)[offset(at)] = x);
    static_cast<uint16_t*>(data)[offset(at)] =
        (type == CUDNN_DATA_HALF ? float_to_half : float_to_bfloat16)(x);
  }
  template <class Value>
  void fill(Value value) const {
    for (int64_t b = 0; b < shape[0]; ++b)
      for (int64_t h = 0; h < shape[1]; ++h)
        for (int64_t i = 0; i < shape[2]; ++i)
          for (int64_t j = 0; j < shape[3]; ++j) set({b, h, i, j}, value(b, h, i, j));
  }
};

struct Run {
  std::map<int64_t, void*> addresses;
  std::map<int64_t, std::vector<float>> own;  // virtual tensors, and numbers that were passed by value

  View view(const Descriptor& tensor) {
    const int64_t identifier = tensor.number(CUDNN_ATTR_TENSOR_UNIQUE_ID);
    View made{nullptr, tensor.number(CUDNN_ATTR_TENSOR_DATA_TYPE), {}, {}};
    std::ranges::copy(tensor.shape(), made.shape), std::ranges::copy(tensor.strides(), made.strides);
    if (tensor.number(CUDNN_ATTR_TENSOR_IS_VIRTUAL)) {
      own[identifier].resize(made.shape[0] * made.strides[0]);
      made.type = CUDNN_DATA_FLOAT;
    }
    made.data = own.contains(identifier) ? own[identifier].data() : addresses.at(identifier);
    return made;
  }

  void multiply(const View& a, const View& b, const View& y) {
    const int64_t group = y.shape[1] / b.shape[1];
    const bool is_wrong = has_fault("wrong");
    y.fill([&](int64_t n, int64_t h, int64_t i, int64_t j) {
      float total = 0;
      for (int64_t k = 0; k < a.shape[3]; ++k) total += a.get({n, h, i, k}) * b.get({n, h / group, k, j});
      return is_wrong && i + 1 == y.shape[2] ? 2 * total : total;
    });
  }

  // Over the last axis, or over the heads of a group.
  void reduce(bool adds, const View& x, const View& y) {
    const int64_t heads = x.shape[1] / y.shape[1], columns = x.shape[3] / y.shape[3];
    y.fill([&](int64_t n, int64_t h, int64_t i, int64_t j) {
      float total = adds ? 0 : -INFINITY;
      for (int64_t k = 0; k < heads * columns; ++k) {
        const float term = x.get({n, h * heads + k / columns, i, j + k % columns});
        total = adds ? total + term : std::max(total, term);
      }
      return total;
    });
  }

  void apply(const Descriptor& operation) {
    const Descriptor& function = operation.linked(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const int64_t mode = function.number(CUDNN_ATTR_POINTWISE_MODE),
                  axis = function.number(CUDNN_ATTR_POINTWISE_AXIS);
    const View xs = view(operation.linked(CUDNN_ATTR_OPERATION_POINTWISE_XDESC));
    const auto optional = [&](int name) { return operation.has(name) ? view(operation.linked(name)) : xs; };
    const View bs = optional(CUDNN_ATTR_OPERATION_POINTWISE_BDESC),
               ts = optional(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
    view(operation.linked(CUDNN_ATTR_OPERATION_POINTWISE_YDESC)).fill([&](auto... place) -> float {
      const int64_t at[] = {place...};
      const float x = xs.get(at), b = bs.get(at);
      // clang-format off
      switch (mode) {
        case CUDNN_POINTWISE_ADD: return x + b;
        case CUDNN_POINTWISE_SUB: return x - b;
        case CUDNN_POINTWISE_MUL: return x * b;
        case CUDNN_POINTWISE_DIV: return x / b;
        case CUDNN_POINTWISE_EXP: return std::exp(x);
        case CUDNN_POINTWISE_LOG: return std::log(x);
        case CUDNN_POINTWISE_IDENTITY: return x;
        case CUDNN_POINTWISE_CMP_GE: return x >= b;
        case CUDNN_POINTWISE_GEN_INDEX: return at[axis];
        case CUDNN_POINTWISE_BINARY_SELECT: return ts.get(at) ? x : b;
        default: std::abort();
      }
      // clang-format on
    });
  }

  void perform(const Descriptor& operation) {
    const auto operand = [&](int name) { return view(operation.linked(name)); };
    if (operation.kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
      multiply(operand(CUDNN_ATTR_OPERATION_MATMUL_ADESC), operand(CUDNN_ATTR_OPERATION_MATMUL_BDESC),
               operand(CUDNN_ATTR_OPERATION_MATMUL_CDESC));
    } else if (operation.kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
      const Descriptor& settings = operation.linked(CUDNN_ATTR_OPERATION_REDUCTION_DESC);
      reduce(settings.number(CUDNN_ATTR_REDUCTION_OPERATOR) == CUDNN_REDUCE_TENSOR_ADD,
             operand(CUDNN_ATTR_OPERATION_REDUCTION_XDESC), operand(CUDNN_ATTR_OPERATION_REDUCTION_YDESC));
    } else if (operation.kind ==
               CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR) {  // the same memory, in other strides
      View x = operand(CUDNN_ATTR_OPERATION_RESHAPE_XDESC);
      const View y = operand(CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
      std::ranges::copy(y.shape, x.shape), std::ranges::copy(y.strides, x.strides);
      y.fill([&](auto... place) { return x.get({place...}); });
    } else {
      apply(operation);
    }
  }
};

}  // namespace

extern "C" {

const char* cudnnGetErrorString(int) { return "CUDNN_STATUS_NOT_SUPPORTED"; }
int cudnnGetProperty(int which, int* value) {
  return *value = which == MAJOR_VERSION ? 9 : which == MINOR_VERSION ? 19 : 0, 0;
}
int cudnnCreate(void** handle) { return *handle = &current_stream, has_fault("start") ? kNotSupported : 0; }
int cudnnSetStream(void*, void* stream) { return current_stream = stream, 0; }
// Recorded work outlives its descriptors, so none is freed.
int cudnnBackendCreateDescriptor(int kind, Descriptor** made) { return *made = new Descriptor{kind, {}}, 0; }
int cudnnBackendDestroyDescriptor(void*) { return 0; }

int cudnnBackendSetAttribute(Descriptor* descriptor, int name, int type, int64_t count, const char* values) {
  const bool is_long = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_HANDLE ||
                       type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  const size_t bytes = is_long ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
  Ints& kept = descriptor->attributes[name] = Ints(count);
  for (int64_t i = 0; i < count; ++i) std::memcpy(&kept[i], values + i * bytes, bytes);
  return 0;
}

int cudnnBackendGetAttribute(Descriptor* descriptor, int name, int, int64_t capacity, int64_t* count,
                             Descriptor** values) {
  *count = name != CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && name != CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS && capacity > 0) values[0]->attributes = descriptor->attributes;
  return 0;
}

int cudnnBackendFinalize(Descriptor* descriptor) {
  const bool convolves = descriptor->kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR &&
                         descriptor->linked(CUDNN_ATTR_OPERATIONGRAPH_OPS).kind <=
                             CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
  return convolves ? kNotSupported : 0;
}

int cudnnBackendExecute(void*, const Descriptor* plan, const Descriptor* operands) {
  if (declines(current_stream)) return kNotSupported;
  Run run;
  const Ints& identifiers = operands->attributes.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  for (size_t i = 0; i < identifiers.size(); ++i) {
    void* const given =
        reinterpret_cast<void*>(operands->attributes.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)[i]);
    run.addresses[identifiers[i]] = emulated_host_address(given);
    if (run.addresses[identifiers[i]] == given) run.own[identifiers[i]] = {*static_cast<float*>(given)};
  }
  const Descriptor* graph =
      &plan->linked(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).linked(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  return emulated_submit(current_stream, [=]() mutable {
    for (size_t i = 0; i < graph->attributes.at(CUDNN_ATTR_OPERATIONGRAPH_OPS).size(); ++i) {
      run.perform(graph->linked(CUDNN_ATTR_OPERATIONGRAPH_OPS, i));
    }
  });
}
}
