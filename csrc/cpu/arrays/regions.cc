// Pools channels-last images over regions, which are rows (image, left, top, right, bottom).
//
// A bin's bilinear samples form a grid, so its mean weights each pixel by a factor for its row and one for
// its column. Each pixel is then read once, as a vector of channels. The gradient shares out bands of
// channels and ranges of images, so each sum has one thread and takes the regions in order.
#include <cmath>

#include "cpu/arrays/array_kernels.h"
#include "cpu/arrays/row_loops.h"
#include "cpu/fused/scalars.h"
#include "cpu/scratch.h"
#include "cpu/work_split.h"
#include "runtime/indices.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<double> kScale{"scale"};
constexpr Key<int64_t> kRatio{"ratio"};
constexpr Key<bool> kAligned{"aligned"}, kByBin{"by_bin"};

struct Pooling {
  Pooling(const KernelSpec& spec, const TensorDesc& data, const TensorDesc& pooled)
      : images(data.shape.at(0)),
        channels(data.shape.at(1)),
        regions(pooled.shape.at(0)),
        size{data.shape.at(2), data.shape.at(3)},
        bins{pooled.shape.at(2), pooled.shape.at(3)},
        work(16 * (channels + 16) * regions * bins[0] * bins[1]) {
    require_dense(spec, data, true);
    require_dense(spec, pooled, true);
  }

  int64_t images, channels, regions, size[2], bins[2], work;
};

template <class T>
class Aligning : public Kernel, protected Pooling {
 protected:
  Aligning(const KernelSpec& spec, const TensorDesc& data, const TensorDesc& pooled)
      : Pooling(spec, data, pooled),
        scale_(spec[kScale]),
        ratio_(spec[kRatio]),
        aligned_(spec[kAligned]),
        by_bin_(spec[kByBin]) {
    implementation = "separable " + std::string(instruction_set());
    for (int axis : {0, 1}) {
      factors_[axis] = carving_.take<T>(bins[axis] * size[axis]);
      spans_[axis] = carving_.take<Span>(bins[axis]);
    }
    sources_ = carving_.take<int64_t>(size[0] * size[1]);
    weights_ = carving_.take<T>(size[0] * size[1]);
  }

  // Calls `visit(bin, terms)` for the region's bins whose images lie in a range. Terms name pixels.
  template <class Visit>
  void each_bin(const T* region, void* scratch, int64_t first_image, int64_t last_image, Visit visit) const {
    const int64_t maps = by_bin_ ? bins[0] * bins[1] : 1,
                  image = region[0] >= 0 ? convert<int64_t>(region[0]) : -1;
    if (image >= images / maps) throw out_of_range(image, images / maps);
    if (image < 0 || (image + 1) * maps <= first_image || image * maps >= last_image) return;
    for (int axis : {0, 1}) weigh(axis, region[2 - axis], region[4 - axis], scratch);
    int64_t* sources = sources_.in(scratch);
    T* weights = weights_.in(scratch);
    for (int64_t down = 0, bin = 0; down < bins[0]; ++down) {
      for (int64_t across = 0; across < bins[1]; ++across, ++bin) {
        const int64_t map = by_bin_ ? image * maps + bin : image;
        if (map < first_image || map >= last_image) continue;
        const Span rows = spans_[0].in(scratch)[down], columns = spans_[1].in(scratch)[across];
        const T *by_row = factors_[0].in(scratch) + down * size[0],
                *by_column = factors_[1].in(scratch) + across * size[1];
        int64_t count = 0;
        for (int64_t i = rows.begin; i < rows.end; ++i) {
          for (int64_t j = columns.begin; j < columns.end && by_row[i] != 0; ++j) {
            sources[count] = (map * size[0] + i) * size[1] + j;
            weights[count] = by_row[i] * by_column[j];
            count += by_column[j] != 0;
          }
        }
        visit(bin, Terms<T>{sources, weights, nullptr, count});
      }
    }
  }

  Carving carving_;

 private:
  struct Span {
    int64_t begin, end;
  };

  // Gives each bin along an axis its span of pixels, and their factors.
  void weigh(int axis, T low, T high, void* scratch) const {
    const int64_t pixels = size[axis];
    const T shift = aligned_ ? 0.5 : 0, start = low * scale_ - shift,
            extent = (high * scale_ - shift) - start;
    const T width = (aligned_ ? extent : std::max<T>(extent, 1)) / bins[axis];
    const T samples = ratio_ > 0 ? ratio_ : std::ceil(width), share = 1 / samples;
    for (int64_t bin = 0; bin < bins[axis]; ++bin) {
      Span& span = spans_[axis].in(scratch)[bin] = {0, 0};
      if (pixels == 0 || !std::isfinite(start + width)) continue;
      const auto place_of = [&](T sample) { return start + (bin + (sample + T{0.5}) / samples) * width; };
      // With one sample a pixel, a region far larger than the image has most of them outside it.
      T first = 0, count = samples;
      if (ratio_ <= 0 && samples > 2 * pixels + 8) {
        first = std::clamp<T>(std::floor((-1 - place_of(0)) / width * samples), 0, samples);
        count = std::min<T>(samples - first, 2 * pixels + 8);
      }
      if (count < 1) continue;
      const auto pixel_of = [&](T place) {
        return std::min(convert<int64_t>(std::max<T>(place, 0)), pixels - 1);
      };
      const int64_t ends[] = {pixel_of(place_of(first)), pixel_of(place_of(first + (count - 1)))};
      span = {std::min(ends[0], ends[1]), std::min(std::max(ends[0], ends[1]) + 2, pixels)};
      T* factors = factors_[axis].in(scratch) + bin * pixels;
      std::fill(factors + span.begin, factors + span.end, T{});
      for (int64_t i = 0; i < count; ++i) {
        const T place = place_of(first + i);
        if (!(place >= -1 && place <= pixels)) continue;
        const int64_t pixel = pixel_of(place);
        const T beyond = pixel + 1 < pixels ? std::max<T>(place, 0) - pixel : 0;
        factors[pixel] += (1 - beyond) * share;
        if (beyond > 0) factors[pixel + 1] += beyond * share;
      }
    }
  }

  T scale_;
  int64_t ratio_;
  bool aligned_, by_bin_;
  Carving::Part<T> factors_[2], weights_;
  Carving::Part<Span> spans_[2];
  Carving::Part<int64_t> sources_;
};

template <class T>
class Align final : public Aligning<T> {
 public:
  explicit Align(const KernelSpec& spec)
      : Aligning<T>(spec, spec.inputs.at(0), spec.outputs.at(0)), split_(this->regions, this->work) {
    this->scratch_bytes = this->carving_.bytes * split_.workers;
  }

  void run(const KernelArgs& args) const override {
    const int64_t channels = this->channels, results = this->bins[0] * this->bins[1] * channels;
    const auto combine = row_loops<T>().combine;
    split_.run([&](int64_t begin, int64_t end, int worker) {
      char* scratch = static_cast<char*>(args.scratch) + worker * this->carving_.bytes;
      for (int64_t i = begin; i < end; ++i) {
        const T* region = args.input<T>(1) + 5 * i;
        T* out = args.output<T>(0) + i * results;
        if (!(region[0] >= 0)) std::fill_n(out, results, T{});
        this->each_bin(region, scratch, 0, this->images, [&](int64_t bin, const Terms<T>& terms) {
          combine(out + bin * channels, args.input<T>(0), channels, terms, 0, 1);
        });
      }
    });
  }

 private:
  WorkSplit split_;
};

template <class T>
class AlignGradient final : public Aligning<T> {
 public:
  explicit AlignGradient(const KernelSpec& spec)
      : Aligning<T>(spec, spec.outputs.at(0), spec.inputs.at(0)),
        clearing_(spec.outputs[0].size(), 2 * spec.outputs[0].size()),
        bands_(std::clamp<int64_t>(this->channels / 32, 1, num_threads())),
        ranges_(std::clamp<int64_t>(this->images, 1, num_threads() / bands_)),
        split_(bands_ * ranges_, this->work) {
    this->scratch_bytes = this->carving_.bytes * split_.workers;
  }

  void run(const KernelArgs& args) const override {
    const int64_t channels = this->channels, results = this->bins[0] * this->bins[1] * channels;
    // At whole cache lines, so that threads share none.
    const auto edge = [&](int64_t band) {
      return band == bands_ ? channels : channels * band / bands_ / 16 * 16;
    };
    const auto spread = row_loops<T>().spread;
    clear(args.output<T>(0), clearing_);
    split_.run([&](int64_t begin, int64_t end, int worker) {
      char* scratch = static_cast<char*>(args.scratch) + worker * this->carving_.bytes;
      for (int64_t item = begin; item < end; ++item) {
        const int64_t first = edge(item % bands_), width = edge(item % bands_ + 1) - first,
                      range = item / bands_;
        for (int64_t i = 0; i < this->regions; ++i) {
          const T* heads = args.input<T>(0) + i * results + first;
          this->each_bin(args.input<T>(1) + 5 * i, scratch, this->images * range / ranges_,
                         this->images * (range + 1) / ranges_, [&](int64_t bin, const Terms<T>& terms) {
                           spread(args.output<T>(0) + first, channels, heads + bin * channels, width, terms);
                         });
        }
      }
    });
  }

 private:
  WorkSplit clearing_;
  int64_t bands_, ranges_;
  WorkSplit split_;
};

template <class T>
class Peaks final : public Kernel, Pooling {
 public:
  explicit Peaks(const KernelSpec& spec)
      : Pooling(spec, spec.inputs.at(0), spec.outputs.at(0)), scale_(spec[kScale]), split_(regions, work) {
    implementation = instruction_set();
  }

  void run(const KernelArgs& args) const override {
    const auto peaks = row_loops<T>().peaks;
    split_.run([&](int64_t begin, int64_t end, int) {
      int64_t* out = args.output<int64_t>(0) + begin * bins[0] * bins[1] * channels;
      for (const T* region = args.input<T>(1) + 5 * begin; begin < end; ++begin, region += 5) {
        const bool exists = region[0] >= 0 && region[0] < images;
        for (int64_t down = 0; down < bins[0]; ++down) {
          const auto [top, bottom] = span(region, 0, down);
          for (int64_t across = 0; across < bins[1]; ++across, out += channels) {
            const auto [left, right] = span(region, 1, across);
            if (exists && top < bottom && left < right) {
              const int64_t first = (static_cast<int64_t>(region[0]) * size[0] + top) * size[1] + left;
              peaks(out, args.input<T>(0), channels, first, bottom - top, size[1], right - left);
            } else {
              std::fill_n(out, channels, -1);
            }
          }
        }
      }
    });
  }

 private:
  std::pair<int64_t, int64_t> span(const T* region, int axis, int64_t bin) const {
    const T first = std::round(region[2 - axis] * scale_), last = std::round(region[4 - axis] * scale_);
    const T step = std::max<T>(last - first + 1, 1) / bins[axis];
    const auto inside = [&](T place) { return std::clamp<int64_t>(convert<int64_t>(place), 0, size[axis]); };
    return {inside(first + std::floor(bin * step)), inside(first + std::ceil((bin + 1) * step))};
  }

  T scale_;
  WorkSplit split_;
};

KernelPtr make_peaks(const KernelSpec& spec) { return make_floating<Peaks>(spec.inputs.at(0).dtype, spec); }

const Registration kRows{
    {.name = "roi_align", .attributes = {kScale, kRatio, kAligned, kByBin}, .make = make_floating<Align>},
    {.name = "roi_align_grad",
     .attributes = {kScale, kRatio, kAligned, kByBin},
     .make = make_floating<AlignGradient>},
    {.name = "roi_peaks", .attributes = {kScale}, .make = make_peaks}};

}  // namespace
}  // namespace mxgluon::cpu
