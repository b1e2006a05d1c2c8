// Group normalization, of which instance normalization is the case of one channel to a group.
//
// The data is [samples, channels, pixels], with the channels first or last in memory. A thread takes a band
// of groups of one sample through both passes, so the second finds it in the cache. The passes are batch
// norm's: sums about a guess at the mean, and then an affine map for each channel. The gradients of gamma and
// beta are left as one row for each sample, so threads share no sums.
#include <cmath>

#include "cpu/layers/network.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<double> kEps{"eps"};
constexpr Key<bool> kChannelsLast{"channels_last"};

template <class T>
class Groups : public Kernel {
 protected:
  // `statistic` is [samples, groups].
  Groups(const KernelSpec& spec, const TensorDesc& statistic)
      : is_last_(spec[kChannelsLast]),
        channels_(spec.inputs[0].shape.at(is_last_ ? 2 : 1)),
        pixels_(spec.inputs[0].shape.at(is_last_ ? 1 : 2)),
        groups_(statistic.shape.at(1)),
        members_(channels_ / std::max<int64_t>(groups_, 1)),
        share_(1.0 / (members_ * pixels_)),
        eps_(spec[kEps]),
        bands_(count_bands(statistic.shape[0])),
        shares_(statistic.shape[0] * bands_, channels_ * pixels_ / std::max<int64_t>(bands_, 1)) {
    is_last_ |= pixels_ == 1;
    widest_ = bands_ ? (groups_ + bands_ - 1) / bands_ * members_ : 0;
    frame_bytes_ = (widest_ * (3 * sizeof(double) + 4 * sizeof(T)) + 63) / 64 * 64;
    scratch_bytes = shares_.count() * frame_bytes_;
  }

  // Neighbouring groups of one sample, with room for the sums and the map of each of their channels.
  struct Band {
    int64_t sample, first_group, groups;
    int64_t first_channel, width;
    int64_t offset;  // in the data
    NormSums sums;
    T *on_dy, *on_x, *center, *shift;
  };

  template <class Body>
  void each_band(const KernelArgs& args, Body body) const {
    shares_.each([&](int64_t chunk, int64_t begin, int64_t end) {
      auto* sums = reinterpret_cast<double*>(static_cast<char*>(args.scratch) + chunk * frame_bytes_);
      T* map = reinterpret_cast<T*>(sums + 3 * widest_);
      for (int64_t item = begin; item < end; ++item) {
        const int64_t sample = item / bands_, first = groups_ * (item % bands_) / bands_;
        const int64_t groups = groups_ * (item % bands_ + 1) / bands_ - first, channel = first * members_;
        const int64_t width = groups * members_;
        body(Band{sample, first, groups, channel, width,
                  sample * channels_ * pixels_ + channel * channel_stride(),
                  NormSums{sums, sums + width, sums + 2 * width}, map, map + width, map + 2 * width,
                  map + 3 * width});
      }
    });
  }

  // With no `dy`, only each group's totals are needed, and one channel may get them all.
  void sum(const Band& band, const T* x, const T* dy) const {
    const auto [distances, weights, products] = band.sums;
    std::fill_n(distances, 3 * band.width, 0.0);
    if (is_last_) {
      return loops_.column_sums(at(band, 0, x, dy), {pixels_, band.width, channels_}, band.center, band.sums);
    }
    for (int64_t c = 0, step = dy ? 1 : members_; c < band.width; c += step) {
      loops_.panel_sums(at(band, c, x, dy), {1, step * pixels_, step * pixels_}, band.center + c,
                        {distances + c, weights + c, products + c});
    }
  }

  void apply(const Band& band, const T* x, const T* dy, T* out) const {
    const auto map = [&](int64_t c) {
      return Affine<T>{band.on_dy + c, band.on_x + c, band.center + c, band.shift + c, false};
    };
    out += band.offset;
    if (is_last_)
      return loops_.column_affine(at(band, 0, x, dy), {pixels_, band.width, channels_}, map(0), out);
    for (int64_t c = 0; c < band.width; ++c)
      loops_.panel_affine(at(band, c, x, dy), {1, pixels_, pixels_}, map(c), out + c * pixels_);
  }

  // Of a group's elements, given their sums by channel.
  double mean_of(const double* sums, int64_t group) const {
    double total = 0;
    for (int64_t c = 0; c < members_; ++c) total += sums[group * members_ + c];
    return total * share_;
  }

  int64_t channel_stride() const { return is_last_ ? 1 : pixels_; }

  bool is_last_;
  int64_t channels_, pixels_, groups_, members_;
  double share_, eps_;

 private:
  // With the channels last, a narrow band would use only part of each vector and cache line.
  int64_t count_bands(int64_t samples) const {
    constexpr int64_t kLeastChannels = 32, kLeastElements = 2048;
    const int64_t wanted = is_last_ ? std::min(channels_ / kLeastChannels,
                                               (2 * num_threads() - 1) / std::max<int64_t>(samples, 1) + 1)
                                    : channels_ * pixels_ / kLeastElements;
    return std::min(std::max<int64_t>(wanted, 1), groups_);
  }

  NormData<T> at(const Band& band, int64_t channel, const T* x, const T* dy) const {
    const int64_t offset = band.offset + channel * channel_stride();
    return {.x = x + offset, .dy = dy ? dy + offset : nullptr};
  }

  const NetworkLoops<T>& loops_ = network_loops<T>();
  int64_t bands_;  // of one sample
  Shares shares_;
  int64_t widest_, frame_bytes_;
};

// (x, gamma, beta) to (y, mean, variance).
template <class T>
class GroupNorm : public Groups<T> {
 public:
  explicit GroupNorm(const KernelSpec& spec) : Groups<T>(spec, spec.outputs.at(1)) {}

  void run(const KernelArgs& args) const override {
    const T* x = args.input<T>(0);
    const int64_t members = this->members_;
    this->each_band(args, [&](const auto& band) {
      const T *gamma = args.input<T>(1) + band.first_channel, *beta = args.input<T>(2) + band.first_channel;
      const int64_t first = band.sample * this->groups_ + band.first_group;
      T *mean = args.output<T>(1) + first, *var = args.output<T>(2) + first;
      const bool is_empty = members * this->pixels_ == 0;
      for (int64_t group = 0; group < band.groups; ++group)
        mean[group] = is_empty ? 0 : x[band.offset + group * members * this->channel_stride()];
      // The first guess may be far from the mean. The second round starts from the mean itself.
      bool accurate = false;
      for (int round = 0; round < 2 && !accurate; ++round) {
        for (int64_t group = 0; group < band.groups; ++group)
          std::fill_n(band.center + group * members, members, mean[group]);
        this->sum(band, x, nullptr);
        accurate = true;
        for (int64_t group = 0; group < band.groups; ++group) {
          const double offset = this->mean_of(band.sums.distances, group), guess = mean[group];
          const double variance = std::max(this->mean_of(band.sums.products, group) - offset * offset, 0.0);
          const double inverse = 1 / std::sqrt(variance + this->eps_);
          accurate &= !(offset * offset > kMaxCancellation * variance);
          mean[group] = guess + offset;
          var[group] = variance;
          const double residue = offset - (mean[group] - guess);
          for (int64_t c = group * members; c < (group + 1) * members; ++c) {
            band.center[c] = mean[group];
            band.on_x[c] = gamma[c] * inverse;
            band.shift[c] = beta[c] - residue * inverse * gamma[c];
          }
        }
      }
      this->apply(band, x, nullptr, args.output<T>(0));
    });
  }

 private:
  static constexpr double kMaxCancellation = 8;
};

// (dy, x, gamma, mean, variance) to dx, and the [samples, channels] terms of dgamma and dbeta.
template <class T>
class GroupNormGrad : public Groups<T> {
 public:
  explicit GroupNormGrad(const KernelSpec& spec) : Groups<T>(spec, spec.inputs.at(3)) {}

  void run(const KernelArgs& args) const override {
    const T *dy = args.input<T>(0), *x = args.input<T>(1);
    const int64_t members = this->members_;
    this->each_band(args, [&](const auto& band) {
      const int64_t first = band.sample * this->groups_ + band.first_group;
      const int64_t row = band.sample * this->channels_ + band.first_channel;
      const T* gamma = args.input<T>(2) + band.first_channel;
      const T *mean = args.input<T>(3) + first, *var = args.input<T>(4) + first;
      T *dgamma = args.output<T>(1) + row, *dbeta = args.output<T>(2) + row;
      if (this->pixels_ == 0) {
        std::fill_n(dgamma, band.width, T(0));
        std::fill_n(dbeta, band.width, T(0));
        return;
      }
      for (int64_t group = 0; group < band.groups; ++group)
        std::fill_n(band.center + group * members, members, mean[group]);
      this->sum(band, x, dy);
      for (int64_t group = 0; group < band.groups; ++group) {
        const int64_t begin = group * members, end = begin + members;
        // The stored mean is rounded, by much if it is large.
        const double residue = this->mean_of(band.sums.distances, group);
        const double inverse = 1 / std::sqrt(var[group] + this->eps_);
        double level = 0, moments = 0;
        for (int64_t c = begin; c < end; ++c) {
          const double weights = band.sums.weights[c], moment = band.sums.products[c] - residue * weights;
          dgamma[c] = moment * inverse;
          dbeta[c] = weights;
          level += gamma[c] * weights, moments += gamma[c] * moment;
        }
        const double slope = -inverse * inverse * inverse * moments * this->share_;
        for (int64_t c = begin; c < end; ++c) {
          band.on_dy[c] = gamma[c] * inverse;
          band.on_x[c] = slope;
          band.shift[c] = -inverse * level * this->share_ - slope * residue;
        }
      }
      this->apply(band, x, dy, args.output<T>(0));
    });
  }
};

const Registration kRows{{.name = "group_norm",
                          .attributes = {kEps, kChannelsLast},
                          .make = make_plain<GroupNorm>,
                          .check = in_float64},
                         {.name = "group_norm_grad",
                          .attributes = {kEps, kChannelsLast},
                          .make = make_plain<GroupNormGrad>,
                          .check = in_float64}};

}  // namespace
}  // namespace mxgluon::cpu
