// cuDNN's graph interface: describing operations, and finding the engines that can run them.
#pragma once

#include <algorithm>
#include <array>

#include "cuda/libraries.h"

namespace mxgluon::cuda {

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

// Loads cuDNN and makes the GPU's handle, or throws. The caller holds the libraries' mutex.
const Dnn& start_cudnn(Gpu& gpu, const std::string& file);

int cudnn_type(DType floating);

// A subclass describes its operations in its constructor.
class OperationGraph {
 public:
  // Up to `count` methods, the likeliest first. They keep the precision that `dtype` and the switches ask
  // for.
  std::vector<Method> methods(Gpu& gpu, DType dtype, int count, bool may_compile) const;

 protected:
  struct Layout {
    int type;
    Ints shape, strides;
  };
  struct Tensor : Descriptor {
    Layout layout;
  };

  explicit OperationGraph(const Dnn& dnn) : dnn_(dnn) {}

  // `place` counts the kernel's inputs, and then its outputs.
  Tensor operand(size_t place, const Layout& layout, int64_t alignment = 16);
  Tensor intermediate(const Layout& layout);  // that is never stored
  Tensor in_scratch(const Layout& packed_floats);
  Tensor number(float value);

  // Adds an operation, and gives its result.
  Tensor pointwise(int mode, const std::vector<Tensor>& inputs, const Tensor& result,
                   int precision = CUDNN_DATA_FLOAT, int64_t axis = -1);

  const Dnn& dnn_;
  std::vector<Descriptor> operations_;

 private:
  // Where a tensor is found on each run.
  struct Source {
    enum Kind { operand, scratch, number } kind;
    int64_t identifier, place;  // among the operands, or in bytes of the scratch
    float value;
  };

  Tensor describe(const Layout& layout, std::optional<Source> source, int64_t alignment = 16);

  std::vector<Source> sources_;
  int64_t tensors_ = 0, scratch_bytes_ = 0;
};

}  // namespace mxgluon::cuda
