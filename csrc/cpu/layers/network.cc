// Chooses the implementation of pooling, the norms and softmax.
#include "cpu/layers/network.h"

#include <array>
#include <utility>

#include "cpu/kernels.h"

namespace mxgluon::cpu {
namespace {

bool is_dense(const TensorDesc& tensor, bool channels_last) {
  if (tensor.size() == 0) return true;
  Ints shape = tensor.shape, strides = tensor.strides;
  if (channels_last) {
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
    std::rotate(strides.begin() + 1, strides.begin() + 2, strides.end());
  }
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
  }
  return true;
}

void check_operands(const KernelSpec& spec) {
  const bool pooling = spec.name.starts_with("pool");
  const DType dtype = spec.outputs.at(0).dtype;
  for (const auto* operands : {&spec.inputs, &spec.outputs}) {
    for (const TensorDesc& tensor : *operands) {
      if (tensor.dtype != dtype || (dtype != DType::f32 && dtype != DType::f64)) {
        throw Error("kernel " + spec.name + " expects all float32 or all float64 operands, but one is " +
                    std::string(name_of(tensor.dtype)));
      }
      if (pooling && (tensor.rank() < 3 || tensor.rank() > 5)) {
        throw Error("kernel " + spec.name + " expects 3 to 5 axes, but got " + std::to_string(tensor.rank()));
      }
      if (!is_dense(tensor, pooling)) {
        throw Error("kernel " + spec.name + " expects dense " + (pooling ? "channels-last" : "row-major") +
                    " operands, but one has other strides");
      }
    }
  }
}

template <Factory plain>
KernelPtr own(const KernelSpec& spec) {
  check_operands(spec);
  return plain(spec);
}

template <Factory plain, bool IsGradient>
KernelPtr choose_pool(const KernelSpec& spec) {
  check_operands(spec);
  if constexpr (kHasOneDnn) {
    // Entering a primitive takes longer than the whole of a small problem.
    const bool is_small = (IsGradient ? spec.outputs[0] : spec.inputs[0]).size() < 4096;
    if (!plain_only() && spec.text("kind") == "avg" && spec.outputs[0].dtype == DType::f32 && !is_small) {
      if (KernelPtr kernel = onednn::make_average_pool(spec, IsGradient)) return kernel;
    }
  }
  return plain(spec);
}

constexpr std::array<std::pair<std::string_view, Factory>, 8> kKernels = {{
    {"pool", choose_pool<plain_pool, false>},
    {"pool_grad", choose_pool<plain_pool_grad, true>},
    {"batch_norm", own<plain_batch_norm>},
    {"batch_norm_grad", own<plain_batch_norm_grad>},
    {"layer_norm", own<plain_layer_norm>},
    {"layer_norm_grad", own<plain_layer_norm_grad>},
    {"softmax", own<plain_softmax>},
    {"softmax_grad", own<plain_softmax>},
}};

}  // namespace

Factory find_network_kernel(std::string_view name) {
  for (const auto& [known, factory] : kKernels) {
    if (known == name) return factory;
  }
  return nullptr;
}

}  // namespace mxgluon::cpu
