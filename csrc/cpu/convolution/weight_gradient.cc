// A convolution's weight gradient as one matrix product for each group, summed over the pixels.
//
// Vectors run along a product's columns, and either side of the gradient can be those:
//
//   [patch, pixels] x [pixels, filters]   transposes neither operand, and reads the patches through tables
//   [filters, pixels] x [pixels, patch]   gathers the patches, and suits filters too few to fill a vector
#include "cpu/convolution/patches.h"

namespace mxgluon::cpu {
namespace {

// A small gradient has too few tiles to share among the threads, so its pixels are split into parts, each
// with a partial sum of its own. Gives the pixels in every part but the last.
int64_t choose_part(const Convolution& problem) {
  constexpr int64_t kOutputsPerThread = 1 << 16, kLeastPixels = 256;
  const int64_t outputs = problem.groups * problem.out_channels * problem.patch(), threads = num_threads();
  int64_t parts = std::min({threads * kOutputsPerThread / std::max<int64_t>(outputs, 1),
                            problem.pixels() / kLeastPixels, 4 * threads});
  if (parts > threads) parts -= parts % threads;
  return divide_up(problem.pixels(), std::max<int64_t>(parts, 1));
}

template <class T>
class GemmWeightGradient final : public Kernel {
 public:
  explicit GemmWeightGradient(const Convolution& problem)
      : problem_(problem),
        part_(choose_part(problem)),
        parts_(part_ ? divide_up(problem.pixels(), part_) : 1),
        gemm_(product(problem.patch(), problem.out_channels)) {
    if (suits_filters_as_columns())
      indexed_ = IndexedPatches<T>::plan(problem, gemm_->block_depth(), gemm_->block_rows());
    if (indexed_) {
      gemm_->set_buffer_of_a(indexed_->buffer_size());
    } else {
      gemm_.emplace(product(problem.out_channels, problem.patch()));
    }
    implementation = gemm_->name();
    const int64_t size = problem.groups * problem.out_channels * problem.patch();
    scratch_bytes = gemm_->scratch_bytes() + (writes_directly() ? 0 : parts_ * size * sizeof(T));
  }

  void run(const KernelArgs& args) const override {
    T* const partial = static_cast<T*>(args.scratch) + gemm_->scratch_bytes() / sizeof(T);
    T* const gradient = args.output<T>(0);
    const auto multiply = [&](auto operands) {
      operands.out = writes_directly() ? gradient : partial;
      gemm_->run(operands, args.scratch);
    };
    if (indexed_) {
      multiply(FiltersAsColumns(*this, args));
      sum_and_transpose(partial, parts_, problem_.groups, problem_.patch(), problem_.out_channels, gradient);
    } else {
      multiply(FiltersAsRows(*this, args));
      if (writes_directly()) return;
      sum_and_transpose(partial, parts_, problem_.groups * problem_.out_channels, problem_.taps(),
                        problem_.in_channels, gradient);
    }
  }

 private:
  using Block = GemmOperands<T>::Block;

  // Batches count groups within parts.
  struct Operands : GemmOperands<T> {
    Operands(const GemmWeightGradient& kernel, const KernelArgs& args)
        : kernel(kernel), problem(kernel.problem_), args(args) {}

    int64_t depth_of(int64_t batch) const override { return pixels_of(batch, {0, kernel.part_}).size(); }
    Range pixels_of(int64_t batch, Range depth) const {
      const int64_t first = batch / problem.groups * kernel.part_;
      return within({first + depth.begin, first + depth.end}, {0, problem.pixels()});
    }
    int64_t all_filters() const { return problem.groups * problem.out_channels; }

    const T* input_of(int64_t batch) const {
      return args.input<T>(0) + batch % problem.groups * problem.in_channels;
    }
    const T* gradient_at(int64_t batch, Range depth, Range filters) const {
      return args.input<T>(1) + pixels_of(batch, depth).begin * all_filters() +
             batch % problem.groups * problem.out_channels + filters.begin;
    }
    Region source_of_input(int64_t batch, Range depth, Range part) const {
      return source_of_patches(problem, input_of(batch), pixels_of(batch, depth), part);
    }
    Region source_of_gradient(int64_t batch, Range depth, Range filters) const {
      return region_of(gradient_at(batch, depth, filters), all_filters(), 1, pixels_of(batch, depth).size(),
                       filters.size());
    }

    const GemmWeightGradient& kernel;
    const Convolution& problem;
    const KernelArgs& args;
  };

  // Gives [channel][tap][filter].
  struct FiltersAsColumns final : Operands {
    using Operands::Operands, Operands::problem;

    Block a(int64_t batch, Range part, Range depth, T* buffer) const override {
      const auto block =
          this->kernel.indexed_->block(this->input_of(batch), this->pixels_of(batch, depth), part, buffer);
      return {.data = block.data, .stride = 0, .rows = block.elements, .columns = block.pixels};
    }
    Block b(int64_t batch, Range depth, Range filters, T* buffer) const override {
      const T* from = this->gradient_at(batch, depth, filters);
      const int64_t stride = this->all_filters();
      // A copy gains nothing if it is read only a few times, or if the rows are as close together already.
      const GemmLoops<T>& loops = gemm_loops<T>();
      if ((stride <= loops.panel || problem.patch() <= 6 * kTileRows) && filters.size() % loops.lanes == 0)
        return {from, stride, loops.panel};
      return copy_panels(from, stride, 1, depth.size(), filters.size(), buffer);
    }
    Region source_of_a(int64_t batch, Range part, Range depth) const override {
      return this->source_of_input(batch, depth, part);
    }
    Region source_of_b(int64_t batch, Range depth, Range filters) const override {
      return this->source_of_gradient(batch, depth, filters);
    }
    void place(int64_t batch, Range part, int64_t* offsets) const override {
      for (int64_t i = part.begin; i < part.end; ++i) {
        const int64_t row = i % problem.in_channels * problem.taps() + i / problem.in_channels;
        *offsets++ = (batch * problem.patch() + row) * problem.out_channels;
      }
    }
  };

  // Gives [filter][tap][channel].
  struct FiltersAsRows final : Operands {
    using Operands::Operands, Operands::problem;

    Block a(int64_t batch, Range filters, Range depth, T* buffer) const override {
      const int64_t stride = Gemm<T>::buffer_stride(depth.size());
      gemm_loops<T>().copy_matrix(this->gradient_at(batch, depth, filters), 1, this->all_filters(),
                                  filters.size(), depth.size(), buffer, stride);
      return {buffer, stride};
    }
    Block b(int64_t batch, Range depth, Range part, T* buffer) const override {
      const int64_t stride = Gemm<T>::buffer_stride(part.size());
      // Stale bits past the last column could be subnormal, and so slow.
      if (part.size() % gemm_loops<T>().lanes != 0) std::fill_n(buffer, depth.size() * stride, T{});
      gather_patches(problem, this->input_of(batch), this->pixels_of(batch, depth), part, buffer, stride);
      return {buffer, stride, gemm_loops<T>().panel};
    }
    Region source_of_a(int64_t batch, Range filters, Range depth) const override {
      return this->source_of_gradient(batch, depth, filters);
    }
    Region source_of_b(int64_t batch, Range depth, Range part) const override {
      return this->source_of_input(batch, depth, part);
    }
    void place(int64_t batch, Range filters, int64_t* offsets) const override {
      for (int64_t filter = filters.begin; filter < filters.end; ++filter)
        *offsets++ = (batch * problem.out_channels + filter) * problem.patch();
    }
  };

  Gemm<T> product(int64_t rows, int64_t columns) const {
    const GemmShape shape = {parts_ * problem_.groups, rows, columns, part_, true, true};
    if constexpr (std::is_same_v<T, float>) {
      if (problem_.dtype == DType::bf16) return {shape, num_threads(), choose_for_bfloat16()};
    }
    return {shape, num_threads()};
  }

  // By the estimated cycles of each way, for one pixel.
  bool suits_filters_as_columns() const {
    const int64_t lanes = gemm_loops<T>().lanes, patch = problem_.patch(), filters = problem_.out_channels;
    const double of_patch = divide_up(patch, lanes), of_filters = divide_up(filters, lanes);
    // A tile that is one vector wide waits on the latency of its sums.
    const auto tiles = [](int64_t rows, double vectors) { return rows * std::max(vectors / 2, 0.7); };
    const WindowAxis& wide = problem_.axes[2];
    const bool has_whole_lines = problem_.groups == 1 && wide.dilation == 1 && wide.taps > 0;
    const double runs = problem_.taps() / (has_whole_lines ? wide.taps : 1);
    // Through tables, a tile finds its operands a little later.
    const double as_columns = 1.08 * tiles(patch, of_filters) + 3 * of_filters + of_patch;
    return as_columns < tiles(filters, of_patch) + 3 * (of_patch + runs) + 6 * of_filters;
  }

  bool writes_directly() const {
    return !indexed_ && parts_ == 1 && (problem_.taps() == 1 || problem_.in_channels == 1);
  }

  Convolution problem_;
  int64_t part_, parts_;
  std::optional<Gemm<T>> gemm_;
  std::optional<IndexedPatches<T>> indexed_;
};

}  // namespace

KernelPtr make_gemm_weight_gradient(const Convolution& problem) {
  return make_floating<GemmWeightGradient>(problem.dtype == DType::bf16 ? DType::f32 : problem.dtype,
                                           problem);
}

}  // namespace mxgluon::cpu
