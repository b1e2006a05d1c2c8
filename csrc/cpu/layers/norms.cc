// Batch, layer and RMS normalization.
//
// Batch norm sees [outer, C, inner] and reads it twice: once for its sums per channel, once to apply an
// affine map. With inner = 1 the channels are columns, threads share rows, and their partial sums combine in
// chunk order. Otherwise threads share channels. The sums are taken about a guess at the mean, which keeps
// one pass accurate when the mean is large against the spread. The second pass may also add a residual
// and apply ReLU, and the gradient may take that ReLU's output, to let through only what it let through.
//
// Layer norm sees [rows, n]. A row stays in cache, so it simply takes the mean first. RMSNorm is the same
// with no mean and no beta. It keeps no statistics, since its gradient has the row in cache anyway.
#include <cmath>

#include "cpu/layers/network.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<double> kEps{"eps"};
constexpr Key<bool> kRectifies{"rectifies", kOptional};

template <class T>
const T* input_if_given(const KernelArgs& args, size_t i, int64_t offset = 0) {
  return i < args.inputs.size() ? args.input<T>(i) + offset : nullptr;
}

template <class T>
T* output_if_given(const KernelArgs& args, size_t i, int64_t offset) {
  return i < args.outputs.size() ? args.output<T>(i) + offset : nullptr;
}

template <class T>
NormData<T> advanced(NormData<T> data, int64_t offset) {
  for (const T** array : {&data.x, &data.dy, &data.gate, &data.residual}) {
    if (*array) *array += offset;
  }
  return data;
}

// The two passes of batch norm, forward or backward.
template <class T>
class ChannelPasses : public Kernel {
 public:
  explicit ChannelPasses(const KernelSpec& spec)
      : outer_(spec.inputs[0].shape.at(0)),
        channels_(spec.inputs[0].shape.at(1)),
        inner_(spec.inputs[0].shape.at(2)),
        count_(outer_ * inner_),
        eps_(spec[kEps]),
        rectifies_(spec[kRectifies]),
        shares_(inner_ == 1 ? Shares(outer_, channels_) : Shares(channels_, count_)),
        partials_(inner_ == 1 ? shares_.count() : 1) {
    scratch_bytes = channels_ * (kSums * partials_ * sizeof(double) + 3 * sizeof(T));
  }

 protected:
  static constexpr int64_t kSums = 3;
  struct Scratch {
    NormSums sums;
    T *on_dy, *on_x, *shift;
  };

  Scratch carve(void* scratch) const {
    double* sums = static_cast<double*>(scratch);
    T* terms = reinterpret_cast<T*>(sums + kSums * partials_ * channels_);
    return {{sums, sums + channels_, sums + 2 * channels_}, terms, terms + channels_, terms + 2 * channels_};
  }

  void sum(NormData<T> data, const T* center, const Scratch& work) const {
    const int64_t size = kSums * channels_;
    double* const distances = work.sums.distances;
    std::fill_n(distances, partials_ * size, 0.0);
    each_panel([&, sums = work.sums](int64_t chunk, int64_t channel, int64_t at, Panel panel) {
      const int64_t slot = inner_ == 1 ? chunk * size : channel;
      (inner_ == 1 ? loops_.column_sums : loops_.panel_sums)(
          advanced(data, at), panel, center + channel,
          {sums.distances + slot, sums.weights + slot, sums.products + slot});
    });
    for (int64_t chunk = 1; chunk < partials_; ++chunk) {
      for (int64_t i = 0; i < size; ++i) distances[i] += distances[chunk * size + i];
    }
  }

  void apply(NormData<T> data, const T* center, const Scratch& work, T* out) const {
    each_panel([&](int64_t, int64_t channel, int64_t at, Panel panel) {
      const Affine<T> map{work.on_dy + channel, work.on_x + channel, center + channel, work.shift + channel,
                          rectifies_};
      (inner_ == 1 ? loops_.column_affine : loops_.panel_affine)(advanced(data, at), panel, map, out + at);
    });
  }

  int64_t outer_, channels_, inner_, count_;
  double eps_;

 private:
  // Calls `body(chunk, first_channel, offset, panel)`.
  template <class Body>
  void each_panel(Body&& body) const {
    shares_.each([&](int64_t chunk, int64_t begin, int64_t end) {
      if (inner_ == 1) return body(chunk, 0, begin * channels_, Panel{end - begin, channels_, channels_});
      for (int64_t c = begin; c < end; ++c)
        body(chunk, c, c * inner_, Panel{outer_, inner_, channels_ * inner_});
    });
  }

  const NetworkLoops<T>& loops_ = network_loops<T>();
  bool rectifies_;
  Shares shares_;
  int64_t partials_;
};

template <class T>
class BatchNorm : public ChannelPasses<T> {
 public:
  using ChannelPasses<T>::ChannelPasses;

  void run(const KernelArgs& args) const override {
    const T *x = args.input<T>(0), *gamma = args.input<T>(1), *beta = args.input<T>(2);
    T *mean = args.output<T>(1), *var = args.output<T>(2);
    const auto work = this->carve(args.scratch);
    guess_means(x, work.sums.distances, mean);
    const double share = 1.0 / this->count_;
    // Unusual samples can put a guess far from the mean. The second round starts from the mean itself.
    for (int round = 0; round < 2; ++round) {
      this->sum({.x = x}, mean, work);
      bool accurate = true;
      for (int64_t c = 0; c < this->channels_; ++c) {
        const double offset = work.sums.distances[c] * share, guess = mean[c];
        const double variance = std::max(work.sums.products[c] * share - offset * offset, 0.0);
        const double scale = gamma[c] / std::sqrt(variance + this->eps_);
        accurate &= !(offset * offset > kMaxCancellation * variance);
        mean[c] = guess + offset;
        var[c] = variance;
        work.on_x[c] = scale;
        work.shift[c] = beta[c] - (offset - (mean[c] - guess)) * scale;
      }
      if (accurate) break;
    }
    this->apply({.x = x, .residual = input_if_given<T>(args, 3)}, mean, work, args.output<T>(0));
  }

 private:
  void guess_means(const T* x, double* totals, T* guesses) const {
    const int64_t channels = this->channels_, inner = this->inner_,
                  samples = std::min(this->count_, kSamples);
    std::fill_n(totals, channels, 0.0);
    for (int64_t i = 0; i < samples; ++i) {
      // An uneven step, so that the samples are not all the same corner of different images.
      const int64_t index = (this->count_ - 1) * (2 * i + 1) / (2 * samples + 1);
      const T* sample = x + index / inner * channels * inner + index % inner;
      for (int64_t c = 0; c < channels; ++c) totals[c] += sample[c * inner];
    }
    for (int64_t c = 0; c < channels; ++c) guesses[c] = totals[c] / samples;
  }

  static constexpr int64_t kSamples = 8;
  static constexpr double kMaxCancellation = 8;
};

template <class T>
class BatchNormGrad : public ChannelPasses<T> {
 public:
  using ChannelPasses<T>::ChannelPasses;

  void run(const KernelArgs& args) const override {
    const T *dy = args.input<T>(0), *x = args.input<T>(1), *gamma = args.input<T>(2);
    const T *mean = args.input<T>(3), *var = args.input<T>(4);
    T *dgamma = args.output<T>(1), *dbeta = args.output<T>(2);
    if (this->count_ == 0) {
      std::fill_n(dgamma, this->channels_, T(0));
      std::fill_n(dbeta, this->channels_, T(0));
      return;
    }
    const auto work = this->carve(args.scratch);
    const NormData<T> data{.x = x, .dy = dy, .gate = input_if_given<T>(args, 5)};
    this->sum(data, mean, work);
    for (int64_t c = 0; c < this->channels_; ++c) {
      const double inverse = 1 / std::sqrt(var[c] + this->eps_), scale = gamma[c] * inverse;
      // The stored mean is rounded, by much if it is large.
      const double residue = work.sums.distances[c] / this->count_, weights = work.sums.weights[c];
      const double moment = work.sums.products[c] - residue * weights;
      const double slope = -scale * inverse * inverse * moment / this->count_;
      dgamma[c] = moment * inverse;
      dbeta[c] = weights;
      work.on_dy[c] = scale;
      work.on_x[c] = slope;
      work.shift[c] = -scale * weights / this->count_ - slope * residue;
    }
    this->apply(data, mean, work, args.output<T>(0));
  }
};

// What the norms of rows and their gradients share. Layer norm is the one with three outputs.
template <class T>
class Rows : public Kernel {
 public:
  explicit Rows(const KernelSpec& spec)
      : n_(spec.inputs[0].shape.at(1)),
        at_once_(std::clamp<int64_t>(machine().first_cache / 16 / (n_ + 1), 1, kNormRows)),
        eps_(spec[kEps]),
        centers_(spec.outputs.size() == 3),
        shares_(spec.inputs[0].shape[0], n_) {}

 protected:
  const NetworkLoops<T>& loops_ = network_loops<T>();
  int64_t n_, at_once_;  // as many rows as stay in the first-level cache
  double eps_;
  bool centers_;
  Shares shares_;
};

template <class T>
class RowNorm : public Rows<T> {
 public:
  using Rows<T>::Rows;

  void run(const KernelArgs& args) const override {
    const auto loop = this->centers_ ? this->loops_.layer_norm : this->loops_.rms_norm;
    const int64_t n = this->n_, step = this->at_once_;
    this->shares_.each([&](int64_t, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; row += step) {
        loop(args.input<T>(0) + row * n, args.input<T>(1), input_if_given<T>(args, 2),
             std::min(step, end - row), n, this->eps_, args.output<T>(0) + row * n,
             output_if_given<T>(args, 1, row), output_if_given<T>(args, 2, row));
      }
    });
  }
};

template <class T>
class RowNormGrad : public Rows<T> {
 public:
  explicit RowNormGrad(const KernelSpec& spec) : Rows<T>(spec), width_((this->centers_ ? 2 : 1) * this->n_) {
    this->scratch_bytes = this->shares_.count() * width_ * (sizeof(double) + sizeof(T));
  }

  void run(const KernelArgs& args) const override {
    const T *dy = args.input<T>(0), *x = args.input<T>(1), *gamma = args.input<T>(2);
    const auto loop = this->centers_ ? this->loops_.layer_norm_grad : this->loops_.rms_norm_grad;
    const int64_t n = this->n_, chunks = this->shares_.count();
    // Each chunk sums dgamma and dbeta, side by side, over a few rows at a time, and those sums in double.
    double* totals = static_cast<double*>(args.scratch);
    this->shares_.each([&](int64_t chunk, int64_t begin, int64_t end) {
      double* total = totals + chunk * width_;
      T* recent = reinterpret_cast<T*>(totals + chunks * width_) + chunk * width_;
      std::fill_n(total, width_, 0.0);
      for (int64_t row = begin; row < end;) {
        std::fill_n(recent, width_, T(0));
        for (const int64_t stop = std::min(row + kRowsPerSum, end); row < stop;) {
          const int64_t rows = std::min(this->at_once_, stop - row);
          loop(dy + row * n, x + row * n, gamma, rows, n, this->eps_, input_if_given<T>(args, 3, row),
               input_if_given<T>(args, 4, row), args.output<T>(0) + row * n, recent, recent + n);
          row += rows;
        }
        for (int64_t i = 0; i < width_; ++i) total[i] += recent[i];
      }
    });
    for (int64_t chunk = 1; chunk < chunks; ++chunk) {
      for (int64_t i = 0; i < width_; ++i) totals[i] += totals[chunk * width_ + i];
    }
    for (size_t i = 1; i < args.outputs.size(); ++i) std::copy_n(totals + (i - 1) * n, n, args.output<T>(i));
  }

 private:
  static constexpr int64_t kRowsPerSum = 128;
  int64_t width_;
};

const Registration kRows{
    {.name = "batch_norm",
     .attributes = {kEps, kRectifies},
     .make = make_plain<BatchNorm>,
     .check = in_float64},
    {.name = "batch_norm_grad", .attributes = {kEps}, .make = make_plain<BatchNormGrad>, .check = in_float64},
    {.name = "layer_norm", .attributes = {kEps}, .make = make_plain<RowNorm>, .check = in_float64},
    {.name = "layer_norm_grad", .attributes = {kEps}, .make = make_plain<RowNormGrad>, .check = in_float64},
    {.name = "rms_norm", .attributes = {kEps}, .make = make_plain<RowNorm>, .check = in_float64},
    {.name = "rms_norm_grad", .attributes = {kEps}, .make = make_plain<RowNormGrad>, .check = in_float64}};

}  // namespace
}  // namespace mxgluon::cpu
