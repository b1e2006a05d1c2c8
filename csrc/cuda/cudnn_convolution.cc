// Convolutions through cuDNN's graph interface. Every tensor is dense and channels-last, and one spatial axis
// is described as two.
#include <algorithm>

#include "cuda/cudnn.h"
#include "cuda/products.h"

namespace mxgluon::cuda {
namespace {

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
class Convolution : public OperationGraph {
 public:
  Convolution(const Dnn& dnn, const KernelSpec& spec, Epilogue epilogue, const Ints& alignments)
      : OperationGraph(dnn),
        spec_(spec),
        alignments_(alignments),
        stored_(cudnn_type(spec.outputs[0].dtype)),
        computed_(stored_ == CUDNN_DATA_DOUBLE ? stored_ : CUDNN_DATA_FLOAT),
        remaining_((epilogue.residual >= 0) + (epilogue.bias >= 0) + epilogue.relu) {
    const Ints& shape = spec.outputs[0].shape;
    Tensor y = convolve();
    // This order is the one that cuDNN has ready-made kernels for.
    if (epilogue.residual >= 0) y = apply(CUDNN_POINTWISE_ADD, {y, tensor(epilogue.residual, shape)});
    if (epilogue.bias >= 0) {
      Ints channels(shape.size(), 1);
      channels[1] = shape[1];
      y = apply(CUDNN_POINTWISE_ADD, {y, tensor(epilogue.bias, channels)});
    }
    if (epilogue.relu) apply(CUDNN_POINTWISE_RELU_FWD, {y});
  }

 private:
  static Layout layout(Ints shape, int type) {
    if (shape.size() == 3) shape.insert(shape.begin() + 2, 1);
    Ints strides(shape.size(), 1);
    int64_t step = shape[1];
    for (size_t axis = shape.size() - 1; axis >= 2; step *= shape[axis--]) strides[axis] = step;
    strides[0] = step;
    return {type, shape, strides};
  }

  Tensor tensor(size_t place, const Ints& shape) {
    return operand(place, layout(shape, stored_), alignments_[place]);
  }

  Tensor next_result() {
    const Ints& shape = spec_.outputs[0].shape;
    return remaining_-- ? intermediate(layout(shape, computed_)) : tensor(spec_.inputs.size(), shape);
  }

  Tensor apply(int mode, const std::vector<Tensor>& inputs) {
    return pointwise(mode, inputs, next_result(), computed_);
  }

  Tensor convolve() {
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
    Descriptor operation(dnn_, kind.descriptor);
    const Tensor y = next_result();
    for (int i : {0, 1}) operation.link(kind.operands[i], {tensor(i, spec_.inputs[i].shape)});
    operation.link(kind.operands[2], {y}).link(kind.geometry, {geometry});
    if (computed_ == CUDNN_DATA_DOUBLE) {
      operation.set(kind.alpha, CUDNN_TYPE_DOUBLE, 1.).set(kind.beta, CUDNN_TYPE_DOUBLE, 0.);
    } else {
      operation.set(kind.alpha, CUDNN_TYPE_FLOAT, 1.f).set(kind.beta, CUDNN_TYPE_FLOAT, 0.f);
    }
    operations_.push_back(operation.finalize());
    return y;
  }

  const KernelSpec& spec_;
  const Ints& alignments_;
  const int stored_, computed_;
  int64_t remaining_;  // operations after the one being described
};

}  // namespace

std::vector<Method> cudnn_convolutions(Gpu& gpu, const KernelSpec& spec, Epilogue epilogue,
                                       const Ints& alignments, int count) {
  const std::lock_guard lock(gpu.libraries->mutex);
  const Convolution graph(start_cudnn(gpu, spec.text("cuDNN")), spec, epilogue, alignments);
  // An engine that compiles its kernel takes about a second to try.
  return graph.methods(gpu, spec.outputs[0].dtype, count, false);
}

}  // namespace mxgluon::cuda
