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
#include "cpu/convolution/winograd_tiling.h"

namespace mxgluon::cpu {
namespace {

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

// Weights that are transformed on every run, and outweigh the tiles, are not worth a trip to main memory:
// each thread transforms a slab of filters and uses it up at once. Gives the filters in a slab, or zero for
// no slabs.
int64_t choose_slab(const Convolution& problem, const Tiling& tiling) {
  const int64_t pairs = problem.in_channels * problem.out_channels;
  if (problem.constant_weights ||
      tiling.positions * pairs * int64_t{sizeof(float)} < machine().last_cache / 4 ||
      tiling.count * (problem.in_channels + problem.out_channels) > pairs) {
    return 0;
  }
  const int64_t most = gemm_loops<float>().panel;
  return std::clamp(problem.out_channels / workers_of(problem, tiling) / machine().lanes * machine().lanes,
                    most / 2, most);
}

// The channels of a slab that are transformed at once, which then still fit the second cache.
int64_t choose_slab_depth(const Convolution& problem, const Tiling& tiling, int64_t slab) {
  const int64_t most =
      std::max<int64_t>(machine().second_cache * 5 / 8 / (tiling.positions * slab * sizeof(float)), 32);
  return divide_up(problem.in_channels, divide_up(problem.in_channels, most));
}

class WinogradConvolution final : public PreparedConvolution<float> {
 public:
  WinogradConvolution(const Convolution& problem, int size)
      : PreparedConvolution(problem),
        tiling_(problem, size),
        slab_(choose_slab(problem, tiling_)),
        slab_depth_(slab_ ? choose_slab_depth(problem, tiling_, slab_) : 0),
        blocking_(slab_ ? Blocking{1, 1, workers_of(problem, tiling_)} : choose_blocking(problem, tiling_)),
        block_(divide_up(tiling_.count, blocking_.blocks)),
        inputs_(tiling_, block_, problem.in_channels / (has_codes() ? 2 : 1)),
        products_(tiling_, block_, problem.out_channels),
        gemm_({tiling_.positions, block_, problem.out_channels, inputs_.columns, false, false},
              blocking_.inner_workers,
              has_codes() ? narrow_microkernels().shorts
                          : choose_for_float32({block_, problem.out_channels, problem.in_channels,
                                                problem.constant_weights, slab_ == 0})),
        weights_(tiling_, 1, slab_ ? slab_ * slab_depth_ : gemm_.packed_size()),
        quarters_(has_codes() ? problem.out_channels : 0, 0.25f) {
    const std::string format = "winograd " + std::to_string(size) + "x" + std::to_string(size);
    implementation = format + " " + gemm_.name();
    const int64_t planes = blocking_.outer_workers * worker_size();
    const int64_t slabs = slab_ ? blocking_.inner_workers * weights_.size() : 0;
    reserve(format + " " + gemm_.format(), slab_ ? 0 : weights_.size(), (planes + slabs) * sizeof(float));
    for (int64_t tile = 0; slab_ > 0 && tile < block_; ++tile) slab_rows_.push_back(tile * products_.columns);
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
  int64_t worker_size() const {
    return flags_size(block_) + inputs_.size() + products_.size() + gemm_.scratch_bytes() / sizeof(float);
  }

  void prepare(const KernelArgs& args, float* weights) const override {
    has_codes() ? transform_codes(args, weights) : transform_weights(args, weights);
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

  // Some channels of the filters of one panel.
  void transform_panel(const KernelArgs& args, Range filters, Range channels, float* to) const {
    constexpr int64_t kAtOnce = 16;
    alignas(64) float taps[kAtOnce * 9 * kWidestPanel];
    // A data gradient walks the same nine weights backwards, and its filters are neighbours, not its
    // channels.
    const int64_t step = problem_.axes[2].weight_stride, first = step > 0 ? 0 : 8, width = filters.size();
    const int64_t at_once = problem_.weight_in_stride == 9 ? kAtOnce : 1;
    for (int64_t channel = channels.begin; channel < channels.end; channel += at_once) {
      const int64_t count = std::min(at_once, channels.end - channel);
      copy_panel(weights_at(args, filters.begin, channel), 1, problem_.weight_out_stride, 9 * count, width,
                 taps, width);
      for (int64_t i = 0; i < count; ++i, to += width) {
        tiling_.transforms.weights(
            {taps, {(9 * i + first) * width, 3 * step * width, step * width}, to, weights_.cells(0), width});
      }
    }
  }

  const float* weights_at(const KernelArgs& args, int64_t filter, int64_t channel) const {
    return args.input<float>(1) + filter * problem_.weight_out_stride + channel * problem_.weight_in_stride;
  }

  void transform_weights(const KernelArgs& args, float* weights) const {
    parallel_for(gemm_.panels(), workers_for(weights_.size()), [&](int64_t panel, int) {
      gemm_.for_each_stretch(weights, panel, {0, problem_.in_channels},
                             [&](Range channels, float* to, int64_t) {
                               transform_panel(args, gemm_.columns_of(panel), channels, to);
                             });
      for (int position = 0; position < tiling_.positions; ++position)
        gemm_.seal(weights + position * weights_.stride, panel, false);
    });
  }

  // While one part of a slab is multiplied, the weights of the next are fetched.
  void multiply_slab(const KernelArgs& args, int64_t slab, const float* inputs, float* products,
                     float* weights) const {
    const auto part_at = [&](int64_t index, int64_t channel) {
      return std::pair(within({index * slab_, (index + 1) * slab_}, {0, problem_.out_channels}),
                       within({channel, channel + slab_depth_}, {0, problem_.in_channels}));
    };
    for (int64_t channel = 0; channel < problem_.in_channels; channel += slab_depth_) {
      const auto [filters, channels] = part_at(slab, channel);
      const bool is_last = channels.end == problem_.in_channels;
      const auto [next_filters, next_channels] = part_at(slab + is_last, is_last ? 0 : channels.end);
      const bool by_filter = problem_.weight_in_stride == 9;
      const Range lines = by_filter ? next_filters : next_channels,
                  run = by_filter ? next_channels : next_filters;
      const int64_t line_stride = std::max(problem_.weight_in_stride, problem_.weight_out_stride);
      transform_panel(args, filters, channels, weights);
      for (int position = 0; position < tiling_.positions; ++position) {
        const Range some = share(lines.size(), tiling_.positions, position);
        const bool wraps = position + 1 == tiling_.positions;
        float* const out = products + position * products_.stride + filters.begin;
        gemm_loops<float>().multiply(
            {.rows = block_,
             .columns = filters.size(),
             .depth = channels.size(),
             .a = inputs + position * inputs_.stride + channel,
             .a_stride = inputs_.columns,
             .b = weights + position * weights_.stride,
             .out = out,
             .row_offsets = slab_rows_.data(),
             .addend = channel > 0 ? out : nullptr,
             .upcoming = {
                 region_of(inputs + (wraps ? next_channels.begin : (position + 1) * inputs_.stride + channel),
                           inputs_.columns, 1, block_, channels.size()),
                 region_of(
                     weights_at(args, next_filters.begin, next_channels.begin) + some.begin * line_stride,
                     line_stride, 1, some.size(), 9 * run.size())}});
      }
    }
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

      if (slab_ == 0) {
        Operands operands(*this, inputs);
        operands.out = products;
        operands.packed = weights;
        operands.packed_stride = weights_.stride;
        if (has_codes()) operands.channelwise.scale = quarters_.data();
        gemm_.run(operands, products + products_.size(), tiles.size());
      } else {
        parallel_for(
            divide_up(problem_.out_channels, slab_), blocking_.inner_workers, [&](int64_t slab, int owner) {
              multiply_slab(args, slab, inputs, products, own + worker_size() + owner * weights_.size());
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
  int64_t slab_, slab_depth_;
  Blocking blocking_;
  int64_t block_;
  Planes inputs_, products_;
  Gemm<float> gemm_;
  Planes weights_;
  std::vector<float> quarters_;
  Ints slab_rows_;
};

}  // namespace

KernelPtr make_winograd_convolution(const Convolution& problem) {
  const TileChoice tile = choose_tile(problem, problem.constant_weights);
  Convolution chosen = problem;
  chosen.constant_weights = tile.is_packed;
  return tile.size ? std::make_unique<WinogradConvolution>(chosen, tile.size) : nullptr;
}

// With fewer channels or tiles, the transforms, or weights of over three times the size, cost what is saved.
KernelPtr make_integer_winograd(const Convolution& problem) {
  const bool pays = std::min(problem.in_channels, problem.out_channels) >= 32 && problem.pixels() >= 128;
  return pays && problem.constant_weights && suits_winograd(problem)
             ? std::make_unique<WinogradConvolution>(problem, 2)
             : nullptr;
}

}  // namespace mxgluon::cpu
