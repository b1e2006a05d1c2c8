// Plain pooling on channels-last data, [N, D, H, W, C]; missing spatial axes have size one.
//
// A pixel's channels are contiguous, so the inner loops run across channels and every window shape
// vectorizes alike. Forward, threads share rows of the output. Backward, windows overlap in dx, so each
// thread takes whole images, or blocks of their channels when there are too few, and adds in a fixed order.
#include <array>

#include "cpu/convolution/problem.h"
#include "cpu/layers/network.h"

namespace mxgluon::cpu {
namespace {

// Where one output position's window meets the data along one axis.
struct Reach {
  int64_t first, count;
  int64_t divisor;
};

class Geometry {
 public:
  Geometry(const KernelSpec& spec, const TensorDesc& x, const TensorDesc& y)
      : images(x.shape[0]), channels(x.shape[1]), is_max(spec[kPooling] == "max") {
    const bool count_pad = !is_max && spec[kCountPad];
    const Convolution windows = read_windows(spec, x, y, spec[kWindow], 1);
    std::array<int64_t, 3> pads_end{};
    std::ranges::copy_backward(spec[kPadsEnd], pads_end.end());
    image_size = channels;
    for (int i = 2; i >= 0; --i) {
      const WindowAxis& axis = windows.axes[i];
      for (int64_t position = 0; position < axis.output; ++position) {
        const int64_t start = position * axis.stride - axis.pad, first = std::max<int64_t>(start, 0);
        const int64_t count = std::min(start + axis.taps, axis.input) - first;
        const int64_t padded = std::min(axis.taps, axis.input + pads_end[i] - start);
        reaches_[i].push_back({first, count, count_pad ? padded : count});
      }
      strides_[i] = image_size;
      image_size *= axis.input;
      window_size *= axis.taps;
    }
    rows = std::ssize(reaches_[0]) * std::ssize(reaches_[1]);
    row_size = std::ssize(reaches_[2]) * channels;
  }

  // For the pixels of one output row, counted across images, calls `inside(x_offset, y_offset, window,
  // divisor)`, or `outside(y_offset)` where the window misses the data.
  template <class Inside, class Outside>
  void each_window(int64_t row, Inside&& inside, Outside&& outside) const {
    const int64_t height = std::ssize(reaches_[1]);
    const Reach &d = reaches_[0][row % rows / height], &h = reaches_[1][row % height];
    const int64_t corner = row / rows * image_size + d.first * strides_[0] + h.first * strides_[1];
    int64_t y_offset = row * row_size;
    for (const Reach& w : reaches_[2]) {
      if (d.count > 0 && h.count > 0 && w.count > 0) {
        const Window window{{d.count, h.count, w.count}, {strides_[0], strides_[1], strides_[2]}};
        inside(corner + w.first * channels, y_offset, window, d.divisor * h.divisor * w.divisor);
      } else {
        outside(y_offset);
      }
      y_offset += channels;
    }
  }

  int64_t images, channels;
  bool is_max;
  int64_t image_size, window_size = 1;  // of the input
  int64_t rows, row_size;               // of one image of the output

 private:
  std::array<int64_t, 3> strides_;
  std::array<std::vector<Reach>, 3> reaches_;
};

template <class T>
class Pool : public Kernel {
 public:
  explicit Pool(const KernelSpec& spec)
      : geometry_(spec, spec.inputs[0], spec.outputs[0]),
        shares_(geometry_.images * geometry_.rows, geometry_.row_size * geometry_.window_size) {}

  void run(const KernelArgs& args) const override {
    const T* x = args.input<T>(0);
    T* y = args.output<T>(0);
    const int64_t channels = geometry_.channels;
    auto inside = [&](int64_t from, int64_t to, const Window& window, int64_t divisor) {
      if (geometry_.is_max) {
        loops_.max_pool(x + from, window, channels, y + to);
      } else {
        loops_.average_pool(x + from, window, channels, T(1) / divisor, y + to);
      }
    };
    auto outside = [&](int64_t to) { std::fill_n(y + to, channels, T(0)); };
    shares_.each([&](int64_t, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) geometry_.each_window(row, inside, outside);
    });
  }

 private:
  const NetworkLoops<T>& loops_ = network_loops<T>();
  Geometry geometry_;
  Shares shares_;
};

template <class T>
class PoolGrad : public Kernel {
 public:
  explicit PoolGrad(const KernelSpec& spec)
      : geometry_(spec, spec.outputs[0], spec.inputs.back()),
        block_(geometry_.images >= num_threads() ? std::max<int64_t>(geometry_.channels, 1) : kBlock),
        blocks_((geometry_.channels + block_ - 1) / block_),
        shares_(geometry_.images * blocks_, geometry_.image_size / std::max<int64_t>(blocks_, 1)) {}

  void run(const KernelArgs& args) const override {
    shares_.each([&](int64_t, int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) run_block(args, item / blocks_, item % blocks_ * block_);
    });
  }

 private:
  void run_block(const KernelArgs& args, int64_t image, int64_t channel) const {
    const int64_t width = std::min(block_, geometry_.channels - channel);
    const T* dy = args.input<T>(args.inputs.size() - 1) + channel;
    T* dx = args.output<T>(0) + channel;
    const int64_t size = geometry_.image_size;
    if (blocks_ == 1) {
      std::fill_n(dx + image * size, size, T(0));
    } else {
      for (int64_t at = 0; at < size; at += geometry_.channels)
        std::fill_n(dx + image * size + at, width, T(0));
    }
    auto inside = [&](int64_t to, int64_t from, const Window& window, int64_t divisor) {
      if (geometry_.is_max) {
        loops_.max_pool_grad(args.input<T>(0) + channel + to, dy + from, window, width, dx + to);
      } else {
        loops_.average_pool_grad(dy + from, window, width, T(1) / divisor, dx + to);
      }
    };
    for (int64_t row = 0; row < geometry_.rows; ++row) {
      geometry_.each_window(image * geometry_.rows + row, inside, [](int64_t) {});
    }
  }

  static constexpr int64_t kBlock = 64;
  const NetworkLoops<T>& loops_ = network_loops<T>();
  Geometry geometry_;
  int64_t block_, blocks_;
  Shares shares_;
};

template <template <class> class Plain, bool kIsGradient>
KernelPtr make_pool(const KernelSpec& spec) {
  const TensorDesc& x = kIsGradient ? spec.outputs.at(0) : spec.inputs.at(0);
  if (x.rank() < 3 || x.rank() > 5)
    throw Error("pooling expects 3 to 5 axes, but got " + std::to_string(x.rank()));
  KernelPtr plain = make_plain<Plain, true>(spec);
  if constexpr (kHasOneDnn) {
    // Entering a primitive takes longer than the whole of a small problem.
    if (!plain_only() && spec[kPooling] == "avg" && x.dtype == DType::f32 && x.size() >= 4096) {
      if (KernelPtr kernel = onednn::make_average_pool(spec, kIsGradient)) return kernel;
    }
  }
  return plain;
}

CheckPolicy check(const KernelSpec&) { return {.in_float64 = true, .keeps_kind = true}; }

const Registration kRows{
    {.name = "pool", .attributes = kPoolingKeys, .make = make_pool<Pool, false>, .check = check},
    {.name = "pool_grad", .attributes = kPoolingKeys, .make = make_pool<PoolGrad, true>, .check = check}};

}  // namespace
}  // namespace mxgluon::cpu
