// The weight gradient of Winograd's convolution: the same factors, differentiated. Each position sums
// [filters, tiles] x [tiles, channels] over blocks of tiles, and the sums are transformed into 3x3 filters.
//
// Where one block holds all the tiles, the sums outweigh them. They are then made and transformed a part at a
// time, which stays in the cache.
#include "cpu/convolution/winograd_tiling.h"

namespace mxgluon::cpu {
namespace {

class WinogradWeightGradient final : public Kernel {
 public:
  WinogradWeightGradient(const Convolution& problem, int size)
      : problem_(problem),
        tiling_(problem, size),
        workers_(workers_of(problem, tiling_)),
        // Every block passes over all the sums, so blocks grow with them.
        blocks_(divide_up(tiling_.count, std::max<int64_t>(64, problem.in_channels / 2))),
        block_(divide_up(tiling_.count, blocks_)),
        part_(choose_part()),
        inputs_(tiling_, block_, Gemm<float>::buffer_stride(problem.in_channels)),
        gradients_(tiling_, block_, Gemm<float>::buffer_stride(problem.out_channels)),
        sums_(tiling_, part_ ? part_ : problem.out_channels, part_ ? panel_ : problem.in_channels),
        gemm_({tiling_.positions, problem.out_channels, problem.in_channels, block_, true, true}, workers_,
              choose_for_float32({problem.out_channels, problem.in_channels, block_, false, part_ == 0})) {
    implementation = "winograd " + std::to_string(size) + "x" + std::to_string(size) + " " + gemm_.name();
    const int64_t tiles = flags_size(tiling_.count) + inputs_.size() + gradients_.size();
    scratch_bytes =
        (tiles + sums_.size() * (part_ ? workers_ : 1)) * sizeof(float) + (part_ ? 0 : gemm_.scratch_bytes());
    for (int64_t i = 0; i < part_; ++i) filters_.push_back(i), sum_rows_.push_back(i * panel_);
    for (int64_t i = 0; part_ > 0 && i < block_; ++i) tiles_.push_back(i * gradients_.columns);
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
      if (part_ == 0) gemm_.run(operands, sums + sums_.size());
      operands.residual = sums;
    }

    const int64_t channels = problem_.in_channels;
    if (part_ > 0) {
      const int64_t parts = divide_up(problem_.out_channels, part_);
      parallel_for(divide_up(channels, panel_) * parts, workers_, [&](int64_t index, int worker) {
        const int64_t channel = index / parts * panel_;
        sum_part(args, inputs, gradients, share(problem_.out_channels, parts, index % parts),
                 within({channel, channel + panel_}, {0, channels}), sums + worker * sums_.size());
      });
    } else {
      for_each_in_parallel(problem_.out_channels, workers_, [&](int64_t filter) {
        for (int64_t i = 0; i < channels; i += panel_)
          write(args, sums + filter * channels + i, filter, within({i, i + panel_}, {0, channels}));
      });
    }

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
  // The filters of a part, which is one panel of channels wide; or zero for no parts.
  int64_t choose_part() const {
    const int64_t row_bytes = tiling_.positions * panel_ * sizeof(float), cache = machine().second_cache;
    if (blocks_ > 1 ||
        row_bytes * divide_up(problem_.in_channels, panel_) * problem_.out_channels < workers_ * cache)
      return 0;
    return std::max<int64_t>(cache / 4 / row_bytes / kTileRows, 2) * kTileRows;
  }

  // Both operands are read in place, the gradients down their columns.
  void sum_part(const KernelArgs& args, const float* inputs, const float* gradients, Range filters,
                Range channels, float* sums) const {
    for (int position = 0; position < tiling_.positions; ++position) {
      const float* const a = gradients + position * gradients_.stride + filters.begin;
      const int64_t upcoming = position + 1 < tiling_.positions ? block_ : 0;
      gemm_loops<float>().multiply(
          {.rows = filters.size(),
           .columns = channels.size(),
           .depth = block_,
           .a = a,
           .a_rows = filters_.data(),
           .a_columns = tiles_.data(),
           .b = inputs + position * inputs_.stride + channels.begin,
           .b_stride = inputs_.columns,
           .out = sums + position * sums_.stride,
           .row_offsets = sum_rows_.data(),
           .upcoming = {region_of(a + gradients_.stride, gradients_.columns, 1, upcoming, filters.size())}});
    }
    for (int64_t i = 0; i < filters.size(); ++i) write(args, sums + i * panel_, filters.begin + i, channels);
  }

  // The transposition writes whole vectors, of which each covers the surplus of the one before it.
  void write(const KernelArgs& args, const float* sums, int64_t filter, Range channels) const {
    const int64_t count = channels.size();
    alignas(64) float taps[16 * kWidestPanel], weights[9 * kWidestPanel + 16];
    tiling_.transforms.weight_gradient({sums, sums_.cells(0), taps, {0, 3 * count, count}, count});
    gemm_loops<float>().copy_matrix(taps, 1, count, count, std::max<int64_t>(machine().lanes, 9), weights, 9);
    std::copy_n(weights, 9 * count,
                args.output<float>(0) + 9 * (filter * problem_.in_channels + channels.begin));
  }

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
  int64_t panel_ = gemm_loops<float>().panel, blocks_, block_, part_;
  Planes inputs_, gradients_, sums_;
  Gemm<float> gemm_;
  Ints filters_, tiles_, sum_rows_;  // offsets in the operands of a part
};

}  // namespace

KernelPtr make_winograd_weight_gradient(const Convolution& problem) {
  const int size = choose_tile(problem, false).size;
  return size ? std::make_unique<WinogradWeightGradient>(problem, size) : nullptr;
}

}  // namespace mxgluon::cpu
