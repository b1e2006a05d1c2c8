// Convolution in narrow groups, and its weight gradient. As matrix products these would be a few columns
// wide. Here a vector holds a `Bundle` of filters, which may be several groups, and each member of a group in
// turn is spread over the lanes of its filters.
#include "cpu/convolution/window_runs.h"
#include "cpu/kernels.h"

namespace mxgluon::cpu {
namespace {

int64_t groups_in_vector(const Convolution& problem) {
  const int64_t lanes = machine().lanes;
  if (problem.input_pixel_stride() < lanes) return 1;
  return std::max<int64_t>(lanes / std::max(problem.in_channels, problem.out_channels), 1);
}

std::vector<Bundle> bundles_of(const Convolution& problem) {
  const int64_t lanes = machine().lanes, members = problem.in_channels, filters = problem.out_channels;
  const int64_t groups = groups_in_vector(problem), all = problem.groups * filters;
  std::vector<Bundle> bundles;
  for (int64_t first = 0; first < all; first += bundles.back().filters) {
    const int64_t count =
        groups > 1 ? std::min(groups * filters, all - first) : std::min(lanes, filters - first % filters);
    Bundle bundle{first, count, members, first / filters * members, groups > 1, {}};
    // The last vector of inputs moves back, so that it ends inside its pixel.
    if (groups > 1) bundle.first_input = std::min(bundle.first_input, problem.input_pixel_stride() - lanes);
    for (int64_t lane = 0; lane < bundle.filters; ++lane)
      bundle.sources[lane] = static_cast<int32_t>((first + lane) / filters * members - bundle.first_input);
    bundles.push_back(bundle);
  }
  return bundles;
}

int workers_of(const Convolution& problem, int64_t bundles) {
  return workers_for(static_cast<double>(problem.pixels()) * bundles * problem.patch() / 2);
}

// The weights are [bundle][tap][member][lane], so one bundle's stay in the cache while it passes over a band
// of rows.
class GroupedConvolution final : public PreparedConvolution<float> {
 public:
  explicit GroupedConvolution(const Convolution& problem)
      : PreparedConvolution(problem),
        bundles_(bundles_of(problem)),
        count_(std::ssize(bundles_)),
        size_(problem.patch() * lanes_),
        rows_(problem.pixels() / problem.axes[2].output),
        workers_(workers_of(problem, count_)),
        bands_(
            std::min(divide_up(problem.pixels() * count_ * lanes_ * 4, machine().second_cache / 4), rows_)),
        // In pairs, so that threads do not write to one cache line.
        parts_(std::min(divide_up(4 * workers_, bands_), divide_up(count_, 2))) {
    implementation = "grouped " + std::string(instruction_set());
    reserve("grouped", count_ * size_, 0);
  }

 private:
  void prepare(const KernelArgs& args, float* weights) const override {
    const int64_t filters = problem_.out_channels;
    parallel_for(count_, workers_for(count_ * size_), [&](int64_t index, int) {
      const Bundle& bundle = bundles_[index];
      const int64_t run = std::min(filters, bundle.filters);
      std::fill_n(weights + index * size_, size_, 0.0f);
      for (int64_t lane = 0; lane < bundle.filters; lane += run) {
        const int64_t filter = bundle.first_filter + lane;
        const float* from = args.input<float>(1) + filter / filters * problem_.weight_group_stride +
                            filter % filters * problem_.weight_out_stride;
        for (int64_t tap = 0; tap < problem_.taps(); ++tap) {
          gemm_loops<float>().copy_matrix(
              from + problem_.weight_offset_of(tap), problem_.weight_in_stride, problem_.weight_out_stride,
              bundle.members, run, weights + index * size_ + tap * bundle.members * lanes_ + lane, lanes_);
        }
      }
    });
  }

  void convolve(const KernelArgs& args, const float* weights, void*) const override {
    const int64_t width = problem_.axes[2].output;
    const bool threes = has_rows_of_three(problem_);
    parallel_for(bands_ * parts_, workers_, [&](int64_t chunk, int) {
      const Range rows = share(rows_, bands_, chunk / parts_);
      const Range pairs = share(divide_up(count_, 2), parts_, chunk % parts_);
      for (int64_t index = 2 * pairs.begin; index < std::min(2 * pairs.end, count_); ++index) {
        const Bundle& bundle = bundles_[index];
        const RunOperands operands = {.channels = {bundle.first_filter, bundle.first_filter + bundle.filters},
                                      .input = args.input<float>(0) + bundle.first_input,
                                      .weights = weights + index * size_,
                                      .weights_per_tap = bundle.members * lanes_,
                                      .threes = threes};
        convolve_runs(problem_, args, operands, {rows.begin * width, rows.end * width},
                      [&](const DepthwiseRun& run, const Results& results) {
                        depthwise_loops().convolve_bundle(run, results, bundle, threes);
                      });
      }
    });
  }

  const int64_t lanes_ = machine().lanes;
  std::vector<Bundle> bundles_;
  int64_t count_, size_, rows_;
  int workers_;
  int64_t bands_, parts_;
};

// Each part of the pixels has sums of its own, as [tap][bundle][member][lane].
class GroupedWeightGradient final : public Kernel {
 public:
  explicit GroupedWeightGradient(const Convolution& problem)
      : problem_(problem),
        bundles_(bundles_of(problem)),
        workers_(workers_of(problem, std::ssize(bundles_))),
        parts_(count_partial_sums(problem, workers_)),
        tap_size_(std::ssize(bundles_) * problem.in_channels * lanes_),
        size_(problem.taps() * tap_size_) {
    implementation = "grouped " + std::string(instruction_set());
    scratch_bytes = parts_ * size_ * sizeof(float);
  }

  void run(const KernelArgs& args) const override {
    float* const partial = static_cast<float*>(args.scratch);
    parallel_for(parts_, workers_, [&](int64_t part, int) {
      add(args, share(problem_.pixels(), parts_, part),
          std::fill_n(partial + part * size_, size_, 0.0f) - size_);
    });
    for_each_in_parallel(std::ssize(bundles_), workers_for(parts_ * size_), [&](int64_t index) {
      const Bundle& bundle = bundles_[index];
      const int64_t length = bundle.members * lanes_, taps = problem_.taps();
      for (int64_t tap = 0; tap < taps; ++tap) {
        float* const sums = partial + tap * tap_size_ + index * length;
        for (int64_t part = 1; part < parts_; ++part) {
          for (int64_t i = 0; i < length; ++i) sums[i] += sums[part * size_ + i];
        }
        float* to = args.output<float>(0) + bundle.first_filter * problem_.patch() + tap;
        for (int64_t lane = 0; lane < bundle.filters; ++lane) {
          for (int64_t member = 0; member < bundle.members; ++member, to += taps)
            *to = sums[member * lanes_ + lane];
        }
      }
    });
  }

 private:
  void add(const KernelArgs& args, Range pixels, float* sums) const {
    const WindowAxis &high = problem_.axes[1], &wide = problem_.axes[2];
    const int64_t channels = problem_.input_pixel_stride(), filters = problem_.groups * problem_.out_channels;
    for_each_tap_run(problem_, pixels, [&](int64_t tap, int64_t rows, int64_t input, Range outputs) {
      for (int64_t row = 0; row < rows; ++row) {
        depthwise_loops().add_tap_gradient(
            {args.input<float>(0) + input + row * high.dilation * wide.input * channels,
             args.input<float>(1) + outputs.begin * filters, outputs.size(), wide.stride * channels, filters},
            bundles_.data(), std::ssize(bundles_), sums + (tap + row * wide.taps) * tap_size_);
      }
    });
  }

  const int64_t lanes_ = machine().lanes;
  Convolution problem_;
  std::vector<Bundle> bundles_;
  int workers_;
  int64_t parts_, tap_size_, size_;
};

bool is_eligible(const Convolution& problem) {
  return !plain_only() && problem.dtype == DType::f32 && problem.pixels() > 0 && problem.patch() > 0 &&
         problem.out_channels > 0 && !problem.is_depthwise();
}

}  // namespace

KernelPtr make_grouped_convolution(const Convolution& problem) {
  if (!is_eligible(problem)) return nullptr;
  // One group to a vector gains only by sharing loads among three taps, and only while a matrix product would
  // be narrow. Pixels far apart fall in one set of the cache.
  const int64_t lanes = machine().lanes, members = problem.in_channels, stride = problem.axes[2].stride;
  const bool pays = problem.groups == 1
                        ? members <= 8 && stride == 1 && problem.out_channels <= 2 * lanes
                        : members < lanes || (members <= 24 && problem.out_channels % lanes == 0 &&
                                              stride * problem.input_pixel_stride() < 1024);
  const bool suits_one_group = pays && has_rows_of_three(problem);
  return suits_one_group || groups_in_vector(problem) > 1 ? std::make_unique<GroupedConvolution>(problem)
                                                          : nullptr;
}

KernelPtr make_grouped_weight_gradient(const Convolution& problem) {
  return is_eligible(problem) && groups_in_vector(problem) > 1
             ? std::make_unique<GroupedWeightGradient>(problem)
             : nullptr;
}

}  // namespace mxgluon::cpu
