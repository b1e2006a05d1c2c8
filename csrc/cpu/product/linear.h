// The epilogue that all products share, and the matrix product as a plain description.
#pragma once

#include "cpu/kernels.h"
#include "cpu/product/gemm.h"

namespace mxgluon::cpu {

enum class ProductKind { matmul, convolution, data_gradient, weight_gradient };

// The names of the inputs that follow the two factors: any of "shift", "scale", "bias", "residual" and, for
// codes, "coding", which holds the five numbers of a `Coding`, and the "row_scale" and "row_zero" of
// `Rowwise`.
inline constexpr Key<Names> kEpilogue{"epilogue", kOptional};
inline constexpr Key<std::string> kActivation{"activation", kOptional};
// The product belongs to a layer, and so need not be exact on exact inputs.
inline constexpr Key<bool> kOfLayer{"of_layer", kOptional};

// out = activation((product + shift) * scale + bias + residual), by the operands' places among a kernel's
// inputs.
struct Epilogue {
  int shift = -1, scale = -1, bias = -1, residual = -1, coding = -1, row_scale = -1, row_zero = -1;
  Activation activation = Activation::none;
  Storage storage = Storage::plain, residual_storage = Storage::plain;

  int first_addend() const { return scale >= 0 ? shift : bias; }  // There is no shift without a scale.
};

template <class T>
const T* optional_input(const KernelArgs& args, int index) {
  return index < 0 ? nullptr : args.input<T>(index);
}

template <class T>
Channelwise<T> channelwise_of(const KernelArgs& args, const Epilogue& epilogue) {
  return {optional_input<T>(args, epilogue.shift), optional_input<T>(args, epilogue.scale),
          optional_input<T>(args, epilogue.bias)};
}

inline Coding coding_of(const KernelArgs& args, const Epilogue& epilogue) {
  const float* numbers = optional_input<float>(args, epilogue.coding);
  return numbers ? Coding{numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]} : Coding{};
}

// Gives a product its output, and all of its epilogue.
template <class T>
void set_results(GemmOperands<T>& operands, const KernelArgs& args, const Epilogue& epilogue) {
  operands.out = args.outputs[0];
  operands.channelwise = channelwise_of<T>(args, epilogue);
  operands.residual = optional_input<void>(args, epilogue.residual);
  operands.residual_storage = epilogue.residual_storage;
  operands.activation = epilogue.activation;
  operands.coding = coding_of(args, epilogue);
  operands.rowwise = {optional_input<float>(args, epilogue.row_scale),
                      optional_input<uint8_t>(args, epilogue.row_zero)};
}

// The output is dense and row-major.
struct Matmul {
  struct Operand {
    Ints batch_strides;
    int64_t row_stride, column_stride;
  };
  DType dtype;
  Ints batch;  // without axes of size one
  int64_t rows, columns, depth;
  Operand a, b;
  bool constant_b;
  Epilogue epilogue;
  bool of_layer = false;
};

// Of the element at `index`, counted in row-major order.
inline int64_t offset_of(int64_t index, const Ints& extents, const Ints& strides) {
  int64_t offset = 0;
  for (size_t i = extents.size(); i-- > 0; index /= extents[i]) offset += index % extents[i] * strides[i];
  return offset;
}

Storage storage_of(DType);
Epilogue read_epilogue(const KernelSpec&, bool channels_last = false);
Matmul read_matmul(const KernelSpec&);
// Ours, for every shape, and every type but float16.
KernelPtr make_gemm_matmul(const Matmul&);

namespace onednn {
// Takes each operand's type from the spec. Null under `plain_only`, for what is not on the allow-list for
// `listed`, and for what is slow there.
KernelPtr make_product(const KernelSpec& spec, ProductKind kind, DType listed);
}  // namespace onednn

}  // namespace mxgluon::cpu
