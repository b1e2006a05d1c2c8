// Attention as a graph of cuDNN's operations. Its fused engines recognize exactly these two graphs, so the
// order of the operations and of their inputs matters. So do the multiplication by one, and the statistics
// that inference computes and never reads.
#include <cmath>

#include "cuda/attention.h"
#include "cuda/cudnn.h"

namespace mxgluon::cuda {
namespace {

// Earlier releases have known faults in attention, and up to the second one in a gradient's last block of
// keys.
constexpr int kFirstRelease = 91002, kLastWithWholeBlocks = 91500, kBlock = 128;

class Attention : public OperationGraph {
 public:
  Attention(const Dnn& dnn, const KernelSpec& spec)
      : OperationGraph(dnn), spec_(spec), stored_(cudnn_type(spec.inputs[kQueries].dtype)) {
    spec.name == "attention" ? forward() : backward();
  }

 private:
  void forward() {
    const Tensor s =
        hide(apply(CUDNN_POINTWISE_MUL, multiply(data(kQueries), turned_data(kKeys)), number(spec_[kScale])));
    const Layout rows = packed(s.layout.shape, 1);
    const Tensor top = reduce(CUDNN_REDUCE_TENSOR_MAX, s, intermediate(rows));
    const Tensor powers = apply(CUDNN_POINTWISE_EXP, apply(CUDNN_POINTWISE_SUB, s, top));
    const Tensor total = reduce(CUDNN_REDUCE_TENSOR_ADD, powers, intermediate(rows));
    const Tensor statistics = spec_.outputs.size() > 1 ? operand(kStatistics, rows) : intermediate(rows);
    pointwise(CUDNN_POINTWISE_ADD, {top, apply(CUDNN_POINTWISE_LOG, total)}, statistics);
    // A product's operands must have one dtype.
    const Tensor weights = pointwise(CUDNN_POINTWISE_DIV, {powers, total}, like(s, stored_));
    multiply(weights, data(kValues), data(kResult));
  }

  void backward() {
    const Tensor q = data(kQueries), k = turned_data(kKeys), g = data(kHead), scale = number(spec_[kScale]);
    const Layout rows = packed(q.layout.shape, 1);
    const Tensor sums = reduce(CUDNN_REDUCE_TENSOR_ADD, apply(CUDNN_POINTWISE_MUL, g, data(kSavedResult)),
                               intermediate(rows));
    const Tensor mean = pointwise(CUDNN_POINTWISE_MUL, {sums, number(1)}, in_scratch(rows));

    const Tensor s = apply(CUDNN_POINTWISE_MUL, multiply(q, k), scale);
    const Tensor weights =
        apply(CUDNN_POINTWISE_EXP, hide(apply(CUDNN_POINTWISE_SUB, s, operand(kLogSumExp, rows))));
    sum_over_queries(weights, g, kOfValues);

    const Tensor centred = apply(CUDNN_POINTWISE_SUB, multiply(g, turned_data(kValues)), mean);
    const Tensor of_scores = apply(CUDNN_POINTWISE_MUL, apply(CUDNN_POINTWISE_MUL, centred, weights), scale);
    sum_over_queries(of_scores, q, kOfKeys);

    const Tensor plain_keys = transpose(k);
    const Tensor of_queries =
        multiply(of_scores, plain_keys, in_scratch(packed(q.layout.shape, q.layout.shape[3])));
    pointwise(CUDNN_POINTWISE_IDENTITY, {of_queries}, data(kOfQueries));
  }

  // Row-major float32, with another size for the last axis.
  static Layout packed(const Ints& like, int64_t columns, int type = CUDNN_DATA_FLOAT) {
    return {type,
            {like[0], like[1], like[2], columns},
            {like[1] * like[2] * columns, like[2] * columns, columns, 1}};
  }

  static Layout turned(Layout layout) {
    std::swap(layout.shape[2], layout.shape[3]);
    std::swap(layout.strides[2], layout.strides[3]);
    return layout;
  }

  Layout layout_of(size_t place) const {
    const size_t inputs = spec_.inputs.size();
    const TensorDesc& x = place < inputs ? spec_.inputs[place] : spec_.outputs[place - inputs];
    Layout layout{stored_, x.shape, x.strides};
    int64_t span = 0;
    for (size_t axis = 0; axis < 4; ++axis) {
      if (x.shape[axis] > 1) span = std::max(span, x.shape[axis] * x.strides[axis]);
    }
    for (size_t axis = 0; axis < 3; ++axis) {
      if (x.shape[axis] == 1) layout.strides[axis] = span;  // Ours may be anything there.
    }
    return layout;
  }

  Tensor data(size_t place) { return operand(place, layout_of(place)); }
  Tensor turned_data(size_t place) { return operand(place, turned(layout_of(place))); }

  Tensor like(const Tensor& x, int type = CUDNN_DATA_FLOAT) {
    return intermediate({type, x.layout.shape, x.layout.strides});
  }

  template <class... Others>
  Tensor apply(int mode, const Tensor& x, const Others&... others) {
    return pointwise(mode, {x, others...}, like(x));
  }

  Tensor hide(const Tensor& s) {
    if (!spec_.integer("causal")) return s;
    const auto index = [&](int64_t axis) {
      return pointwise(CUDNN_POINTWISE_GEN_INDEX, {s}, like(s, CUDNN_DATA_INT32), CUDNN_DATA_FLOAT, axis);
    };
    const Tensor query = index(2), key = index(3);
    const Tensor sees =
        pointwise(CUDNN_POINTWISE_CMP_GE, {query, key}, like(s, CUDNN_DATA_BOOLEAN), CUDNN_DATA_BOOLEAN);
    return apply(CUDNN_POINTWISE_BINARY_SELECT, s, number(-INFINITY), sees);
  }

  Tensor multiply(const Tensor& a, const Tensor& b, std::optional<Tensor> result = std::nullopt) {
    if (!result) result = intermediate(packed(a.layout.shape, b.layout.shape[3]));
    Descriptor settings(dnn_, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    settings.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT).finalize();
    operations_.push_back(Descriptor(dnn_, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                              .link(CUDNN_ATTR_OPERATION_MATMUL_ADESC, {a})
                              .link(CUDNN_ATTR_OPERATION_MATMUL_BDESC, {b})
                              .link(CUDNN_ATTR_OPERATION_MATMUL_CDESC, {*result})
                              .link(CUDNN_ATTR_OPERATION_MATMUL_DESC, {settings})
                              .finalize());
    return *result;
  }

  Tensor reduce(int kind, const Tensor& x, const Tensor& result) {
    Descriptor settings(dnn_, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    settings.set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, kind)
        .finalize();
    operations_.push_back(Descriptor(dnn_, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                              .link(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, {x})
                              .link(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, {result})
                              .link(CUDNN_ATTR_OPERATION_REDUCTION_DESC, {settings})
                              .finalize());
    return result;
  }

  // The result has the operands' dtype, since a product reads it.
  Tensor transpose(const Tensor& x) {
    const Tensor result = intermediate(turned({stored_, x.layout.shape, x.layout.strides}));
    operations_.push_back(Descriptor(dnn_, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
                              .link(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, {x})
                              .link(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, {result})
                              .finalize());
    return result;
  }

  // The gradient of the keys or the values, which also sums over the heads of a group.
  void sum_over_queries(const Tensor& scores, const Tensor& rows, size_t place) {
    const Tensor left = transpose(scores), result = data(place);
    if (result.layout.shape[1] == rows.layout.shape[1]) {
      multiply(left, rows, result);
    } else {
      const Tensor heads = intermediate(packed(left.layout.shape, rows.layout.shape[3], stored_));
      reduce(CUDNN_REDUCE_TENSOR_ADD, multiply(left, rows, heads), result);
    }
  }

  const KernelSpec& spec_;
  const int stored_;
};

int release_of(const Dnn& dnn) {
  int release = 0;
  for (int which : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) {
    int part = 0;
    dnn.cudnnGetProperty(which, &part);
    release = 100 * release + part;
  }
  return release;
}

}  // namespace

std::vector<Method> cudnn_attention(Gpu& gpu, const KernelSpec& spec) {
  const std::lock_guard lock(gpu.libraries->mutex);
  const Dnn& dnn = start_cudnn(gpu, spec.text("cuDNN"));
  const bool has_odd_block = spec.name != "attention" && spec.inputs[kKeys].shape[2] % kBlock;
  if (const int release = release_of(dnn);
      release < (has_odd_block ? kLastWithWholeBlocks + 1 : kFirstRelease)) {
    throw Error("its release " + std::to_string(release) + " has known faults there");
  }
  std::vector<Method> methods = Attention(dnn, spec).methods(gpu, spec.inputs[kQueries].dtype, 1, true);
  if (methods.empty()) throw Error("it has no engine for this problem");
  return methods;
}

}  // namespace mxgluon::cuda
