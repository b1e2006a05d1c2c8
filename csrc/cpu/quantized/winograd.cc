// Winograd's F(2×2, 3×3) on integers, for processors without VNNI. It takes 16 products for every 36.
//
// The transforms only add and subtract, once that of the weights is doubled on each axis. Their results fit
// 16 bits, which such processors multiply about as fast as 8, and the sums are exactly four times the direct
// ones. A thread transforms a block of tiles into [position][tile][channel], and then passes panels of
// filters, [position][pair of channels][filter][2], over it.
#include <cstring>

#include "cpu/product/gemm.h"
#include "cpu/quantized/quantized.h"
#include "runtime/threads.h"

namespace mxgluon::cpu {
namespace {

// Four times a sum of products must fit 32 bits.
constexpr int64_t kMostChannels = (int64_t{1} << 31) / (4 * 9 * 255 * 128);
// With fewer, the transforms, or reading weights of over three times the size, cost what the products save.
constexpr int64_t kFewestChannels = 32, kFewestTiles = 32;

std::array<int, 4> spread(int a, int b, int c) { return {2 * a, a + b + c, a - b + c, 2 * c}; }

class IntegerWinograd final : public Kernel {
 public:
  explicit IntegerWinograd(const Convolution& problem)
      : problem_(problem),
        high_(divide_up(problem.axes[1].output, 2)),
        wide_(divide_up(problem.axes[2].output, 2)),
        tiles_(problem.batch * high_ * wide_),
        depth_(round_up(problem.in_channels, loops_.panel)),
        panels_(divide_up(problem.out_channels, loops_.panel)),
        workers_(workers_for(tiles_ * depth_ * problem.out_channels / 2.0)),
        blocks_(divide_up(tiles_, std::clamp<int64_t>(machine().second_cache / 2 / (32 * depth_),
                                                      2 * kTileRows, kMostTiles))),
        parts_(workers_ == 1 ? 1 : std::clamp<int64_t>(divide_up(4 * workers_, blocks_), 1, panels_)),
        // The gap keeps the positions out of each other's cache sets.
        position_stride_(round_up(divide_up(tiles_, blocks_) * depth_, 32) + 32) {
    implementation = "16-bit winograd 2x2";
    scratch_bytes = workers_ * 16 * position_stride_ * sizeof(int16_t);
    packed_bytes = zeros_at() * sizeof(int16_t) + depth_;
    packed_format = "winograd " + std::to_string(loops_.panel);
  }

  void pack(const KernelArgs& args) const override {
    std::memset(args.packed, 0, packed_bytes);
    const int64_t panel = loops_.panel;
    for (int64_t filter = 0; filter < problem_.out_channels; ++filter) {
      int16_t* column =
          static_cast<int16_t*>(args.packed) + filter / panel * panel_size() + filter % panel * 2;
      for (int64_t channel = 0; channel < problem_.in_channels; ++channel) {
        const int8_t* w = args.input<int8_t>(1) + (filter * problem_.in_channels + channel) * 9;
        const std::array rows = {spread(w[0], w[1], w[2]), spread(w[3], w[4], w[5]),
                                 spread(w[6], w[7], w[8])};
        int16_t* to = column + channel / 2 * 2 * panel + channel % 2;
        for (int j = 0; j < 4; ++j) {
          const auto down = spread(rows[0][j], rows[1][j], rows[2][j]);
          for (int i = 0; i < 4; ++i) to[(4 * i + j) * depth_ * panel] = static_cast<int16_t>(down[i]);
        }
      }
    }
  }

  void run(const KernelArgs& args) const override {
    const auto* weights = static_cast<const int16_t*>(args.packed);
    parallel_for(blocks_ * parts_, workers_, [&](int64_t chunk, int worker) {
      const Range tiles = share(tiles_, blocks_, chunk % blocks_),
                  panels = share(panels_, parts_, chunk / blocks_);
      int16_t* block = static_cast<int16_t*>(args.scratch) + worker * 16 * position_stride_;
      int64_t places[kMostTiles][4];
      for (int64_t i = 0; i < tiles.size(); ++i)
        transform(args, tiles.begin + i, block + i * depth_, places[i]);
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const int64_t filter = panel * loops_.panel;
        loops_.multiply_tiles(block, position_stride_, tiles.size(), depth_ / 2,
                              weights + panel * panel_size(),
                              std::min(loops_.panel, problem_.out_channels - filter),
                              rescaled(problem_, args, 0, filter), places);
      }
    });
  }

 private:
  int64_t panel_size() const { return 16 * depth_ * loops_.panel; }
  // A pixel of padding lies behind the weights.
  int64_t zeros_at() const { return panels_ * panel_size(); }

  void transform(const KernelArgs& args, int64_t tile, int16_t* to, int64_t (&places)[4]) const {
    const WindowAxis &rows = problem_.axes[1], &columns = problem_.axes[2];
    const int64_t image = tile / (high_ * wide_), top = tile / wide_ % high_ * 2, left = tile % wide_ * 2;
    const auto* zeros = static_cast<const uint8_t*>(args.packed) + zeros_at() * sizeof(int16_t);
    const uint8_t* pixels[16];
    for (int i = 0; i < 16; ++i) {
      const int64_t y = top + i / 4 - rows.pad, x = left + i % 4 - columns.pad;
      const bool inside = y >= 0 && y < rows.input && x >= 0 && x < columns.input;
      const int64_t pixel = (image * rows.input + y) * columns.input + x;
      pixels[i] = inside ? args.input<uint8_t>(0) + pixel * problem_.in_channels : zeros;
    }
    loops_.transform_tile(pixels, problem_.in_channels, to, position_stride_);
    for (int i = 0; i < 4; ++i) {
      const int64_t y = top + i / 2, x = left + i % 2, pixel = (image * rows.output + y) * columns.output + x;
      places[i] = y < rows.output && x < columns.output ? pixel * problem_.out_channels : -1;
    }
  }

  const QuantizedLoops& loops_ = quantized_loops();
  const Convolution problem_;
  const int64_t high_, wide_, tiles_, depth_, panels_;
  const int workers_;
  const int64_t blocks_, parts_, position_stride_;
};

}  // namespace

KernelPtr make_integer_winograd(const Convolution& problem) {
  const auto& [deep, high, wide] = problem.axes;
  const auto is_usual = [](const WindowAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output > 1;
  };
  const bool is_flat = deep.input == 1 && deep.taps == 1 && deep.pad == 0 && deep.output == 1;
  const bool pays = std::min(problem.in_channels, problem.out_channels) >= kFewestChannels &&
                    problem.pixels() >= 4 * kFewestTiles && problem.constant_weights;
  const bool fits = is_flat && is_usual(high) && is_usual(wide) && problem.groups == 1 &&
                    problem.in_channels <= kMostChannels;
  return fits && pays ? std::make_unique<IntegerWinograd>(problem) : nullptr;
}

}  // namespace mxgluon::cpu
