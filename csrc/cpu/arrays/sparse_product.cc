// Multiplies the middle axis of a dense [outer, length, inner] array by a sparse matrix: resizing, sampling,
// their gradients, and sparse `dot`.
//
// "blend" has the same number of entries in each row. "sparse_product" has them in any order, and sorts them
// by row, stably. So each result is summed by one thread, in the entries' order. Vectors run along `inner`.
// Where that is one, a band of slabs is transposed, and they run across the slabs.
#include <numeric>

#include "cpu/arrays/array_kernels.h"
#include "cpu/arrays/row_loops.h"
#include "cpu/fused/tile_loops.h"
#include "cpu/scratch.h"
#include "cpu/work_split.h"
#include "runtime/indices.h"

namespace mxgluon::cpu {
namespace {

template <class T>
class Product : public Kernel {
 protected:
  explicit Product(const KernelSpec& spec)
      : x_(spec.inputs.at(0)),
        length_(AxisView(spec.outputs.at(0)).length),
        entries_(spec.inputs.at(1).size()),
        band_(x_.inner == 1 && x_.outer >= machine().lanes ? std::min(x_.outer, 2 * machine().lanes) : 0),
        split_(band_ ? (x_.outer + band_ - 1) / band_ : x_.outer * length_,
               (band_ ? 4 : 2) * spec.outputs[0].size() + x_.outer * entries_ * (x_.inner + (band_ ? 0 : 8))),
        move_(find_move(spec.inputs[0].dtype)) {
    for (const TensorDesc& operand : spec.inputs) require_dense(spec, operand);
    implementation = (band_ ? "transposed " : "rows ") + std::string(instruction_set());
    turned_ = carving_.take<T>(split_.workers * band_ * (x_.length + length_));
    scratch_bytes = carving_.bytes;
  }

  void multiply(const KernelArgs& args, const Terms<T>& terms) const {
    const T* x = args.input<T>(0);
    T* y = args.output<T>(0);
    const auto combine = row_loops<T>().combine;
    split_.run([&](int64_t begin, int64_t end, int worker) {
      if (band_) {
        T *in = turned_.in(args.scratch) + worker * band_ * (x_.length + length_),
          *out = in + band_ * x_.length;
        for (int64_t slab = begin * band_; slab < end * band_; slab += band_) {
          const int64_t count = std::min(band_, x_.outer - slab);
          move_(in, {count, 1}, x + slab * x_.length, {1, x_.length}, x_.length, count);
          combine(out, in, count, terms, 0, length_);
          move_(y + slab * length_, {length_, 1}, out, {1, count}, count, length_);
        }
        return;
      }
      for (int64_t slab = begin / length_, start = slab * length_; start < end; ++slab, start += length_) {
        combine(y + start * x_.inner, x + slab * x_.length * x_.inner, x_.inner, terms,
                std::max<int64_t>(begin - start, 0), std::min(end - start, length_));
      }
    });
  }

  void check(const int64_t* indices, int64_t size) const {
    checking_.run(
        [&](int64_t begin, int64_t end, int) { check_indices({indices + begin, indices + end}, size); });
  }

  AxisView x_;
  int64_t length_, entries_, band_;
  WorkSplit split_, checking_{entries_, 3 * entries_};
  MoveLoop move_;
  Carving carving_;
  Carving::Part<T> turned_;
};

// Takes the data, and sources and weights of (terms, rows).
template <class T>
class Blend final : public Product<T> {
 public:
  explicit Blend(const KernelSpec& spec) : Product<T>(spec), terms_(spec.inputs[1].shape.at(0)) {}

  void run(const KernelArgs& args) const override {
    this->check(args.input<int64_t>(1), this->x_.length);
    this->multiply(args, {args.input<int64_t>(1), args.input<T>(2), nullptr, terms_, this->length_});
  }

 private:
  int64_t terms_;
};

// Takes the data, and vectors of targets, sources and weights.
template <class T>
class SparseProduct final : public Product<T> {
 public:
  explicit SparseProduct(const KernelSpec& spec)
      : Product<T>(spec),
        starts_(this->carving_.template take<int64_t>(this->length_ + 2)),
        sources_(this->carving_.template take<int64_t>(this->entries_)),
        weights_(this->carving_.template take<T>(this->entries_)) {
    this->scratch_bytes = this->carving_.bytes;
  }

  void run(const KernelArgs& args) const override {
    const int64_t *targets = args.input<int64_t>(1), count = this->entries_, length = this->length_;
    int64_t* starts = starts_.in(args.scratch);
    Terms<T> terms{args.input<int64_t>(2), args.input<T>(3), starts};
    this->check(targets, length);
    this->check(terms.sources, this->x_.length);
    if (std::is_sorted(targets, targets + count)) {
      // Backwards, so that each row keeps its first entry, and an empty one takes the next row's.
      std::fill_n(starts, length + 1, count);
      for (int64_t i = count; i-- > 0;) starts[targets[i]] = i;
      for (int64_t row = length; row-- > 0;) starts[row] = std::min(starts[row], starts[row + 1]);
    } else {
      std::fill_n(starts, length + 2, 0);
      for (int64_t i = 0; i < count; ++i) ++starts[targets[i] + 2];
      std::partial_sum(starts, starts + length + 2, starts);
      int64_t* sources = sources_.in(args.scratch);
      T* weights = weights_.in(args.scratch);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t place = starts[targets[i] + 1]++;
        sources[place] = terms.sources[i], weights[place] = terms.weights[i];
      }
      terms = {sources, weights, starts};
    }
    this->multiply(args, terms);
  }

 private:
  Carving::Part<int64_t> starts_, sources_;
  Carving::Part<T> weights_;
};

int64_t flops(const KernelSpec& spec) {
  const AxisView x(spec.inputs[0]);
  return 2 * x.outer * spec.inputs[1].size() * x.inner;
}

const Registration kRows{{.name = "blend", .make = make_floating<Blend>, .flops = flops},
                         {.name = "sparse_product", .make = make_floating<SparseProduct>, .flops = flops}};

}  // namespace
}  // namespace mxgluon::cpu
