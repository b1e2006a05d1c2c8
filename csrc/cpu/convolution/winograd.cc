// Winograd convolution, for 3x3 windows of stride one: a 4x4 tile of the output costs 36 multiplications for
// each pair of channels instead of 144, and a 2x2 tile 16 instead of 36.
//
// The input around each tile is transformed into [position][tile][channel]. Each position is then one matrix
// product with the transformed weights, and the products are transformed back into the tile. Tiles are taken
// in blocks so that all of this stays in the cache. With many tiles each thread takes whole blocks. With few,
// the threads share every step of a block, so that the weights, which then dominate, are read once.
//
// Codes take tiles of two on processors that multiply shorts about as fast as bytes. Those transforms only
// add and subtract, so their results are shorts, and no tile is spoilt.
#include "cpu/convolution/convolution.h"
#include "cpu/convolution/winograd_outliers.h"
#include "cpu/kernels.h"
#include "runtime/programs/packing_limit.h"

namespace mxgluon::cpu {
namespace {

// Rounding errors grow with the number of channels summed.
constexpr int64_t kMostChannels = 2048;
// Transformed weights are up to four times the size of the originals.
constexpr double kMostWeightBytes = 64 << 20;
// Of one vector through either transform, for each position.
constexpr double kTransformCycles = 5;

// How the output is cut into tiles of `size` by `size`.
struct Tiling {
  Tiling(const Convolution& problem, int size)
      : size(size),
        side(size + 2),
        positions(side * side),
        down(divide_up(problem.axes[1].output, size)),
        across(divide_up(problem.axes[2].output, size)),
        count(problem.batch * down * across),
        transforms(size == 2 ? winograd_loops().two : winograd_loops().four) {}

  Square input_of(const Convolution& problem, int64_t tile) const {
    const WindowAxis &high = problem.axes[1], &wide = problem.axes[2];
    const int64_t top = tile / across % down * size - high.pad, left = tile % across * size - wide.pad;
    const int64_t pixel = problem.in_channels, row = wide.input * pixel;
    return {(tile / (across * down) * high.input + top) * row + left * pixel,
            row,
            pixel,
            bound(-top),
            bound(high.input - top),
            bound(-left),
            bound(wide.input - left)};
  }

  Square output_of(const Convolution& problem, int64_t tile) const {
    const WindowAxis &high = problem.axes[1], &wide = problem.axes[2];
    const int64_t top = tile / across % down * size, left = tile % across * size;
    return {problem.output_offset + tile / (across * down) * problem.output_image_stride +
                top * high.output_stride + left * wide.output_stride,
            high.output_stride,
            wide.output_stride,
            0,
            bound(high.output - top),
            0,
            bound(wide.output - left)};
  }

  // Gives false for a tile that `UnevenTile` must look at.
  bool transform_input(const Convolution& problem, const float* input, int64_t tile, float* to,
                       const Square& cells) const {
    const SquareTransform job = {input, input_of(problem, tile), to, cells, problem.in_channels};
    if (problem.dtype == DType::u8) return winograd_loops().input_of_codes(job), true;
    transforms.input(job);
    return transforms.is_even(job);
  }

  UnevenTile uneven(const Convolution& problem, const float* input, int64_t tile) const {
    return {problem, size, input, input_of(problem, tile), output_of(problem, tile)};
  }

  int bound(int64_t value) const { return static_cast<int>(std::clamp<int64_t>(value, 0, side)); }

  int size, side, positions;
  int64_t down, across, count;
  const WinogradTransforms& transforms;
};

// One matrix for each position.
struct Planes {
  Planes(const Tiling& tiling, int64_t rows, int64_t columns)
      : side(tiling.side), columns(columns), stride(Gemm<float>::buffer_stride(rows * columns)) {}
  Square cells(int64_t offset) const { return {offset, side * stride, stride}; }
  Square row(int64_t index) const { return cells(index * columns); }
  int64_t size() const { return side * side * stride; }

  int64_t side, columns, stride;
};

// The floats that hold a bool for each tile.
int64_t flags_size(int64_t tiles) { return round_up(tiles, kCacheLine) / sizeof(float); }

double product_cycles(const Convolution& problem, double rows) {
  return rows * problem.in_channels * problem.out_channels / (2 * machine().lanes);
}

int workers_of(const Convolution& problem, const Tiling& tiling) {
  return workers_for(product_cycles(problem, tiling.positions * tiling.count));
}

struct Blocking {
  int64_t blocks;
  int outer_workers, inner_workers;
};

// Blocks of a thread's own keep their tiles in its second cache, but each reads all the weights again. In a
// shared block the threads hand one another the tiles instead.
Blocking choose_blocking(const Convolution& problem, const Tiling& tiling) {
  constexpr int64_t kLeastTiles = 24;  // that hide the reading of the weights
  const int64_t own_bytes = machine().second_cache * 25 / 32, shared_bytes = machine().last_cache / 2;
  const int workers = workers_of(problem, tiling);
  const int64_t channels = problem.in_channels + problem.out_channels;
  const int64_t tile_bytes = tiling.positions * channels * sizeof(float);
  const int64_t own = std::max(own_bytes / tile_bytes / kTileRows * kTileRows, kLeastTiles);
  // A few tiles too many are better than one more round of blocks.
  const int64_t own_blocks = round_up(divide_up(tiling.count, own + own / 4), workers);
  if (workers == 1) return {own_blocks, 1, 1};
  const int64_t shared_blocks =
      divide_up(tiling.count, std::max(shared_bytes / tile_bytes, 2 * kLeastTiles + 1));
  // The scratch of all threads stays within that of a shared block, or a part of the activations.
  const int64_t budget = std::max<int64_t>(shared_bytes, problem.pixels() * channels * sizeof(float));
  const bool fits = tiling.count >= workers * kLeastTiles &&
                    workers * divide_up(tiling.count, own_blocks) * tile_bytes <= budget;
  const int64_t weights_again = (own_blocks - shared_blocks) * problem.in_channels * problem.out_channels;
  return fits && weights_again < 3 * tiling.count * channels ? Blocking{own_blocks, workers, 1}
                                                             : Blocking{shared_blocks, 1, workers};
}

// Weights that change on every run, and outweigh the tiles, are not worth a trip to main memory: each thread
// transforms a slab of filters and uses it up at once. Gives the filters in a slab, or zero for no slabs.
int64_t choose_slab(const Convolution& problem, const Tiling& tiling) {
  const int64_t pairs = problem.in_channels * problem.out_channels;
  if (problem.constant_weights ||
      tiling.positions * pairs * int64_t{sizeof(float)} < machine().last_cache / 4 ||
      tiling.count * (problem.in_channels + problem.out_channels) > pairs) {
    return 0;
  }
  int64_t slab = std::max<int64_t>(gemm_loops<float>().panel, 32);
  while (problem.out_channels % slab != 0) slab -= machine().lanes;
  return slab;
}

class WinogradConvolution final : public PreparedConvolution<float> {
 public:
  WinogradConvolution(const Convolution& problem, int size)
      : PreparedConvolution(problem),
        tiling_(problem, size),
        slab_(choose_slab(problem, tiling_)),
        blocking_(slab_ ? Blocking{1, 1, workers_of(problem, tiling_)} : choose_blocking(problem, tiling_)),
        block_(divide_up(tiling_.count, blocking_.blocks)),
        inputs_(tiling_, block_, problem.in_channels / (has_codes() ? 2 : 1)),
        products_(tiling_, block_, problem.out_channels),
        gemm_({tiling_.positions, block_, filters(), inputs_.columns, false, false},
              slab_ ? 1 : blocking_.inner_workers,
              has_codes() ? narrow_microkernels().shorts
                          : choose_for_float32(
                                {block_, filters(), problem.in_channels, problem.constant_weights, true})),
        weights_(tiling_, 1, gemm_.packed_size()),
        quarters_(has_codes() ? problem.out_channels : 0, 0.25f) {
    const std::string format = "winograd " + std::to_string(size) + "x" + std::to_string(size);
    implementation = format + " " + gemm_.name();
    const int64_t planes = blocking_.outer_workers * worker_size();
    const int64_t slabs = slab_ ? blocking_.inner_workers * (weights_.size() + gemm_size()) : 0;
    reserve(format + " " + gemm_.format(), slab_ ? 0 : weights_.size(), (planes + slabs) * sizeof(float));
    if (has_codes()) packed_inputs = {{1, PackedInput::instead}};
  }

 private:
  struct Operands final : GemmOperands<float> {
    Operands(const WinogradConvolution& kernel, const float* inputs) : kernel(kernel), inputs(inputs) {}

    Block a(int64_t position, Range tiles, Range depth, float*) const override {
      const Planes& planes = kernel.inputs_;
      return {inputs + position * planes.stride + tiles.begin * planes.columns + depth.begin, planes.columns};
    }
    Region source_of_a(int64_t position, Range tiles, Range depth) const override {
      const Block block = a(position, tiles, depth, nullptr);
      return region_of(block.data, block.stride, 1, tiles.size(), depth.size());
    }
    void place(int64_t position, Range tiles, int64_t* offsets) const override {
      for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
        *offsets++ = position * kernel.products_.stride + tile * kernel.products_.columns;
      }
    }

    const WinogradConvolution& kernel;
    const float* inputs;
  };

  bool has_codes() const { return problem_.dtype == DType::u8; }
  int64_t filters() const { return slab_ ? slab_ : problem_.out_channels; }  // in one product
  int64_t gemm_size() const { return gemm_.scratch_bytes() / sizeof(float); }
  int64_t worker_size() const {
    return flags_size(block_) + inputs_.size() + products_.size() + (slab_ ? 0 : gemm_size());
  }

  void prepare(const KernelArgs& args, float* weights) const override {
    has_codes() ? transform_codes(args, weights) : transform_weights(args, 0, weights);
  }

  // Four times the transform of integers is whole, and fits a short.
  void transform_codes(const KernelArgs& args, float* weights) const {
    parallel_for(gemm_.panels(), workers_for(weights_.size()), [&](int64_t panel, int) {
      const int8_t* from = args.input<int8_t>(1) + gemm_.columns_of(panel).begin * problem_.weight_out_stride;
      gemm_.for_each_stretch(
          weights, panel, {0, inputs_.columns}, [&](Range words, float* to, int64_t width) {
            alignas(64) float taps[9 * kWidestPanel], cells[16 * kWidestPanel];
            for (int64_t channel = 2 * words.begin; channel < 2 * words.end; ++channel) {
              for (int64_t i = 0; i < 9 * width; ++i)
                taps[i] = 4 * from[i % width * problem_.weight_out_stride + channel * 9 + i / width];
              tiling_.transforms.weights({taps, {0, 3 * width, width}, cells, {0, 4 * width, width}, width});
              for (int64_t i = 0; i < 16 * width; ++i) {
                const auto weight = static_cast<int16_t>(cells[i]);
                float* const word =
                    to + i / width * weights_.stride + (channel / 2 - words.begin) * width + i % width;
                std::memcpy(reinterpret_cast<char*>(word) + channel % 2 * sizeof weight, &weight,
                            sizeof weight);
              }
            }
          });
    });
  }

  void transform_weights(const KernelArgs& args, int64_t first_filter, float* weights) const {
    // A data gradient walks the same nine weights backwards.
    const int64_t step = problem_.axes[2].weight_stride, first = step > 0 ? 0 : 8;
    parallel_for(gemm_.panels(), slab_ ? 1 : workers_for(weights_.size()), [&](int64_t panel, int) {
      const int64_t filter = first_filter + gemm_.columns_of(panel).begin;
      const float* from = args.input<float>(1) + filter * problem_.weight_out_stride;
      gemm_.for_each_stretch(
          weights, panel, {0, problem_.in_channels}, [&](Range rows, float* to, int64_t width) {
            alignas(64) float taps[9 * kWidestPanel];
            for (int64_t channel = rows.begin; channel < rows.end; ++channel, to += width) {
              copy_panel(from + channel * problem_.weight_in_stride, 1, problem_.weight_out_stride, 9, width,
                         taps, width);
              tiling_.transforms.weights(
                  {taps, {first * width, 3 * step * width, step * width}, to, weights_.cells(0), width});
            }
          });
      for (int position = 0; position < tiling_.positions; ++position)
        gemm_.seal(weights + position * weights_.stride, panel, false);
    });
  }

  void convolve(const KernelArgs& args, const float* weights, void* scratch) const override {
    parallel_for(blocking_.blocks, blocking_.outer_workers, [&](int64_t block, int worker) {
      const Range tiles = share(tiling_.count, blocking_.blocks, block);
      float* const own = static_cast<float*>(scratch) + worker * worker_size();
      bool* const is_even = reinterpret_cast<bool*>(own);
      float *const inputs = own + flags_size(block_), *const products = inputs + inputs_.size();
      for_each_in_parallel(tiles.size(), blocking_.inner_workers, [&](int64_t i) {
        is_even[i] =
            tiling_.transform_input(problem_, args.input<float>(0), tiles.begin + i, inputs, inputs_.row(i));
      });

      const auto multiply = [&](int64_t first_filter, const float* transformed, float* room) {
        Operands operands(*this, inputs);
        operands.out = products + first_filter;
        operands.packed = transformed;
        if (has_codes()) operands.channelwise.scale = quarters_.data();
        operands.packed_stride = weights_.stride;
        gemm_.run(operands, room, tiles.size());
      };
      if (slab_ == 0) {
        multiply(0, weights, products + products_.size());
      } else {
        parallel_for(problem_.out_channels / slab_, blocking_.inner_workers, [&](int64_t slab, int owner) {
          float* const filters = products + products_.size() + owner * (weights_.size() + gemm_size());
          transform_weights(args, slab * slab_, filters);
          multiply(slab * slab_, filters, filters + weights_.size());
        });
      }

      for_each_in_parallel(tiles.size(), blocking_.inner_workers, [&](int64_t i) {
        finish_tile(args, tiles.begin + i, is_even[i], products, products_.row(i));
      });
    });
  }

  // The sums take the place of the products, one cell for each output that is inside the image.
  void finish_tile(const KernelArgs& args, int64_t tile, bool is_even, float* products,
                   const Square& cells) const {
    const Square out = tiling_.output_of(problem_, tile);
    const int rows = std::min(out.bottom, tiling_.size), columns = std::min(out.right, tiling_.size);
    const Square sums = {cells.offset, columns * products_.stride, products_.stride, 0, rows, 0, columns};
    const SquareTransform job = {products, cells, products, sums, problem_.out_channels};
    is_even ? tiling_.transforms.output(job)
            : tiling_.uneven(problem_, args.input<float>(0), tile)
                  .transform(tiling_.transforms, args.input<float>(1), job);
    int64_t offsets[16];
    for (int row = 0, cell = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column)
        offsets[cell++] = out.offset + row * out.row_stride + column * out.column_stride;
    }
    const Epilogue& epilogue = problem_.epilogue;
    linear_loops().finish({.rows = rows * columns,
                           .columns = problem_.out_channels,
                           .out = args.outputs[0],
                           .row_offsets = offsets,
                           .channelwise = channelwise_of<float>(args, epilogue),
                           .addend = optional_input<void>(args, epilogue.residual),
                           .activation = epilogue.activation,
                           .storage = epilogue.storage,
                           .addend_storage = epilogue.residual_storage,
                           .coding = coding_of(args, epilogue)},
                          products + cells.offset, products_.stride);
  }

  Tiling tiling_;
  int64_t slab_;
  Blocking blocking_;
  int64_t block_;
  Planes inputs_, products_;
  Gemm<float> gemm_;
  Planes weights_;
  std::vector<float> quarters_;
};

// The same factors, differentiated: each position sums [filters, tiles] x [tiles, channels] over the blocks,
// and the sums are transformed into 3x3 filters at the end.
class WinogradWeightGradient final : public Kernel {
 public:
  WinogradWeightGradient(const Convolution& problem, int size)
      : problem_(problem),
        tiling_(problem, size),
        workers_(workers_of(problem, tiling_)),
        // Every block passes over all the sums, so blocks grow with them.
        blocks_(divide_up(tiling_.count, std::max<int64_t>(64, problem.in_channels / 2))),
        block_(divide_up(tiling_.count, blocks_)),
        inputs_(tiling_, block_, problem.in_channels),
        gradients_(tiling_, block_, problem.out_channels),
        sums_(tiling_, problem.out_channels, problem.in_channels),
        gemm_({tiling_.positions, problem.out_channels, problem.in_channels, block_, true, true}, workers_,
              choose_for_float32({problem.out_channels, problem.in_channels, block_, false, true})) {
    implementation = "winograd " + std::to_string(size) + "x" + std::to_string(size) + " " + gemm_.name();
    scratch_bytes =
        (flags_size(tiling_.count) + inputs_.size() + gradients_.size() + sums_.size()) * sizeof(float) +
        gemm_.scratch_bytes();
  }

  void run(const KernelArgs& args) const override {
    const float *x = args.input<float>(0), *dy = args.input<float>(1);
    bool* const is_left_out = static_cast<bool*>(args.scratch);
    float* inputs = static_cast<float*>(args.scratch) + flags_size(tiling_.count);
    float *gradients = inputs + inputs_.size(), *sums = gradients + gradients_.size();
    Operands operands(*this, inputs, gradients);
    operands.out = sums;
    for (int64_t block = 0; block < blocks_; ++block) {
      const Range tiles = share(tiling_.count, blocks_, block);
      for_each_in_parallel(block_, workers_, [&](int64_t i) {
        const int64_t tile = tiles.begin + i;
        if (tile < tiles.end) {
          is_left_out[tile] = !tiling_.transform_input(problem_, x, tile, inputs, inputs_.row(i)) &&
                              tiling_.uneven(problem_, x, tile).spoils_weight_gradient(dy);
        }
        // A tile with no cells fills a short block, and stands in for one that is left out.
        constexpr Square kNothing = {0, 0, 0, 0, 0, 0, 0};
        const bool counts = tile < tiles.end && !is_left_out[tile];
        if (!counts) tiling_.transforms.input({x, kNothing, inputs, inputs_.row(i), problem_.in_channels});
        tiling_.transforms.output_gradient({dy, counts ? tiling_.output_of(problem_, tile) : kNothing,
                                            gradients, gradients_.row(i), problem_.out_channels});
      });
      gemm_.run(operands, sums + sums_.size());
      operands.residual = sums;
    }

    const int64_t channels = problem_.in_channels;
    for_each_in_parallel(problem_.out_channels, workers_, [&](int64_t filter) {
      alignas(64) float taps[9 * kWidestPanel];
      for (int64_t channel = 0; channel < channels; channel += kWidestPanel) {
        const int64_t count = std::min<int64_t>(kWidestPanel, channels - channel),
                      at = filter * channels + channel;
        tiling_.transforms.weight_gradient({sums, sums_.cells(at), taps, {0, 3 * count, count}, count});
        gemm_loops<float>().copy_matrix(taps, 1, count, count, 9, args.output<float>(0) + 9 * at, 9);
      }
    });

    if (std::find(is_left_out, is_left_out + tiling_.count, true) == is_left_out + tiling_.count) return;
    parallel_for(divide_up(channels, UnevenTile::kChannels), workers_, [&](int64_t part, int) {
      const int64_t first = part * UnevenTile::kChannels;
      for (int64_t tile = 0; tile < tiling_.count; ++tile) {
        if (!is_left_out[tile]) continue;
        tiling_.uneven(problem_, x, tile)
            .add_weight_gradient(dy, first, std::min(UnevenTile::kChannels, channels - first),
                                 args.output<float>(0));
      }
    });
  }

 private:
  struct Operands final : GemmOperands<float> {
    Operands(const WinogradWeightGradient& kernel, const float* inputs, const float* gradients)
        : kernel(kernel), inputs(inputs), gradients(gradients) {}

    Block a(int64_t position, Range filters, Range tiles, float* buffer) const override {
      const Planes& planes = kernel.gradients_;
      const int64_t stride = Gemm<float>::buffer_stride(tiles.size());
      gemm_loops<float>().copy_matrix(
          gradients + position * planes.stride + tiles.begin * planes.columns + filters.begin, 1,
          planes.columns, filters.size(), tiles.size(), buffer, stride);
      return {buffer, stride};
    }
    Block b(int64_t position, Range tiles, Range channels, float* buffer) const override {
      const Planes& planes = kernel.inputs_;
      return copy_panels(inputs + position * planes.stride + tiles.begin * planes.columns + channels.begin,
                         planes.columns, 1, tiles.size(), channels.size(), buffer,
                         kernel.gemm_.microkernel());
    }
    void place(int64_t position, Range filters, int64_t* offsets) const override {
      for (int64_t filter = filters.begin; filter < filters.end; ++filter) {
        *offsets++ = position * kernel.sums_.stride + filter * kernel.sums_.columns;
      }
    }

    const WinogradWeightGradient& kernel;
    const float *inputs, *gradients;
  };

  Convolution problem_;
  Tiling tiling_;
  int workers_;
  int64_t blocks_, block_;
  Planes inputs_, gradients_, sums_;
  Gemm<float> gemm_;
};

bool is_eligible(const Convolution& problem) {
  if (!allows_winograd()) return false;
  const WindowAxis &high = problem.axes[1], &wide = problem.axes[2];
  const auto has_three_taps = [](const WindowAxis& axis) {
    // `is_even` counts on every window holding a pixel.
    const bool meets_data = axis.pad < 3 && axis.output - axis.pad <= axis.input;
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && meets_data;
  };
  const auto suits = [](int64_t channels) {
    return channels >= 16 && channels <= kMostChannels && channels % machine().lanes == 0;
  };
  // The nine weights must be adjacent, which those of a strided gradient's phase are not.
  return problem.groups == 1 && problem.pixels() > 0 && problem.is_flat() && has_three_taps(high) &&
         has_three_taps(wide) && std::min(problem.weight_in_stride, problem.weight_out_stride) == 9 &&
         suits(problem.in_channels) && suits(problem.out_channels);
}

// The size of tile with the fewest estimated cycles, or zero if the direct algorithm has nearly as few.
// `cycles_per_weight` is for making the transformed weights, or their gradient, on each run.
int choose_tile(const Convolution& problem, double cycles_per_weight) {
  if (problem.dtype != DType::f32 || !is_eligible(problem)) return 0;

  // Weights from main memory arrive at about one a cycle, while the products are computed.
  const double pairs = problem.in_channels * problem.out_channels;
  double best = 0.85 * 9 * std::max(product_cycles(problem, problem.pixels()), pairs);
  int chosen = 0;
  for (int size : {2, 4}) {
    const Tiling tiling(problem, size);
    const double vectors =
        static_cast<double>(tiling.count) * (problem.in_channels + problem.out_channels) / machine().lanes;
    const double cycles = tiling.positions * (std::max(product_cycles(problem, tiling.count), pairs) +
                                              kTransformCycles * vectors + cycles_per_weight * pairs);
    const double bytes = tiling.positions * pairs * sizeof(float);
    const bool fits =
        bytes <= kMostWeightBytes && !(problem.constant_weights && bytes > PackingLimit::bytes());
    if (fits && cycles < best) best = cycles, chosen = size;
  }
  return chosen;
}

}  // namespace

KernelPtr make_winograd_convolution(const Convolution& problem) {
  const int size = choose_tile(problem, problem.constant_weights ? 0 : 1);
  return size ? std::make_unique<WinogradConvolution>(problem, size) : nullptr;
}

// With fewer channels or tiles, the transforms, or weights of over three times the size, cost what is saved.
KernelPtr make_integer_winograd(const Convolution& problem) {
  const bool pays = std::min(problem.in_channels, problem.out_channels) >= 32 && problem.pixels() >= 128;
  return pays && problem.constant_weights && is_eligible(problem)
             ? std::make_unique<WinogradConvolution>(problem, 2)
             : nullptr;
}

// Tiles of four take a quarter of the products, and bfloat16 halves their time. That leaves a gain where the
// tiles are nearly full, and enough to repay their larger weights.
bool winograd_beats_bfloat16(const Convolution& problem) {
  if (!is_eligible(problem)) return false;
  const int64_t tiles = Tiling(problem, 4).count;
  return std::min(problem.in_channels, problem.out_channels) >= 64 && tiles >= 40 &&
         3 * problem.pixels() >= 2 * 16 * tiles;
}

KernelPtr make_winograd_weight_gradient(const Convolution& problem) {
  const int size = choose_tile(problem, 1);
  return size ? std::make_unique<WinogradWeightGradient>(problem, size) : nullptr;
}

}  // namespace mxgluon::cpu
