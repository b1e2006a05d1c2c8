// Factorizes batches of small matrices, for which a call of LAPACK costs more than its arithmetic.
//
// As in NumPy, the work is in float64. Each function gives false if a matrix is unusual: not finite, singular
// or not positive definite. The caller then asks LAPACK, so that there is one answer to those.
#include "python/factorizations.h"

#include <nanobind/ndarray.h>

#include <atomic>
#include <cmath>
#include <utility>

#include "cpu/work_split.h"

namespace mxgluon::python {
namespace {

namespace nb = nanobind;

constexpr int64_t kLargest = 16;
using Square = double[kLargest][kLargest];

template <class T>
using Matrices = nb::ndarray<T, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

// Whether `body(index, square, n)` holds for each matrix. For the smallest sizes `n` is a constant, which
// unrolls the loops. `out` has a [rows, any] result for each.
template <class T, class Body>
bool for_each_square(const Matrices<const T>& a, const Matrices<T>& out, size_t rows, Body body) {
  const int64_t count = a.shape(0), side = a.shape(1);
  if (side > kLargest || a.shape(2) != a.shape(1) || out.shape(0) != a.shape(0) || out.shape(1) != rows)
    throw nb::value_error("expected small square matrices, and room for a result for each");
  std::atomic<bool> usual{true};
  const int64_t work = count * (200 + 4 * side * side * (side + out.shape(2)));
  cpu::WorkSplit(count, work).run([&](int64_t begin, int64_t end, int) {
    const auto sweep = [&](auto n) {
      for (int64_t index = begin; index < end; ++index) {
        Square square;
        for (int64_t i = 0; i < n; ++i) std::copy_n(a.data() + (index * n + i) * n, +n, square[i]);
        if (!body(index, square, n)) usual = false;
      }
    };
    if (side == 2) return sweep(std::integral_constant<int64_t, 2>{});
    if (side == 3) return sweep(std::integral_constant<int64_t, 3>{});
    if (side == 4) return sweep(std::integral_constant<int64_t, 4>{});
    sweep(side);
  });
  return usual;
}

// LU with partial pivoting, in place. Row `i` of the factors belongs to row `order[i]` of the matrix. Gives
// the sign of that permutation, or 0 for an unusual matrix.
int eliminate(Square& a, auto n, int64_t* order) {
  int sign = 1;
  for (int64_t i = 0; i < n; ++i) order[i] = i;
  for (int64_t k = 0; k < n; ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < n; ++i) pivot = std::abs(a[i][k]) > std::abs(a[pivot][k]) ? i : pivot;
    if (pivot != k) {
      for (int64_t j = 0; j < n; ++j) std::swap(a[k][j], a[pivot][j]);
      std::swap(order[k], order[pivot]);
      sign = -sign;
    }
    if (!std::isnormal(a[k][k])) return 0;
    for (int64_t i = k + 1; i < n; ++i) {
      const double factor = a[i][k] /= a[k][k];
      for (int64_t j = k + 1; j < n; ++j) a[i][j] -= factor * a[k][j];
    }
  }
  return sign;
}

template <class T>
bool solve(Matrices<const T> a, Matrices<const T> b, Matrices<T> out) {
  if (b.shape(0) != out.shape(0) || b.shape(1) != out.shape(1) || b.shape(2) != out.shape(2))
    throw nb::value_error("expected results of the shape of the right-hand sides");
  const int64_t width = b.shape(2);
  return for_each_square(a, out, a.shape(1), [&](int64_t index, Square& lu, auto n) {
    int64_t order[kLargest];
    if (!eliminate(lu, n, order)) return false;
    for (int64_t column = 0, at = index * n * width; column < width; ++column, ++at) {
      double x[kLargest];
      for (int64_t i = 0; i < n; ++i) {
        x[i] = b.data()[at + order[i] * width];
        for (int64_t j = 0; j < i; ++j) x[i] -= lu[i][j] * x[j];
      }
      for (int64_t i = n; i-- > 0;) {
        for (int64_t j = i + 1; j < n; ++j) x[i] -= lu[i][j] * x[j];
        out.data()[at + i * width] = x[i] /= lu[i][i];
      }
    }
    return true;
  });
}

// Each result is [2, 1]: the sign of the determinant, and the logarithm of its size.
template <class T>
bool slogdet(Matrices<const T> a, Matrices<T> out) {
  if (out.shape(2) != 1) throw nb::value_error("expected results of one column");
  return for_each_square(a, out, 2, [&](int64_t index, Square& lu, auto n) {
    int64_t order[kLargest];
    double determinant = eliminate(lu, n, order);
    for (int64_t i = 0; i < n && std::isnormal(determinant); ++i) determinant *= lu[i][i];
    out.data()[2 * index] = std::copysign(1.0, determinant);
    out.data()[2 * index + 1] = std::log(std::abs(determinant));
    return std::isnormal(determinant);
  });
}

// Reads the lower triangle.
template <class T>
bool cholesky(Matrices<const T> a, Matrices<T> out) {
  if (out.shape(2) != a.shape(2)) throw nb::value_error("expected square results");
  return for_each_square(a, out, a.shape(1), [&](int64_t index, Square& factor, auto n) {
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j <= i; ++j) {
        double rest = factor[i][j];
        for (int64_t k = 0; k < j; ++k) rest -= factor[i][k] * factor[j][k];
        factor[i][j] = j < i ? rest / factor[j][j] : std::sqrt(rest);
      }
      if (!std::isnormal(factor[i][i])) return false;
      for (int64_t j = 0; j < n; ++j) out.data()[(index * n + i) * n + j] = j <= i ? factor[i][j] : 0;
    }
    return true;
  });
}

template <class T>
void bind_for(nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  module.def("solve_small", &solve<T>, exact, exact, exact);
  module.def("slogdet_small", &slogdet<T>, exact, exact);
  module.def("cholesky_small", &cholesky<T>, exact, exact);
}

}  // namespace

void bind_factorizations(nb::module_& module) {
  module.attr("LARGEST_SMALL_MATRIX") = kLargest;
  bind_for<float>(module);
  bind_for<double>(module);
}

}  // namespace mxgluon::python
