// The inner loops of pooling, the norms and softmax, compiled once per instruction set.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mxgluon::cpu {

// The part of a pooling window that lies inside the data: never empty.
struct Window {
  int64_t count[3];
  int64_t stride[3];  // in elements
};

// `rows` runs of `width` elements that start `stride` apart.
struct Panel {
  int64_t rows, width, stride;
};

// What batch norm reads, all of one shape. All but `x` may be null. Where `gate`, the output of a ReLU, is
// not positive, it stands in for `dy`.
template <class T>
struct NormData {
  const T *x, *dy = nullptr, *gate = nullptr, *residual = nullptr;
};

// For each channel, with d = x - center, and w = dy or, if there is none, d.
struct NormSums {
  double *distances, *weights, *products;  // of d; of dy, if there is one; and of w * d
};

// out = on_dy * dy + on_x * (x - center) + shift + residual, with one factor of each kind per channel.
template <class T>
struct Affine {
  const T *on_dy, *on_x, *center, *shift;
  bool rectifies;
};

// A norm of rows takes several through each of its passes, since a short row alone waits on its sums.
inline constexpr int64_t kNormRows = 8;

template <class T>
struct NetworkLoops {
  // One output pixel. `x` and `dx` point to the window's first pixel.
  void (*max_pool)(const T* x, const Window&, int64_t channels, T* y);
  void (*max_pool_grad)(const T* x, const T* dy, const Window&, int64_t channels, T* dx);
  void (*average_pool)(const T* x, const Window&, int64_t channels, T scale, T* y);
  void (*average_pool_grad)(const T* dy, const Window&, int64_t channels, T scale, T* dx);

  // Adds to the sums. Each column of the panel is a channel, or the whole panel is one.
  void (*column_sums)(NormData<T>, Panel, const T* center, NormSums);
  void (*panel_sums)(NormData<T>, Panel, const T* center, NormSums);
  void (*column_affine)(NormData<T>, Panel, Affine<T>, T* out);
  void (*panel_affine)(NormData<T>, Panel, Affine<T>, T* out);

  // At most `kNormRows` rows of `n`. The gradient adds to `dgamma` and `dbeta`. RMSNorm touches no `beta`,
  // `mean`, `var` or `dbeta`.
  using RowNorm = void(const T* x, const T* gamma, const T* beta, int64_t rows, int64_t n, double eps, T* y,
                       T* mean, T* var);
  using RowNormGrad = void(const T* dy, const T* x, const T* gamma, int64_t rows, int64_t n, double eps,
                           const T* mean, const T* var, T* dx, T* dgamma, T* dbeta);
  RowNorm *layer_norm, *rms_norm;
  RowNormGrad *layer_norm_grad, *rms_norm_grad;

  // Along each row of the panel, or down each column.
  void (*row_softmax)(const T* x, Panel, bool log, T* y);
  void (*column_softmax)(const T* x, Panel, bool log, T* y);
  void (*row_softmax_grad)(const T* dy, const T* y, Panel, bool log, T* dx);
  void (*column_softmax_grad)(const T* dy, const T* y, Panel, bool log, T* dx);
};

MXGLUON_PER_ISA(NetworkLoops<float>, float_network_loops)
MXGLUON_PER_ISA(NetworkLoops<double>, double_network_loops)

}  // namespace mxgluon::cpu
