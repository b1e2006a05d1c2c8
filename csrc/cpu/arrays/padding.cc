// Surrounds a dense array with a number, or with its own edges, reflections or repetitions, in one pass.
//
// A row runs along the last axis that is padded, and the axes after it make one unit. Threads share out the
// result's units, so a few long rows are split too. Short rows are written many at a time.
#include <array>

#include "cpu/arrays/array_kernels.h"
#include "cpu/fused/tiling.h"
#include "cpu/work_split.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<Ints> kBefore{"before"};
constexpr Key<std::string> kMode{"mode"};

enum class Mode { constant, edge, wrap, reflect, symmetric };

Mode mode_of(const std::string& name) {
  constexpr std::array<std::string_view, 5> kNames = {"constant", "edge", "wrap", "reflect", "symmetric"};
  const auto found = std::ranges::find(kNames, name);
  if (found == kNames.end()) throw Error("there is no padding mode " + name);
  return static_cast<Mode>(found - kNames.begin());
}

struct Axis {
  int64_t size, before, padded;

  // The position that `at` of the result shows, or -1 for the constant.
  int64_t source(int64_t at, Mode mode) const {
    at -= before;
    if (at >= 0 && at < size) return at;
    if (mode == Mode::constant) return -1;
    if (mode == Mode::edge || size == 1) return at < 0 ? 0 : size - 1;
    const int64_t period = mode == Mode::wrap ? size : mode == Mode::reflect ? 2 * size - 2 : 2 * size;
    if (at < -period || at >= period) at %= period;
    if (at < 0) at += period;
    return at < size ? at : period - at - (mode == Mode::symmetric);
  }
};

template <class T>
class Padding final : public Kernel {
 public:
  explicit Padding(const KernelSpec& spec)
      : mode_(mode_of(spec[kMode])), move_(find_move(spec.inputs.at(0).dtype)), split_(0, 0) {
    implementation = "plain";
    const TensorDesc &x = spec.inputs.at(0), &y = spec.outputs.at(0);
    require_dense(spec, x);
    require_dense(spec, y);
    for (int64_t i = 0; i < x.rank(); ++i) {
      const Axis axis{x.shape[i], spec[kBefore].at(i), y.shape[i]};
      if (axis.size == axis.padded) {
        unit_ *= axis.size;
        continue;
      }
      if (axis.size == 0 && mode_ != Mode::constant && y.size() > 0)
        throw IndexError("an empty axis has no elements to pad with");
      if (unit_ != 1) axes_.push_back({unit_, 0, unit_});
      axes_.push_back(axis);
      unit_ = 1;
    }
    if (axes_.empty()) axes_.push_back({unit_, 0, unit_}), unit_ = 1;
    if (axes_.size() > kMaxRank) throw Error("too many axes to pad");
    row_ = axes_.back();
    axes_.pop_back();
    if (y.size() > 0) split_ = WorkSplit(y.size() / unit_, 3 * y.size());
  }

  void run(const KernelArgs& args) const override {
    const T fill = mode_ == Mode::constant ? *args.input<T>(1) : T{};
    split_.run([&](int64_t begin, int64_t end, int) {
      std::array<int64_t, kMaxRank> at;
      int64_t first = begin % row_.padded;
      for (int64_t i = std::ssize(axes_), rest = begin / row_.padded; i-- > 0; rest /= axes_[i].padded)
        at[i] = rest % axes_[i].padded;
      for (; begin < end; first = 0) {
        const int64_t last = std::min(row_.padded, first + end - begin), source = source_row(at.data());
        T* out = args.output<T>(0) + (begin - first) * unit_;
        const int64_t rows = source < 0 || first > 0 ? 1 : count_neighbours(at.data(), end - begin);
        if (source < 0) {
          std::fill(out + first * unit_, out + last * unit_, fill);
        } else {
          write_rows(out, args.input<T>(0) + source * row_.size * unit_, rows, first, last, fill);
        }
        begin += rows * (last - first);
        if (rows > 1) at[axes_.size() - 1] += rows - 1;
        for (size_t i = axes_.size(); i-- > 0 && ++at[i] == axes_[i].padded;) at[i] = 0;
      }
    });
  }

 private:
  int64_t source_row(const int64_t* at) const {
    int64_t row = 0;
    for (const Axis& axis : axes_) {
      const int64_t source = axis.source(*at++, mode_);
      if (source < 0) return -1;
      row = row * axis.size + source;
    }
    return row;
  }

  // The rows from `at` on that show consecutive ones, as far as `units` and the first-level cache allow.
  int64_t count_neighbours(const int64_t* at, int64_t units) const {
    constexpr int64_t kMostElements = 2048;
    if (axes_.empty()) return 1;
    const int64_t inside = at[axes_.size() - 1] - axes_.back().before, left = axes_.back().size - inside;
    if (inside < 0 || left <= 1) return 1;
    return std::clamp<int64_t>(std::min(units, kMostElements / unit_) / row_.padded, 1, left);
  }

  void write_rows(T* out, const T* in, int64_t rows, int64_t first, int64_t last, T fill) const {
    const Axis row = row_;
    const int64_t unit = unit_;
    const TileStrides write{row.padded * unit, 1}, read{row.size * unit, 1};
    const int64_t low = std::clamp(row.before, first, last),
                  high = std::clamp(row.before + row.size, first, last);
    const auto border = [&](int64_t begin, int64_t end) {
      if (mode_ == Mode::constant)
        return move_(out + begin * unit, write, &fill, {0, 0}, rows, (end - begin) * unit);
      for (int64_t i = begin; i < end; ++i) {
        const T* shown = in + row.source(i, mode_) * unit;
        if (unit > 1) {
          move_(out + i * unit, write, shown, read, rows, unit);
        } else {
          for (int64_t j = 0; j < rows; ++j) out[j * write.row + i] = shown[j * read.row];
        }
      }
    };
    border(first, low);
    if (low < high)
      move_(out + low * unit, write, in + (low - row.before) * unit, read, rows, (high - low) * unit);
    border(high, last);
  }

  Mode mode_;
  MoveLoop move_;
  std::vector<Axis> axes_;  // before the row's
  Axis row_;
  int64_t unit_ = 1;
  WorkSplit split_;
};

KernelPtr make_pad(const KernelSpec& spec) {
  return visit_bits(spec.inputs.at(0).dtype, [&]<class T>() { return make_only<Padding<T>>(spec); });
}

const Registration kRow{{.name = "pad", .attributes = {kBefore, kMode}, .make = make_pad}};

}  // namespace
}  // namespace mxgluon::cpu
