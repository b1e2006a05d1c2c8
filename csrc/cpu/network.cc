// Chooses the implementation of pooling, the norms and softmax.
#include "cpu/network.h"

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

#ifdef MXGLUON_WITH_ONEDNN
// From races of the two on AVX2.
bool ours_is_faster(const KernelSpec& spec) {
  const TensorDesc& data = spec.name == "pool_grad" ? spec.outputs[0] : spec.inputs[0];
  // Entering a primitive takes longer than the whole of a small problem.
  if (data.size() < 4096) return true;
  // Only ours takes a residual and ReLU along.
  if (spec.name == "batch_norm" && (spec.has("rectifies") || spec.inputs.size() > 3)) return true;
  // Ours reads the data twice where oneDNN reads it three times, but has more to do per channel.
  if (spec.name == "batch_norm") return data.shape[0] >= 128 || data.shape[2] > 1;
  return spec.name == "batch_norm_grad";
}
#endif

template <Factory plain>
KernelPtr choose(const KernelSpec& spec) {
  check_operands(spec);
#ifdef MXGLUON_WITH_ONEDNN
  if (!plain_only() && spec.outputs[0].dtype == DType::f32 && spec.inputs[0].size() > 0 &&
      spec.outputs[0].size() > 0 && !ours_is_faster(spec)) {
    if (KernelPtr kernel = onednn::make_network_kernel(spec)) return kernel;
  }
#endif
  return plain(spec);
}

constexpr std::array<std::pair<std::string_view, Factory>, 8> kKernels = {{
    {"pool", choose<plain_pool>},
    {"pool_grad", choose<plain_pool_grad>},
    {"batch_norm", choose<plain_batch_norm>},
    {"batch_norm_grad", choose<plain_batch_norm_grad>},
    {"layer_norm", choose<plain_layer_norm>},
    {"layer_norm_grad", choose<plain_layer_norm_grad>},
    {"softmax", choose<plain_softmax>},
    {"softmax_grad", choose<plain_softmax>},
}};

}  // namespace

Factory find_network_kernel(std::string_view name) {
  for (const auto& [known, factory] : kKernels) {
    if (known == name) return factory;
  }
  return nullptr;
}

}  // namespace mxgluon::cpu
